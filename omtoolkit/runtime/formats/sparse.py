"""Pruned constants, of which a file stores only the values that are not zero."""

from dataclasses import replace
from typing import Any

import numpy as np

from omtoolkit.runtime.model import Array, Graph, Tensor
from omtoolkit.runtime.model.graph import SparseForm

_DENSE = 0  # The other format of a level is compressed sparse rows.


def with_values(graph: Graph) -> Graph:
    """Each sparse constant gets all its values. One that cannot be decoded stays "packed"."""
    return replace(graph, tensors=tuple(map(_with_values, graph.tensors)))


def _with_values(tensor: Tensor) -> Tensor:
    layout = tensor.stored.sparsity
    if not layout or tensor.stored.compressionType:
        return tensor
    plain = replace(tensor, type_name=tensor.type_name.removeprefix("packed "))
    if not plain.has_numpy_type:
        return tensor
    packed, values = tensor.buffer or b"", np.zeros(plain.size, plain.dtype)
    try:
        places, stored = _places(layout, plain), np.frombuffer(packed, plain.dtype)
        values[places] = stored.reshape(places.shape)
    except (ValueError, LookupError, TypeError, AttributeError):
        return tensor
    content = values.tobytes()
    return replace(plain, buffer=content, sparse=SparseForm(layout, packed, plain.shape, content))


def _places(layout: Any, tensor: Tensor) -> Array:
    """Where each stored value goes. An axis with blocks has a second level, for their inside."""
    order, levels = [*map(int, layout.traversalOrder)], layout.dimMetadata
    blocked = [] if layout.blockMap is None else layout.blockMap
    if sorted(order) != list(range(len(tensor.shape) + len(blocked))):
        raise ValueError("the levels are not the axes")
    found = dict(zip(order, _coordinates(levels, tensor.size), strict=True))
    for inside, axis in enumerate(map(int, blocked), len(tensor.shape)):
        found[axis] = found[axis] * levels[order.index(inside)].denseSize + found[inside]
    return np.asarray(
        np.ravel_multi_index([found[axis] for axis in range(len(tensor.shape))], tensor.shape)
    )


def _coordinates(levels: list[Any], most: int) -> list[Array]:
    """For each level, the coordinate of every stored value."""
    found: list[Array] = []
    for level in levels:
        parents = len(found[0]) if found else 1
        if level.format == _DENSE:
            if not 0 < max(parents, 1) * level.denseSize <= most:
                raise ValueError("a level is larger than the tensor")
            children, own = level.denseSize, np.tile(np.arange(level.denseSize), parents)
        else:
            children = np.diff(level.arraySegments.values.astype(np.int64))
            indices = level.arrayIndices.values
            own = np.array([] if indices is None else indices, np.int64)
            if len(children) != parents or children.sum() != len(own):
                raise ValueError("a level's segments do not fit its indices")
        found = [*(np.repeat(outer, children) for outer in found), own]
    return found
