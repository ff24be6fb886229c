"""The statements of each step: its emitter's calls, with the pointers that they need."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.schedule import Buffer
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.targets.c.code import Address, Call, Pointer, Record, Statement, Table
from omtoolkit.targets.c.emitters.base import Rows, Statements
from omtoolkit.targets.c.emitters.conversions import dequantized
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.saved_state import Span
from omtoolkit.targets.c.steps import (
    MASK,
    MEMO,
    VARIABLE,
    WINNERS,
    Argument,
    Known,
    Place,
    signs_of,
)

WEIGHTS, SUMS = Pointer("state", "saved.weights"), Pointer("state", "sums")
RATE = Pointer("state", "rate")
# How other values are held in the state's arrays of floats: their C type, and its bytes.
_IN_FLOATS = {
    "int8": ("int8_t", 1),
    "uint8": ("uint8_t", 1),
    "bool": ("uint8_t", 1),
    "resource": ("uint8_t", 1),
    "int16": ("any_int16", 2),
    "int32": ("any_int32", 4),
    "uint32": ("any_int32", 4),
}


class Context(NamedTuple):
    """Where one graph's steps stand."""

    lowering: Lowering
    arguments: Sequence[Address]  # One for each `Argument`.
    arena_start_bytes: int = 0  # A loop's subgraphs work inside the loop's scratch.
    prefix: str = ""  # Sets their names apart from those of the main graph.
    # For a loop's cell, whose weights belong to the loop: those that are trained, by tensor index,
    # and its tensors as the file has them.
    spans: Mapping[int, Span] | None = None
    stored: Sequence[Tensor] = ()

    @property
    def trained(self) -> Mapping[int, Span]:
        return self.spans or (self.lowering.saved.spans if self.lowering.saved else {})

    def pointer(self, place: Place, type_name: str, name: str = "constant") -> Address:
        if isinstance(place, Argument):
            return self.arguments[place.position]
        if isinstance(place, Known):
            return Table(name, place.values)
        return self.in_state(place, type_name)

    def in_state(self, buffer: Buffer, type_name: str) -> Pointer:
        if buffer.part == VARIABLE:
            earlier = self.lowering.variables[: self.lowering.variables.index(buffer)]
            member, start_bytes = "variables", sum(item.size_bytes for item in earlier)
        else:
            member, start_bytes = "arena", self.start_bytes(buffer)
        if type_name == "float32":
            return Pointer("state", member, start_bytes // 4)
        if type_name == "int64":  # The state is aligned to 4 bytes only, so routines take bytes.
            return Pointer("state", member, start_bytes, "uint8_t", stride=8)
        cast, element_bytes = _IN_FLOATS[type_name]
        return Pointer("state", member, start_bytes // element_bytes, cast)

    def start_bytes(self, buffer: Buffer) -> int:
        return self.arena_start_bytes + self.lowering.schedule.offsets[buffer]

    def statements(self, position: int) -> list[Statement]:
        step = self.lowering.steps[position]
        if tensor := step.widens:
            stored = self.pointer(step.inputs[0], tensor.type_name)
            return [dequantized(tensor, stored, self.pointer(step.outputs[0], "float32"))]
        return [*KernelSite(self, position).statements()] if step.emitter else []

    def heading(self, position: int) -> str:
        """What a step is, for its comment."""
        step, training = self.lowering.steps[position], self.lowering.training
        if not step.emitter:
            return f"From here on the model runs in float32: {step.widens}."
        node = step.emitter.node
        if node.inputs and node.input().type_name == "resource":
            variable = step.emitter.kernel.variable
            return f"Kernel {step.kernel_index}, {node.operator.name} of {variable}."
        sides = ([node.input(slot) for slot in step.emitter.data_slots], node.outputs)
        shapes = " -> ".join(", ".join(_sample_shape(tensor) for tensor in side) for side in sides)
        rank = training.selection.ranks.get(step.kernel_index) if training else None
        role = "" if rank is None else ", trained" if rank == "all" else f", trained ({rank})"
        title = "Kernel" if step.phase == "forward" else "The gradients of kernel"
        title = "Once more, to save RAM: kernel" if step.repeat else title
        if step.absorbed:
            indexes = sorted((*step.absorbed, step.kernel_index))
            operators = self.lowering.source.graph.operators
            named = ", ".join(f"{index} ({operators[index].name})" for index in indexes)
            return f"{title}s {named} as one: {shapes}."
        return f"{title} {step.kernel_index}, {node.operator.name} {shapes}{role}."


def _sample_shape(tensor: Tensor) -> str:
    return shape_text(
        tensor.shape[1:] if tensor.shape[:1] == (1,) and tensor.shape[1:] else tensor.shape
    )


class KernelSite:
    """The `Site` of one step."""

    def __init__(self, context: Context, position: int) -> None:
        self.context, self._lowering = context, context.lowering
        self.step = step = self._lowering.steps[position]
        assert step.emitter
        self._emitter, self._node = step.emitter, step.emitter.node
        self._new_buffers = self._lowering.schedule.work[position].sets
        self._spans = context.trained
        self._sums = WEIGHTS if self._lowering.updates_in_place else SUMS
        self.label = f"{context.prefix}{step.kernel_index}"
        self.rate: Any = RATE if self._lowering.updates_in_place else None
        self.is_at_logits = step.kernel_index in self._lowering.at_logits
        self.scratch = context.in_state(step.scratch, "int8") if step.scratch else None
        self.has_optional_scratch = step.has_optional_scratch
        self.winners = self._note(WINNERS)
        self.memo = context.in_state(step.notes[MEMO], "float32") if MEMO in step.notes else None

    def _note(self, part: str) -> Pointer | None:
        buffer = self.step.notes.get(part)
        return self.context.in_state(buffer, "uint8") if buffer else None

    def statements(self) -> Statements:
        return self._forward() if self.step.phase == "forward" else self._backward()

    def _forward(self) -> Statements:
        for slot in self._emitter.data_slots:
            if signs := self.signs(slot):
                size = self._node.input(slot).size
                yield call("mark_inside", self.input(slot), size, 0.0, np.inf, signs)
        yield from self._emitter.forward(self)
        if mask := self._note(MASK):
            size = self._node.output.size
            yield call("mark_inside", self.output(), size, *self._emitter.bounds, mask)

    def _backward(self) -> Statements:
        if mask := self._note(MASK):
            yield call("keep_marked", self.dy(), self._node.output.size, mask)
        for buffer in self._new_buffers:
            if buffer.kind == "gradients" and all(buffer != new for _, new in self.step.overwrites):
                gradient = self.context.in_state(buffer, "float32")
                yield call("fill_f32", gradient, buffer.size_bytes // 4, 0.0)
        yield from self._emitter.backward(self, self.step.wanted)

    def input(self, slot: int = 0) -> Address:
        tensor = self._node.input(slot)
        if span := self._spans.get(tensor.index):
            return WEIGHTS + span.start
        name = "weights" if len(tensor.shape) > 1 else "bias"
        name = name if slot in self._emitter.constant_slots else "constant"
        place = self.step.inputs[slot]
        return self.context.pointer(place, tensor.type_name, f"{name}_{self.label}")

    def output(self, position: int = 0) -> Address:
        type_name = self._node.outputs[position].type_name
        return self.context.pointer(self.step.outputs[position], type_name)

    def is_read(self, position: int) -> bool:
        """Whether anything uses this output."""
        graph, index = self._lowering.source.graph, self._node.outputs[position].index
        return index in graph.readers or index in graph.outputs

    def values(self, slot: int) -> Array:
        place = self.step.inputs[slot]
        assert isinstance(place, Known)
        return place.values

    def signs(self, slot: int) -> Pointer | None:
        return self._note(signs_of(slot))

    def rows(self, slot: int, part: range, channel_axis: int) -> list[Rows]:
        span = self._spans.get(self._node.input(slot).index)
        if span and channel_axis:  # Its first axis has one row, so all of it is trained.
            return [self._trained(span, part, 0)]
        inner = [edge for edge in (span.rows.start, span.rows.stop) if edge in part] if span else []
        pieces = [range(*ends) for ends in pairwise(sorted({part.start, *inner, part.stop}))]
        return [
            self._trained(span, rows, (rows.start - span.rows.start) * span.row_size)
            if span and rows.start in span.rows
            else Rows(rows, self._frozen(slot, rows, channel_axis), None)
            for rows in pieces
        ]

    def _trained(self, span: Span, rows: range, skipped: int) -> Rows:
        start = span.start + skipped
        return Rows(rows, call("real_weights", WEIGHTS + start), self._sums + start)

    def _frozen(self, slot: int, rows: range, channel_axis: int) -> Call:
        """Weights that the file has as int8 stay so, at a quarter of the flash."""
        stored, values = self._stored(self._node.input(slot)), self.values(slot)
        if stored is None or stored.data is None:
            return call("real_weights", self.table("weights", values.take(rows, channel_axis)))
        scales = np.broadcast_to(
            np.array(stored.required_quantization().scales, np.float32), values.shape[channel_axis]
        )
        weights = self.table("weights", stored.data.take(rows, channel_axis))
        return call("int8_weights", weights, self.table("scales", scales[rows]))

    def _stored(self, tensor: Tensor) -> Tensor | None:
        tensors = self.context.stored or self._lowering.source.graph.tensors
        original = tensors[tensor.index] if tensor.index < len(tensors) else tensor
        pairs = original.quantization
        return (
            original if original.dtype == np.int8 and pairs and not any(pairs.zero_points) else None
        )

    def trained_rows(self, slot: int) -> range:
        span = self._spans.get(self._node.input(slot).index)
        return span.rows if span else range(0)

    def in_file(self, slot: int) -> Tensor:
        return self._lowering.source.graph.tensors[self._node.input(slot).index]

    def dy(self, position: int = 0) -> Pointer | None:
        buffer = self.step.dy[position]
        return self.context.in_state(buffer, "float32") if buffer else None

    def dx(self, slot: int = 0) -> Pointer:
        if slot in self.step.dx:
            gradient = self.context.pointer(self.step.dx[slot], "float32")
            assert isinstance(gradient, Pointer)
            return gradient
        return self._sums + self._spans[self._node.input(slot).index].start

    def is_in_place(self, slot: int) -> bool:
        return any(new == self.step.dx.get(slot) for _, new in self.step.overwrites)

    def table(self, name: str, values: Array) -> Table:
        return Table(f"{name}_{self.label}", values)

    def record(self, type_name: str, fields: Mapping[str, Any]) -> Record:
        return Record(type_name, f"{type_name.removesuffix('_params')}_{self.label}", fields)
