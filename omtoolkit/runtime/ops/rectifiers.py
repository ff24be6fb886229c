"""HARD_SWISH and PRELU, two relatives of RELU."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, explained, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.broadcast import Binary, QuantizedBinary, multiplier_fields
from omtoolkit.runtime.ops.base.formulas import Activation, Pointwise
from omtoolkit.runtime.ops.base.unary import QuantizedUnary, expect_one_scale
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError

_FRACTION_BITS = 15  # Of an int16 that stands for a number from -1 to 1.
_ONE = 1 << _FRACTION_BITS
_SPARE_BITS = 7  # What an int16 has left above the difference of two int8 values.

INPUT, ALPHA = 0, 1


@implements("HARD_SWISH", np.float32)
class HardSwish(Activation):
    """x times a gate that rises in a straight line from 0 at x = -3 to 1 at x = 3."""

    def formula(self, x: Any) -> Any:
        return x * np.clip(x + 3, 0, 6) / 6

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy * np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0)


@dataclass(frozen=True, kw_only=True)
class HardSwishParams:
    input_offset: int = explained("Added to each input: minus its zero point")
    output_offset: int = explained("Added after rescaling: the output's zero point")
    gate_multiplier: int = explained("Takes inputs of -3 to 3 onto int16, as a fraction of 2^15")
    gate_shift: int = explained("That multiplier's shift; negative is to the right")
    output_multiplier: int = explained("Takes an input to output steps, as a fraction of 2^15")
    output_shift: int = explained("That multiplier's shift; negative is to the right")


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    """(multiplier, shift), with the multiplier rounded to an int16."""
    multiplier, shift = quant.quantize_multiplier(float(real))
    return min((multiplier + _ONE) >> 16, _ONE - 1), shift


def _times_fraction(values: Array, fraction: int) -> Array:
    return (values * fraction + _ONE // 2) >> _FRACTION_BITS


def _saturating_left_shift(values: Array, bits: int) -> Array:
    return np.clip(values << bits, -_ONE, _ONE - 1)


@implements("HARD_SWISH", np.int8)
class QuantizedHardSwish(QuantizedUnary):
    """In 16-bit fixed point, as in TFLite Micro, whatever the `Arithmetic` says of rounding."""

    def derive_params(self) -> HardSwishParams:
        fine_scale = np.float32(self.input.scale) / np.float32(1 << _SPARE_BITS)
        gate = _short_multiplier(fine_scale / np.float32(3 / _ONE))
        multiplier, shift = _short_multiplier(fine_scale / np.float32(self.output.scale))
        if shift > 0:
            raise UnsupportedError("its input's scale must be less than 128 times its output's")
        return HardSwishParams(
            input_offset=-self.input.zero_point,
            output_offset=self.output.zero_point,
            gate_multiplier=gate[0],
            gate_shift=gate[1],
            output_multiplier=multiplier,
            output_shift=shift,
        )

    def _gate(self, fine: Array) -> Array:
        """From 0 to just under `_ONE`."""
        multiplier, shift = self.params.gate_multiplier, self.params.gate_shift
        if shift > 0:
            # The multiplier may halve a value, so one doubling waits until after it.
            nearly = _times_fraction(_saturating_left_shift(fine, shift - 1), multiplier)
            ramp = _saturating_left_shift(nearly, 1)
        else:
            ramp = quant.rounding_right_shift(_times_fraction(fine, multiplier), -shift)
        return (ramp + _ONE) >> 1

    def compute(self, stored: Array) -> Array:
        params = self.params
        fine = (stored + params.input_offset) << _SPARE_BITS
        product = self._gate(fine) * _times_fraction(fine, params.output_multiplier)
        gated = np.sign(product) * (np.abs(product) >> _FRACTION_BITS)  # Cut toward zero.
        steps = quant.rounding_right_shift(gated, -params.output_shift)
        return np.asarray(steps + params.output_offset)


@implements("PRELU", np.float32)
class Prelu(Binary, Pointwise):
    """x from 0 upwards, and alpha * x below. Alpha is the second input."""

    def formula(self, x: Any, alpha: Any) -> Any:
        return np.where(x >= 0, x, x * alpha)

    def compute(self, a: Array, b: Array) -> Array:
        y: Array = self.formula(a, b)
        return y

    def gradient(self, slot: int, dy: Any, y: Any, x: Any, alpha: Any) -> Any:
        return np.where(x > 0, dy, dy * alpha) if slot == INPUT else dy * np.minimum(x, 0)


@dataclass(frozen=True, kw_only=True)
class PreluParams:
    input_offset: int = explained("Added to each input: minus its zero point")
    alpha_offset: int = explained("Added to each alpha: minus its zero point")
    output_offset: int = explained("Added after rescaling: the output's zero point")
    positive_multiplier: int = explained("Rescales an input from 0 upwards, as a fraction of 2^31")
    positive_shift: int = explained("That multiplier's shift; negative is to the right")
    negative_multiplier: int = explained("Rescales input * alpha below 0, as a fraction of 2^31")
    negative_shift: int = explained("That multiplier's shift; negative is to the right")


@implements("PRELU", np.int8)
class QuantizedPrelu(QuantizedBinary):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        source, alpha, output = self.first, self.second, node.output
        expect_one_scale(output)
        if not output.scale:
            raise ToolkitError(f"{output} has the scale 0")
        self.params = PreluParams(
            input_offset=-source.zero_point,
            alpha_offset=-alpha.zero_point,
            output_offset=output.zero_point,
            **multiplier_fields(
                positive=source.scale / output.scale,
                negative=source.scale * alpha.scale / output.scale,
            ),
        )

    def compute(self, x: Array, alpha: Array) -> Array:
        params, rescale = self.params, self.node.arithmetic.rescale
        steps, slope = x + params.input_offset, alpha + params.alpha_offset
        positive = rescale(steps, params.positive_multiplier, params.positive_shift)
        negative = rescale(steps * slope, params.negative_multiplier, params.negative_shift)
        stored = np.where(steps >= 0, positive, negative) + params.output_offset
        return quant.saturate(stored, self.dtype)
