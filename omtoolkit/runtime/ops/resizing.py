"""Kernels that change the height and width of images. int8 is never rescaled."""

from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Gradients, Node, Saved, explained, implements
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.settings import Setting, TakesSettings, expect_count, with_length
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text

WEIGHT_BITS = 10  # The fractional bits of an int8 kernel's positions and weights.

_ROWS, _COLUMNS = 2, 3  # Behind the axes of the samples and the batch.
_HALF = np.float32(0.5)


@dataclass(frozen=True, kw_only=True)
class ResizeParams:
    output_height: int = explained("The rows of the output")
    output_width: int = explained("The columns of the output")
    align_corners: bool = explained("Whether the corner pixels of input and output coincide")
    half_pixel_centers: bool = explained("Whether pixel n lies at n + 0.5 rather than at n")


class Resize(TakesSettings):
    """The inputs are the images, as (batch, height, width, channels), and the new size."""

    params_type = ResizeParams

    def __init__(self, node: Node) -> None:
        source, output = node.input(axes=4), node.output
        if len(output.shape) != 4:
            raise ToolkitError(f"{output} is {shape_text(output.shape)}, but needs 4 axes")
        if not source.size or not output.size:
            raise ToolkitError("its input or its output is empty")
        self.align_corners = bool(node.option("align_corners", False))
        self.half_pixel_centers = bool(node.option("half_pixel_centers", False))
        # (input, output) for the rows, then for the columns.
        self.lengths = [(source.shape[axis], output.shape[axis]) for axis in (1, 2)]
        super().__init__(node)

    def derive(self, size: Setting) -> ResizeParams:
        expect_count(size, 2, "size")
        output = self.node.output
        if tuple(size) != output.shape[1:3]:
            declared = shape_text(output.shape)
            raise ToolkitError(f"its size is {size}, but {output} is declared as {declared}")
        return ResizeParams(
            output_height=size[0],
            output_width=size[1],
            align_corners=self.align_corners,
            half_pixel_centers=self.half_pixel_centers,
        )

    def output_shapes(self, params: ResizeParams) -> list[Shape]:
        batch, _, _, channels = self.input.shape
        return [(batch, params.output_height, params.output_width, channels)]

    def spans(self, old: int, new: int) -> tuple[int, int]:
        """A distance in the input, and the distance in the output that it becomes."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def scaled_centres(self, old: int, new: int) -> Array:
        """Each output pixel's place in the input. Float32 rounding decides which pixel that is."""
        source, result = map(np.float32, self.spans(old, new))
        centres = np.arange(new, dtype=np.float32) + _HALF * self.half_pixel_centers
        return centres * (source / result)


def _returned(dy: Array, sources: Array, axis: int, length: int) -> Array:
    """The adjoint of `take` for ascending `sources`: each gets the sum over its readers."""
    used, starts = np.unique(sources, return_index=True)
    dx = np.zeros(with_length(dy.shape, axis, length), dy.dtype)
    dx.swapaxes(0, axis)[used] = np.add.reduceat(dy, starts, axis).swapaxes(0, axis)
    return dx


@implements("RESIZE_NEAREST_NEIGHBOR", np.float32, np.int8)
class ResizeNearest(Resize):
    """`rows` and `columns` hold the input's index for each of the output's."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.rows, self.columns = (self._sources(*pair) for pair in self.lengths)

    def _sources(self, old: int, new: int) -> Array:
        centres = self.scaled_centres(old, new)
        nearest = quant.round_half_away(centres) if self.align_corners else np.floor(centres)
        return np.minimum(nearest.astype(np.int32), old - 1)

    def apply(self, params: ResizeParams, x: Array) -> Array:
        return x.take(self.rows, _ROWS).take(self.columns, _COLUMNS)

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        _, height, width, _ = self.input.shape
        yield 0, _returned(_returned(dy, self.columns, _COLUMNS, width), self.rows, _ROWS, height)


class Neighbours(NamedTuple):
    """Along one axis, the two input pixels that each output pixel blends, and their weights.

    The weights are float32 and sum to 1, or for int8 are int32 and sum to 2**WEIGHT_BITS. At an
    edge both indexes are the same, and a weight may be negative.
    """

    lower: Array
    upper: Array
    lower_weight: Array
    upper_weight: Array

    def sides(self, axis: int) -> list[tuple[Array, Array]]:
        """(indexes, weights) twice, with the weights shaped to multiply images along `axis`."""
        shape = (-1, 1, 1) if axis == _ROWS else (-1, 1)
        return [
            (self.lower, self.lower_weight.reshape(shape)),
            (self.upper, self.upper_weight.reshape(shape)),
        ]


@implements("RESIZE_BILINEAR", np.float32, np.int8)
class ResizeBilinear(Resize):
    """`rows` and `columns` are the `Neighbours` along each axis."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if self.align_corners and self.half_pixel_centers:
            raise ToolkitError("it cannot have both align_corners and half_pixel_centers")
        self.is_quantized = self.input.dtype == np.int8
        self.one = 1 << WEIGHT_BITS if self.is_quantized else 1
        self.rows, self.columns = (self._neighbours(*pair) for pair in self.lengths)

    def positions(self, old: int, new: int) -> Array:
        """Each output pixel's place among the input's indexes, in units of 1 / `one`."""
        if not self.is_quantized:
            return self.scaled_centres(old, new) - _HALF * self.half_pixel_centers
        source, result = self.spans(old, new)
        step = (source * self.one + result // 2) // result
        first = step // 2 - self.one // 2 if self.half_pixel_centers else 0
        return first + step * np.arange(new)

    def _neighbours(self, old: int, new: int) -> Neighbours:
        positions, one = self.positions(old, new), self.one
        lower = np.clip(positions // one, 0, old - 1)
        upper = np.clip(-(-positions // one), 0, old - 1)
        weight = (positions - lower * one).astype(np.int32 if self.is_quantized else np.float32)
        return Neighbours(lower.astype(np.int32), upper.astype(np.int32), one - weight, weight)

    def apply(self, params: ResizeParams, x: Array) -> Array:
        values = x.astype(np.int64) if self.is_quantized else x
        # The order of the products and of the sum decides the last bit of a float.
        corners = (
            values.take(rows, _ROWS).take(columns, _COLUMNS) * row_weights * column_weights
            for columns, column_weights in self.columns.sides(_COLUMNS)
            for rows, row_weights in self.rows.sides(_ROWS)
        )
        total: Array = sum(corners, start=next(corners))
        if not self.is_quantized:
            return total
        return quant.rounding_right_shift(total, 2 * WEIGHT_BITS).astype(x.dtype)

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        for axis, neighbours in ((_COLUMNS, self.columns), (_ROWS, self.rows)):
            lower, upper = (
                _returned(dy * weights, sources, axis, self.input.shape[axis - 1])
                for sources, weights in neighbours.sides(axis)
            )
            dy = lower + upper
        yield 0, dy
