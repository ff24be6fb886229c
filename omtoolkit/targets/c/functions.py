"""The functions of a library, as records: one for each step, and those that users call."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from omtoolkit.runtime.model import Array
from omtoolkit.targets.c.code import (
    Block,
    Call,
    Code,
    Comment,
    Function,
    Pointer,
    Record,
    Statement,
    Table,
    nodes,
)
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import RATE, SUMS, WEIGHTS, Context
from omtoolkit.targets.c.steps import Argument
from omtoolkit.targets.costs import StepKey
from omtoolkit.targets.retraining import Retraining

STATE, INPUT, OUTPUT, TARGET = map(Pointer, ("state", "input", "output", "target"))
_STEP, _SAMPLES = Pointer("state", "saved.step"), Pointer("state", "samples")


class Functions:
    """Iterating gives each after those that it calls."""

    def __init__(
        self, lowering: Lowering, name: str = "net", first_weights: Mapping[int, Array] = {}
    ) -> None:
        self._lowering, self._name, self._first_weights = lowering, name, first_weights
        self._context = Context(lowering, (INPUT, OUTPUT))
        self._types = {
            STATE: f"{name}_state *",
            INPUT: f"const {name}_input_t *",
            OUTPUT: f"{name}_output_t *",
            TARGET: "const float *",
        }

    def __iter__(self) -> Iterator[Function]:
        training = self._lowering.training
        yield from self._steps.values()
        parameters = (STATE, INPUT) if training else (STATE, INPUT, OUTPUT)
        forward = Function(
            "static void", "forward", self._typed(*parameters), self._pass("forward")
        )
        yield forward
        yield from self._inference(forward)
        if training:
            yield from self._training(training, forward)

    def _typed(self, *parameters: Pointer) -> dict[str, str]:
        return {item.parameter: self._types[item] for item in parameters}

    def _step(
        self, returns: str, name: str, body: Sequence[Statement], about: str, key: StepKey
    ) -> Function:
        used = {node.parameter for node in nodes([*body]) if isinstance(node, Pointer)}
        parameters = self._typed(*(item for item in self._types if item.parameter in used))
        return Function(f"STEP {returns}", name, parameters, body, about, key)

    @cached_property
    def _steps(self) -> dict[int, Function]:
        """For each step that does anything, by its position."""
        found = {}
        for position, step in enumerate(self._lowering.steps):
            if body := self._context.statements(position):
                key, name = (step.phase, step.kernel_index), f"{step.phase}_{step.kernel_index}"
                if step.widens:
                    name = f"widen_{step.kernel_index}_{step.widens.index}"
                found[position] = self._step(
                    "void", name, body, self._context.heading(position), key
                )
        return found

    def _pass(self, phase: str) -> list[Statement]:
        own = ((n, step) for n, step in self._steps.items() if step.key[0] == phase)
        return [line for n, step in own for line in (self._hook(n), invocation(step))]

    def _hook(self, position: int) -> Code:
        return Code(f"{self._name.upper()}_BEFORE_STEP({{}}, {position})", STATE)

    def _public(
        self, name: str, parameters: Sequence[Pointer], body: Sequence[Statement], runs: float = 0
    ) -> Function:
        return Function("void", f"{self._name}_{name}", self._typed(*parameters), body, runs=runs)

    def _inference(self, forward: Function) -> Iterator[Function]:
        lowering = self._lowering
        start: list[Statement] = [_cleared(STATE, lowering.schedule.peak_bytes)]
        if lowering.saved:
            initial = Table("initial_weights", lowering.saved.flat(self._first_weights))
            start.append(call("copy_bytes", WEIGHTS, initial, initial.values.nbytes))
        yield self._public("init", [STATE], start)
        predict: list[Statement] = [invocation(forward)]
        (place,), (tensor,) = lowering.outputs, lowering.signature.outputs
        if place != Argument(1):
            result = self._context.pointer(place, tensor.type_name)
            predict.append(call("copy_bytes", OUTPUT, result, tensor.size_bytes))
        yield self._public("predict", [STATE, INPUT, OUTPUT], predict, runs=not lowering.training)
        if lowering.variables:
            size_bytes = sum(buffer.size_bytes for buffer in lowering.variables)
            yield self._public(
                "reset", [STATE], [_cleared(Pointer("state", "variables"), size_bytes)]
            )

    def _training(self, training: Retraining, forward: Function) -> Iterator[Function]:
        lowering, name = self._lowering, self._name
        loss = self._step(
            "float", "loss_step", [Code("return {}", self._loss(training))], "", ("loss", None)
        )
        runs, key = 1 / training.config.batch_size, ("update", None)
        flush = Function(
            "void", f"{name}_flush", self._typed(STATE), self._update(training), "", key, runs
        )
        refuse = Code("return {}", call("not_a_number"))
        body: list[Statement] = [
            Code("if (!{}) {}", check, refuse) for check in self._checks(training)
        ]
        if lowering.variables:
            body.append(Code(f"{name}_reset({{}})", STATE))
        position = next(n for n, step in enumerate(lowering.steps) if step.phase == "loss")
        body += [invocation(forward), self._hook(position)]
        body.append(Code("const float loss = {}", invocation(loss)))
        body += [Code("if (!{}) {}", call("is_finite", "loss"), refuse), *self._pass("backward")]
        if lowering.updates_in_place:
            body.append(Code("{}++", _STEP))
        else:
            is_full = Code(f"++{{}} == {name.upper()}_BATCH_SIZE", _SAMPLES)
            body.append(Code("if ({}) {}", is_full, invocation(flush)))
        parameters = self._typed(STATE, INPUT, TARGET)
        yield from (loss, flush)
        yield Function("float", f"{name}_train", parameters, [*body, Code("return loss")])

    def _checks(self, training: Retraining) -> Iterator[Call]:
        """What a sample must pass before it changes anything."""
        (source,) = training.signature.inputs
        if source.type_name == "float32":
            yield call("all_finite", INPUT, source.size)
        if training.is_sparse:
            yield call(
                "are_classes", TARGET, training.target_size, training.signature.main_head.classes
            )
        else:
            yield call("all_finite", TARGET, training.target_size)

    def _loss(self, training: Retraining) -> Call:
        config, head, step = training.config, training.signature.main_head, self._lowering.loss
        y, dy = (self._context.pointer(places[0], "float32") for places in (step.inputs, step.dx))
        if config.loss in ("mse", "mae"):
            return call(f"{config.loss}_loss", y, TARGET, head.size, dy)
        given = "LAST_KERNEL" if self._lowering.at_logits else "PROBABILITIES"
        given = "LOGITS" if config.from_logits else given
        if config.loss == "binary_cross_entropy":
            return call(f"{config.loss}_loss", y, TARGET, head.size, given, dy)
        form = (head.cells, head.classes, training.is_sparse, given)
        return call("cross_entropy_loss", y, TARGET, *form, dy)

    def _update(self, training: Retraining) -> list[Statement]:
        assert self._lowering.saved
        config, count = training.config, self._lowering.saved.count
        if self._lowering.updates_in_place:
            return [Comment("Each sample has changed the weights already.")]
        if config.optimizer == "sgd":
            update = call(
                "sgd_update", Code("{} / (float){}", RATE, _SAMPLES), count, SUMS, WEIGHTS
            )
        else:
            fields = {key: getattr(config, key) for key in ("beta_1", "beta_2", "epsilon")}
            adam = Record("adam_params", "adam", {"learning_rate": RATE} | fields)
            moments = (Pointer("state", f"saved.{which}_moments") for which in ("first", "second"))
            update = call(
                "adam_update", adam, Code("{} + 1", _STEP), count, SUMS, *moments, WEIGHTS
            )
        return [
            Code("if ({} == 0) return", _SAMPLES),
            Code("const int is_applied = {}", update),
            Code("{} += (uint32_t)is_applied", _STEP),
            Block(Code("if (!is_applied)"), [_cleared(SUMS, 4 * count)], rounds=0),
            Code("{} = 0", _SAMPLES),
        ]


def invocation(function: Function) -> Code:
    """A call that passes on the caller's parameters of the same names."""
    holes = ", ".join(["{}"] * len(function.parameters))
    return Code(f"{function.name}({holes})", *map(Pointer, function.parameters))


def _cleared(place: Pointer, size_bytes: int) -> Call:
    return call("fill_bytes", place, 0, size_bytes)
