"""The activation that a kernel applies to its own output, which is always a clamp."""

import math

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.support.errors import UnsupportedError

FLOAT_MAX = float(np.finfo(np.float32).max)

BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


def activation_name(node: Node) -> str:
    name: str = node.option("fused_activation_function", "NONE")
    if name not in BOUNDS:
        raise UnsupportedError(f"neither micro runtime fuses the activation {name}")
    return name


def float_bounds(node: Node) -> tuple[float, float]:
    """Where a fused activation has no bound, the runtimes clamp to the largest float32."""
    low, high = BOUNDS[activation_name(node)]
    return max(low, -FLOAT_MAX), min(high, FLOAT_MAX)


def clamps(low: float, high: float) -> bool:
    return low > -FLOAT_MAX or high < FLOAT_MAX


def is_fused(node: Node) -> bool:
    return activation_name(node) != "NONE"


def quantized_bounds(bounds: tuple[float, float], output: Tensor) -> tuple[int, int]:
    low, high = quant.quantize(bounds, output).tolist()
    return low, high


def clamp(values: Array, low: float, high: float) -> Array:
    """In place, so only for an array that the kernel made itself."""
    if low > -FLOAT_MAX:
        np.maximum(values, values.dtype.type(low), out=values)
    if high < FLOAT_MAX:
        np.minimum(values, values.dtype.type(high), out=values)
    return values


def clamp_gradient(dy: Array, output: Array, low: float, high: float) -> Array:
    if low > -FLOAT_MAX:
        dy = dy * (output > low)
    if high < FLOAT_MAX:
        dy = dy * (output < high)
    return dy
