"""CONV_2D, DEPTHWISE_CONV_2D and TRANSPOSE_CONV."""

from dataclasses import dataclass, replace

import numpy as np

from omtoolkit.runtime.kernel import Node, Saved, Trainable, explained, implements
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.linear import INPUT, WEIGHTS, Linear, LinearParams, TrainableLinear
from omtoolkit.runtime.ops.base.windows import PaddingType, Pair, Window, fit, padding_type
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted

_TYPES = (np.float32, np.int8, np.int16, np.uint8, np.float16)


@dataclass(frozen=True)
class PaddingValues:
    """Pixels to the left and above. An offset of 1 is one more to the right or below."""

    width: int
    height: int
    width_offset: int
    height_offset: int


@dataclass(frozen=True, kw_only=True)
class ConvParams(LinearParams):
    """What a convolution computes from, as `om.params` gives it."""

    padding_type: PaddingType = explained("same pads so that no pixel is lost; valid never pads")
    padding_values: PaddingValues = explained(
        "Pixels left and above; an offset is 1 more right or below"
    )
    stride_width: int = explained("Columns from one window to the next")
    stride_height: int = explained("Rows from one window to the next")
    dilation_width_factor: int = explained("Columns from one tap of the window to the next")
    dilation_height_factor: int = explained("Rows from one tap of the window to the next")
    depth_multiplier: int | None = explained("Output channels per input channel (depthwise)")


