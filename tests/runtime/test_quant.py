"""Fixed-point arithmetic, against sums done by hand and against the real functions."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime import quant
from omtoolkit.runtime.quant import INT32_MAX, INT32_MIN, Arithmetic, fixed_point

INT8 = np.dtype(np.int8)


@pytest.mark.parametrize(("rounding", "expected"), [("double", 12), ("single", 11), ("float", 11)])
def test_rounding_twice_can_gain_a_step(rounding, expected):
    # The product is 5887.55 / 512 = 11.499, but 5888 / 512 is 11.5.
    assert Arithmetic(rounding=rounding).rescale(7984, 1583594044, -9) == expected


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("double", [-3, -2, 2, 3]), ("single", [-2, -1, 2, 3]), ("float", [-2, -2, 2, 2])],
)
def test_each_rounding_breaks_ties_its_own_way(rounding, expected):
    quarter = quant.quantize_multiplier(0.25)
    assert Arithmetic(rounding=rounding).rescale([-10, -6, 6, 10], *quarter).tolist() == expected


def test_high_multiply_rounds_halves_up_and_saturates():
    assert quant.doubling_high_mul([-3, -1, 1, 3], 2**30).tolist() == [-1, 0, 1, 2]
    assert quant.doubling_high_mul(INT32_MIN, INT32_MIN) == INT32_MAX


def test_shift_and_division_round_halves_away_from_zero():
    values = np.array([-6, -5, -2, -1, 1, 2, 5, 6])
    expected = [-2, -1, -1, 0, 0, 1, 1, 2]
    assert quant.rounding_right_shift(values, 2).tolist() == expected
    assert quant.rounding_divide(values, 4).tolist() == expected
    assert quant.rounding_right_shift(values, 0).tolist() == values.tolist()


def test_round_is_cs_even_just_below_a_half():
    values = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5])
    assert quant.round_half_away(values).tolist() == [-3, -1, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("real", "expected"),
    [
        (1.0, (2**30, 1)),
        (0.75, (3 * 2**29, 0)),
        (-0.375, (-3 * 2**29, -1)),
        (1 - 2**-40, (2**30, 1)),
        (2**-40, (0, 0)),
        (0.0, (0, 0)),
    ],
)
def test_multipliers(real, expected):
    assert quant.quantize_multiplier(real) == expected


@pytest.mark.parametrize("real", [2.0**30, np.inf, np.nan])
def test_a_multiplier_beyond_int32_is_refused(real):
    with pytest.raises(om.ToolkitError, match="multiplier"):
        quant.quantize_multiplier(real)


def test_accumulators_wrap_as_int32():
    assert quant.wrap_int32([2**31, 2**32 + 5]).tolist() == [INT32_MIN, 5]


def test_storing_rounds_before_the_offset_and_saturates():
    real = [-np.inf, -0.75, -0.25, 0.25, 0.75, 1e30]
    assert quant.to_stored(real, 0.5, 10, INT8).tolist() == [-128, 8, 9, 11, 12, 127]
    with pytest.raises(om.ToolkitError, match="NaN"):
        quant.to_stored([np.nan], 0.5, 10, INT8)


def test_truncating_cuts_after_the_offset():
    real = np.float32([np.nan, -5.95, -0.05, 0.95, np.inf])
    assert quant.to_stored_truncating(real, 0.5, 10, INT8).tolist() == [-128, -1, 9, 11, 127]


def test_input_scaling():
    assert fixed_point.input_scaling(1 / 8, integer_bits=5) == (2**30, 24, 124)
    assert fixed_point.input_scaling(1000.0, integer_bits=5) == (INT32_MAX, 31, 0)


def fixed(real, integer_bits):
    return np.rint(real * 2.0 ** (31 - integer_bits)).astype(np.int64)


def test_exponential():
    x = np.arange(-31 * 64, 1) / 64
    assert fixed_point.fixed_exp(fixed(x, 5), 5) / 2**31 == pytest.approx(np.exp(x), abs=3e-7)


def test_logistic_and_tanh():
    x = np.arange(-15 * 64, 15 * 64) / 64
    logistic = 1 / (1 + np.exp(-x))
    assert fixed_point.fixed_logistic(fixed(x, 4)) / 2**31 == pytest.approx(logistic, abs=3e-7)
    assert fixed_point.fixed_tanh(fixed(x, 4)) / 2**31 == pytest.approx(np.tanh(x), abs=3e-7)


def test_logarithm_and_reciprocal():
    raw = fixed(np.geomspace(1, 4095, 999), 12)
    x = raw / 2**19
    assert fixed_point.fixed_log(raw) / 2**26 == pytest.approx(np.log(x), abs=1e-7)
    reciprocal, shift = fixed_point.fixed_reciprocal(raw, 12)
    assert np.ldexp(reciprocal, -31 - shift) == pytest.approx(1 / x, rel=1e-7)


def test_inverse_square_root():
    n = np.geomspace(1, INT32_MAX, 999).astype(np.int64)
    multiplier, shift = fixed_point.inverse_sqrt_multiplier(n)
    assert np.ldexp(multiplier, shift - 31) == pytest.approx(n**-0.5, rel=1e-5)


def test_interpolation():
    stored = np.arange(-(2**15), 2**15)
    curve = fixed_point.interpolate(fixed_point.interpolation_table(np.exp, -10, 0), stored)
    assert curve / 2**15 == pytest.approx(np.exp(10 * (stored / 2**16 - 0.5)), abs=1e-4)
