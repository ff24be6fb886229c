"""All fixed-point arithmetic.

NumPy rounds half to even, floors on division and promotes to float64; C does none of these.
Integers are held in int64 arrays, so that a product of two int32 values is exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omtoolkit.runtime.errors import ToolkitError, require_choice
from omtoolkit.runtime.jit import compiled
from omtoolkit.runtime.model import Array, Tensor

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


@compiled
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


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def exact_accumulator(largest_sum: float) -> type[np.floating[Any]]:
    """The cheapest type in which BLAS adds whole numbers up to `largest_sum` without error."""
    return np.float32 if largest_sum < 2**24 else np.float64


def in_float32(function: Callable[[Array], Array], values: Array) -> Array:
    """The nearest float32 to the true result. NumPy's own is further off, and varies by CPU."""
    return function(values.astype(np.float64)).astype(np.float32)


def saturate(values: ArrayLike, dtype: np.dtype[Any]) -> Array:
    return np.asarray(np.clip(values, *integer_range(dtype))).astype(dtype)


def to_stored(
    values: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, dtype: np.dtype[Any]
) -> Array:
    """Real values divided in float32, rounded as C does, offset and saturated."""
    real = np.asarray(values, np.float32)
    if np.isnan(real).any():
        raise ToolkitError("NaN cannot be quantized")
    with np.errstate(over="ignore"):
        steps = round_half_away(np.clip(real / np.asarray(scale, np.float32), -(2.0**62), 2.0**62))
    return saturate(steps.astype(np.int64) + np.asarray(zero_point), dtype)


def to_stored_truncating(real: Array, scale: float, zero_point: int, dtype: np.dtype[Any]) -> Array:
    """onert-micro's other way: offset in float32, then cut toward zero. NaN becomes the lowest."""
    steps = real / np.float32(scale) + np.float32(zero_point)
    return saturate(np.fmax(steps, integer_range(dtype)[0]), dtype)


def to_real(values: ArrayLike, scale: ArrayLike, zero_point: ArrayLike) -> Array:
    steps = np.asarray(values, np.int64) - np.asarray(zero_point)
    return (steps * np.asarray(scale, np.float32)).astype(np.float32)


def quantize(values: ArrayLike, tensor: Tensor) -> Array:
    """Real values as `tensor` stores them."""
    return to_stored(values, *_along_axis(tensor), tensor.dtype)


def dequantize(values: ArrayLike, tensor: Tensor) -> Array:
    """The real values that `tensor` means by `values`, as float32."""
    return to_real(values, *_along_axis(tensor))


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.kind in "iu"


def real_values(values: Array, tensor: Tensor) -> Array:
    """Dequantized if the tensor is quantized, and else as they are."""
    return dequantize(values, tensor) if is_quantized(tensor) else values


def _along_axis(tensor: Tensor) -> tuple[Array, Array]:
    if tensor.dtype.kind not in "iu":
        raise ToolkitError(f"{tensor} is {tensor.type_name}, which is not quantized")
    quantization = tensor.required_quantization()
    trailing = len(tensor.shape) - 1 - quantization.axis
    shape = (-1, *(1,) * trailing) if quantization.per_channel else ()
    return (
        np.array(quantization.scales, np.float32).reshape(shape),
        np.array(quantization.zero_points, np.int64).reshape(shape),
    )


# gemmlowp's functions, as TFLite Micro uses them. "Qn" is an int32 with n integer bits and 31 - n
# fractional ones, so the product of a Qa and a Qb is a Q(a+b). The order of the roundings decides
# the last bit, and none of them depends on `Arithmetic.rounding`.

_times = doubling_high_mul


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def _shift_left(values: Array, bits: ArrayLike) -> Array:
    return np.clip(values << np.asarray(bits, np.int64), INT32_MIN, INT32_MAX)


def leading_zeros(values: Array) -> Array:
    """Of positive numbers, as 32 bits."""
    return 32 - np.frexp(values)[1].astype(np.int64)


def input_scaling(real: float, integer_bits: int) -> tuple[int, int, int]:
    """The multiplier and shift that take steps of `real` to Qn, and how many steps Qn holds."""
    fraction_bits = 31 - integer_bits
    multiplier, shift = quantize_multiplier(min(real, INT32_MAX / 2**fraction_bits))
    shift += fraction_bits
    return multiplier, shift, math.floor((2**integer_bits - 1) * 2.0 ** (fraction_bits - shift))


def to_fixed(steps: Array, multiplier: int, shift: int) -> Array:
    return Arithmetic().rescale(steps, multiplier, shift)


