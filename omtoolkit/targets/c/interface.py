"""The functions that users call in the library of a model, as records."""

from collections.abc import Iterator, Sequence

from omtoolkit.runtime.model import Tensor
from omtoolkit.targets.c.code import Call, Code, Comment, Function, Pointer, Statement, Table
from omtoolkit.targets.c.functions import (
    INPUT,
    OUTPUT,
    SAMPLES,
    STATE,
    STEP_COUNT,
    TARGET,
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
    parameters = steps.typed(STATE, INPUT, *[OUTPUT] * (not training))
    forward = Function("static void", "forward", parameters, steps.calls("forward"))
    yield from (*steps.steps.values(), forward)

    start: list[Statement] = [cleared(STATE, lowering.schedule.peak_bytes)]
    if lowering.saved:
        initial = Table("initial_weights", lowering.saved.flat(order.first_weights))
        start += [call("copy_bytes", WEIGHTS, initial, initial.values.nbytes)]
        start += [Code("{} = {}", RATE, FIRST_RATE)]
    yield Function("void", f"{name}_init", steps.typed(STATE), start, runs=0)

    predict: list[Statement] = [invocation(forward)]
    (place,), (tensor,) = lowering.outputs, lowering.signature.outputs
    if place != Argument(1):
        result = steps.context.pointer(place, tensor.type_name)
        predict.append(call("copy_bytes", OUTPUT, result, tensor.size_bytes))
    parameters = steps.typed(STATE, INPUT, OUTPUT)
    yield Function("void", f"{name}_predict", parameters, predict, runs=not training)

    if lowering.variables:
        yield Function("void", f"{name}_reset", steps.typed(STATE), steps.reset(), runs=0)
    if training:
        yield from _training(steps, name, training, forward)
    (source,) = lowering.signature.inputs
    yield from extras(name, source, RATE if training else None)


def _training(
    steps: StepFunctions, name: str, training: Retraining, forward: Function
) -> Sequence[Function]:
    flush, refuse = steps.flush("void", f"{name}_flush"), Code("return {}", call("not_a_number"))
    body: list[Statement] = [Code("if (!{}) {}", check, refuse) for check in _checks(training)]
    body += [*steps.reset(), invocation(forward), *steps.learning(refuse)]
    if steps.lowering.updates_in_place:
        body.append(Code("{}++", STEP_COUNT))
    else:
        is_full = Code(f"++{{}} == {name.upper()}_BATCH_SIZE", SAMPLES)
        body.append(Code("if ({}) {}", is_full, invocation(flush)))
    parameters = steps.typed(STATE, INPUT, TARGET)
    train = Function("float", f"{name}_train", parameters, [*body, Code("return loss")])
    return steps.loss, flush, train


def _checks(training: Retraining) -> Iterator[Call]:
    """What a sample must pass before it changes anything."""
    (source,), size = training.signature.inputs, training.target_size
    if source.type_name == "float32":
        yield call("all_finite", INPUT, source.size)
    if training.is_sparse:
        yield call("are_classes", TARGET, size, training.signature.main_head.classes)
    else:
        yield call("all_finite", TARGET, size)


def extras(name: str, source: Tensor, rate: Pointer | None) -> Iterator[Function]:
    """Every library has these, so that firmware keeps its code when the model changes."""
    real, stored, wanted = map(Pointer, ("real", "stored", "learning_rate"))
    convert = call("copy_bytes", stored, real, source.size_bytes)
    if source.type_name == "int8":
        scaling = (source.scale, source.zero_point) if source.quantization else (1.0, 0)
        convert = call("quantize", real, source.size, *scaling, stored)
    parameters = {"real": "const float *", "stored": f"{name}_input_t *"}
    yield Function("void", f"{name}_quantize", parameters, [convert], runs=0, is_extra=True)
    change: Statement = Comment("Nothing here has a rate.")
    if rate:
        change = Code(
            "if ({} && {} >= 0.0f) {} = {}", call("is_finite", wanted), wanted, rate, wanted
        )
    parameters = {"state": f"{name}_state *", "learning_rate": "float "}
    yield Function("void", f"{name}_set_rate", parameters, [change], runs=0, is_extra=True)
