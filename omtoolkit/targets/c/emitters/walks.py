"""Boxes of values, with their strides in several tensors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.support.errors import UnsupportedError

MOST_AXES = 8


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # One for each tensor.


def dense_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast_strides(shape: Shape) -> list[int]:
    """An axis of length 1 repeats its value."""
    return [stride * (n > 1) for n, stride in zip(shape, dense_strides(shape), strict=True)]


def merged_axes(lengths: Sequence[int], *strides: Sequence[int]) -> list[Axis]:
    """Neighbouring axes become one wherever all tensors run on evenly across them."""
    axes: list[Axis] = []
    for length, *steps in zip(lengths, *strides, strict=True):
        if axes and axes[-1].strides == tuple(step * length for step in steps):
            axes[-1] = Axis(axes[-1].length * length, tuple(steps))
        elif length > 1:
            axes.append(Axis(length, tuple(steps)))
    if len(axes) > MOST_AXES:
        raise UnsupportedError(f"walks through at most {MOST_AXES} axes")
    return axes


def walk(lengths: Sequence[int], first: Sequence[int], second: Sequence[int]) -> dict[str, Any]:
    """The fields of the record `walk_params`."""
    merged, pairs = zip(*merged_axes(lengths, first, second) or [Axis(1, (0, 0))], strict=True)
    strides, rows = [*zip(*pairs, strict=True)], math.prod(merged[:-1])
    return {"axes": len(merged), "rows": rows, "lengths": merged, "strides": strides}
