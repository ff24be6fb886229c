"""Kernels that pick some of a tensor's elements."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from omtoolkit.runtime.kernel import Kernel, Node, expect_type, explained, implements
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.moving import Viewing
from omtoolkit.runtime.ops.base.settings import Setting, expect_count, resolve_axis, with_length
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text


@dataclass(frozen=True, kw_only=True)
class SliceParams:
    begin: tuple[int, ...] = explained("The first index on each axis")
    size: tuple[int, ...] = explained("How many elements are taken from there")


def _box(params: SliceParams) -> tuple[slice, ...]:
    spans = zip(params.begin, params.size, strict=True)
    return tuple(slice(start, start + count) for start, count in spans)


@implements("SLICE", np.float32, np.int32, np.int64, np.int8, np.int16, bool, np.uint8, np.float16)
class Slice(Viewing):
    params_type = SliceParams
    setting_count = 2

    def derive(self, begin: Setting, stored_size: Setting) -> SliceParams:
        shape = self.input.shape
        expect_count(begin, len(shape), "begin")
        expect_count(stored_size, len(shape), "size")
        size = []
        for length, start, count in zip(shape, begin, stored_size, strict=True):
            size.append(length - start if count == -1 else count)
            if not 0 <= start <= start + size[-1] <= length:
                raise ToolkitError(f"{stored_size} from {begin} is outside {shape_text(shape)}")
        return SliceParams(begin=tuple(begin), size=tuple(size))

    def output_shapes(self, params: SliceParams) -> list[Shape]:
        return [params.size]

    def apply(self, params: SliceParams, x: Array) -> Array:
        return x[:, *_box(params)]


@dataclass(frozen=True, kw_only=True)
class StridedSliceParams:
    start_indices: tuple[int, ...] = explained("The first index on each axis, after the masks")
    stop_indices: tuple[int, ...] = explained("Where each axis stops short; -1 is before index 0")
    strides: tuple[int, ...] = explained("The step on each axis")

    def ranges(self) -> list[range]:
        return list(map(range, self.start_indices, self.stop_indices, self.strides))


def _slices(params: StridedSliceParams) -> tuple[slice, ...]:
    return tuple(
        slice(span.start, None if span.stop < 0 else span.stop, span.step) if span else slice(0)
        for span in params.ranges()
    )


@implements("STRIDED_SLICE", np.float32, np.int8, np.int32, np.int16, bool)
class StridedSlice(Viewing):
    params_type = StridedSliceParams
    setting_count = 3

    def derive(self, begin: Setting, end: Setting, strides: Setting) -> StridedSliceParams:
        expect_count(end, len(begin), "end")
        expect_count(strides, len(begin), "strides")
        spans = []
        for length, entry in zip(self.input.shape, self._entries(len(begin)), strict=True):
            if entry is None:
                spans.append(range(length))
                continue
            if not strides[entry]:
                raise ToolkitError("it has a stride of 0")
            bounds = (begin[entry], end[entry], strides[entry])
            span = self.span(length, entry, *bounds, is_offset=self.node.option("offset", False))
            if self.is_masked("shrink_axis_mask", entry) and not (span and span.start < length):
                raise ToolkitError(
                    f"it cannot pick index {begin[entry]} of {length} with stride {strides[entry]}"
                )
            spans.append(span)
        return StridedSliceParams(
            start_indices=tuple(span.start for span in spans),
            stop_indices=tuple(span.stop for span in spans),
            strides=tuple(span.step for span in spans),
        )

    def is_masked(self, mask: str, entry: int) -> bool:
        return bool(self.node.option(mask, 0) >> entry & 1)

    def _entries(self, count: int) -> list[int | None]:
        """For each axis of the input, its place in the settings, or None if it is taken whole."""
        ellipses = [entry for entry in range(count) if self.is_masked("ellipsis_mask", entry)]
        named = [
            i for i in range(count) if i not in ellipses and not self.is_masked("new_axis_mask", i)
        ]
        whole = len(self.input.shape) - len(named)
        if whole < 0 or len(ellipses) > 1:
            raise ToolkitError(f"its masks and bounds do not fit {shape_text(self.input.shape)}")
        leading = sum(entry < min(ellipses, default=count) for entry in named)
        return [*named[:leading], *[None] * whole, *named[leading:]]

    def span(
        self, length: int, entry: int, begin: int, end: int, stride: int, is_offset: bool = False
    ) -> range:
        first = None if self.is_masked("begin_mask", entry) else begin
        start = slice(first, None, stride).indices(length)[0]
        if self.is_masked("shrink_axis_mask", entry):
            return range(start, start + 1, stride)
        last = None if self.is_masked("end_mask", entry) else end + start * is_offset
        return range(*slice(first, last, stride).indices(length))

    def output_shapes(self, params: StridedSliceParams) -> list[Shape]:
        return [tuple(map(len, params.ranges()))]

    def apply(self, params: StridedSliceParams, x: Array) -> Array:
        return x[:, *_slices(params)]


class Gathering(Kernel):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        self.input, self.indices = node.input(0), node.input(1)
        expect_type(self.indices, np.int32, np.int64)
        expect_type(node.output, self.input.dtype)


def _expect_within(indices: Array | None, lengths: ArrayLike) -> None:
    if indices is not None and (outside := (indices < 0) | (indices >= lengths)).any():
        raise ToolkitError(f"its index {indices[outside][0]} is out of range")


@dataclass(frozen=True, kw_only=True)
class GatherParams:
    batch_size: int = explained("How many leading positions have indices of their own")
    outer_size: int = explained("The positions between those and the indexed axis")
    axis_size: int = explained("The length of the indexed axis")
    inner_size: int = explained("The elements that one index picks")
    coord_size: int = explained("The indices in each batch")


@implements("GATHER", np.float32, np.int8, np.int32)
class Gather(Gathering):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        shape, picks = self.input.shape, self.indices.shape
        axis = resolve_axis(node.option("axis", 0), len(shape))
        shared = node.option("batch_dims", 0)
        shared += len(picks) * (shared < 0)
        if not 0 <= shared <= min(axis, len(picks)) or shape[:shared] != picks[:shared]:
            raise ToolkitError(
                f"its batch_dims does not fit {shape_text(shape)} and {shape_text(picks)}"
            )
        output_shape = with_length(shape, axis, *picks[shared:])
        node.expect_output(output_shape)
        self.output_axes = len(output_shape)
        _expect_within(self.indices.data, shape[axis])
        self.params = GatherParams(
            batch_size=math.prod(shape[:shared]),
            outer_size=math.prod(shape[shared:axis]),
            axis_size=shape[axis],
            inner_size=math.prod(shape[axis + 1 :]),
            coord_size=math.prod(picks[shared:]),
        )

    def forward(self, x: Array, indices: Array) -> Array:
        params = self.params
        _expect_within(indices, params.axis_size)
        leading = (len(x), params.batch_size, params.outer_size)
        rows = x.reshape(*leading, params.axis_size, params.inner_size)
        picks = indices.reshape(len(indices), params.batch_size, 1, params.coord_size)
        grid = np.indices((*leading, 1), sparse=True)[:-1]
        return rows[*grid, picks]


@dataclass(frozen=True, kw_only=True)
class GatherNDParams:
    indices_nd: int = explained("How many leading axes one index names")
    n_slices: int = explained("How many slices are picked")


@implements("GATHER_ND", np.float32, np.int8)
class GatherND(Gathering):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        *picks, depth = self.indices.shape or (1,)
        if depth > len(self.input.shape):
            raise ToolkitError(
                f"{shape_text(self.input.shape)} lacks {counted(depth, 'axis', 'axes')} to index"
            )
        if not depth:
            raise UnsupportedError("its indices name no axis")
        node.expect_output((*picks, *self.input.shape[depth:]))
        if self.indices.is_constant:
            _expect_within(node.constant(1).reshape(-1, depth), self.input.shape[:depth])
        self.params = GatherNDParams(indices_nd=depth, n_slices=math.prod(picks))

    def forward(self, x: Array, indices: Array) -> Array:
        depth = self.params.indices_nd
        picks = indices.reshape(len(indices), self.params.n_slices, depth)
        _expect_within(picks, self.input.shape[:depth])
        return x[np.arange(len(x))[:, None], *np.moveaxis(picks, -1, 0)]
