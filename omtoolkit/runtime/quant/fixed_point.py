"""gemmlowp's fixed-point functions, as TFLite Micro uses them.

"Qn" is an int32 with n integer bits and 31 - n fractional ones, so the product of a Qa and a Qb is
a Q(a+b). The order of the roundings decides the last bit, and none depends on the `Arithmetic`.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.quant.rescaling import (
    INT32_MAX,
    INT32_MIN,
    Arithmetic,
    doubling_high_mul,
    quantize_multiplier,
    round_half_away,
    rounding_right_shift,
)
from omtoolkit.runtime.quant.stored import in_float32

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
