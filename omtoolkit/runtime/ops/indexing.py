"""Kernels that pick some of a tensor's elements."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Reads,
    Saved,
    Trainable,
    expect_type,
    explained,
    implements,
)
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.moving import Viewing
from omtoolkit.runtime.ops.base.settings import Setting, expect_count, resolve_axis, with_length
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError, warn_caller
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


class Lookup(NamedTuple):
    """The input as (batches, outer, *lengths, inner), and `picks` indices for each batch.

    An index has a number for each of the `lengths`, and picks a slice of `inner` values.
    """

    batches: int
    outer: int
    lengths: Shape
    inner: int
    picks: int


class Gathering(Kernel):
    """A constant whose rows are picked by computed indices is an embedding, and can be trained."""

    index_slot: ClassVar[int] = 1
    runtime_difference = (
        "Neither runtime gives a result for an index out of range. The onert-micro preset refuses "
        "it. The other one warns, and takes the nearest index as generated C does."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        self.input, self.indices = node.input(self.typed_by), node.input(self.index_slot)
        expect_type(self.indices, np.int32, np.int64)
        expect_type(node.output, *self.output_types())
        self.lookup = lookup = self.derive_lookup()
        if self.indices.data is not None:
            self._expect_within(self.indices.data.reshape(-1, len(lookup.lengths)))
        is_real = self.input.dtype.kind == "f" or quant.is_quantized(self.input)
        picks_rows = lookup[:3] == (1, 1, self.input.shape[:1]) and len(self.input.shape) > 1
        if is_real and picks_rows and self.input.is_constant and not self.indices.is_constant:
            self.trainable = Trainable((self.typed_by,), ())

    def output_types(self) -> Sequence[DTypeLike]:
        return (self.input.dtype,)

    def derive_lookup(self) -> Lookup:
        """It also checks the shapes, and fills `params`."""
        raise NotImplementedError

    def _expect_within(self, picks: Array, *, takes_nearest: bool = False) -> None:
        outside = picks[(picks < 0) | (picks >= self.lookup.lengths)]
        if not outside.size:
            return
        problem = f"its index {outside[0]} is out of range"
        if not (takes_nearest and all(self.lookup.lengths)):
            raise ToolkitError(problem)
        warn_caller(
            f"{self.node.operator}: {problem}, so the nearest one is taken, as in generated C; "
            "TFLite Micro would fail or read other memory"
        )

    def slice_numbers(self, indices: Array) -> Array:
        """(samples, batches, 1, count)"""
        batches, _, lengths, _, count = self.lookup
        picks = indices.reshape(len(indices), batches, 1, count, len(lengths))
        self._expect_within(picks, takes_nearest=self.node.arithmetic.is_tflite_micro)
        strides = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
        return np.clip(picks, 0, np.subtract(lengths, 1)) @ strides

    def _by_slice(self, samples: int) -> tuple[Shape, Sequence[Array]]:
        """The input's shape as slices, and the indices of the axes before those."""
        batches, outer, lengths, inner, _ = self.lookup
        grid = np.indices((samples, batches, outer, 1), sparse=True)[:-1]
        return (samples, batches, outer, math.prod(lengths), inner), grid

    def forward(self, *inputs: Array) -> Array:
        x, indices = inputs[self.typed_by], inputs[self.index_slot]
        shape, grid = self._by_slice(len(x))
        return x.reshape(shape)[*grid, self.slice_numbers(indices)]

    def backward_reads(self, wanted: Set[int]) -> Reads:
        return Reads(inputs=(self.index_slot,))

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        batches, outer, _, inner, count = self.lookup
        shape, grid = self._by_slice(1 if self.input.is_constant else len(dy))
        dx, picks = np.zeros(shape, dy.dtype), self.slice_numbers(saved.inputs[self.index_slot])
        picks = np.broadcast_to(picks, (len(dy), *picks.shape[1:]))
        np.add.at(dx, (*grid, picks), dy.reshape(len(dy), batches, outer, count, inner))
        yield self.typed_by, dx


@dataclass(frozen=True, kw_only=True)
class GatherParams:
    batch_size: int = explained("How many leading positions have indices of their own")
    outer_size: int = explained("The positions between those and the indexed axis")
    axis_size: int = explained("The length of the indexed axis")
    inner_size: int = explained("The elements that one index picks")
    coord_size: int = explained("The indices in each batch")


@implements("GATHER", np.float32, np.int8, np.int32, np.uint8, np.int16, np.int64, bool)
class Gather(Gathering):
    def derive_lookup(self) -> Lookup:
        node, shape, picks = self.node, self.input.shape, self.indices.shape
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
        parts = (shape[:shared], shape[shared:axis], shape[axis + 1 :], picks[shared:])
        batches, outer, inner, count = map(math.prod, parts)
        self.params = GatherParams(
            batch_size=batches,
            outer_size=outer,
            axis_size=shape[axis],
            inner_size=inner,
            coord_size=count,
        )
        return Lookup(batches, outer, (shape[axis],), inner, count)


@dataclass(frozen=True, kw_only=True)
class GatherNDParams:
    indices_nd: int = explained("How many leading axes one index names")
    n_slices: int = explained("How many slices are picked")


@implements("GATHER_ND", np.float32, np.int8, np.int16, np.int32)
class GatherND(Gathering):
    def derive_lookup(self) -> Lookup:
        shape, (*picks, depth) = self.input.shape, self.indices.shape or (1,)
        if depth > len(shape):
            raise ToolkitError(
                f"{shape_text(shape)} lacks {counted(depth, 'axis', 'axes')} to index"
            )
        if not depth:
            raise UnsupportedError("its indices name no axis")
        self.node.expect_output((*picks, *shape[depth:]))
        self.params = GatherNDParams(indices_nd=depth, n_slices=math.prod(picks))
        return Lookup(1, 1, shape[:depth], math.prod(shape[depth:]), math.prod(picks))


@implements("EMBEDDING_LOOKUP", np.float32, np.int8)
class EmbeddingLookup(Gathering):
    """An int8 table may give floats, by one scale or by one for each row."""

    typed_by, index_slot = 1, 0

    def output_types(self) -> Sequence[DTypeLike]:
        return (self.input.dtype, np.float32)

    def derive_lookup(self) -> Lookup:
        if len(self.input.shape) < 2:
            raise ToolkitError(f"its table is {shape_text(self.input.shape)}, which has no rows")
        rows, *each = self.input.shape
        self.node.expect_output((*self.indices.shape, *each))
        if self.input.dtype != self.node.output.dtype:
            pairs = self.input.required_quantization()
            if any(pairs.zero_points) or pairs.axis:
                raise UnsupportedError("its table needs the zero point 0, and its scales by row")
        return Lookup(1, 1, (rows,), math.prod(each), self.indices.size)

    def forward(self, *inputs: Array) -> Array:
        picked = super().forward(*inputs)
        if picked.dtype.kind == self.node.output.dtype.kind:
            return picked
        scales = np.broadcast_to(self.input.required_quantization().scales, self.lookup.lengths)
        rows = inputs[self.index_slot].reshape(-1, 1, 1, self.lookup.picks, 1)
        return quant.to_real(picked, scales.take(rows, mode="clip"), 0)