class Convolution(Linear):
    runtime_difference = (
        "onert-micro rounds input scale * weight scale to float32 before it divides by the output "
        "scale. TFLite Micro does it all in double."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node, axes=4)
        node.input(self.typed_by, axes=4)

    @property
    def has_multiplier_table(self) -> bool:
        return self.per_channel or self.input.dtype == np.int8

    def prepare(self, image: Pair, dilation: Pair, depth_multiplier: int | None = None) -> None:
        """Fill `params` for a window that slides over `image`, and `window` from them."""
        node, size = self.node, (self.weights.shape[1], self.weights.shape[2])
        padding = padding_type(node)
        stride = (node.positive_option("stride_h"), node.positive_option("stride_w"))
        (rows, above), (columns, beside) = (
            fit(padding, image[axis], size[axis], stride[axis], dilation[axis]) for axis in (0, 1)
        )
        self.params = params = ConvParams(
            padding_type=padding,
            padding_values=PaddingValues(beside // 2, above // 2, beside % 2, above % 2),
            stride_height=stride[0],
            stride_width=stride[1],
            dilation_height_factor=dilation[0],
            dilation_width_factor=dilation[1],
            depth_multiplier=depth_multiplier,
            **self.numeric_fields(),
        )
        before = (params.padding_values.height, params.padding_values.width)
        self.window = Window(image, size, stride, dilation, before, (rows, columns))
        self.window.enforce_limits(
            node, self.input.shape[0], self.input.shape[3] * (depth_multiplier or 1)
        )

    def prepare_forward(self, depth_multiplier: int | None = None) -> None:
        node = self.node
        batch, height, width, _ = self.input.shape
        dilation = tuple(node.positive_option(f"dilation_{axis}_factor") for axis in "hw")
        self.prepare((height, width), (dilation[0], dilation[1]), depth_multiplier)
        self.output_shape: Shape = (batch, *self.window.output, self.channels)
        node.expect_output(self.output_shape)
        self.macs = node.output.size * self.weights.size // self.channels


class ForwardConvolution(Convolution, TrainableLinear):
    """CONV_2D and DEPTHWISE_CONV_2D. The device lacks int16, so that follows TFLite Micro."""

    @property
    def is_int16(self) -> bool:
        return self.input.dtype == np.int16

    @property
    def has_multiplier_table(self) -> bool:
        return self.is_int16 or super().has_multiplier_table

    @property
    def multiplies_in_double(self) -> bool:
        return self.is_int16 or super().multiplies_in_double


@implements("CONV_2D", *_TYPES)
class Conv2D(ForwardConvolution):
    """Weights are (outputs, height, width, inputs of one group)."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.groups, left_over = divmod(self.input.shape[3], self.weights.shape[3])
        if left_over or self.channels % self.groups:
            raise ToolkitError(
                f"its weights read {counted(self.weights.shape[3], 'channel')}, but the input has "
                f"{self.input.shape[3]}"
            )
        self.prepare_forward()

    @property
    def has_wide_accumulator(self) -> bool:
        return self.is_int16 and self.has_wide_bias

    @property
    def is_matrix_product(self) -> bool:
        return self.groups == 1

    def from_input_rows(self, rows: Array) -> Array:
        return self.window.fold(rows.reshape(-1, self.window.area, self.input.shape[3]))

    def input_rows(self, x: Array) -> Array:
        """What each window sees, as a row; with groups, as (groups, windows, values)."""
        patches = self.window.unfold(self.window.images(x))
        if self.groups == 1:
            return patches.reshape(len(patches), -1)
        patches = patches.reshape(len(patches), self.window.area, self.groups, -1)
        return patches.transpose(2, 0, 1, 3).reshape(self.groups, len(patches), -1)

    def accumulate(self, x: Array, weights: Array) -> tuple[Array, Array]:
        patches = self.input_rows(x)
        if self.groups == 1:
            return patches.dot(weights.reshape(self.channels, -1).T), patches
        sums = patches @ weights.reshape(self.groups, -1, patches.shape[2]).mT
        return np.ascontiguousarray(sums.transpose(1, 0, 2)).reshape(-1, self.channels), patches

    def weights_gradient(self, dy: Array, saved: Saved) -> Array:
        patches = self.input_rows(saved.inputs[INPUT]) if saved.memo is None else saved.memo
        return dy.T.dot(patches) if self.groups == 1 else self._by_group(dy).mT @ patches

    def input_gradient(self, dy: Array, weights: Array) -> Array:
        by_group = self._by_group(dy)
        patches = by_group @ weights.reshape(self.groups, by_group.shape[2], -1)
        patches = patches.reshape(self.groups, len(dy), self.window.area, -1).transpose(1, 2, 0, 3)
        return self.window.fold(patches.reshape(len(dy), self.window.area, -1))

    def _by_group(self, dy: Array) -> Array:
        return dy.reshape(len(dy), self.groups, -1).transpose(1, 0, 2)


@implements("DEPTHWISE_CONV_2D", *_TYPES)
class DepthwiseConv2D(ForwardConvolution):
    """Weights are (1, height, width, inputs * depth_multiplier)."""

    channel_axis = 3

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        multiplier, left_over = divmod(self.channels, self.input.shape[3])
        if left_over or self.weights.shape[0] != 1:
            raise ToolkitError(
                f"its weights do not fit {counted(self.input.shape[3], 'input channel')}"
            )
        self.prepare_forward(multiplier)

    @property
    def has_wide_accumulator(self) -> bool:
        return self.is_int16

    def _images(self, x: Array) -> Array:
        multiplier = self.params.depth_multiplier
        return self.window.images(x if multiplier == 1 else np.repeat(x, multiplier, axis=-1))

    def accumulate(self, x: Array, weights: Array) -> tuple[Array, None]:
        taps = weights.reshape(-1, self.channels)
        sums = self.window.weigh(self._images(x), taps)
        return sums.reshape(-1, self.channels), None

    def weights_gradient(self, dy: Array, saved: Saved) -> Array:
        images = self._images(saved.inputs[INPUT])
        return self.window.correlate(images, self.window.per_window(dy, self.channels))

    def input_gradient(self, dy: Array, weights: Array) -> Array:
        dy = self.window.per_window(dy, self.channels)
        dx = self.window.spread(dy, weights.reshape(-1, self.channels))
        multiplier = self.params.depth_multiplier
        return dx if multiplier == 1 else dx.reshape(-1, multiplier).sum(axis=1)


@implements("TRANSPOSE_CONV", np.float32, np.int8, np.uint8, np.float16)
class TransposeConv(Convolution, TrainableLinear):
    """The adjoint of a convolution over the output. Inputs: shape, weights, x, bias."""

    typed_by = 2
    bias_slot = 3
    trainable = Trainable(weights=(WEIGHTS,), bias=(bias_slot,))
    runtime_difference = ""  # The device has no integer kernel, so both follow TFLite Micro.

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        batch, height, width, depth = self.input.shape
        shape = node.output.shape
        if len(shape) != 4 or depth != self.weights.shape[3]:
            raise ToolkitError("its input, weights and output do not fit each other")
        self.prepare((shape[1], shape[2]), (1, 1))
        self.output_shape = (batch, *self.window.image, self.channels)
        node.expect_output(self.output_shape)
        # Any input size is legal: what falls outside the output is dropped.
        self.window = replace(self.window, output=(height, width))
        self.window.enforce_limits(node, batch, self.channels)
        self.macs = self.input.size * self.weights.size // depth

    @property
    def multiplies_in_double(self) -> bool:
        return True

    def accumulate(self, x: Array, weights: Array) -> tuple[Array, None]:
        depth = weights.shape[3]
        spread = x.reshape(-1, depth) @ weights.transpose(3, 1, 2, 0).reshape(depth, -1)
        sums = self.window.fold(spread.reshape(-1, self.window.area, self.channels))
        return sums.reshape(-1, self.channels), None

    def _reached(self, dy: Array) -> Array:
        """A row for each input pixel: the gradients of the outputs that it adds to."""
        patches = self.window.unfold(self.window.images(dy))
        return patches.reshape(len(patches), -1)

    def weights_gradient(self, dy: Array, saved: Saved) -> Array:
        depth = self.weights.shape[3]
        by_tap: Array = self._reached(dy).T @ saved.inputs[self.typed_by].reshape(-1, depth)
        return by_tap.reshape(self.window.area, self.channels, depth).swapaxes(0, 1)

    def input_gradient(self, dy: Array, weights: Array) -> Array:
        return self._reached(dy) @ weights.transpose(1, 2, 0, 3).reshape(-1, weights.shape[3])
