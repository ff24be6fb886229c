"""All fixed-point arithmetic.

NumPy rounds half to even, floors on division and promotes to float64; C does none of these.
Integers are held in int64 arrays, so that a product of two int32 values is exact.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omtoolkit.runtime.errors import ToolkitError, require_choice
from omtoolkit.runtime.model import Array, Tensor

RUNTIMES = ("onert-micro", "tflite-micro")
ROUNDINGS = ("double", "single", "float")

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


@dataclass(frozen=True)
class Arithmetic:
    """The choices on which runtimes differ.

    `runtime` says whose formulas the kernels follow. `rounding` says how an accumulator is
    rescaled: "double" is gemmlowp's, as in both micro runtimes; "single" rounds the 64-bit product
    once; "float" multiplies in float32 and rounds half to even, as XNNPACK does.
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
        return rounding_right_shift(doubling_high_mul(widened, m), np.maximum(-s, 0))

    def requantize(
        self,
        accumulators: Array,
        multiplier: ArrayLike,
        shift: ArrayLike,
        output_offset: int,
        bounds: tuple[int, int],
        dtype: np.dtype[Any],
    ) -> Array:
        """Whole-numbered accumulators of any type, rescaled, offset and clamped."""
        scaled = self.rescale(wrap_int32(accumulators), multiplier, shift)
        return np.clip(scaled + output_offset, *bounds).astype(dtype)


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


def quantize(values: ArrayLike, tensor: Tensor) -> Array:
    """Real values as `tensor` stores them: divided in float32, rounded as C does, saturated."""
    scales, zero_points = _along_axis(tensor)
    real = np.asarray(values, np.float32)
    if np.isnan(real).any():
        raise ToolkitError("NaN cannot be quantized")
    with np.errstate(over="ignore"):
        steps = round_half_away(np.clip(real / scales, -(2.0**62), 2.0**62))
    stored = steps.astype(np.int64) + zero_points
    return np.clip(stored, *integer_range(tensor.dtype)).astype(tensor.dtype)


def dequantize(values: ArrayLike, tensor: Tensor) -> Array:
    """The real values that `tensor` means by `values`, as float32."""
    scales, zero_points = _along_axis(tensor)
    return ((np.asarray(values, np.int64) - zero_points) * scales).astype(np.float32)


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
