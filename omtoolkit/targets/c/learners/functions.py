"""The generated functions of a learner. Its hand-written templates call them by these names."""

from collections.abc import Iterator, Sequence

from omtoolkit.runtime.heads import Head
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.signature import signature
from omtoolkit.targets.c.code import Address, Code, Function, Pointer, Record, Statement, Table
from omtoolkit.targets.c.functions import (
    SAMPLES,
    STATE,
    STEP_COUNT,
    StepFunctions,
    cleared,
    invocation,
)
from omtoolkit.targets.c.learners.lowering import LearnerLowering
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.saved_state import BATCH
from omtoolkit.targets.c.sites import WEIGHTS
from omtoolkit.targets.c_text import C_TYPES
from omtoolkit.targets.learner_design import Network

INPUT, TARGET = Pointer("input"), Pointer("target")
_SAMPLE, _ROW = Pointer("state", "sample"), Pointer("row")


class LearnerFunctions:
    """Iterating gives each after those that it calls."""

    def __init__(self, lowering: LearnerLowering, name: str = "net") -> None:
        self._lowering, self._design = lowering, lowering.design
        self.model, self.network = StepFunctions(lowering.model, name, on_tap=self._read), None
        taps = [step.taps and step.taps.index for step in lowering.model.steps]
        self.front = range(1 + taps.index(self._design.features.tensor.index))
        if lowering.network:
            self.network = StepFunctions(
                lowering.network,
                name,
                prefix="network_",
                first_step=len(lowering.model.steps),
            )

    def __iter__(self) -> Iterator[Function]:
        model, source = self.model, self._lowering.input
        both, rest = model.typed(STATE, INPUT), range(self.front.stop, len(model.lowering.steps))
        yield from model.steps.values()
        is_finite = call("all_finite", INPUT, source.size) if source.type_name == "float32" else 1
        yield Function("static int", "is_sound", model.typed(INPUT), [Code("return {}", is_finite)])
        front = [*model.reset(), *model.calls("forward", self.front)]
        yield Function("static void", "run_to_features", both, front)
        yield Function("static void", "run_rest", both, model.calls("forward", rest))
        if self.network and self._design.network:
            yield from self._training(self.network, self._design.network)
            yield from self._keeping(self._design.network)

    def _read(self, tensor: Tensor, place: Address) -> Sequence[Statement]:
        found, network, statements = self._design.features, self._design.network, list[Statement]()
        if tensor.index == found.tensor.index:
            fields = {
                name: getattr(found, name) for name in ("height", "width", "channels", "cells")
            }
            scale, zero_point = _scaling(tensor)
            fields |= {"size": found.size - 1, "scale": scale, "zero_point": zero_point}
            record = Record("feature_params", "feature_map", fields)
            statements.append(call("gather_features", record, place, Pointer("state", "features")))
        if self._design.kept and tensor.index == self._lowering.output.index:
            head = signature(self._design.source).main_head
            statements += _probabilities(tensor, place, head, Pointer("state", "scores"))
        if network and tensor.index == network.stored.index:
            statements.append(call("copy_bytes", _SAMPLE, place, tensor.size_bytes))
        return statements

    def _training(self, steps: StepFunctions, network: Network) -> Iterator[Function]:
        lowering, ends = steps.lowering, network.training.signature
        assert lowering.saved
        yield from (*steps.steps.values(), steps.loss)
        place = steps.context.pointer(lowering.outputs[0], "float32")
        scores = _probabilities(
            ends.main_output, place, ends.main_head, Pointer("state", "trained_scores")
        )
        body = [*steps.reset(), *steps.calls("forward"), *scores]
        yield Function("STEP void", "run_network", steps.typed(STATE, INPUT), body)
        body = steps.learning(Code("return"))
        yield Function("static void", "add_gradients", steps.typed(STATE, INPUT, TARGET), body)

        body = [Code("{}++", STEP_COUNT)]
        if not lowering.updates_in_place:
            yield (flush := steps.flush("STEP void", "apply_batch"))
            size = network.training.config.batch_size
            body = [Code("if (++{} < {} && !{}) return 0", SAMPLES, size, Pointer("is_last"))]
            body.append(invocation(flush))
        parameters, about = (
            steps.typed(STATE) | {"is_last": "int "},
            "Counts a sample. 1 ends a batch.",
        )
        yield Function("static int", "ends_batch", parameters, [*body, Code("return 1")], about)

        own = [(f"saved.{f.name}", f) for f in lowering.saved.format.body if f.name != "weights"]
        own += [(field.name, field) for field in lowering.carried.working if field.use == BATCH]
        initial = Table("initial_weights", lowering.saved.flat(network.first_weights))
        body = [cleared(Code("&{}", Pointer("state", name)), f.dtype.itemsize) for name, f in own]
        body.append(call("copy_bytes", WEIGHTS, initial, initial.values.nbytes))
        yield Function("static void", "reset_network", steps.typed(STATE), body, runs=0)

    def _keeping(self, network: Network) -> Iterator[Function]:
        stored, typed = network.stored, self.model.typed
        returns = f"static const {C_TYPES[stored.type_name]}"
        latest = INPUT if self._lowering.stores_input else _SAMPLE
        about = "What the network reads of the input that the model has just run on."
        yield Function(
            returns, "*latest_sample", typed(STATE, INPUT), [Code("return {}", latest)], about
        )
        keep = call("copy_bytes", _ROW, latest, stored.size)
        recall: list[Statement] = [Code("return {}", _ROW)]
        if stored.type_name == "float32":
            keep = call("pack_sample", latest, stored.size, _ROW)
            recall = [call("unpack_sample", _ROW, stored.size, _SAMPLE), Code("return {}", _SAMPLE)]
        yield Function(
            "STEP void", "keep_sample", typed(STATE, INPUT) | {"row": "int8_t *"}, [keep]
        )
        parameters = typed(STATE) | {"row": "const int8_t *"}
        yield Function(returns.replace("static", "STEP"), "*kept_sample", parameters, recall)


def _scaling(tensor: Tensor) -> tuple[float, int]:
    """A scale of 0 stands for floats."""
    if tensor.type_name != "int8":
        return 0.0, 0
    return (tensor.scale, tensor.zero_point) if tensor.quantization else (1.0, 0)


def _probabilities(tensor: Tensor, place: Address, head: Head, scores: Pointer) -> list[Statement]:
    """A score for each class, from a model's output."""
    statements: list[Statement] = [call("copy_bytes", scores, place, tensor.size_bytes)]
    if tensor.type_name == "int8":
        statements = [call("dequantize", place, tensor.size, *_scaling(tensor), scores)]
    if head.size == 1:
        statements.append(call("two_classes", scores, not head.ending))
    elif not head.ending:
        statements.append(call("softmax_f32", scores, 1, head.size, 1.0, scores))
    return statements
