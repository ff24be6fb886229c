"""A lowering's steps as functions, and the statements that run them."""

from collections.abc import Callable, Sequence
from functools import cached_property

from omtoolkit.runtime.model import Tensor
from omtoolkit.targets.c.code import (
    Address,
    Block,
    Call,
    Code,
    Comment,
    Function,
    Pointer,
    Record,
    Statement,
    nodes,
)
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import RATE, SUMS, WEIGHTS, Context
from omtoolkit.targets.costs import StepKey

STATE, INPUT, OUTPUT, TARGET = map(Pointer, ("state", "input", "output", "target"))
STEP_COUNT, SAMPLES = Pointer("state", "saved.step"), Pointer("state", "samples")


class StepFunctions:
    """A library with two lowerings gives the second a `prefix`, and a `first_step` to count from.

    `on_tap` gives the statements that read a tapped tensor.
    """

    def __init__(
        self,
        lowering: Lowering,
        name: str,
        *,
        prefix: str = "",
        first_step: int = 0,
        input_type: str = "",
        on_tap: Callable[[Tensor, Address], Sequence[Statement]] = lambda *_: (),
    ) -> None:
        self.lowering, self._name, self._prefix = lowering, name, prefix
        self._first_step, self._on_tap = first_step, on_tap
        self.context = Context(lowering, (INPUT, OUTPUT), prefix=prefix)
        self._types = {
            STATE: f"{name}_state *",
            INPUT: f"const {input_type or f'{name}_input_t'} *",
            OUTPUT: f"{name}_output_t *",
            TARGET: "const float *",
        }

    def typed(self, *parameters: Pointer) -> dict[str, str]:
        return {item.parameter: self._types[item] for item in parameters}

    def _step(
        self, returns: str, name: str, body: Sequence[Statement], about: str, key: StepKey
    ) -> Function:
        used = {node.parameter for node in nodes([*body]) if isinstance(node, Pointer)}
        parameters = self.typed(*(item for item in self._types if item.parameter in used))
        return Function(f"STEP {returns}", self._prefix + name, parameters, body, about, key)

    @cached_property
    def steps(self) -> dict[int, Function]:
        """For each step that does anything, by its position. The loss is not among them."""
        found = {}
        for position, step in enumerate(self.lowering.steps):
            key, name = (step.phase, step.kernel_index), f"{step.phase}_{step.kernel_index}"
            if tensor := step.taps:
                body = self._on_tap(tensor, self.context.pointer(step.inputs[0], tensor.type_name))
                about = f"The learner reads {tensor}."
                found[position] = self._step("void", f"read_{tensor.index}", body, about, key)
            elif body := self.context.statements(position):
                name = f"widen_{step.kernel_index}_{step.widens.index}" if step.widens else name
                found[position] = self._step(
                    "void", name, body, self.context.heading(position), key
                )
        return found

    def calls(self, phase: str, positions: range | None = None) -> list[Statement]:
        """Of the steps of one phase, each after the user's hook."""
        return [
            line
            for position, step in self.steps.items()
            if step.key[0] == phase and (positions is None or position in positions)
            for line in (self._hook(position), invocation(step))
        ]

    def _hook(self, position: int) -> Code:
        return Code(f"{self._name.upper()}_BEFORE_STEP({{}}, {self._first_step + position})", STATE)

    def reset(self) -> list[Statement]:
        size_bytes = sum(buffer.size_bytes for buffer in self.lowering.variables)
        return [cleared(Pointer("state", "variables"), size_bytes)] if size_bytes else []

    @cached_property
    def loss(self) -> Function:
        return self._step(
            "float", "loss_step", [Code("return {}", self._loss())], "", ("loss", None)
        )

    def learning(self, give_up: Code) -> list[Statement]:
        """The loss, which it names `loss`, and the backward pass if that is finite."""
        position = next(n for n, step in enumerate(self.lowering.steps) if step.phase == "loss")
        return [
            self._hook(position),
            Code("const float loss = {}", invocation(self.loss)),
            Code("if (!{}) {}", call("is_finite", "loss"), give_up),
            *self.calls("backward"),
        ]

    def _loss(self) -> Call:
        training = self.lowering.training
        assert training
        config, head, step = training.config, training.signature.main_head, self.lowering.loss
        y, dy = (self.context.pointer(places[0], "float32") for places in (step.inputs, step.dx))
        if config.loss in ("mse", "mae"):
            return call(f"{config.loss}_loss", y, TARGET, head.size, dy)
        given = "LAST_KERNEL" if self.lowering.at_logits else "PROBABILITIES"
        given = "LOGITS" if config.from_logits else given
        if config.loss == "binary_cross_entropy":
            return call(f"{config.loss}_loss", y, TARGET, head.size, given, dy)
        form = (head.cells, head.classes, training.is_sparse, given)
        return call("cross_entropy_loss", y, TARGET, *form, dy)

    def flush(self, start: str, name: str) -> Function:
        """It applies the batch so far."""
        assert self.lowering.training
        runs = 1 / self.lowering.training.config.batch_size
        return Function(start, name, self.typed(STATE), self._update(), "", ("update", None), runs)

    def _update(self) -> list[Statement]:
        assert self.lowering.saved and self.lowering.training
        config, count = self.lowering.training.config, self.lowering.saved.count
        if self.lowering.updates_in_place:
            return [Comment("Each sample has changed the weights already.")]
        if config.optimizer == "sgd":
            update = call("sgd_update", Code("{} / (float){}", RATE, SAMPLES), count, SUMS, WEIGHTS)
        else:
            fields = {key: getattr(config, key) for key in ("beta_1", "beta_2", "epsilon")}
            settings = (Record("adam_params", "adam", fields), RATE, Code("{} + 1", STEP_COUNT))
            moments = (Pointer("state", f"saved.{which}_moments") for which in ("first", "second"))
            update = call("adam_update", *settings, count, SUMS, *moments, WEIGHTS)
        return [
            Code("if ({} == 0) return", SAMPLES),
            Code("const int is_applied = {}", update),
            Code("{} += (uint32_t)is_applied", STEP_COUNT),
            Block(Code("if (!is_applied)"), [cleared(SUMS, 4 * count)], rounds=0),
            Code("{} = 0", SAMPLES),
        ]


def invocation(function: Function) -> Code:
    """A call that passes on the caller's parameters of the same names."""
    holes = ", ".join(["{}"] * len(function.parameters))
    return Code(f"{function.name}({holes})", *map(Pointer, function.parameters))


def cleared(place: Pointer | Code, size_bytes: int) -> Call:
    return call("fill_bytes", place, 0, size_bytes)
