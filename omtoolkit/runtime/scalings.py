"""Scales, offsets and slopes: the constants of light kernels that a plan can name and train."""

import re
from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel, Trainable
from omtoolkit.runtime.model import Graph, Tensor

# By opcode: what its constant is called.
ROLES = {"MUL": "scale", "ADD": "offset", "SUB": "offset", "PRELU": "slopes"}

_HIDING = 1e3  # A mask that is added hides a value by moving it at least this far.
# Where a normalization works out its statistics, with counts and zeros that are no weights.
_STATISTICS = re.compile(r"moments/")
_FUSED_STATISTICS = re.compile(r"FusedBatchNorm\w*$")


def find(graph: Graph, kernels: Sequence[Kernel]) -> dict[int, Trainable]:
    """By kernel index. An offset counts as a bias, and a scale or the slopes as weights."""
    found, varying = {}, set(graph.inputs)
    for kernel in kernels:
        operator = kernel.node.operator
        if operator.opcode == "SHAPE" or varying.isdisjoint(operator.inputs):
            continue
        varying.update(operator.outputs)
        role = ROLES.get(operator.opcode)
        for slot, tensor in enumerate(kernel.node.inputs) if role else ():
            if tensor and not kernel.trainable and _is_learned(kernel, slot, tensor):
                is_bias = role == "offset"
                found[operator.index] = Trainable((slot,) * (not is_bias), (slot,) * is_bias)
    return found


def holds_real_constants(tensor: Tensor) -> bool:
    return tensor.is_constant and (tensor.dtype.kind == "f" or quant.is_quantized(tensor))


def _is_learned(kernel: Kernel, slot: int, tensor: Tensor) -> bool:
    opcode, name = kernel.node.operator.opcode, kernel.node.outputs[0].name
    if not holds_real_constants(tensor):
        return False
    if opcode == "PRELU":
        return slot == 1
    if _STATISTICS.search(name) or (opcode == "SUB" and _FUSED_STATISTICS.search(name)):
        return False
    return tensor.size > 1 and not _is_mask(tensor, opcode)


def _is_mask(tensor: Tensor, opcode: str) -> bool:
    """Whether it leaves some values as they are, and hides all others."""
    assert tensor.data is not None
    values = np.unique(quant.real_values(tensor.data, tensor))
    if len(values) != 2:
        return False
    if opcode == "MUL":
        return bool(np.allclose(values, (0, 1), atol=0.01))
    return bool(0 in values and np.abs(values).max() >= _HIDING)
