"""What TFLite Micro refuses in kernels that reshape, pick, join, cut or reorder values."""

import math
from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops.base.settings import TakesSettings, resolve_axis, whole_numbers
from omtoolkit.runtime.ops.indexing import EmbeddingLookup, Gather, GatherND, Slice, StridedSlice
from omtoolkit.runtime.ops.joining import Concatenation, Joining, Pack, Splitting, Unpack
from omtoolkit.runtime.ops.layout import (
    MirrorPad,
    Pad,
    PadV2,
    Reverse,
    SpaceBatch,
    SpaceToBatch,
    SpaceToDepth,
    Transpose,
)
from omtoolkit.runtime.ops.resizing import Resize, ResizeBilinear
from omtoolkit.runtime.ops.shape import BroadcastTo, ExpandDims, Fill, ShapeOf, Squeeze
from omtoolkit.targets.tflite_micro import demands
from omtoolkit.targets.tflite_micro.rules import refusals_of


def _output_shape_refusals(kernel: TakesSettings) -> Iterator[str]:
    """For a kernel whose loops in TFLite Micro go by the declared outputs."""
    if kernel.is_static:
        for tensor, shape in zip(
            kernel.node.outputs, kernel.output_shapes(kernel.params), strict=True
        ):
            yield from demands.leading_axes(tensor, shape)


@refusals_of.register
def _expand_dims(kernel: ExpandDims) -> Iterator[str]:
    yield from demands.constant(kernel.axis)
    yield from demands.of_type(kernel.axis, np.int32)
    yield from demands.axes(kernel.axis, most=1)
    yield from demands.axes(kernel.node.output, most=8)
    shape = kernel.node.input().shape
    for stored in whole_numbers(kernel.axis.data):
        axis = resolve_axis(stored, len(shape) + 1)
        yield from demands.declared_as(kernel.node.output, (*shape[:axis], 1, *shape[axis:]))


@refusals_of.register
def _squeeze(kernel: Squeeze) -> Iterator[str]:
    source, output = kernel.node.input(), kernel.node.output
    yield from demands.axes(source, most=8)
    listed = {axis % len(source.shape) for axis in kernel.listed_axes}
    kept = [n for axis, n in enumerate(source.shape) if (axis not in listed if listed else n != 1)]
    yield from demands.axes(output, least=len(kept))
    # It checks only that each axis of the output is long enough.
    if any(declared < needed for declared, needed in zip(output.shape, kept, strict=False)):
        yield from demands.declared_as(output, tuple(kept))


@refusals_of.register
def _shape_of(kernel: ShapeOf) -> Iterator[str]:
    return demands.of_type(kernel.node.output, np.int32)


@refusals_of.register
def _fill(kernel: Fill) -> Iterator[str]:
    lengths, value = kernel.node.input(0), kernel.node.input(1)
    yield from demands.constant(lengths)
    yield from demands.declared_as(lengths, (lengths.size,))
    yield from demands.declared_as(value, ())
    if lengths.is_constant:
        yield from demands.declared_as(kernel.node.output, tuple(whole_numbers(lengths.data)))


@refusals_of.register
def _slice(kernel: Slice) -> Iterator[str]:
    begin, size = kernel.settings
    yield from demands.axes(kernel.input, most=5)
    yield from demands.of_type(size, begin.dtype)


