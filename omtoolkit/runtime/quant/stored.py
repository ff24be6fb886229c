"""Between real values and the integers that a tensor stores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omtoolkit.runtime.model import Array, Quantization, Tensor
from omtoolkit.runtime.quant.rescaling import round_half_away
from omtoolkit.runtime.support.errors import ToolkitError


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


def with_scale(tensor: Tensor) -> Tensor:
    """Integers without a scale, such as ids or raw pixels, stand for themselves."""
    is_plain = tensor.dtype.kind in "biu" and not tensor.quantization
    return replace(tensor, quantization=Quantization((1.0,), (0,), 0)) if is_plain else tensor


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
