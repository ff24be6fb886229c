"""Rescaling integer sums by a multiplier and a shift.

NumPy rounds half to even, floors on division and promotes to float64; C does none of these.
Integers are held in int64 arrays, so that a product of two int32 values is exact.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.runtime.support.jit import compiled

RUNTIMES = ("onert-micro", "tflite-micro")
ROUNDINGS = ("double", "single", "float", "double_half_up")

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


@dataclass(frozen=True)
class Arithmetic:
    """The choices on which runtimes differ.

    `runtime` says whose formulas the kernels follow. `rounding` says how an accumulator is
    rescaled: "double" is gemmlowp's, as in both micro runtimes; "single" rounds the 64-bit product
    once; "float" multiplies in float32 and rounds half to even, as XNNPACK does;
    "double_half_up" rounds twice with ties going up, as LiteRT's optimized kernels do.
    """

    runtime: str = "onert-micro"
    rounding: str = "double"

    def __post_init__(self) -> None:
        require_choice("runtime", self.runtime, RUNTIMES)
        require_choice("rounding", self.rounding, ROUNDINGS)

    @classmethod
    def of(cls, runtime: "str | Arithmetic") -> "Arithmetic":
        return runtime if isinstance(runtime, Arithmetic) else cls(runtime)

    @property
    def is_tflite_micro(self) -> bool:
        return self.runtime == "tflite-micro"

    def rescale(self, values: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Array:
        """values * multiplier * 2**(shift - 31), rounded. Channels are on the last axis."""
        x, m, s = (np.asarray(item, np.int64) for item in (values, multiplier, shift))
        if self.rounding == "float":
            scaled = x.astype(np.float32) * np.ldexp(m, s - 31).astype(np.float32)
            return np.rint(scaled).astype(np.int64)
        if self.rounding == "single":
            return (x * m + (1 << (30 - s))) >> (31 - s)
        widened = wrap_int32(x << np.maximum(s, 0))
        high_half, bits = doubling_high_mul(widened, m), np.maximum(-s, 0)
        if self.rounding == "double_half_up":
            return (high_half + ((1 << bits) >> 1)) >> bits
        return rounding_right_shift(high_half, bits)

    def requantize(
        self,
        accumulators: Array,
        multiplier: ArrayLike,
        shift: ArrayLike,
        output_offset: int,
        bounds: tuple[int, int],
        dtype: np.dtype[Any],
        bias: ArrayLike = 0,
    ) -> Array:
        """Whole-numbered accumulators of any type plus a bias: rescaled, offset and clamped."""
        if self.rounding != "double" or np.ndim(bias) != 1:
            sums = wrap_int32(np.asarray(accumulators).astype(np.int64) + np.asarray(bias))
            scaled = self.rescale(sums, multiplier, shift)
            return np.clip(scaled + output_offset, *bounds).astype(dtype)
        result = np.empty(accumulators.shape, dtype)
        pairs = (np.full(np.shape(bias), item, np.int32) for item in (bias, multiplier, shift))
        _requantize_channels(accumulators.ravel(), *pairs, output_offset, *bounds, result.ravel())
        return result


@compiled(outputs=1)
def _requantize_channels(
    sums: Array,
    bias: Array,
    multipliers: Array,
    shifts: Array,
    offset: int,
    low: int,
    high: int,
    out: Array,
) -> None:
    """`Arithmetic.requantize` with double rounding, in one pass for the kernels with weights."""
    channels = len(bias)
    for start in range(0, len(out), channels):
        part, totals = out[start : start + channels], sums[start:]
        for c in range(channels):
            left, right = max(shifts[c], 0), max(-shifts[c], 0)
            widened = np.int32((np.int64(totals[c]) + bias[c]) << left)
            half = (np.int64(widened) * multipliers[c] + (1 << 30)) >> 31
            rounded = (half + ((1 << right) >> 1) - ((half < 0) & (right > 0))) >> right
            part[c] = min(max(rounded + offset, low), high)


def rescale_wide(values: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """TFLite Micro's rescaling of a 64-bit accumulator, with the multiplier cut to 16 bits."""
    m, s = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
    short = np.minimum((m + (1 << 15)) >> 16, 0x7FFF)
    return wrap_int32((values.astype(np.int64) * short + (1 << (14 - s))) >> (15 - s))


def wrap_int32(values: ArrayLike) -> Array:
    """What is left of whole numbers after they overflow an int32."""
    return np.asarray(values).astype(np.int64).astype(np.int32).astype(np.int64)


def doubling_high_mul(a: ArrayLike, b: ArrayLike) -> Array:
    """gemmlowp's SaturatingRoundingDoublingHighMul."""
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    return np.minimum((product + (1 << 30)) >> 31, INT32_MAX)


def rounding_right_shift(values: ArrayLike, bits: ArrayLike) -> Array:
    """gemmlowp's RoundingDivideByPOT: halves go away from zero."""
    x, n = np.asarray(values, np.int64), np.asarray(bits, np.int64)
    return (x + ((1 << n) >> 1) - ((x < 0) & (n > 0))) >> n


def rounding_divide(values: Array, divisor: ArrayLike) -> Array:
    """Integer division with halves away from zero."""
    return np.sign(values) * ((np.abs(values) + np.floor_divide(divisor, 2)) // divisor)


def round_half_away(values: ArrayLike) -> Array:
    """C's round(), in the type of its argument."""
    x = np.asarray(values)
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


def quantize_multiplier(real: float) -> tuple[int, int]:
    """(multiplier, shift) such that real is nearest to multiplier * 2**(shift - 31)."""
    if not abs(real) < 2**30:
        raise ToolkitError(f"its scales give the multiplier {real}, which no int32 can hold")
    fraction, shift = math.frexp(real)
    multiplier = int(round_half_away(fraction * 2**31))
    if multiplier == 2**31:
        multiplier, shift = multiplier // 2, shift + 1
    return (multiplier, shift) if shift >= -31 else (0, 0)


def product_multiplier(first: float, second: float, output: float, *, in_double: bool) -> float:
    """first * second / output. Where the product is not `in_double` it is rounded to float32."""
    product = first * second if in_double else float(np.float32(first) * np.float32(second))
    return product / output
