"""The statements of each step: what an emitter prints, with the pointers that it needs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.schedule import Buffer
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.emitters.base import Rows
from omtoolkit.targets.c.lowering import VARIABLE, Argument, Known, Lowering, Place, Use, Widening
from omtoolkit.targets.c.saved_state import Span

WEIGHTS = "state->saved.weights"


class Context(NamedTuple):
    """Where one graph's steps are printed."""

    lowering: Lowering
    constants: text.Constants
    arguments: Sequence[str]  # A pointer for each `Argument`.
    arena_start_bytes: int = 0  # A loop's subgraphs work inside the loop's scratch.
    prefix: str = ""  # Sets their names apart from those of the main graph.

    def pointer(self, place: Place, type_name: str, name: str = "constant") -> str:
        if isinstance(place, Argument):
            return self.arguments[place.position]
        if isinstance(place, Known):
            return self.constants.table(name, place.values)
        if place.part == VARIABLE:
            earlier = self.lowering.variables[: self.lowering.variables.index(place)]
            return text.offset("state->variables", sum(item.size_bytes for item in earlier) // 4)
        start_bytes = self.start_bytes(place)
        if type_name == "float32":
            return text.offset("state->arena", start_bytes // 4)
        byte_type = "int8_t" if type_name == "int8" else "uint8_t"
        return text.offset(f"({byte_type} *)state->arena", start_bytes)

    def start_bytes(self, buffer: Buffer) -> int:
        return self.arena_start_bytes + self.lowering.schedule.offsets[buffer]

    def statements(self, position: int) -> list[str]:
        action = self.lowering.actions[position]
        if isinstance(action, Widening):
            tensor, stored = action.tensor, self.pointer(action.stored, "int8")
            real = self.pointer(action.real, "float32")
            scaling = (tensor.scale, tensor.zero_point)
            return [text.call("dequantize", stored, tensor.size, *scaling, real) + ";"]
        return KernelSite(self, position, action).emit() if action else []

    def heading(self, position: int) -> str:
        """What a step is, for its comment."""
        action, step = self.lowering.actions[position], self.lowering.steps[position]
        if isinstance(action, Widening):
            return f"From here on the model runs in float32: {action.tensor}."
        assert action
        node, job = action.emitter.node, self.lowering.job
        sides = ([node.input(slot) for slot in action.emitter.data_slots], node.outputs)
        shapes = " -> ".join(", ".join(_sample_shape(tensor) for tensor in side) for side in sides)
        rank = job.selection.ranks.get(step.kernel_index) if job else None
        role = "" if rank is None else ", trained" if rank == "all" else f", trained ({rank})"
        title = "Kernel" if step.phase == "forward" else "The gradients of kernel"
        return f"{title} {step.kernel_index}, {node.operator.name} {shapes}{role}."


def _sample_shape(tensor: Tensor) -> str:
    return shape_text(
        tensor.shape[1:] if tensor.shape[:1] == (1,) and tensor.shape[1:] else tensor.shape
    )


class KernelSite:
    """The `Site` of one step."""

    def __init__(self, context: Context, position: int, use: Use) -> None:
        self.context, self.use = context, use
        self._lowering = lowering = context.lowering
        self._step, self._node = lowering.schedule.work[position], use.emitter.node
        self.label = f"{context.prefix}{self._step.kernel_index}"
        self._lines: list[str] = []
        self._spans = lowering.saved.spans if lowering.saved else {}
        is_direct = lowering.job and lowering.updates_in_place
        self._sums = WEIGHTS if is_direct else "state->sums"
        self.factor = "-LEARNING_RATE" if is_direct else "1.0f"
        self.is_at_logits = bool(lowering.job) and self._step.kernel_index in lowering.at_logits
        self.scratch = use.scratch and context.pointer(use.scratch, "int8")
        self.winners, self.signs = self._bytes(use.winners), self._bytes(use.signs)

    def _bytes(self, buffer: Buffer | None) -> str | None:
        return buffer and self.context.pointer(buffer, "uint8")

    def emit(self) -> list[str]:
        emitter, node, mask = self.use.emitter, self._node, self._bytes(self.use.open_outputs)
        if self._step.phase == "forward":
            if self.signs:
                self.call("mark_inside", self.input(), node.input().size, 0.0, np.inf, self.signs)
            emitter.forward(self)
            if mask:
                self.call("mark_inside", self.output(), node.output.size, *emitter.bounds, mask)
            return self._lines
        if mask:
            self.call("keep_marked", self.dy(), node.output.size, mask)
        for buffer in self._step.sets:
            if all(buffer != new for _, new in self._step.overwrites):
                self.call(
                    "fill_f32", self.context.pointer(buffer, "float32"), buffer.size_bytes // 4, 0.0
                )
        emitter.backward(self, self.use.wanted)
        return self._lines

    def input(self, slot: int = 0) -> str:
        tensor = self._node.input(slot)
        if span := self._spans.get(tensor.index):
            return text.offset(WEIGHTS, span.start)
        name = "bias" if slot in self.use.emitter.constant_slots else "constant"
        return self.context.pointer(self.use.inputs[slot], tensor.type_name, f"{name}_{self.label}")

    def output(self, position: int = 0) -> str:
        type_name = self._node.outputs[position].type_name
        return self.context.pointer(self.use.outputs[position], type_name)

    def values(self, slot: int) -> Array:
        place = self.use.inputs[slot]
        assert isinstance(place, Known)
        return place.values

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
        weights = text.call("real_weights", text.offset(WEIGHTS, span.start + skipped))
        return Rows(rows, weights, text.offset(self._sums, span.start + skipped))

    def _frozen(self, slot: int, rows: range, channel_axis: int) -> str:
        """Weights that the file has as int8 stay so, at a quarter of the flash."""
        stored, values = self._stored(self._node.input(slot)), self.values(slot)
        if stored is None or stored.data is None:
            return text.call("real_weights", self.table("weights", values.take(rows, channel_axis)))
        scales = np.broadcast_to(
            np.array(stored.required_quantization().scales, np.float32), values.shape[channel_axis]
        )
        weights = self.table("weights", stored.data.take(rows, channel_axis))
        return text.call("int8_weights", weights, self.table("scales", scales[rows]))

    def _stored(self, tensor: Tensor) -> Tensor | None:
        original = self._lowering.source.graph.tensors[tensor.index]
        pairs = original.quantization
        return (
            original if original.dtype == np.int8 and pairs and not any(pairs.zero_points) else None
        )

    def dy(self, position: int = 0) -> str | None:
        buffer = self.use.dy[position]
        return buffer and self.context.pointer(buffer, "float32")

    def dx(self, slot: int = 0) -> str:
        if slot in self.use.dx:
            return self.context.pointer(self.use.dx[slot], "float32")
        return text.offset(self._sums, self._spans[self._node.input(slot).index].start)

    def is_in_place(self, slot: int) -> bool:
        return any(new == self.use.dx.get(slot) for _, new in self._step.overwrites)

    @contextmanager
    def changing_weights(self, *arguments: Any) -> Iterator[None]:
        if self._sums != WEIGHTS:
            yield
            return
        self.statement(f"if ({text.call('is_safe_step', 'LEARNING_RATE', *arguments)}) {{")
        yield
        self.statement("}")

    def table(self, name: str, values: Array) -> str:
        return self.context.constants.table(f"{name}_{self.label}", values)

    def record(self, type_name: str, fields: Mapping[str, Any]) -> str:
        name = f"{type_name.removesuffix('_params')}_{self.label}"
        return self.context.constants.record(type_name, name, fields)

    def call(self, function: str, *arguments: Any) -> None:
        self.statement(f"{text.call(function, *arguments)};")

    def statement(self, text: str) -> None:
        self._lines.append(text)
