"""Weights that the converter has divided by the range of a raw input.

It folds a Rescaling(1 / 255) into the layer behind it. At the rate that suits every other layer,
a step of SGD on those weights would be 255 x 255 times too large, and one of Adam 255 times. So
during an update they are taken at their former size.
"""

import numpy as np

from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import Program

# The length of a row of weights, times the input's range. Where nothing was folded it is in the
# hundreds for pixels, and else about 1.
_MOST_FOLDED_GAIN = 16
_KEEP_RANGE = ("PAD", "ADD", "SUB")


def folded_ranges(program: Program) -> dict[int, float]:
    """By the index of such a tensor, the range: a power of two, so that scaling by it is exact."""
    return program.derived(_folded_ranges)


def _folded_ranges(program: Program) -> dict[int, float]:
    raw = {
        tensor.index: np.iinfo(tensor.dtype).max + 1.0
        for tensor in program.inputs
        if tensor.type_name in ("uint8", "int8", "int16") and not tensor.quantization
    }
    found = {}
    for kernel in program.kernels if raw else ():
        operator = kernel.node.operator
        if not (operator.inputs and (extent := raw.get(operator.inputs[0]))):
            continue
        only_moves = kernel.only_reshapes or kernel.only_permutes
        if only_moves or operator.opcode in ("CAST", *_KEEP_RANGE):
            raw[operator.outputs[0]] = extent
        elif isinstance(kernel, Linear) and (weights := kernel.weights.data) is not None:
            gain = np.linalg.norm(weights.ravel()) / np.sqrt(kernel.channels)
            if 0 < gain * extent < _MOST_FOLDED_GAIN:
                found[kernel.weights.index] = extent
    return found
