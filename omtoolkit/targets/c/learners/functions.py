"""The generated functions of a learner. Its hand-written templates call them by these names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from omtoolkit.runtime.heads import Head
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.quant import with_scale
from omtoolkit.runtime.signature import signature
from omtoolkit.targets.c.code import Address, Code, Function, Pointer, Record, Statement, Table
from omtoolkit.targets.c.emitters.conversions import dequantized
from omtoolkit.targets.c.ends import input_checks
from omtoolkit.targets.c.functions import (
    SAMPLES,
    STATE,
    STEP_COUNT,
    StepFunctions,
    cleared,
    invocation,
)
from omtoolkit.targets.c.learners.lowering import LearnerLowering, is_read_in_row
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.saved_state import BATCH
from omtoolkit.targets.c.sites import WEIGHTS
from omtoolkit.targets.c_text import numbered
from omtoolkit.targets.learner_design import Network, Stored

_ROW = Pointer("row")


class _Part(NamedTuple):
    """Where one tensor of a stored sample lies."""

    stored: Stored
    in_row: Pointer
    in_state: Pointer
    latest: Pointer  # Of the sample that the model has just run on.

    @property
    def recalled(self) -> Pointer:
        """Of a sample from the store."""
        if not is_read_in_row(self.stored):
            return self.in_state
        is_signed = self.stored.tensor.type_name == "int8"
        return self.in_row if is_signed else replace(self.in_row, cast="const uint8_t")


def _parts(network: Network, inputs: Mapping[int, Pointer]) -> Iterator[_Part]:
    start_bytes = 0
    for name, part in zip(numbered("sample", len(network.stored)), network.stored, strict=True):
        in_state = Pointer(
            "state", name, cast="int64_t" if part.tensor.type_name == "int64" else ""
        )
        yield _Part(part, _ROW + start_bytes, in_state, inputs.get(part.tensor.index, in_state))
        start_bytes += part.size_bytes


class LearnerFunctions:
    """Iterating gives each after those that it calls."""

    def __init__(self, lowering: LearnerLowering, name: str = "net") -> None:
        self._lowering, self._design = lowering, lowering.design
        self.model, self.network = StepFunctions(lowering.model, name, on_tap=self._read), None
        taps = [step.taps and step.taps.index for step in lowering.model.steps]
        self.front = range(1 + taps.index(self._design.features.tensor.index))
        self._parts: list[_Part] = []
        if lowering.network and (network := self._design.network):
            inputs = dict(zip(self._design.source.graph.inputs, self.model.inputs, strict=True))
            self._parts = [*_parts(network, inputs)]
            self.network = StepFunctions(
                lowering.network,
                name,
                prefix="network_",
                first_step=len(lowering.model.steps),
            )

    def __iter__(self) -> Iterator[Function]:
        model = self.model
        both, rest = (
            model.typed(STATE, *model.inputs),
            range(self.front.stop, len(model.lowering.steps)),
        )
        yield from model.steps.values()
        checks = [*input_checks(signature(self._design.source), Code("return 0")), Code("return 1")]
        yield Function("static int", "is_sound", model.typed(*model.inputs), checks)
        front = [*model.reset(), *model.calls("forward", self.front)]
        yield Function("static void", "run_to_features", both, front)
        yield Function("static void", "run_rest", both, model.calls("forward", rest))
        if self.network and self._design.network:
            yield from self._training(self.network, self._design.network)
            yield from self._keeping(self.network)

    def _read(self, tensor: Tensor, place: Address) -> Sequence[Statement]:
        found, statements = self._design.features, list[Statement]()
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
        for part in self._parts:
            if tensor.index == part.stored.tensor.index:
                statements.append(call("copy_bytes", part.in_state, place, tensor.size_bytes))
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
        yield Function("STEP void", "run_network", steps.typed(STATE, *steps.inputs), body)
        body = steps.learning(Code("return"))
        parameters = steps.typed(STATE, *steps.inputs, *steps.targets)
        yield Function("static void", "add_gradients", parameters, body)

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

    def _keeping(self, network: StepFunctions) -> Iterator[Function]:
        keep, recall = list[Statement](), list[Statement]()
        for (tensor, is_packed), in_row, in_state, latest in self._parts:
            if is_packed:
                keep.append(call("pack_sample", latest, tensor.size, in_row))
                recall.append(call("unpack_sample", in_row, tensor.size, in_state))
            else:
                keep.append(call("copy_bytes", in_row, latest, tensor.size_bytes))
                recall += [call("copy_bytes", in_state, in_row, tensor.size_bytes)] * (
                    tensor.dtype.itemsize > 1
                )
        on_inputs = self.model.typed(STATE, *self.model.inputs)
        on_row = network.typed(STATE) | {"row": "const int8_t *"}
        recalled = [part.recalled for part in self._parts]
        about = "On the sample that the model has just run on."
        body = [_passing("run_network", *(part.latest for part in self._parts))]
        yield Function("static void", "run_on_latest", on_inputs, body, about)
        yield Function("STEP void", "keep_sample", on_inputs | {"row": "int8_t *"}, keep)
        yield Function(
            "STEP void", "run_on_kept", on_row, [*recall, _passing("run_network", *recalled)]
        )
        body = [_passing("add_gradients", *recalled, *network.targets)]
        about = "Call it after run_on_kept, with the same row."
        yield Function(
            "static void", "learn_from_kept", on_row | network.typed(*network.targets), body, about
        )


def _passing(function: str, *arguments: Pointer) -> Code:
    return Code(f"{function}({{}}{', {}' * len(arguments)})", STATE, *arguments)


def _scaling(tensor: Tensor) -> tuple[float, int]:
    """A scale of 0 stands for floats."""
    if tensor.type_name != "int8":
        return 0.0, 0
    return (tensor.scale, tensor.zero_point) if tensor.quantization else (1.0, 0)


def _probabilities(tensor: Tensor, place: Address, head: Head, scores: Pointer) -> list[Statement]:
    """A score for each class, from a model's output."""
    statements: list[Statement] = [call("copy_bytes", scores, place, tensor.size_bytes)]
    if tensor.type_name != "float32":
        statements = [dequantized(with_scale(tensor), place, scores)]
    if head.size == 1:
        statements.append(call("two_classes", scores, not head.ending))
    elif not head.ending:
        statements.append(call("softmax_f32", scores, 1, head.size, 1.0, scores))
    return statements
