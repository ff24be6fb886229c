"""What onert-micro gets wrong in kernels that reshape, pick, join, cut or reorder values."""

import math
from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.ops.indexing import Gather, Gathering, GatherND, Slice, StridedSlice
from omtoolkit.runtime.ops.joining import Concatenation, Pack, Split, Splitting, SplitV, Unpack
from omtoolkit.runtime.ops.layout import Pad, SpaceBatch, Transpose
from omtoolkit.runtime.ops.shape import ExpandDims, Reshape, ShapeOf, ZerosLike
from omtoolkit.targets.onert_micro.operators.rules import (
    Fault,
    Role,
    faults,
    import_objections,
    training_faults,
)
from omtoolkit.targets.onert_micro.operators.settings import (
    declared_shape_faults,
    five_axes_faults,
    int64_faults,
    int64_objections,
    settings_faults,
    settings_objections,
)
from omtoolkit.targets.verdicts import Verdict


@import_objections.register
def _reshape_objections(kernel: Reshape) -> Iterator[str]:
    shape = kernel.node.optional_input(1)
    if shape is None or not shape.is_constant:
        yield "no constant input for its shape"


@import_objections.register
def _expand_dims_objections(kernel: ExpandDims) -> Iterator[str]:
    if not kernel.axis.is_constant:
        yield "an axis that is not a constant"


@import_objections.register
def _shape_of_objections(kernel: ShapeOf) -> Iterator[str]:
    if kernel.node.output.dtype == np.int64:
        yield "an int64 output"


@faults.register
def _shape_of_faults(kernel: ShapeOf) -> Iterator[Fault]:
    if kernel.node.output.dtype == np.int64:
        yield Fault(Verdict.WRONG_RESULT, "writes int32 values into the int64 output")


@import_objections.register
def _zeros_like_objections(kernel: ZerosLike) -> Iterator[str]:
    source, output = kernel.node.input(), kernel.node.output
    if (source.shape or (1,)) != (output.shape or (1,)):
        yield "an output shaped unlike its input"
    if source.dtype == np.int8 and not (source.quantization and output.quantization):
        yield "int8 without a scale"


@import_objections.register
def _slice_objections(kernel: Slice) -> Iterator[str]:
    yield from settings_objections(kernel)
    if len(kernel.input.shape) > 5:
        yield "more than 5 axes"


@faults.register
def _slice_faults(kernel: Slice) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    yield from five_axes_faults(kernel.input)


@faults.register
def _strided_slice_faults(kernel: StridedSlice) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    yield from five_axes_faults(kernel.input)
    shape = kernel.input.shape
    ignored = ("ellipsis_mask", "new_axis_mask", "offset")
    used = " and ".join(name for name in ignored if kernel.node.option(name, 0))
    if kernel.settings[0].size < len(shape):
        yield Fault(Verdict.UNSAFE, "reads a bound for every axis, past the end of these")
    elif used and not kernel.is_static:
        yield Fault(Verdict.UNVERIFIED, f"ignores its {used}")
    elif used and 0 in kernel.stored[-1][: len(shape)]:
        yield Fault(Verdict.UNSAFE, f"ignores its {used}, and so steps by 0")
    elif used:
        spans = list(map(kernel.span, shape, range(len(shape)), *kernel.stored))
        if math.prod(map(len, spans)) > kernel.node.output.size:
            yield Fault(Verdict.UNSAFE, f"ignores its {used}, and writes past the output")
        elif spans != kernel.params.ranges():
            yield Fault(Verdict.WRONG_RESULT, f"ignores its {used}")


@training_faults.register
def _strided_slice_in_training(kernel: StridedSlice, role: Role) -> Iterator[Fault]:
    cause = "has not been recorded training through STRIDED_SLICE"
    takes_all = kernel.is_static and kernel.params.ranges() == list(map(range, kernel.input.shape))
    if takes_all:
        hint = "it copies the gradient as for a RESHAPE, which is right for this slice"
    elif role.follows_trained:
        hint = "it copies the gradient as for a RESHAPE, which is wrong for this slice"
    else:
        hint = "the gradient that it passes on is wrong, but reaches no trained weights"
    yield Fault(Verdict.UNVERIFIED, f"{cause}; by its source {hint}")


@import_objections.register
def _gathering_objections(kernel: Gathering) -> Iterator[str]:
    return int64_objections([kernel.indices])


@faults.register
def _gathering_faults(kernel: Gathering) -> Iterator[Fault]:
    return int64_faults([kernel.indices])