@refusals_of.register
def _strided_slice(kernel: StridedSlice) -> Iterator[str]:
    shape, output = kernel.input.shape, kernel.node.output
    unmet = [
        *demands.axes(kernel.input, most=4),
        *demands.constant(*kernel.settings),
        *demands.read_as_int32(*kernel.settings),
    ]
    if kernel.settings[0].size < len(shape):
        unmet.append("reads a bound for every axis, past the end of these")
    if unmet:
        yield from unmet
        return
    ignored = ("ellipsis_mask", "new_axis_mask", "offset")
    used = " and ".join(name for name in ignored if kernel.node.option(name, 0))
    if 0 in kernel.stored[-1][: len(shape)]:
        yield f"ignores its {used}, and so steps by 0"
        return
    spans = list(map(kernel.span, shape, range(len(shape)), *kernel.stored))
    kept = tuple(
        len(span) for i, span in enumerate(spans) if not kernel.is_masked("shrink_axis_mask", i)
    )
    if used and (spans != kernel.params.ranges() or kept != output.shape):
        yield f"ignores its {used}"
    else:
        yield from demands.declared_as(output, kept)


@refusals_of.register
def _gather(kernel: Gather) -> Iterator[str]:
    yield from demands.of_type(kernel.indices, np.int32)
    yield from demands.axes(kernel.node.output, least=kernel.output_axes)


@refusals_of.register
def _gather_nd(kernel: GatherND) -> Iterator[str]:
    depth = kernel.params.indices_nd
    yield from demands.of_type(kernel.indices, np.int32)
    yield from demands.axes(kernel.indices, least=1)
    output_axes = len(kernel.indices.shape) - 1 + len(kernel.input.shape) - depth
    yield from demands.axes(kernel.node.output, least=output_axes)
    if depth > 5:
        yield "has room for indices into only 5 axes"


@refusals_of.register
def _embedding_lookup(kernel: EmbeddingLookup) -> Iterator[str]:
    yield from demands.of_type(kernel.indices, np.int32)
    if len(kernel.indices.shape) != 1:
        yield "takes only a flat list of indices"
    if kernel.input.quantization and kernel.input.quantization.per_channel:
        yield "takes only one scale for the whole table"


def _declared_axis_refusals(kernel: Joining, shape: Shape) -> Iterator[str]:
    """TFLite Micro looks for the axis in the declared output, whose true shape is `shape`."""
    declared, own_axis = kernel.node.output.shape, kernel.params.axis
    axis = kernel.node.option("axis", 0)
    axis += len(declared) * (axis < 0)
    is_found = 0 <= axis < len(declared) and declared[axis] == shape[own_axis]
    if not is_found or math.prod(declared[:axis]) != math.prod(shape[:own_axis]):
        yield from demands.declared_as(kernel.node.output, shape)


@refusals_of.register
def _concatenation(kernel: Concatenation) -> Iterator[str]:
    output = kernel.node.output
    if len(kernel.parts) > 10:
        yield f"joins at most 10 inputs, not {len(kernel.parts)}"
    yield from _declared_axis_refusals(kernel, kernel.shape)
    if kernel.node.option("axis", 0) < 0:  # The inputs are indexed by the output's count.
        yield from demands.axes(output, least=len(kernel.shape), most=len(kernel.shape))
    yield from demands.symmetric_int16(*kernel.parts, output)
    for slot, part in enumerate(kernel.parts):
        yield from demands.axes(part, most=6)
        # It checks the scales of int8. It copies int16 without rescaling.
        if output.dtype == np.int8 or slot in kernel.rescaled:
            yield from demands.quantized_alike(part, output)


@refusals_of.register
def _pack(kernel: Pack) -> Iterator[str]:
    return _declared_axis_refusals(kernel, kernel.shape)


@refusals_of.register
def _unpack(kernel: Unpack) -> Iterator[str]:
    if kernel.node.option("num", 0) != len(kernel.node.outputs):
        yield "needs its option num, and writes no output without it; om.save fills it in"


@refusals_of.register
def _splitting(kernel: Splitting) -> Iterator[str]:
    yield from demands.constant(kernel.settings[-1])
    if kernel.is_static:
        axis = kernel.params.axis
        for tensor, shape in zip(
            kernel.node.outputs, kernel.output_shapes(kernel.params), strict=True
        ):
            if tensor.shape[axis : axis + 1] != (shape[axis],):
                yield from demands.declared_as(tensor, shape)


