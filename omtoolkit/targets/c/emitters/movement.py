"""Kernels that only move values. Each is one or more copies of a box."""

from collections.abc import Iterator, Sequence, Set
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.ops import indexing, joining, layout, shape
from omtoolkit.runtime.ops.base.unary import every_value
from omtoolkit.targets.c.emitters.base import Emitter, Site, emits, require_constant_settings
from omtoolkit.targets.c.emitters.walks import dense_strides, walk
from omtoolkit.targets.c_text import offset


@emits(shape.Reshape, shape.ExpandDims, shape.Squeeze)
class Reshape(Emitter):
    """It costs nothing: its output is its input."""

    types = ("float32", "int8", "int32", "bool")

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.aliases = {0: 0}

    def forward(self, site: Site) -> None:
        pass

    def backward(self, site: Site, wanted: Set[int]) -> None:
        pass


class Box(NamedTuple):
    """Values that go from an input to an output. Starts and strides count elements."""

    slot: int
    position: int
    lengths: Sequence[int]
    input_start: int
    input_strides: Sequence[int]
    output_start: int
    output_strides: Sequence[int]


class Copies(Emitter):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if hasattr(kernel, "is_static"):
            require_constant_settings(kernel)
        self._copies = [
            (box, walk(box.lengths, box.input_strides, box.output_strides)) for box in self.boxes()
        ]

    def boxes(self) -> Iterator[Box]:
        raise NotImplementedError

    def rescaling(self, site: Site, slot: int) -> str | None:
        return None

    def forward(self, site: Site) -> None:
        for box, fields in self._copies:
            source = offset(site.input(box.slot), box.input_start)
            tables = [self.rescaling(site, box.slot)] if self.is_int8 else []
            result = offset(site.output(box.position), box.output_start)
            site.call(
                f"copy_{self.suffix}", site.record("walk_params", fields), source, *tables, result
            )

    def backward(self, site: Site, wanted: Set[int]) -> None:
        for box, fields in self._copies:
            if box.slot in wanted and (dy := site.dy(box.position)):
                back = site.record("walk_params", fields | {"strides": fields["strides"][::-1]})
                dx = offset(site.dx(box.slot), box.input_start)
                site.call("accumulate", back, offset(dy, box.output_start), 1.0, dx)


@emits(layout.Transpose, indexing.Slice, indexing.StridedSlice)
@emits(joining.Split, joining.SplitV, joining.Unpack)
class Views(Copies):
    """The toolkit's kernel gives NumPy views of its input, whose strides say what to copy."""

    def boxes(self) -> Iterator[Box]:
        whole = np.empty((1, *self.kernel.input.shape), np.int8)
        views = self.kernel.apply(self.kernel.params, whole)
        for position, view in enumerate(views if isinstance(views, list) else [views]):
            start = view.ctypes.data - whole.ctypes.data
            dense = dense_strides(view.shape)
            yield Box(self.kernel.typed_by, position, view.shape, start, view.strides, 0, dense)


@emits(joining.Concatenation)
class Concatenation(Copies):
    @property
    def data_slots(self) -> Sequence[int]:
        return range(len(self.node.inputs))

    def boxes(self) -> Iterator[Box]:
        kernel = self.kernel
        strides, starts = dense_strides(kernel.shape), [0, *accumulate(kernel.lengths)]
        for slot, part in enumerate(kernel.shapes):
            start = starts[slot] * strides[kernel.params.axis]
            yield Box(slot, 0, part, 0, dense_strides(part), start, strides)

    def rescaling(self, site: Site, slot: int) -> str | None:
        if slot not in self.kernel.rescaled:
            return None
        real = quant.dequantize(every_value(self.node.input(slot)), self.node.input(slot))
        return site.table("table", quant.quantize(real, self.node.output))


@emits(layout.Pad, layout.PadV2)
class Pad(Copies):
    def boxes(self) -> Iterator[Box]:
        inner, params = self.kernel.input.shape, self.kernel.params
        strides = dense_strides(self.kernel.output_shapes(params)[0])
        start = int(np.dot(params.left_padding, strides))
        yield Box(0, 0, inner, 0, dense_strides(inner), start, strides)

    def forward(self, site: Site) -> None:
        value, count = self.kernel.params.pad_value, self.node.output.size
        if self.is_int8:
            site.call("fill_bytes", site.output(), value, count)
        else:
            site.call("fill_f32", site.output(), count, float(value))
        super().forward(site)


@emits(layout.Tile)
class Tile(Copies):
    def boxes(self) -> Iterator[Box]:
        inner, multiples = self.kernel.input.shape, self.kernel.params.multiples
        lengths = tuple(n for pair in zip(multiples, inner, strict=True) for n in pair)
        strides = [n for stride in dense_strides(inner) for n in (0, stride)]
        yield Box(0, 0, lengths, 0, strides, 0, dense_strides(lengths))
