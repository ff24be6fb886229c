"""The shapes of a kernel's outputs, from those of its inputs.

Most kernels work theirs out to check the file, and are simply asked. The rules here are for those
that go by the declared output, or that do not care where an axis of length 1 lies.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops.base.settings import resolve_axis, whole_numbers, with_length
from omtoolkit.runtime.program import construct
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import shape_text

MOST_KNOWN_VALUES = 64  # In a shape, or in what is computed from one.


def output_shapes(node: Node) -> list[Shape] | None:
    """None if they depend on values that are not known, or if the toolkit lacks the operator."""
    with suppress(UnsupportedError):
        if rule := _RULES.get(node.operator.opcode):
            return [rule(node)] * len(node.outputs)
        return _as_kernel_expects(node)
    return None


@dataclass(frozen=True)
class _Listener(Node):
    """Notes the shapes that a kernel expects of its outputs, in place of checking them."""

    expected: dict[int, Shape] = field(default_factory=dict)

    def expect_output(
        self, shape: Sequence[int], dtype: DTypeLike | None = None, slot: int | None = None
    ) -> None:
        self.expected[slot or 0] = tuple(shape)
        if len(self.expected) == len(self.outputs):
            raise _AllHeard


class _AllHeard(Exception):
    """Ends a kernel's constructor, whose further checks would meet the placeholders."""


def _as_kernel_expects(node: Node) -> list[Shape] | None:
    listener = _Listener(**{name: getattr(node, name) for name in Node.__dataclass_fields__})
    try:
        construct(listener)
    except _AllHeard:
        return [shape for _, shape in sorted(listener.expected.items())]
    return None


def setting(node: Node, slot: int) -> list[int]:
    tensor = node.input(slot)
    if tensor.dtype.kind != "i" or tensor.size > MOST_KNOWN_VALUES:
        raise ToolkitError(f"{tensor} is no list of lengths or axes")
    return whole_numbers(node.constant(slot)) if tensor.size else []


def _reshape(node: Node) -> Shape:
    source, given = node.input(), node.optional_input(1)
    lengths = setting(node, 1) if given else node.operator.options.get("new_shape") or ()
    rest = math.prod(length for length in lengths if length != -1)
    shape = tuple(source.size // max(rest, 1) if length == -1 else length for length in lengths)
    if math.prod(shape) != source.size:
        raise ToolkitError(f"it cannot make {list(lengths)} of {shape_text(source.shape)}")
    return shape


def _expand_dims(node: Node) -> Shape:
    shape = node.input().shape
    for axis in setting(node, 1):
        place = resolve_axis(axis, len(shape) + 1)
        shape = (*shape[:place], 1, *shape[place:])
    return shape


def _without(shape: Shape, axes: Sequence[int], *, keep_as_1: bool = False) -> Shape:
    dropped = {resolve_axis(axis, len(shape)) for axis in axes}
    kept = (axis for axis in range(len(shape)) if keep_as_1 or axis not in dropped)
    return tuple(1 if axis in dropped else shape[axis] for axis in kept)


def _squeeze(node: Node) -> Shape:
    shape, listed = node.input().shape, node.operator.options.get("squeeze_dims")
    return _without(shape, listed) if listed else tuple(n for n in shape if n != 1)


def _reduction(node: Node) -> Shape:
    shape = node.input().shape
    return shape and _without(shape, setting(node, 1), keep_as_1=node.option("keep_dims", False))


def _strided_slice(node: Node) -> Shape:
    def is_masked(mask: str, entry: int) -> bool:
        return bool(node.option(f"{mask}_mask", 0) >> entry & 1)

    def picked(entry: int, begin: int, end: int, stride: int) -> Any:
        if is_masked("ellipsis", entry):
            return ...
        if is_masked("new_axis", entry):
            return None
        if is_masked("shrink_axis", entry):
            return begin
        first = None if is_masked("begin", entry) else begin
        end += (first or 0) * node.option("offset", False)
        return slice(first, None if is_masked("end", entry) else end, stride)

    shape = node.input().shape
    bounds = zip(*(setting(node, slot) for slot in (1, 2, 3)), strict=True)
    try:
        index = tuple(picked(entry, *bound) for entry, bound in enumerate(bounds))
        return np.broadcast_to(0, shape)[index].shape
    except (IndexError, ValueError) as error:
        raise ToolkitError(f"its masks and bounds do not fit {shape_text(shape)}") from error


def _fully_connected(node: Node) -> Shape:
    source, (units, depth) = node.input(), node.input(1, axes=2).shape
    if node.option("keep_num_dims", False):
        return (*source.shape[:-1], units)
    return (source.size // max(depth, 1), units)


def _resize(node: Node) -> Shape:
    batch, _, _, channels = node.input(axes=4).shape
    return (batch, *setting(node, 1), channels)


def _unpack(node: Node) -> Shape:
    shape = node.input().shape
    return with_length(shape, resolve_axis(node.option("axis", 0), len(shape)))


_REDUCTIONS = (
    *("MEAN", "SUM", "ARG_MAX", "ARG_MIN"),
    *("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"),
)
_RULES: dict[str, Callable[[Node], Shape]] = {
    "RESHAPE": _reshape,
    "EXPAND_DIMS": _expand_dims,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": _unpack,
    "FULLY_CONNECTED": _fully_connected,
    "BROADCAST_TO": lambda node: tuple(setting(node, 1)),
    **dict.fromkeys(("FILL", "TRANSPOSE_CONV"), lambda node: tuple(setting(node, 0))),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(_REDUCTIONS, _reduction),
}
