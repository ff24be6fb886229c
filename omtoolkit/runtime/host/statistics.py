"""Figures about one tensor's values."""

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array, Tensor


def saturated_share(values: Array, tensor: Tensor) -> float:
    """The share of values at an end of a quantized type, or of floats that are infinite.

    An end that stands for zero does not count, since a RELU puts values there.
    """
    if not values.size:
        return 0.0
    if not quant.is_quantized(tensor):
        return float(np.mean(np.isinf(values)))
    ends = [end for end in quant.integer_range(tensor.dtype) if end != tensor.zero_point]
    return sum(np.count_nonzero(values == end) for end in ends) / values.size
