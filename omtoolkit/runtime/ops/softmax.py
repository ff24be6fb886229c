"""SOFTMAX and LOG_SOFTMAX, over the last axis."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, expect_type, explained, implements
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.formulas import Light, Pointwise
from omtoolkit.runtime.ops.base.rows import RowParams, Rowwise
from omtoolkit.runtime.ops.base.terms import over_row, row_sum
from omtoolkit.runtime.ops.base.unary import expect_one_scale
from omtoolkit.runtime.quant import fixed_point
from omtoolkit.runtime.support.errors import UnsupportedError

# The integer bits that TFLite Micro gives a distance from the row's maximum, and a row's sum.
_DISTANCE_BITS, _SUM_BITS = 5, 12


@dataclass(frozen=True, kw_only=True)
class SoftmaxParams(RowParams):
    beta: float = explained("Multiplies the inputs before the exponential")
    input_scale: float | None = explained("The real size of an input step")
    input_zp: int | None = explained("The stored input that means 0")
    output_scale: float | None = explained("The real size of an output step")
    output_zp: int | None = explained("The stored output that means 0")
    input_multiplier: int | None = explained("Takes an input, times beta, to fixed point")
    input_left_shift: int | None = explained("That multiplier's shift, as a power of two")
    diff_min: int | None = explained("An input further below its row's maximum counts for nothing")


@dataclass(frozen=True, kw_only=True)
class LogSoftmaxParams(RowParams):
    input_multiplier: int | None = explained("Takes an input to fixed point")
    input_left_shift: int | None = explained("That multiplier's shift, as a power of two")
    diff_min: int | None = explained("An input further below its row's maximum counts for nothing")
    reverse_scaling_divisor: int | None = explained("Takes fixed point back to input steps")
    reverse_scaling_right_shift: int | None = explained(
        "That multiplier's shift, as a power of two"
    )


def softmax(x: Array, beta: float = 1.0) -> Array:
    # NumPy reduces a short last axis slowly, so work with the classes first.
    shifted = np.array(x.T, order="C")
    shifted -= np.maximum.reduce(shifted)
    if beta != 1:
        shifted *= beta
    np.exp(shifted, out=shifted)
    # A lone row would be summed pairwise, and so round otherwise than it does among others.
    shifted /= np.add.reduce(shifted) if len(x) > 1 else np.add.accumulate(shifted)[-1]
    return np.ascontiguousarray(shifted.T)


class SoftmaxRows(Rowwise):
    gives_probabilities = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = SoftmaxParams(**self.row_fields(), beta=node.option("beta"))


@implements("SOFTMAX", np.float32)
class Softmax(SoftmaxRows, Light):
    def forward(self, x: Array) -> Array:
        return softmax(self.rows(x), self.params.beta)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return self._times_beta(y * (dy - row_sum(y, dy)))

    def gradient_at_logits(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        """`dy` is the gradient of log(y), which no rounding of y to 0 can lose."""
        return self._times_beta(dy - y * row_sum(dy))

    def _times_beta(self, values: Any) -> Any:
        return values if self.params.beta == 1 else values * self.params.beta


def _expect_quantization(output: Tensor, scale: float, zero_point: int) -> None:
    if output.zero_point != zero_point or not math.isclose(output.scale, scale, rel_tol=1e-3):
        needed = f"scale 1/{1 / scale:.0f} and zero point {zero_point}"
        raise UnsupportedError(f"TFLite Micro needs {output} to have {needed}")


def _distance_fields(step: float) -> dict[str, int]:
    if not step * 2 ** (31 - _DISTANCE_BITS) > 1:
        raise UnsupportedError(f"its input steps of {step:g} are too small for fixed point")
    multiplier, shift, radius = fixed_point.input_scaling(step, _DISTANCE_BITS)
    return {"input_multiplier": multiplier, "input_left_shift": shift, "diff_min": -radius}


class FixedExponentials:
    """Tables by the distance of an 8-bit input from its row's maximum."""

    def __init__(self, params: SoftmaxParams | LogSoftmaxParams) -> None:
        assert params.input_multiplier and params.input_left_shift and params.diff_min is not None
        differences = -np.arange(256)
        self.exponents = fixed_point.to_fixed(
            differences, params.input_multiplier, params.input_left_shift
        )
        powers = fixed_point.fixed_exp(self.exponents, _DISTANCE_BITS)
        self.powers = np.where(differences >= params.diff_min, powers, 0)
        self._terms = quant.rounding_right_shift(self.powers, _SUM_BITS)

    def distances_and_sums(self, rows: Array) -> tuple[Array, Array]:
        distances = np.subtract(rows.max(axis=-1, keepdims=True), rows, dtype=np.intp)
        sums = self._terms.take(distances).sum(axis=-1, keepdims=True)
        return distances, np.minimum(sums, quant.INT32_MAX)


