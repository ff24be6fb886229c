"""Functions of one value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.formulas import Activation, Traced, unless_masked
from omtoolkit.runtime.ops.base.unary import Curve, CurveParams, Rescale
from omtoolkit.runtime.quant import fixed_point
from omtoolkit.runtime.support.errors import ToolkitError


def _rsqrt(x: Any) -> Any:
    return 1 / np.sqrt(x)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "ABS": np.abs,
    "CEIL": np.ceil,
    "COS": np.cos,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "LOGICAL_NOT": np.logical_not,
    "NEG": np.negative,
    "ROUND": np.rint,  # Both runtimes round halves to even here, unlike C's round().
    "RSQRT": _rsqrt,
    "SIGN": np.sign,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
}

# From dy, y and x. The other functions are flat between their steps.
_GRADIENTS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "ABS": lambda dy, y, x: dy * np.sign(x),
    "COS": lambda dy, y, x: -dy * np.sin(x),
    "EXP": lambda dy, y, x: unless_masked(dy, dy * y),
    "LOG": lambda dy, y, x: unless_masked(dy, dy / x),
    "NEG": lambda dy, y, x: -dy,
    "RSQRT": lambda dy, y, x: unless_masked(dy, -0.5 * dy * y * np.square(y)),
    "SIN": lambda dy, y, x: dy * np.cos(x),
    "SQRT": lambda dy, y, x: np.where(y > 0, 0.5 * dy / y, 0),  # Its slope at 0 counts as 0.
    "SQUARE": lambda dy, y, x: 2 * dy * x,
}


@implements("ABS", np.float32, np.int32)
@implements("CEIL", np.float32)
@implements("COS", np.float32)
@implements("EXP", np.float32)
@implements("FLOOR", np.float32)
@implements("LOG", np.float32)
@implements("LOGICAL_NOT", bool)
@implements("NEG", np.float32, np.int32)
@implements("ROUND", np.float32)
@implements("RSQRT", np.float32)
@implements("SIGN", np.float32)
@implements("SIN", np.float32)
@implements("SQRT", np.float32)
@implements("SQUARE", np.float32)
class Function(Activation):
    def formula(self, x: Any) -> Any:
        return _FUNCTIONS[self.node.operator.opcode](x)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        gradient = _GRADIENTS.get(self.node.operator.opcode)
        return gradient(dy, y, x) if gradient else np.zeros_like(dy)


@implements("EXP", np.int8)
@implements("LOG", np.int8)
@implements("SQRT", np.int8)
class QuantizedFunction(Curve):
    """As in LiteRT. Outside the function's domain it gives the lowest value."""

    def compute(self, stored: Array) -> Array:
        opcode, params = self.node.operator.opcode, self.params
        real = quant.in_float32(_FUNCTIONS[opcode], self.real(stored))
        if opcode != "SQRT":
            return self.rounded(real)
        steps = np.trunc(real / np.float32(params.output_scale))
        return np.asarray(np.nan_to_num(steps, nan=-np.inf) + params.output_zero_point)


@implements("ABS", np.int8, np.int16)
class QuantizedAbs(Rescale, Traced):
    def compute(self, stored: Array) -> Array:
        return self.rescaled(np.abs(stored + self.params.input_offset))


@implements("RSQRT", np.int8)
class QuantizedRsqrt(Curve):
    runtime_difference = (
        "onert-micro computes in float32 and cuts the stored value toward zero; a negative input "
        "gives -128. TFLite Micro computes in fixed point, rounds, and refuses a negative input."
    )
    _FRACTION_BITS = 20

    def derive_params(self) -> CurveParams:
        if not self.node.arithmetic.is_tflite_micro:
            return super().derive_params()
        step = np.sqrt(self.input.scale) * self.output.scale
        multiplier, shift = quant.quantize_multiplier(float(1 / step))
        return CurveParams(
            input_zero_point=self.input.zero_point,
            output_zero_point=self.output.zero_point,
            output_multiplier=multiplier,
            output_shift=shift,
        )

    def compute(self, stored: Array) -> Array:
        params, arithmetic = self.params, self.node.arithmetic
        if not arithmetic.is_tflite_micro:
            return self.truncated(_rsqrt(self.real(stored)))
        steps = stored - params.input_zero_point
        multiplier, shift = fixed_point.inverse_sqrt_multiplier(steps)
        root = arithmetic.rescale(1, multiplier, shift + self._FRACTION_BITS)
        scaled = arithmetic.rescale(
            root, params.output_multiplier, params.output_shift - self._FRACTION_BITS
        )
        return np.where(steps == 0, quant.INT32_MAX, scaled + params.output_zero_point)

    def forward(self, x: Array) -> Array:
        if self.node.arithmetic.is_tflite_micro and (x < self.params.input_zero_point).any():
            raise ToolkitError("TFLite Micro refuses its negative input")
        return super().forward(x)
