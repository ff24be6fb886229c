"""The functions that users call in the library of a model, as records."""

from collections.abc import Iterator, Sequence

from omtoolkit.runtime.model import Tensor
from omtoolkit.targets.c.code import Call, Code, Comment, Function, Pointer, Statement, Table
from omtoolkit.targets.c.ends import ends, input_checks, quantizer
from omtoolkit.targets.c.functions import (
    SAMPLES,
    STATE,
    STEP_COUNT,
    StepFunctions,
    cleared,
    invocation,
)
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import RATE, WEIGHTS
from omtoolkit.targets.c.steps import Argument
from omtoolkit.targets.protocol import Order
from omtoolkit.targets.retraining import Retraining

FIRST_RATE = "LEARNING_RATE"


def model_functions(lowering: Lowering, order: Order | None = None) -> Iterator[Function]:
    """With the steps. Each comes after those that it calls."""
    order, training = order or Order(), lowering.training
    name, steps = order.name, StepFunctions(lowering, order.name)
    parameters = steps.typed(STATE, *steps.inputs, *steps.outputs * (not training))
    forward = Function("static void", "forward", parameters, steps.calls("forward"))
    yield from (*steps.steps.values(), forward)

    start: list[Statement] = [cleared(STATE, lowering.schedule.peak_bytes)]
    if lowering.saved:
        initial = Table("initial_weights", lowering.saved.flat(order.first_weights))
        start += [call("copy_bytes", WEIGHTS, initial, initial.values.nbytes)]
        start += [Code("{} = {}", RATE, FIRST_RATE)]
    if any(any(lowering.resting_bytes(variable)) for variable in lowering.variables):
        start += steps.reset()
    yield Function("void", f"{name}_init", steps.typed(STATE), start, runs=0)

    predict: list[Statement] = [invocation(forward)]
    for position, end in enumerate(ends("output", lowering.signature.outputs)):
        if (place := lowering.outputs[position]) != Argument(len(steps.inputs) + position):
            result = steps.context.pointer(place, end.tensor.type_name)
            predict.append(call("copy_bytes", end.pointer, result, end.tensor.size_bytes))
    parameters = steps.typed(STATE, *steps.inputs, *steps.outputs)
    yield Function("void", f"{name}_predict", parameters, predict, runs=not training)

    if lowering.variables:
        yield Function("void", f"{name}_reset", steps.typed(STATE), steps.reset(), runs=0)
    if training:
        yield from _training(steps, name, training, forward)
    yield from extras(name, lowering.inputs, RATE if training else None)


def _training(
    steps: StepFunctions, name: str, training: Retraining, forward: Function
) -> Sequence[Function]:
    flush, refuse = steps.flush("void", f"{name}_flush"), Code("return {}", call("not_a_number"))
    body = [*input_checks(training.signature, refuse)]
    body += [Code("if (!{}) {}", check, refuse) for check in _target_checks(steps, training)]
    body += [*steps.reset(), invocation(forward), *steps.reset(), *steps.learning(refuse)]
    if steps.lowering.updates_in_place:
        body.append(Code("{}++", STEP_COUNT))
    else:
        is_full = Code(f"++{{}} == {name.upper()}_BATCH_SIZE", SAMPLES)
        body.append(Code("if ({}) {}", is_full, invocation(flush)))
    parameters = steps.typed(STATE, *steps.inputs, *steps.targets)
    train = Function("float", f"{name}_train", parameters, [*body, Code("return loss")])
    return steps.loss, flush, train


def _target_checks(steps: StepFunctions, training: Retraining) -> Iterator[Call]:
    """What a sample's targets must pass before it changes anything."""
    for position, (target, size) in enumerate(
        zip(steps.targets, training.target_sizes, strict=True)
    ):
        if training.is_sparse(position):
            yield call("are_classes", target, size, training.signature.heads[position].classes)
        else:
            yield call("all_finite", target, size)


def extras(name: str, inputs: Sequence[Tensor], rate: Pointer | None) -> Iterator[Function]:
    """Every library has these, so that firmware keeps its code when the model changes."""
    yield from (quantizer(name, end) for end in ends("input", inputs))
    wanted = Pointer("learning_rate")
    change: Statement = Comment("Nothing here has a rate.")
    if rate:
        change = Code(
            "if ({} && {} >= 0.0f) {} = {}", call("is_finite", wanted), wanted, rate, wanted
        )
    parameters = {"state": f"{name}_state *", "learning_rate": "float "}
    yield Function("void", f"{name}_set_rate", parameters, [change], runs=0, is_extra=True)