@refusals_of.register
def _transpose(kernel: Transpose) -> Iterator[str]:
    (order,) = kernel.settings
    yield from demands.axes(kernel.input, most=5)
    yield from demands.constant(order)
    yield from demands.read_as_int32(order)
    yield from demands.declared_as(order, (order.size,))
    yield from _output_shape_refusals(kernel)
    if min(kernel.stored[0], default=0) < 0:
        yield "does not count negative axes from the end"


@refusals_of.register
def _pad(kernel: Pad) -> Iterator[str]:
    yield from demands.axes(kernel.input, most=5)
    yield from demands.constant(*kernel.settings)
    if any(kernel.stored[0]):  # Zeros read the same in any width.
        yield from demands.read_as_int32(*kernel.settings)
        # It pads int16 with 0, whatever the zero point.
        yield from demands.symmetric_int16(kernel.node.output)
    yield from _output_shape_refusals(kernel)
    yield from demands.axes(kernel.node.output, most=len(kernel.input.shape))


@refusals_of.register
def _pad_v2(kernel: PadV2) -> Iterator[str]:
    yield from _pad(kernel)
    if kernel.filler and kernel.input.dtype == np.int8:
        yield from demands.quantized_alike(kernel.filler, kernel.node.output)


@refusals_of.register
def _mirror_pad(kernel: MirrorPad) -> Iterator[str]:
    yield from demands.axes(kernel.settings[0], least=2, most=2)
    yield from _output_shape_refusals(kernel)


@refusals_of.register
def _reverse(kernel: Reverse) -> Iterator[str]:
    yield from demands.of_type(kernel.settings[0], np.int32)
    yield from demands.axes(kernel.settings[0], least=1, most=1)
    axes = kernel.params.axes
    if axes and axes[-1] - axes[0] >= len(axes):
        yield "reverses only neighbouring axes"


@refusals_of.register
def _broadcast_to(kernel: BroadcastTo) -> Iterator[str]:
    yield from demands.constant(kernel.node.input(1))
    yield from demands.axes(kernel.node.output, most=5)


@refusals_of.register
def _space_to_depth(kernel: SpaceToDepth) -> Iterator[str]:
    return demands.axes(kernel.node.output, least=4, most=4)


@refusals_of.register
def _space_batch(kernel: SpaceBatch) -> Iterator[str]:
    for tensor in (kernel.input, kernel.node.output):
        yield from demands.axes(tensor, least=3, most=4)
    for tensor, values in zip(kernel.settings, kernel.stored, strict=True):
        if any(values) or not tensor.is_constant:  # Zeros read the same in any width.
            yield from demands.read_as_int32(tensor)
    yield from _output_shape_refusals(kernel)
    if kernel.settings[0].size != len(kernel.input.shape) - 2:
        yield "takes the input for a batch, one or two spatial axes, and channels"


@refusals_of.register
def _space_to_batch(kernel: SpaceToBatch) -> Iterator[str]:
    yield from _space_batch(kernel)
    yield from demands.axes(kernel.node.output, most=len(kernel.input.shape))
    may_pad = any(kernel.stored[1]) or not kernel.settings[1].is_constant
    # In an arena that starts as zeros, the unset value is right unless there is a zero point.
    if may_pad and kernel.pad_value():
        yield "pads with a value that it never sets, instead of the zero point"


@refusals_of.register
def _resize(kernel: Resize) -> Iterator[str]:
    (size,) = kernel.settings
    yield from demands.constant(size)
    yield from demands.of_type(size, np.int32)
    yield from demands.declared_as(size, (2,))


@refusals_of.register
def _resize_bilinear(kernel: ResizeBilinear) -> Iterator[str]:
    yield from _resize(kernel)
    if any(kernel.positions(old, new)[-1] >= old * kernel.one for old, new in kernel.lengths):
        yield "rounds its step up, and at this size reads past the input's edge"
