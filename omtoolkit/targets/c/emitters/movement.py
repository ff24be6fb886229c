"""Kernels that only move values. Each is one or more copies of a box."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.ops import indexing, joining, layout, shape
from omtoolkit.runtime.ops.base.unary import every_value
from omtoolkit.runtime.rewrites.axis_orders import moves_values
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Table
from omtoolkit.targets.c.emitters.base import (
    EVERY_TYPE,
    Emitter,
    Site,
    Statements,
    emits,
    require_constant_settings,
)
from omtoolkit.targets.c.emitters.conversions import filled
from omtoolkit.targets.c.emitters.walks import walk
from omtoolkit.targets.c.routines import call


@emits(shape.Reshape, shape.ExpandDims, shape.Squeeze)
class Reshape(Emitter):
    """It costs nothing: its output is its input."""

    types = EVERY_TYPE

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


@emits(indexing.Slice, indexing.StridedSlice, layout.Tile)
@emits(joining.Split, joining.SplitV, joining.Unpack, joining.Pack)
@emits(layout.Reverse, layout.MirrorPad, layout.SpaceToDepth, layout.DepthToSpace)
@emits(layout.BatchToSpace, shape.BroadcastTo)
class Copies(Emitter):
    """The toolkit's kernel gives NumPy views of what goes where, whose strides say what to copy."""

    types = EVERY_TYPE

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
        dtype = self.node.outputs[0].dtype
        for box in self._boxes:
            source = site.input(box.slot) + box.input_start
            result = site.output(box.position) + box.output_start
            record = site.record("walk_params", box.walk)
            if dtype == np.float32:
                yield call("copy_f32", record, source, result)
            elif dtype.itemsize == 1:
                yield call("copy_i8", record, source, self.rescaling(site, box.slot), result)
            else:
                yield call("copy_values", record, source, dtype.itemsize, result)

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        for box in self._boxes:
            if box.slot in wanted and (dy := site.dy(box.position)):
                back = site.record("walk_params", box.walk | {"strides": box.walk["strides"][::-1]})
                dx = site.dx(box.slot) + box.input_start
                yield call("accumulate", back, dy + box.output_start, dx)


@emits(layout.Transpose)
class Transpose(Copies):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if not moves_values(kernel.input.shape, kernel.params.perm):
            self.aliases, self._boxes = {0: 0}, []


@emits(joining.Concatenation)
class Concatenation(Copies):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if kernel.rescaled and self.node.output.dtype.itemsize > 1:
            raise UnsupportedError("joins int16 tensors only if they have the same scale")

    def rescaling(self, site: Site, slot: int) -> Table | None:
        if slot not in self.kernel.rescaled:
            return None
        real = quant.dequantize(every_value(self.node.input(slot)), self.node.input(slot))
        return site.table("table", quant.quantize(real, self.node.output))


@emits(layout.Pad, layout.PadV2, layout.SpaceToBatch)
class Pad(Copies):
    def forward(self, site: Site) -> Statements:
        if self.node.output.size > self.node.input().size:
            yield filled(self.node.output, site.output(), self.kernel.params.pad_value)
        yield from super().forward(site)
