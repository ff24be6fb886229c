"""The same kernel, with its axes and bounds written in the plainest way."""

from collections.abc import Sequence

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops.base.settings import TakesSettings
from omtoolkit.runtime.ops.indexing import StridedSlice
from omtoolkit.runtime.ops.joining import Joining, Splitting, Unpack
from omtoolkit.runtime.ops.layout import Transpose
from omtoolkit.runtime.ops.reduction import Reduction
from omtoolkit.runtime.rewrites.draft import Draft

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def plain_axes(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, TakesSettings) and kernel.is_static):
        return None
    settings = list(kernel.stored)
    if isinstance(kernel, Reduction):
        settings = [list(kernel.params.axes)]
    elif isinstance(kernel, Transpose):
        settings = [list(kernel.params.perm)]
    elif isinstance(kernel, Splitting):
        settings[-1] = [kernel.params.axis]
    if settings == kernel.stored and all(t.type_name == "int32" for t in kernel.settings):
        return None
    inputs = []
    for values, old in zip(settings, kernel.settings, strict=True):
        shape = old.shape if old.size == len(values) else (len(values),)
        inputs.append(draft.reshaped(draft.constant(values), shape))
    inputs.insert(kernel.typed_by, kernel.input)
    draft.repeat(kernel, inputs)
    return "given int32 settings, with axes counted from the front"


def plain_axis_option(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, Joining | Unpack) or kernel.node.option("axis", 0) >= 0:
        return None
    draft.repeat(kernel, axis=kernel.params.axis)
    return "given its axis counted from the front"


def plain_slice(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, StridedSlice) and kernel.is_static):
        return None
    has_all_axes = len(kernel.stored[0]) == len(kernel.input.shape)
    if has_all_axes and not any(kernel.node.option(name, 0) for name in (*_MASKS, "offset")):
        return None
    params = kernel.params
    spans = [*map(range, params.start_indices, params.stop_indices, params.strides)]
    add_slice(draft, kernel.input, spans, kernel.node.output)
    return "given a bound for every axis in place of its masks"


def add_slice(draft: Draft, source: Tensor, spans: Sequence[range], output: Tensor) -> None:
    # A stop of -1 means "before index 0" in a range, and "the last index" in a STRIDED_SLICE.
    pairs = zip(spans, source.shape, strict=True)
    stops = [span.stop if span.stop >= 0 else -length - 1 for span, length in pairs]
    bounds = ([span.start for span in spans], stops, [span.step for span in spans])
    shape = tuple(map(len, spans))
    piece = output if shape == output.shape else draft.copy(output, shape=shape)
    inputs = [source, *map(draft.constant, bounds)]
    draft.add("STRIDED_SLICE", inputs, piece, **dict.fromkeys(_MASKS, 0))
    if piece is not output:
        draft.reshape(piece, output)