@implements("SOFTMAX", np.int8, np.uint8)
class Int8Softmax(SoftmaxRows):
    keeps_type = False
    runtime_difference = (
        "onert-micro computes in float32 and TFLite Micro in fixed point, so they can be a step "
        "apart. Only TFLite Micro has an int16 output, and there both presets follow it. "
        "Neither has uint8, where both follow LiteRT's reference kernel, in fixed point."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        source, output, beta = self.input, self.output, self.params.beta
        expect_type(output, source.dtype, np.int16)
        expect_one_scale(source, output)
        self.params = replace(self.params, output_zp=output.zero_point)
        self.exponentials = None
        if node.arithmetic.is_tflite_micro or output.dtype != np.int8:
            lowest, highest = quant.integer_range(output.dtype)
            _expect_quantization(output, 1 / (highest - lowest + 1), lowest)
            self.params = replace(self.params, **_distance_fields(beta * source.scale))
            self.exponentials = FixedExponentials(self.params)
        else:
            self.params = replace(
                self.params,
                input_scale=source.scale,
                input_zp=source.zero_point,
                output_scale=output.scale,
            )

    def forward(self, x: Array) -> Array:
        if self.exponentials is None:
            return self._in_float(self.rows(x))
        distances, sums = self.exponentials.distances_and_sums(self.rows(x))
        reciprocal, shift = fixed_point.fixed_reciprocal(sums, _SUM_BITS)
        shares = quant.doubling_high_mul(reciprocal, self.exponentials.powers.take(distances))
        steps = quant.rounding_right_shift(shares, shift + 31 - 8 * self.output.dtype.itemsize)
        return quant.saturate(steps + self.params.output_zp, self.output.dtype)

    def _in_float(self, rows: Array) -> Array:
        params = self.params
        real = quant.to_real(rows, params.input_scale, params.input_zp)
        shifted = real - real.max(axis=-1, keepdims=True)
        powers = quant.in_float32(lambda values: np.exp(values * params.beta), shifted)
        # `sum` would add in pairs; the device adds from left to right.
        shares = powers / powers.cumsum(axis=-1)[..., -1:]
        return quant.to_stored(shares, params.output_scale, params.output_zp, self.output.dtype)


@implements("SOFTMAX", np.int16)
class Int16Softmax(SoftmaxRows):
    """TFLite Micro's, which interpolates in tables of exp(x) and 1 / (1 + x)."""

    _REACH = 10  # The exponential's table covers [-10, 0].

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_one_scale(self.input, self.output)
        _expect_quantization(self.output, 2**-15, 0)
        step = self.input.scale * self.params.beta
        multiplier, shift = quant.quantize_multiplier(step / (self._REACH / (2**16 - 1)))
        self.params = replace(self.params, input_multiplier=multiplier, input_left_shift=shift)

    @cached_property
    def tables(self) -> tuple[Array, Array]:
        return (
            fixed_point.interpolation_table(np.exp, -self._REACH, 0),
            fixed_point.interpolation_table(lambda x: 1 / (1 + x), 0, 1),
        )

    def forward(self, x: Array) -> Array:
        params, (exponentials, reciprocals) = self.params, self.tables
        rows = self.rows(x).astype(np.int64)
        differences = rows - rows.max(axis=-1, keepdims=True)
        exponents = fixed_point.to_fixed(
            differences, params.input_multiplier, params.input_left_shift
        )
        powers = fixed_point.interpolate(exponentials, exponents + 2**15 - 1)
        sums = np.minimum(powers.sum(axis=-1, keepdims=True), quant.INT32_MAX)
        zeros = fixed_point.leading_zeros(sums)
        mantissas = quant.rounding_right_shift(sums << (zeros - 1), 14)  # In [1, 2), times 2**16.
        reciprocal = fixed_point.interpolate(reciprocals, mantissas - 2**16 - 2**15)
        return quant.saturate(quant.rounding_right_shift(powers * reciprocal, 31 - zeros), x.dtype)


@implements("LOG_SOFTMAX", np.float32)
class LogSoftmax(Rowwise, Pointwise):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = LogSoftmaxParams(**self.row_fields())

    def formula(self, x: Any) -> Any:
        shifted = x - over_row(np.maximum, x)
        return shifted - np.log(row_sum(np.exp(shifted)))

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy - np.exp(y) * row_sum(dy)

    def forward(self, x: Array) -> Array:
        y: Array = self.formula(self.rows(x))
        return y


@implements("LOG_SOFTMAX", np.int8)
class QuantizedLogSoftmax(Rowwise):
    FRACTION_BITS, ZERO_POINT = 4, 127  # Of the output.

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_one_scale(self.input, self.output)
        _expect_quantization(self.output, 2**-self.FRACTION_BITS, self.ZERO_POINT)
        fields = _distance_fields(self.input.scale)
        inverse = 2 ** (31 - fields["input_left_shift"]) / fields["input_multiplier"]
        divisor, shift = quant.quantize_multiplier(inverse)
        self.params = LogSoftmaxParams(
            **self.row_fields(),
            **fields,
            reverse_scaling_divisor=divisor,
            reverse_scaling_right_shift=-shift,
        )
        self.exponentials = FixedExponentials(self.params)

    def forward(self, x: Array) -> Array:
        params = self.params
        distances, sums = self.exponentials.distances_and_sums(self.rows(x))
        logarithm = fixed_point.fixed_log(sums)
        # From this difference down, subtracting the logarithm would overflow an int32.
        overflowing = fixed_point.to_fixed(
            logarithm + quant.INT32_MIN,
            params.reverse_scaling_divisor,
            -params.reverse_scaling_right_shift,
        )
        counts = -distances > np.maximum(overflowing, params.diff_min - 1)
        result = self.exponentials.exponents.take(distances) - logarithm
        steps = quant.rounding_right_shift(result, 31 - _DISTANCE_BITS - self.FRACTION_BITS)
        return quant.saturate(np.where(counts, steps + self.ZERO_POINT, -128), x.dtype)
