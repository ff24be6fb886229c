"""Deliberately plain kernels: a loop per axis, in float64 or in Python's own integers.

Nothing here is shared with the runtime, not even the fixed-point arithmetic, so that a fault
there cannot hide here.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.validation.layer.layers import Layer, QuantInfo

_BOUNDS = {"NONE": (-1e39, 1e39), "RELU": (0, 1e39), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Operands(NamedTuple):
    """Stored values in NHWC order. Weights and bias are unused by the pools."""

    input: Array
    weights: Array
    bias: Array
    weights_info: QuantInfo
    output_info: QuantInfo


def compute(layer: Layer, operands: Operands, *, product_in_double: bool) -> Array:
    low, high = _BOUNDS[layer.activation]
    if not layer.is_quantized:
        result = _pool(layer, operands.input) if layer.is_pool else accumulators(layer, operands)
        with np.errstate(over="ignore"):
            return np.clip(result, low, high).astype(layer.dtype)
    scale, offset = operands.output_info
    if layer.is_pool:
        result = np.vectorize(_nearest)(_pool(layer, operands.input))
    else:
        result = _requantize(layer, operands, product_in_double) + offset
    limits = np.iinfo(layer.dtype)
    low, high = (offset + _nearest(bound / float(np.float32(scale))) for bound in (low, high))
    return np.clip(result, max(low, limits.min), min(high, limits.max)).astype(layer.dtype)


def accumulators(layer: Layer, operands: Operands) -> Array:
    """The sums of products plus the bias, before any rescaling."""
    x, weights = operands.input.astype(np.float64), operands.weights.astype(np.float64)
    if layer.is_quantized:
        x, weights = x - layer.input.quant_info.offset, weights - operands.weights_info.offset
    sums = np.zeros(layer.output_shape) + operands.bias.astype(np.float64)
    if layer.is_dense:
        for row, unit in np.ndindex(sums.shape):
            sums[row, unit] += math.fsum(x[row] * weights[unit])
        return sums
    if layer.kind == "transpose-conv":
        for image, y, column in np.ndindex(x.shape[:3]):
            for tap, place in _window(layer, y, column, sums.shape):
                sums[image][place] += (weights[:, *tap] * x[image, y, column]).sum(axis=1)
        return sums
    for image, y, column in np.ndindex(sums.shape[:3]):
        for tap, place in _window(layer, y, column, x.shape):
            pixel = x[image][place]
            if layer.kind == "depthwise":
                sums[image, y, column] += weights[0][tap] * pixel.repeat(layer.depth_multiplier)
            else:
                sums[image, y, column] += (weights[:, *tap] * pixel).sum(axis=1)
    return sums


def _window(
    layer: Layer, y: int, x: int, shape: tuple[int, ...]
) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """(tap, pixel) for the taps of window (y, x) that land on an image of this shape."""
    top = y * layer.stride_y - layer.axis(0)[1]
    left = x * layer.stride_x - layer.axis(1)[1]
    for down, across in product(range(layer.weights.height), range(layer.weights.width)):
        row, column = top + down * layer.dilation_y, left + across * layer.dilation_x
        if 0 <= row < shape[1] and 0 <= column < shape[2]:
            yield (down, across), (row, column)


def _pool(layer: Layer, x: Array) -> Array:
    result = np.zeros(layer.output_shape)
    zero = np.full(layer.channels, layer.input.quant_info.offset if layer.is_quantized else 0)
    # What a max pool gives where its window lies wholly in the padding.
    lowest = float((np.iinfo if layer.is_quantized else np.finfo)(layer.dtype).min)
    for image, y, column in np.ndindex(result.shape[:3]):
        seen = [x[image][place] for _, place in _window(layer, y, column, x.shape)]
        if layer.counts_padding:
            seen += [zero] * (layer.weights.height * layer.weights.width - len(seen))
        pixels = np.array(seen, np.float64)
        if layer.kind == "max-pool":
            result[image, y, column] = pixels.reshape(-1, layer.channels).max(0, initial=lowest)
        elif layer.kind == "average-pool":
            result[image, y, column] = pixels.sum(axis=0) / len(pixels)
        else:
            result[image, y, column] = np.sqrt((pixels**2).sum(axis=0) / len(pixels))
    return result


def _nearest(value: float | Fraction) -> int:
    """Halves go away from zero."""
    magnitude = math.floor(abs(Fraction(value)) + Fraction(1, 2))
    return -magnitude if value < 0 else magnitude


def _requantize(layer: Layer, operands: Operands, product_in_double: bool) -> Array:
    sums = accumulators(layer, operands)
    input_scale = np.float32(layer.input.quant_info.scale)
    scales = np.broadcast_to(np.float32(operands.weights_info.scale), layer.channels)
    result = np.zeros(sums.shape, np.int64)
    for channel, scale in enumerate(scales):
        both = float(input_scale) * float(scale) if product_in_double else input_scale * scale
        fraction, exponent = math.frexp(float(both) / float(np.float32(operands.output_info.scale)))
        multiplier = _nearest(fraction * 2**31)
        if multiplier == 2**31:
            multiplier, exponent = 2**30, exponent + 1
        for place in np.ndindex(sums.shape[:-1]):
            scaled = int(sums[*place, channel]) * 2 ** max(exponent, 0) * multiplier
            high_half = math.floor(Fraction(scaled, 2**31) + Fraction(1, 2))
            result[*place, channel] = _nearest(Fraction(high_half, 2 ** max(-exponent, 0)))
    return result
