"""MAX_POOL_2D, AVERAGE_POOL_2D and L2_POOL_2D."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Gradients, Kernel, Node, Reads, Saved, explained, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import fused, window_loops
from omtoolkit.runtime.ops.base.windows import Window, fit, padding_type
from omtoolkit.runtime.support.errors import ToolkitError


@dataclass(frozen=True, kw_only=True)
class Pool2DParams:
    """What a pool computes from, as `om.params` gives it."""

    stride_w: int = explained("Columns from one window to the next")
    stride_h: int = explained("Rows from one window to the next")
    dilation_width_factor: int = explained("Always 1: the schema has no dilated pools")
    dilation_height_factor: int = explained("Always 1: the schema has no dilated pools")
    filter_h: int = explained("Rows in the window")
    filter_w: int = explained("Columns in the window")
    pad_h: int = explained("Rows of padding above; padding never counts in a window")
    pad_w: int = explained("Columns of padding to the left")
    activation_min: float | None = explained("The lowest output; 0 with a fused RELU")
    activation_max: float | None = explained("The highest output; 6 with a fused RELU6")
    quantized_activation_min: int | None = explained("The lowest stored output")
    quantized_activation_max: int | None = explained("The highest stored output")


class Pool(Kernel):
    """Stored integers are pooled as they are: neither runtime rescales them."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        source = node.input(axes=4)
        batch, height, width, channels = source.shape
        if not source.size:
            raise ToolkitError("its input is empty")
        size = (node.positive_option("filter_height"), node.positive_option("filter_width"))
        stride = (node.positive_option("stride_h"), node.positive_option("stride_w"))
        rows, above = fit(padding_type(node), height, size[0], stride[0], 1)
        columns, beside = fit(padding_type(node), width, size[1], stride[1], 1)
        node.expect_output((batch, rows, columns, channels), source.dtype)
        self.is_quantized = source.dtype.kind != "f"
        self.bounds = fused.float_bounds(node)
        if self.is_quantized:
            self.bounds = fused.quantized_bounds(self.bounds, node.output)
        prefix = "quantized_activation" if self.is_quantized else "activation"
        clamps: dict[str, Any] = {f"{prefix}_min": self.bounds[0], f"{prefix}_max": self.bounds[1]}
        self.params = Pool2DParams(
            stride_h=stride[0],
            stride_w=stride[1],
            dilation_height_factor=1,
            dilation_width_factor=1,
            filter_h=size[0],
            filter_w=size[1],
            pad_h=above // 2,
            pad_w=beside // 2,
            **clamps,
        )
        before = (self.params.pad_h, self.params.pad_w)
        self.window = Window((height, width), size, stride, (1, 1), before, (rows, columns))
        self.window.enforce_limits(node, batch, channels)

    def pool(self, images: Array) -> Array:
        """A new array. The images are floats; for a quantized tensor, whole ones."""
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        largest_sum = 256**x.itemsize * self.window.area
        is_deep = self.is_quantized and quant.exact_accumulator(largest_sum) is np.float64
        working = np.float64 if is_deep else np.promote_types(x.dtype, np.float32)
        pooled = self.pool(self.window.images(x.astype(working, copy=False)))
        return fused.clamp(pooled, *self.bounds).astype(x.dtype, copy=False).reshape(len(x), -1)

    def _ones(self, like: Array) -> Array:
        return np.ones((self.window.area, like.shape[-1]), like.dtype)

    def window_sums(self, images: Array) -> Array:
        return self.window.weigh(images, self._ones(images))


@implements("MAX_POOL_2D", np.float32, np.int8, np.int16, np.uint8, np.float16)
class MaxPool2D(Pool):
    def pool(self, images: Array) -> Array:
        return images.take(self._taps, axis=1, mode="clip").max(axis=1)

    @cached_property
    def _taps(self) -> Array:
        """(area, windows). A tap on padding repeats one of its window's real pixels."""
        sources = self.window.sources
        return np.where(sources < 0, sources.max(axis=1, keepdims=True), sources).T.astype(
            np.intp, order="C"
        )

    def record(self, x: Array) -> tuple[Array, Array]:
        output = self.forward(x)
        return output, output

    def backward_reads(self, wanted: Set[int]) -> Reads:
        return Reads(inputs=(0,))

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        images = self.window.images(saved.inputs[0])
        output = self.forward(saved.inputs[0]) if saved.memo is None else saved.memo
        largest = self.window.per_window(output, images.shape[2])
        dy = fused.clamp_gradient(dy.reshape(largest.shape), largest, *self.bounds).copy()
        dx = self.window.blank_images(images)
        window_loops.route(images, self.window.sources, largest, dy, dx)
        yield 0, dx


@implements("AVERAGE_POOL_2D", np.float32, np.int8, np.int16, np.uint8, np.float16)
class AveragePool2D(Pool):
    def pool(self, images: Array) -> Array:
        sums = self.window_sums(images)
        if self.is_quantized:
            return quant.rounding_divide(sums.astype(np.int64), self.window.coverage)
        return sums / self.window.coverage.astype(sums.dtype)

    def backward_reads(self, wanted: Set[int]) -> Reads:
        return Reads(output_clamp=fused.is_fused(self.node))

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        dy = fused.clamp_gradient(dy, saved.output, *self.bounds)
        shares = self.window.per_window(dy, self.node.input().shape[3])
        shares = shares / self.window.coverage.astype(dy.dtype)
        yield 0, self.window.spread(shares, self._ones(shares))


@implements("L2_POOL_2D", np.float32, np.float16)
class L2Pool2D(Pool):
    def pool(self, images: Array) -> Array:
        squares = self.window_sums(images * images)
        return np.sqrt(squares / self.window.coverage.astype(squares.dtype))

    def backward_reads(self, wanted: Set[int]) -> Reads:
        return Reads(inputs=(0,), output=True, output_clamp=fused.is_fused(self.node))

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        """A window of zeros gets no gradient."""
        y, channels = saved.output, self.node.input().shape[3]
        dy = fused.clamp_gradient(dy, y, *self.bounds)
        shares = self.window.per_window(dy / np.where(y > 0, y, np.inf), channels)
        shares = shares / self.window.coverage.astype(dy.dtype)
        spread = self.window.spread(shares, self._ones(shares))
        yield 0, spread.reshape(len(dy), -1) * saved.inputs[0].reshape(len(dy), -1)
