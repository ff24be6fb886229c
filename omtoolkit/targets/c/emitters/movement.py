"""Kernels that only move values. Each is one or more copies of a box."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.ops import indexing, joining, layout, shape
from omtoolkit.runtime.ops.base.unary import every_value
from omtoolkit.targets.c.code import Table
from omtoolkit.targets.c.emitters.base import (
    Emitter,
    Site,
    Statements,
    emits,
    require_constant_settings,
)
from omtoolkit.targets.c.emitters.walks import walk
from omtoolkit.targets.c.routines import call


@emits(shape.Reshape, shape.ExpandDims, shape.Squeeze)
class Reshape(Emitter):
    """It costs nothing: its output is its input."""

    types = ("float32", "int8", "int32", "bool")

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.aliases = {0: 0}

    def forward(self, site: Site) -> Statements:
        return iter(())


class Box(NamedTuple):
    """Values that go from an input to an output. Starts count elements."""

    slot: int
    position: int
    input_start: int
    output_start: int
    walk: dict[str, Any]


@emits(layout.Transpose, indexing.Slice, indexing.StridedSlice, layout.Tile)
@emits(joining.Split, joining.SplitV, joining.Unpack)
class Copies(Emitter):
    """The toolkit's kernel gives NumPy views of what goes where, whose strides say what to copy."""

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if hasattr(kernel, "is_static"):
            require_constant_settings(kernel)
        # With one byte for each value, strides and addresses count elements.
        inputs = {n: np.empty((1, *self.node.input(n).shape), np.int8) for n in self.data_slots}
        outputs = [np.empty((1, *tensor.shape), np.int8) for tensor in self.node.outputs]
        self._boxes = [
            Box(
                slot,
                position,
                source.ctypes.data - inputs[slot].ctypes.data,
                target.ctypes.data - outputs[position].ctypes.data,
                walk(target.shape, np.broadcast_to(source, target.shape).strides, target.strides),
            )
            for slot, source, position, target in kernel.moves(inputs, outputs)
        ]

    @property
    def data_slots(self) -> Sequence[int]:
        return self.kernel.moved_slots

    def rescaling(self, site: Site, slot: int) -> Table | None:
        return None

    def forward(self, site: Site) -> Statements:
        for box in self._boxes:
            source = site.input(box.slot) + box.input_start
            tables = [self.rescaling(site, box.slot)] if self.is_int8 else []
            result = site.output(box.position) + box.output_start
            record = site.record("walk_params", box.walk)
            yield call(f"copy_{self.suffix}", record, source, *tables, result)

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        for box in self._boxes:
            if box.slot in wanted and (dy := site.dy(box.position)):
                back = site.record("walk_params", box.walk | {"strides": box.walk["strides"][::-1]})
                dx = site.dx(box.slot) + box.input_start
                yield call("accumulate", back, dy + box.output_start, dx)


@emits(joining.Concatenation)
class Concatenation(Copies):
    def rescaling(self, site: Site, slot: int) -> Table | None:
        if slot not in self.kernel.rescaled:
            return None
        real = quant.dequantize(every_value(self.node.input(slot)), self.node.input(slot))
        return site.table("table", quant.quantize(real, self.node.output))


@emits(layout.Pad, layout.PadV2)
class Pad(Copies):
    def forward(self, site: Site) -> Statements:
        value, count = self.kernel.params.pad_value, self.node.output.size
        if self.is_int8:
            yield call("fill_bytes", site.output(), value, count)
        else:
            yield call("fill_f32", site.output(), count, float(value))
        yield from super().forward(site)
