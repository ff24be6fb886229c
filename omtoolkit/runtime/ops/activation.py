"""Activations that are kernels of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, explained, implements
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.formulas import Activation, Traced
from omtoolkit.runtime.ops.base.unary import Curve, CurveParams, Rescale, RescaleParams
from omtoolkit.runtime.quant import fixed_point
from omtoolkit.runtime.support.errors import UnsupportedError

_BOUNDS = fused.BOUNDS | {"RELU_0_TO_1": (0.0, 1.0)}


@dataclass(frozen=True, kw_only=True)
class ReluParams:
    float_activation_min: float = explained("The lowest output")
    float_activation_max: float = explained("The highest output")


@implements("RELU", np.float32)
@implements("RELU6", np.float32)
@implements("RELU_N1_TO_1", np.float32)
@implements("RELU_0_TO_1", np.float32)
class Clamp(Activation):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.bounds = low, high = _BOUNDS[node.operator.opcode]
        self.params = ReluParams(float_activation_min=low, float_activation_max=high)

    def formula(self, x: Any) -> Any:
        return x

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy

    def forward(self, x: Array) -> Array:
        return x.clip(*self.bounds)


@dataclass(frozen=True, kw_only=True)
class QuantizedReluParams(RescaleParams):
    quantized_activation_min: int = explained("The lowest stored output")
    quantized_activation_max: int = explained("The highest stored output")


@implements("RELU_N1_TO_1", np.int8)
@implements("RELU_0_TO_1", np.int8)
class QuantizedClamp(Rescale, Traced):
    def derive_params(self) -> QuantizedReluParams:
        return self.params_for(self.output)

    def params_for(self, target: Tensor) -> QuantizedReluParams:
        fields = self.rescale_fields(target)
        low, high = fused.quantized_bounds(_BOUNDS[self.node.operator.opcode], target)
        return QuantizedReluParams(
            **fields, quantized_activation_min=low, quantized_activation_max=high
        )

    def compute(self, stored: Array) -> Array:
        low, high = self.params.quantized_activation_min, self.params.quantized_activation_max
        return super().compute(stored).clip(low, high)


@implements("RELU", np.int8, np.int16)
class QuantizedRelu(QuantizedClamp):
    """A clamp whose lower bound is the stored 0."""


@implements("RELU6", np.int8, np.int16)
class QuantizedRelu6(QuantizedRelu):
    runtime_difference = (
        "TFLite Micro clamps in the input's quantization and never rescales to the output's. The "
        "onert-micro preset rescales, as for RELU."
    )

    def derive_params(self) -> QuantizedReluParams:
        return self.params_for(self.input if self.node.arithmetic.is_tflite_micro else self.output)


@dataclass(frozen=True, kw_only=True)
class LeakyReluParams:
    alpha: float = explained("The slope below 0")


@implements("LEAKY_RELU", np.float32)
class LeakyRelu(Activation):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = LeakyReluParams(alpha=node.option("alpha", 0.0))

    def formula(self, x: Any) -> Any:
        return np.where(x > 0, x, x * self.params.alpha)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return np.where(x > 0, dy, dy * self.params.alpha)


@dataclass(frozen=True, kw_only=True)
class QuantizedLeakyReluParams(LeakyReluParams, RescaleParams):
    output_multiplier_alpha: int | None = explained("The multiplier below 0, with the slope in it")
    output_shift_alpha: int | None = explained("That multiplier's shift, as a power of two")


@implements("LEAKY_RELU", np.int8, np.int16)
class QuantizedLeakyRelu(Rescale, Traced):
    runtime_difference = (
        "onert-micro cuts alpha * x toward zero, and TFLite Micro rounds it. onert-micro is right "
        "only for int8 with equal scales and zero points of 0; elsewhere both presets round."
    )

    def derive_params(self) -> QuantizedLeakyReluParams:
        alpha, fields = self.node.option("alpha", 0.0), self.rescale_fields(self.output)
        if self.node.arithmetic.is_tflite_micro or not self.keeps_steps or self.overflows(alpha):
            ratio = self.input.scale * alpha / self.output.scale
            multiplier, shift = quant.quantize_multiplier(ratio)
            fields |= {"output_multiplier_alpha": multiplier, "output_shift_alpha": shift}
        return QuantizedLeakyReluParams(alpha=alpha, **fields)

    @property
    def keeps_steps(self) -> bool:
        """Whether it is int8 with one scale and no zero point, so that nothing needs rescaling."""
        source, output = self.input, self.output
        is_plain = source.scale == output.scale and source.zero_point == output.zero_point == 0
        return is_plain and source.dtype == np.int8

    @staticmethod
    def overflows(alpha: float) -> bool:
        """Whether alpha times the lowest int8 lies outside int8."""
        return not -128 < 128 * alpha < 129

    def compute(self, stored: Array) -> Array:
        params = self.params
        steps, multiplier = stored + params.input_offset, params.output_multiplier_alpha
        if multiplier is None:
            leaked = np.trunc(steps.astype(np.float32) * np.float32(params.alpha))
        else:
            size = self.node.arithmetic.rescale(steps, abs(multiplier), params.output_shift_alpha)
            leaked = np.sign(multiplier) * size
        return np.where(steps < 0, leaked + params.output_offset, self.rescaled(steps))


@implements("ELU", np.float32)
class Elu(Activation):
    def formula(self, x: Any) -> Any:
        return np.where(x < 0, np.exp(np.minimum(x, 0)) - 1, x)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy * (np.minimum(y, 0) + 1)


@implements("ELU", np.int8)
class QuantizedElu(Curve):
    def compute(self, stored: Array) -> Array:
        x = self.real(stored)
        return self.rounded(np.where(x < 0, quant.in_float32(np.exp, x) - 1, x))


@implements("LOGISTIC", np.float32)
class Logistic(Activation):
    gives_probabilities = True
    probabilities_compete = False

    def formula(self, x: Any) -> Any:
        return 1 / (1 + np.exp(-x))

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy * y * (1 - y)

    def gradient_at_logits(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy


@implements("TANH", np.float32)
class Tanh(Activation):
    def formula(self, x: Any) -> Any:
        return np.tanh(x)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy * (1 - np.square(y))


class Sigmoid(Curve):
    """An S-shaped curve. TFLite Micro spreads it over all of int8, whatever the output declares."""

    fixed_zero_point: ClassVar[int]

    def derive_params(self) -> CurveParams:
        if not self.node.arithmetic.is_tflite_micro:
            return super().derive_params()
        multiplier, shift, radius = fixed_point.input_scaling(self.input.scale, integer_bits=4)
        return CurveParams(
            input_zero_point=self.input.zero_point,
            output_zero_point=self.fixed_zero_point,
            input_multiplier=multiplier,
            input_left_shift=shift,
            input_range_radius=radius,
        )

    def in_fixed_point(
        self, stored: Array, function: Callable[[Array], Array], fraction_bits: int
    ) -> Array:
        params = self.params
        steps, radius = stored - params.input_zero_point, params.input_range_radius
        curve = function(
            fixed_point.to_fixed(steps, params.input_multiplier, params.input_left_shift)
        )
        inside = quant.rounding_right_shift(curve, 31 - fraction_bits) + params.output_zero_point
        return np.select([steps <= -radius, steps >= radius], [-128, 127], inside)


@implements("LOGISTIC", np.int8)
class QuantizedLogistic(Sigmoid):
    gives_probabilities = True
    probabilities_compete = False
    fixed_zero_point = -128
    runtime_difference = (
        "onert-micro computes in float32 and rounds. TFLite Micro computes in fixed point, and "
        "takes the output's scale to be 1/256."
    )

    def derive_params(self) -> CurveParams:
        if self.node.arithmetic.is_tflite_micro and self.output.zero_point != self.fixed_zero_point:
            raise UnsupportedError("TFLite Micro needs its output's zero point to be -128")
        return super().derive_params()

    def compute(self, stored: Array) -> Array:
        if self.node.arithmetic.is_tflite_micro:
            return self.in_fixed_point(stored, fixed_point.fixed_logistic, fraction_bits=8)
        x = self.real(stored)
        # Far to the left the device uses exp(x), which the curve approaches.
        tail, decay = quant.in_float32(np.exp, x), quant.in_float32(np.exp, -x)
        real = np.where(x < -9, tail, 1 / (1 + decay))
        scale, zero_point = self.params.output_scale, self.params.output_zero_point
        return quant.to_stored(real, scale, zero_point, np.dtype(np.int32))


@implements("TANH", np.int8)
class QuantizedTanh(Sigmoid):
    fixed_zero_point = 0
    runtime_difference = (
        "onert-micro computes in float32 and cuts the stored value toward zero. TFLite Micro "
        "computes in fixed point, rounds, and takes the output to have scale 1/128 and zero point "
        "0."
    )

    def compute(self, stored: Array) -> Array:
        if self.node.arithmetic.is_tflite_micro:
            return self.in_fixed_point(stored, fixed_point.fixed_tanh, fraction_bits=7)
        return self.truncated(quant.in_float32(np.tanh, self.real(stored)))
