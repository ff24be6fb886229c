"""The record `walk_params`: a box of values, with its strides in two tensors."""

import math
from collections.abc import Sequence
from typing import Any

from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.support.errors import UnsupportedError

_MOST_AXES = 8


def dense_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast_strides(shape: Shape) -> list[int]:
    """An axis of length 1 repeats its value."""
    return [stride * (n > 1) for n, stride in zip(shape, dense_strides(shape), strict=True)]


def walk(lengths: Sequence[int], first: Sequence[int], second: Sequence[int]) -> dict[str, Any]:
    """Neighbouring axes are merged wherever both tensors run on evenly across them."""
    axes: list[tuple[int, int, int]] = []
    for length, a, b in zip(lengths, first, second, strict=True):
        if axes and axes[-1][1:] == (a * length, b * length):
            axes[-1] = (axes[-1][0] * length, a, b)
        elif length > 1:
            axes.append((length, a, b))
    if len(axes) > _MOST_AXES:
        raise UnsupportedError(f"walks through at most {_MOST_AXES} axes")
    merged, *strides = zip(*axes or [(1, 0, 0)], strict=True)
    rows = math.prod(merged[:-1])
    return {"axes": len(merged), "rows": rows, "lengths": merged, "strides": strides}
