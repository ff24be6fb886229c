"""What dense and convolution kernels share: products are summed, then finished by type."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Reads,
    Saved,
    Trainable,
    expect_type,
    explained,
)
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.jit import compiled
from omtoolkit.runtime.support.markup import counted

INPUT, WEIGHTS, BIAS = 0, 1, 2

_INT32 = 2  # The schema's number for the type.


@dataclass(frozen=True, kw_only=True)
class LinearParams:
    input_offset: int | None = explained("Added to each input: minus its zero point")
    weights_offset: int | None = explained("Added to each weight: minus its zero point")
    output_offset: int | None = explained("Added after rescaling: the output's zero point")
    output_multiplier: int | None = explained("Rescales the sum, as a fraction of 2^31")
    output_shift: int | None = explained("That multiplier's shift; negative is to the right")
    per_channel_output_multiplier: tuple[int, ...] | None = explained("A multiplier per channel")
    per_channel_output_shift: tuple[int, ...] | None = explained("A shift per channel")
    quantized_activation_min: int | None = explained("The lowest stored output")
    quantized_activation_max: int | None = explained("The highest stored output")
    float_activation_min: float | None = explained("The lowest output; 0 with a fused RELU")
    float_activation_max: float | None = explained("The highest output; 6 with a fused RELU6")


class Linear(Kernel):
    """activation(sum of input * weights + bias). A subclass says which products are summed."""

    bias_slot: ClassVar[int] = BIAS
    channel_axis: ClassVar[int] = 0  # Of the weights.

    def __init__(self, node: Node, axes: int) -> None:
        super().__init__(node)
        node.expect_inputs(self.bias_slot, self.bias_slot + 1)
        self.input = node.input(self.typed_by)
        self.weights = node.input(WEIGHTS, axes=axes)
        self.bias = node.optional_input(self.bias_slot)
        self.channels = self.weights.shape[self.channel_axis]
        self.is_quantized = self.input.dtype.kind != "f"
        self.is_hybrid = not self.is_quantized and self.weights.dtype.kind != "f"
        self._is_half = self.input.dtype == np.float16
        self.bounds = fused.float_bounds(node)
        if not self.weights.size or not self.input.size:
            raise ToolkitError("its input or its weights are empty")
        if self.bias and self.bias.size != self.channels:
            raise ToolkitError(
                f"it has {counted(self.channels, 'channel')} but "
                f"{counted(self.bias.size, 'bias', 'biases')}"
            )
        if self.is_quantized:
            expect_type(self.weights, np.int8, self.input.dtype)
            expect_type(self.bias, np.int32, np.int64)
        else:
            expect_type(self.weights, self.input.dtype, np.int8)
            expect_type(self.bias, self.input.dtype)
        expect_type(node.output, self.input.dtype)
        if self.is_quantized or self.is_hybrid:
            count = len(self.weights.required_quantization().scales)
            if count not in (1, self.channels):
                raise ToolkitError(
                    f"it has {counted(self.channels, 'channel')} but "
                    f"{counted(count, 'weight scale')}"
                )

    @property
    def per_channel(self) -> bool:
        return self.weights.quantization is not None and self.weights.quantization.per_channel

    def real_multipliers(self) -> list[float]:
        """input scale * weight scale / output scale, for each scale of the weights."""
        return [
            quant.product_multiplier(
                self.input.scale, scale, self.node.output.scale, in_double=self.multiplies_in_double
            )
            for scale in self.weights.required_quantization().scales
        ]

    @property
    def has_multiplier_table(self) -> bool:
        """Whether the runtimes take their per-channel path, even for one scale."""
        return self.per_channel

    @property
    def multiplies_in_double(self) -> bool:
        return self.node.arithmetic.is_tflite_micro

    @property
    def has_wide_accumulator(self) -> bool:
        """Whether it sums in 64 bits, and rescales with a multiplier that is cut to 16."""
        return False

    @property
    def has_wide_bias(self) -> bool:
        """For int16, TFLite Micro takes a missing bias for int64 unless the options say int32."""
        if self.bias:
            return self.bias.dtype == np.int64
        return bool(self.node.option("quantized_bias_type", 0) != _INT32)

    @property
    def weights_offset(self) -> int:
        return 0 if self.has_multiplier_table else -self.weights.zero_point

    def numeric_fields(self) -> dict[str, Any]:
        """The fields that every linear kernel's record has."""
        low, high = self.bounds
        if not self.is_quantized:
            return {"float_activation_min": low, "float_activation_max": high}
        pairs = [quant.quantize_multiplier(real) for real in self.real_multipliers()]
        multipliers, shifts = zip(*pairs * (self.channels // len(pairs)), strict=True)
        low, high = fused.quantized_bounds((low, high), self.node.output)
        fields: dict[str, Any] = {
            "input_offset": -self.input.zero_point,
            "weights_offset": self.weights_offset,
            "output_offset": self.node.output.zero_point,
            "quantized_activation_min": low,
            "quantized_activation_max": high,
        }
        if not self.per_channel:
            fields |= {"output_multiplier": multipliers[0], "output_shift": shifts[0]}
        if self.has_multiplier_table:
            fields["per_channel_output_multiplier"] = multipliers
            fields["per_channel_output_shift"] = shifts
        return fields

    def accumulate(self, x: Array, weights: Array) -> tuple[Array, Any]:
        """A new C-contiguous array of sums, as rows of channels, and a memo for `backward`."""
        raise NotImplementedError

    def forward(self, *inputs: Array) -> Array:
        return self.record(*inputs)[0]

    def record(self, *inputs: Any) -> tuple[Array, Any]:
        x, weights = inputs[self.typed_by], inputs[WEIGHTS]
        bias = inputs[self.bias_slot] if self.bias else self._no_bias
        if len(weights) > 1 or len(bias) > 1:
            raise UnsupportedError("its weights differ between samples; run them one at a time")
        if self.is_quantized:
            return self._quantized(x, weights[0], bias.ravel()).reshape(len(x), -1), None
        if self.is_hybrid:
            weights = self._dequantized(weights[0])[None]
        if self._is_half:
            x, weights, bias = (array.astype(np.float32) for array in (x, weights, bias))
        sums, memo = self.accumulate(x, weights[0])
        finish(bias.reshape(1, -1), *self.bounds, sums.reshape(1, -1))
        return (sums.astype(np.float16) if self._is_half else sums).reshape(len(x), -1), memo

    @cached_property
    def _no_bias(self) -> Array:
        return np.zeros((1, self.channels), np.int32 if self.is_quantized else np.float32)

    def _dequantized(self, weights: Array) -> Array:
        shape = [1] * weights.ndim
        shape[self.channel_axis] = -1
        scales = np.array(self.weights.required_quantization().scales, np.float32)
        return weights * scales.reshape(shape)

    def _quantized(self, x: Array, weights: Array, bias: Array) -> Array:
        centred = self._constant_weights if self.weights.is_constant else self._centred(weights)
        x = x.astype(centred.dtype)
        x += self.params.input_offset
        return self.requantize(self.accumulate(x, centred)[0], bias)

    def requantize(self, sums: Array, bias: Array) -> Array:
        params = self.params
        bounds = (params.quantized_activation_min, params.quantized_activation_max)
        if self.has_wide_accumulator:
            scaled = quant.rescale_wide(sums.astype(np.int64) + bias, *self.multipliers)
            return np.clip(scaled + params.output_offset, *bounds).astype(self.input.dtype)
        return self.node.arithmetic.requantize(
            sums, *self.multipliers, params.output_offset, bounds, self.input.dtype, bias
        )

    @cached_property
    def multipliers(self) -> tuple[Array, Array]:
        """The multiplier and the shift of each channel."""
        params = self.params
        multipliers = params.per_channel_output_multiplier or params.output_multiplier
        shifts = params.per_channel_output_shift or params.output_shift
        return (
            np.full(self.channels, multipliers, np.int64),
            np.full(self.channels, shifts, np.int64),
        )

    @cached_property
    def _constant_weights(self) -> Array:
        return self._centred(self.node.constant(WEIGHTS))

    def stored_weights(self, weights: Array) -> Array:
        """The integers that the runtime reads from the weights' bytes."""
        return weights

    def _centred(self, weights: Array) -> Array:
        """Weights plus their offset, in a float type that holds every partial sum exactly."""
        centred = self.stored_weights(weights).astype(np.int64) + self.params.weights_offset
        rows = np.moveaxis(np.abs(centred), self.channel_axis, 0).reshape(self.channels, -1)
        largest_input = max(
            abs(bound + self.params.input_offset) for bound in quant.integer_range(self.input.dtype)
        )
        return centred.astype(quant.exact_accumulator(int(rows.sum(axis=1).max()) * largest_input))


class TrainableLinear(Linear):
    """Its gradients start from that of the sums, as rows of channels."""

    trainable = Trainable(weights=(WEIGHTS,), bias=(BIAS,))

    @property
    def has_backward(self) -> bool:
        return super().has_backward and not self.is_hybrid

    def weights_gradient(self, dy: Array, saved: Saved) -> Array:
        raise NotImplementedError

    def input_gradient(self, dy: Array, weights: Array) -> Array:
        raise NotImplementedError

    def backward_reads(self, wanted: Set[int]) -> Reads:
        inputs = (self.typed_by,) * (WEIGHTS in wanted) + (WEIGHTS,) * (self.typed_by in wanted)
        return Reads(inputs, output_clamp=fused.is_fused(self.node))

    @property
    def is_matrix_product(self) -> bool:
        """Whether its sums are `input_rows(x)` times the weights, taken as a row per channel."""
        return False

    def input_rows(self, x: Array) -> Array:
        raise NotImplementedError

    def from_input_rows(self, rows: Array) -> Array:
        """The adjoint of `input_rows`."""
        raise NotImplementedError

    def sums_gradient(self, dy: Array, saved: Saved, groups: int) -> tuple[Array, Array]:
        """The gradient of the sums as rows of channels, and its total for each group of samples."""
        gradient = np.ascontiguousarray(dy).reshape(groups, -1)
        rows, sums = np.empty_like(gradient), np.zeros((groups, self.channels), dy.dtype)
        output = saved.output.ravel() if fused.is_fused(self.node) else gradient[0, :0]
        _unfinish(gradient, output.reshape(groups, -1), *self.bounds, rows, sums)
        return rows.reshape(-1, self.channels), sums

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        saved = self._for_each_sample(saved, len(dy))
        rows, sums = self.sums_gradient(dy, saved, 1)
        if self.bias_slot in wanted:
            yield self.bias_slot, sums
        if WEIGHTS in wanted:
            yield WEIGHTS, self.weights_gradient(rows, saved)
        if self.typed_by in wanted:
            yield self.typed_by, self.input_gradient(rows, saved.inputs[WEIGHTS][0])

    def _for_each_sample(self, saved: Saved, count: int) -> Saved:
        """An input that is the same for all samples, such as a first state, was computed once."""
        inputs = [*saved.inputs]
        kept = (inputs[self.typed_by], saved.output)
        if count == 1 or any(array is not None and len(array) > 1 for array in kept):
            return saved
        inputs[self.typed_by], output = (
            array if array is None else np.repeat(array, count, axis=0) for array in kept
        )
        return Saved(inputs, output, None)


# Both loops take several rows at a time, because one row of few channels would not vectorize.
# Their arrays have a row for each group of samples that has biases of its own.
_BLOCK = 128


@compiled(outputs=1)
def finish(biases: Array, low: float, high: float, out: Array) -> None:
    """Add the bias and clamp. NaN stays NaN."""
    channels, floor, ceiling = biases.shape[1], np.float32(low), np.float32(high)
    block = np.empty(min(max(_BLOCK // channels, 1) * channels, out.shape[1]), out.dtype)
    for group in range(len(out)):
        for start in range(0, len(block), channels):
            for channel in range(channels):
                block[start + channel] = biases[group, channel]
        for start in range(0, out.shape[1], len(block)):
            part = out[group, start : start + len(block)]
            for i in range(len(part)):
                value = part[i] + block[i]
                value = floor if value < floor else value
                part[i] = ceiling if value > ceiling else value


@compiled(outputs=2)
def _unfinish(dy: Array, y: Array, low: float, high: float, out: Array, out_sums: Array) -> None:
    """The gradient before the clamp, and its sum for each channel. Without a clamp `y` is empty."""
    channels, floor, ceiling = out_sums.shape[1], np.float32(low), np.float32(high)
    block = np.empty(min(max(_BLOCK // channels, 1) * channels, out.shape[1]), out.dtype)
    for group in range(len(out)):
        for i in range(len(block)):
            block[i] = 0
        for start in range(0, out.shape[1], len(block)):
            part = out[group, start : start + len(block)]
            gradients, outputs = dy[group, start:], y[group, start:]
            if not y.size:
                for i in range(len(part)):
                    part[i] = gradients[i]
                    block[i] += part[i]
                continue
            for i in range(len(part)):
                gradient = gradients[i]
                is_open = (outputs[i] > floor) & (outputs[i] < ceiling)
                part[i] = gradient if is_open else np.float32(0)
                block[i] += part[i]
        for start in range(0, len(block), channels):
            for channel in range(channels):
                out_sums[group, channel] += block[start + channel]
