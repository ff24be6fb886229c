"""Kernels that only move values, from others that do."""

import itertools

import numpy as np

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.settings import with_length
from omtoolkit.runtime.ops.joining import Concatenation, Cutting, Pack
from omtoolkit.runtime.ops.layout import Tile
from omtoolkit.runtime.ops.resizing import ResizeNearest
from omtoolkit.runtime.rewrites.draft import Draft
from omtoolkit.targets.workarounds.settings import add_slice

_GROUP = 6  # The most inputs that a kernel has on onert-micro.


def as_reshape(kernel: Kernel, draft: Draft) -> str | None:
    node = kernel.node
    shape = node.optional_input(1)
    is_plain = node.operator.opcode == "RESHAPE" and shape and shape.is_constant
    if not kernel.only_reshapes or is_plain:
        return None
    draft.reshape(node.input(), node.output)
    return "made a RESHAPE to a constant shape"


def cut_as_slices(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, Cutting) and kernel.is_static):
        return None
    edges = itertools.pairwise(itertools.accumulate(kernel.params.size_splits, initial=0))
    for (start, stop), output in zip(edges, kernel.node.outputs, strict=True):
        spans = [*map(range, kernel.input.shape)]
        spans[kernel.params.axis] = range(start, stop)
        add_slice(draft, kernel.input, spans, output)
    return "made a STRIDED_SLICE for each output"


def joined_in_groups(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, Concatenation | Pack) or len(kernel.parts) <= _GROUP:
        return None
    parts, axis, output = kernel.parts, kernel.params.axis, kernel.node.output
    if isinstance(kernel, Pack):
        parts = [draft.reshaped(part, with_length(kernel.shape, axis, 1)) for part in parts]

    def joined(group: list[Tensor]) -> Tensor:
        shape = with_length(kernel.shape, axis, sum(part.shape[axis] for part in group))
        return draft.add("CONCATENATION", group, draft.copy(output, shape=shape), axis=axis)

    while len(parts) > _GROUP:
        groups = [parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP)]
        parts = [joined(group) if group[1:] else group[0] for group in groups]
    draft.add("CONCATENATION", parts, output, axis=axis)
    return f"joined {_GROUP} inputs at a time"


def copies_as_gathers(kernel: Kernel, draft: Draft) -> str | None:
    if isinstance(kernel, ResizeNearest):
        sources = {1: kernel.rows, 2: kernel.columns}
    elif isinstance(kernel, Tile) and kernel.is_static:
        pairs = enumerate(zip(kernel.input.shape, kernel.params.multiples, strict=True))
        sources = {axis: np.tile(np.arange(n), copies) for axis, (n, copies) in pairs if copies > 1}
    else:
        return None
    result = kernel.input
    for axis, indexes in sources.items():
        result = gathered(draft, result, indexes, axis)
    draft.reshape(result, kernel.node.output)
    return "made a GATHER along each axis"


def gathered(draft: Draft, source: Tensor, indexes: Array, axis: int) -> Tensor:
    shape = with_length(source.shape, axis, len(indexes))
    result = draft.copy(source, shape=shape, buffer=None)
    return draft.add("GATHER", [source, draft.constant(indexes)], result, axis=axis)