@import_objections.register
def _gather_objections(kernel: Gather) -> Iterator[str]:
    yield from _gathering_objections(kernel)
    source, output = kernel.input, kernel.node.output
    if source.dtype == np.int8 and source.quantization != output.quantization:
        yield "an output quantized unlike its input"


@import_objections.register
def _gather_nd_objections(kernel: GatherND) -> Iterator[str]:
    yield from _gathering_objections(kernel)
    if kernel.params.indices_nd > 5:
        yield "indices into more than 5 axes"


@faults.register
def _gather_nd_faults(kernel: GatherND) -> Iterator[Fault]:
    yield from _gathering_faults(kernel)
    if kernel.params.indices_nd > 5:
        yield Fault(Verdict.UNSAFE, "has room for indices into only 5 axes")


@import_objections.register
def _concatenation_objections(kernel: Concatenation) -> Iterator[str]:
    if kernel.rescaled:
        yield "inputs quantized unlike its output"
    if kernel.parts[0].dtype == np.int8 and not all(map(quant.is_quantized, kernel.parts)):
        yield "int8 without a scale"


@faults.register
def _concatenation_faults(kernel: Concatenation) -> Iterator[Fault]:
    yield from declared_shape_faults(kernel.shape, kernel.node.output)
    if kernel.rescaled:
        yield Fault(Verdict.WRONG_RESULT, "copies inputs of another scale without rescaling")


@import_objections.register
def _pack_objections(kernel: Pack) -> Iterator[str]:
    if kernel.each and kernel.node.option("axis", 0) == -len(kernel.shape):
        yield "its first axis counted from the end"


@faults.register
def _pack_faults(kernel: Pack) -> Iterator[Fault]:
    packs_scalars = kernel.each == (1,) and kernel.node.option("axis", 0) == 0
    if not (packs_scalars and len(kernel.node.output.shape) == 1):
        yield from declared_shape_faults(kernel.shape, kernel.node.output)


@import_objections.register
def _unpack_objections(kernel: Unpack) -> Iterator[str]:
    if kernel.node.option("axis", 0) < 0:
        yield "a negative axis"


@import_objections.register
def _splitting_objections(kernel: Splitting) -> Iterator[str]:
    yield from settings_objections(kernel)
    if not kernel.settings[-1].is_constant:
        yield "an axis that is not a constant"


@faults.register
def _splitting_faults(kernel: Splitting) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    if not kernel.settings[-1].is_constant:
        yield Fault(Verdict.UNVERIFIED, "mishandles a negative axis, and this one is computed")
    elif isinstance(kernel, Split) and kernel.stored[-1] == [-1]:
        yield Fault(Verdict.WRONG_RESULT, "takes axis -1 for one past the last")
    elif min(kernel.stored[-1], default=0) < 0:
        yield Fault(Verdict.UNSAFE, "miscounts a negative axis, and goes out of bounds")


@faults.register
def _split_v_faults(kernel: SplitV) -> Iterator[Fault]:
    yield from _splitting_faults(kernel)
    sizes = [tensor.size for tensor in kernel.node.outputs]
    cause = "gives every output the size of the first"
    if min(sizes) < sizes[0]:
        yield Fault(Verdict.UNSAFE, f"{cause}, and writes past the smaller ones")
    elif max(sizes) > sizes[0]:
        yield Fault(Verdict.WRONG_RESULT, cause)


@faults.register
def _transpose_faults(kernel: Transpose) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    yield from five_axes_faults(kernel.input)
    if min(kernel.stored[0], default=0) < 0:
        yield Fault(Verdict.WRONG_RESULT, "does not count negative axes from the end")


@faults.register
def _pad_faults(kernel: Pad) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    if len(kernel.input.shape) > 5:
        yield Fault(Verdict.UNSUPPORTED, "pads at most 5 axes")
    if kernel.input.dtype == np.int8 and not kernel.has_scales:
        yield Fault(Verdict.UNSUPPORTED, "crashes on int8 without a scale")


@import_objections.register
def _space_batch_objections(kernel: SpaceBatch) -> Iterator[str]:
    yield from settings_objections(kernel)
    if len(kernel.input.shape) not in (3, 4):
        yield "neither 3 nor 4 axes"


@faults.register
def _space_batch_faults(kernel: SpaceBatch) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    if (len(kernel.input.shape), kernel.settings[0].size) not in ((3, 1), (4, 2)):
        cause = "takes the input for a batch, one or two spatial axes, and channels"
        lacks_block_size = len(kernel.input.shape) == 4 and kernel.settings[0].size < 2
        yield Fault(Verdict.UNSAFE if lacks_block_size else Verdict.WRONG_RESULT, cause)