def fixed_exp(values: Array, integer_bits: int) -> Array:
    """exp(x) in Q0, for x <= 0 with at most 5 integer bits."""
    quarter = _fixed(1 / 4, integer_bits)
    fraction = (values & (quarter - 1)) - quarter
    # Four terms of the series around -1/8 cover [-1/4, 0).
    x = _shift_left(fraction, integer_bits) + _fixed(1 / 8)
    square = _times(x, x)
    high_terms = rounding_right_shift(_times(square, square), 2) + _times(square, x)
    series = x + rounding_right_shift(_times(high_terms, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + _times(centre, series)
    # Each bit of the remaining quarters contributes a constant factor.
    quarters = (fraction - values) // quarter
    for bit in range(integer_bits + 2):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, _times(result, factor), result)
    return np.where(values == 0, INT32_MAX, result)


def _two_over_one_plus(values: Array) -> Array:
    """2 / (1 + x) in Q2 for x in Q0, by three Newton steps."""
    half = (values + INT32_MAX + 1) >> 1
    estimate = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        error = _fixed(1, 2) - _times(half, estimate)
        estimate = estimate + _shift_left(_times(estimate, error), 2)
    return estimate


def _one_over_one_plus(values: Array) -> Array:
    return _shift_left(_two_over_one_plus(values), 1)


def fixed_reciprocal(values: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x for x > 0, as a Q0 and the bits by which to shift it right."""
    zeros = leading_zeros(values)
    return _one_over_one_plus((values << zeros) - 2**31), integer_bits - zeros


def fixed_logistic(values: Array) -> Array:
    """From Q4 to Q0."""
    upper = _one_over_one_plus(fixed_exp(-np.abs(values), 4))
    return np.select([values > 0, values < 0], [upper, INT32_MAX - upper], _fixed(1 / 2))


def fixed_tanh(values: Array) -> Array:
    """From Q4 to Q0."""
    decay = fixed_exp(-np.abs(values), 5)  # The same bits read as Q5 are 2x.
    return np.sign(values) * _shift_left(_two_over_one_plus(decay) - _fixed(1, 2), 2)


def fixed_log(values: Array) -> Array:
    """log(x) for x >= 1, from Q12 to Q5."""
    root_half, root_two = _fixed(2**-0.5), 2**0.25
    # Write x as r * 2**power, in whichever of two ways leaves r nearer to 2**-0.25.
    zeros, other_zeros = leading_zeros(values), leading_zeros(_times(values, root_half))
    r = np.minimum(
        _shift_left(_times(_shift_left(values, zeros - 1), root_half), 1),
        _shift_left(values, other_zeros - 1),
    )
    power = np.maximum(4 * (12 - zeros) + 1, 4 * (13 - other_zeros) - 1) * _fixed(1 / 4, 6)
    # A rational approximation gives the logarithm of r over that centre.
    centre = _fixed(1 / root_two)
    mean, q = (r + centre + 1) >> 1, 2 * (r - centre)
    square = _times(q, q)
    numerator = _times(q, r) + _times(_times(q, square), _fixed(11 / 240 * root_two))
    inner = _fixed(2 / root_two - root_two) + q + _times(square, _fixed(root_two / 20))
    reciprocal = _one_over_one_plus(_times(mean, inner) + _times(q, _fixed(root_two / 4)))
    rest = _times(rounding_right_shift(numerator, 6), reciprocal)
    return _shift_left(_times(power, _fixed(math.log(2))) + rest, 1)


def inverse_sqrt_multiplier(values: Array) -> tuple[Array, Array]:
    """1 / sqrt(n) as a multiplier and a shift. Anything below 1 counts as 1."""
    whole = np.clip(values, 2, INT32_MAX)
    pairs = (leading_zeros(whole) - 1) // 2 - 1
    half = rounding_right_shift((whole << 2 * (pairs + 1)) >> 3, 1)
    estimate = np.full_like(whole, _fixed(1, 3))
    for _ in range(5):
        cube = _shift_left(_times(_times(estimate, estimate), estimate), 6)
        estimate = _shift_left(_times(estimate, _fixed(1.5, 3)) - _times(half, cube), 3)
    multiplier = _times(estimate, _fixed(2**-0.5)) << np.maximum(pairs - 11, 0)
    is_one = values <= 1
    return np.where(is_one, INT32_MAX, multiplier), np.where(is_one, 0, np.minimum(pairs - 11, 0))


def interpolation_table(function: Callable[[Array], Array], low: float, high: float) -> Array:
    """513 samples with 15 fractional bits, each moved to halve the error midway to the next."""
    points = np.linspace(low, high, 1025, dtype=np.float32)
    scaled = in_float32(function, points) * np.float32(2**15)
    samples, midpoints = round_half_away(scaled[::2]), round_half_away(scaled[1::2])
    errors = round_half_away((scaled[2::2] + samples[:-1]) / 2) - midpoints
    samples[:-1] -= round_half_away(errors / 2)
    return np.minimum(samples, 2**15 - 1).astype(np.int64)


def interpolate(table: Array, values: Array) -> Array:
    """Read such a table, whose ends stand for the ends of int16."""
    index, between = np.divmod(np.clip(values + 2**15, 0, 2**16 - 1), 128)
    return table[index] + ((np.diff(table)[index] * between + 64) >> 7)
