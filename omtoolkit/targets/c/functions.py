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
from omtoolkit.targets.c.ends import ends
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.resetting import resetting
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.saved_state import Span
from omtoolkit.targets.c.sites import RATE, SUMS, WEIGHTS, Context
from omtoolkit.targets.c_text import C_TYPES
from omtoolkit.targets.costs import StepKey

STATE = Pointer("state")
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
        on_tap: Callable[[Tensor, Address], Sequence[Statement]] = lambda *_: (),
    ) -> None:
        self.lowering, self._name, self._prefix = lowering, name, prefix
        self._first_step, self._on_tap = first_step, on_tap
        inputs, outputs = ends("input", lowering.inputs), ends("output", lowering.signature.outputs)
        self.inputs, self.outputs = [e.pointer for e in inputs], [e.pointer for e in outputs]
        self.targets = [end.pointer for end in ends("target", lowering.signature.outputs)]
        self.context = Context(lowering, (*self.inputs, *self.outputs), prefix=prefix)
        self._types = {STATE: f"{name}_state *"}
        for end in inputs:  # The header's types are those of the first lowering.
            c_type = C_TYPES[end.tensor.type_name] if prefix else end.type_in(name)
            self._types[end.pointer] = f"const {c_type} *"
        self._types |= {end.pointer: f"{end.type_in(name)} *" for end in outputs}
        self._types |= dict.fromkeys(self.targets, "const float *")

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
            key, name = step.key, f"{step.phase}_{step.kernel_index}"
            if tensor := step.taps:
                body = self._on_tap(tensor, self.context.pointer(step.inputs[0], tensor.type_name))
                about = f"The learner reads {tensor}."
                found[position] = self._step("void", f"read_{tensor.index}", body, about, key)
            elif body := self.context.statements(position):
                name = f"widen_{step.kernel_index}_{step.widens.index}" if step.widens else name
                name += f"_again_{step.repeat}" * bool(step.repeat)
                found[position] = self._step(
                    "void", name, body, self.context.heading(position), key
                )
        return found

    def calls(self, phase: str, positions: range | None = None) -> list[Statement]:
        """Of the steps of one pass, each after the user's hook."""
        phases = (phase, "recompute") if phase == "backward" else (phase,)
        return [
            line
            for position, step in self.steps.items()
            if step.key[0] in phases and (positions is None or position in positions)
            for line in (self._hook(position), invocation(step))
        ]

    def _hook(self, position: int) -> Code:
        return Code(f"{self._name.upper()}_BEFORE_STEP({{}}, {self._first_step + position})", STATE)

    def reset(self) -> list[Statement]:
        return [*resetting(self.context)]

    @cached_property
    def loss(self) -> Function:
        """The sum of the outputs' losses. It leaves each output's gradient."""
        first, *others = map(self._loss, range(len(self.targets)))
        body: list[Statement] = [Code("return {}", first)]
        if others:
            body = [Code("float loss = {}", first), *(Code("loss += {}", each) for each in others)]
            for seed in self.lowering.loss.dx.values():
                if seed.part:
                    both = (
                        self.context.in_state(b, "float32") for b in (seed._replace(part=""), seed)
                    )
                    body.append(call("add_scaled", *both, seed.size_bytes // 4, 1.0))
            body.append(Code("return loss"))
        return self._step("float", "loss_step", body, "", ("loss", None))

    def learning(self, give_up: Code) -> list[Statement]:
        """The loss, which it names `loss`, and the backward pass if that is finite."""
        position = next(n for n, step in enumerate(self.lowering.steps) if step.phase == "loss")
        return [
            self._hook(position),
            Code("const float loss = {}", invocation(self.loss)),
            Code("if (!{}) {}", call("is_finite", "loss"), give_up),
            *self.calls("backward"),
        ]

    def _loss(self, position: int) -> Call:
        training, step, target = self.lowering.training, self.lowering.loss, self.targets[position]
        assert training
        loss, head = training.losses[position], training.signature.heads[position]
        y, dy = (self.context.pointer(side[position], "float32") for side in (step.inputs, step.dx))
        if loss in ("mse", "mae"):
            return call(f"{loss}_loss", y, target, head.size, dy)
        given = "LAST_KERNEL" if head.last_kernel in self.lowering.at_logits else "PROBABILITIES"
        given = "LOGITS" if training.config.from_logits else given
        if loss == "binary_cross_entropy":
            return call(f"{loss}_loss", y, target, head.size, given, dy)
        form = (head.cells, head.classes, training.is_sparse(position), given)
        return call("cross_entropy_loss", y, target, *form, dy)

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
        before, after = list[Statement](), list[Statement]()
        for span, extent in self.lowering.saved.folded:
            before.append(Comment("These weights learn without the input's rescaling."))
            before += [_scaled(WEIGHTS, span, extent), _scaled(SUMS, span, 1 / extent)]
            after.append(_scaled(WEIGHTS, span, 1 / extent))
        return [
            Code("if ({} == 0) return", SAMPLES),
            *before,
            Code("const int is_applied = {}", update),
            *after,
            Code("{} += (uint32_t)is_applied", STEP_COUNT),
            Block(Code("if (!is_applied)"), [cleared(SUMS, 4 * count)], rounds=0),
            Code("{} = 0", SAMPLES),
        ]


def _scaled(array: Pointer, span: Span, factor: float) -> Block:
    each_value = Code("for (int i = {}; i < {}; i++)", span.start, span.start + span.size)
    return Block(each_value, [Code("{}[i] *= {}", array, factor)])


def invocation(function: Function) -> Code:
    """A call that passes on the caller's parameters of the same names."""
    holes = ", ".join(["{}"] * len(function.parameters))
    return Code(f"{function.name}({holes})", *map(Pointer, function.parameters))


def cleared(place: Pointer | Code, size_bytes: int) -> Call:
    return call("fill_bytes", place, 0, size_bytes)
