"""Functions of one value."""

from collections.abc import Callable

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.unary import Curve, CurveParams, Rescale, Unary
from omtoolkit.runtime.quant import fixed_point
from omtoolkit.runtime.support.errors import ToolkitError


def _rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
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
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
}


@implements("ABS", np.float32)
@implements("CEIL", np.float32)
@implements("COS", np.float32)
@implements("EXP", np.float32)
@implements("FLOOR", np.float32)
@implements("LOG", np.float32)
@implements("LOGICAL_NOT", bool)
@implements("NEG", np.float32)
@implements("ROUND", np.float32)
@implements("RSQRT", np.float32)
@implements("SIN", np.float32)
@implements("SQRT", np.float32)
@implements("SQUARE", np.float32)
class Function(Unary):
    def forward(self, x: Array) -> Array:
        return _FUNCTIONS[self.node.operator.opcode](x)


@implements("ABS", np.int8, np.int16)
class QuantizedAbs(Rescale):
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
