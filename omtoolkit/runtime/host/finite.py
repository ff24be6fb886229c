"""Finds weights that are NaN or infinite, as a training run that diverged leaves them."""

from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.program import Program, parts_of

REMEDY = "go back to weights from before the training diverged, and convert again"

# Besides the layers, these take weights. Elsewhere an infinity is a bound, a padding or a mask.
_WEIGHING = (
    *("ADD", "ADD_N", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "PRELU", "BATCH_MATMUL"),
    *("GATHER", "EMBEDDING_LOOKUP", "WHILE"),
)
_IGNORING_THE_LOWEST = ("SOFTMAX", "REDUCE_MAX", "MAX_POOL_2D", "ARG_MAX")


def non_finite_weights(program: Program) -> dict[int, str]:
    """A sentence for each kernel that computes with such a value, by the kernel's index."""
    return program.derived(_by_kernel)


def _by_kernel(program: Program) -> dict[int, str]:
    return {
        index: f"{kernel.node.operator}: {cause}"
        for index, kernel in enumerate(program.kernels)
        if (cause := next(_causes(program, kernel), None))
    }


def _causes(program: Program, kernel: Kernel) -> Iterator[str]:
    known, operator, ends = known_values(program), kernel.node.operator, program.graph.outputs
    if operator.outputs and all(index in known and index not in ends for index in operator.outputs):
        return  # Its result is a constant too, and is judged where it is used.
    takes_weights = kernel.trainable or kernel.macs or operator.opcode in _WEIGHING
    for tensor in kernel.node.inputs:
        if tensor is None or tensor.index not in known:
            continue
        values = _real(known[tensor.index], tensor)
        if values.dtype.kind != "f" or np.isfinite(values).all():
            continue
        if np.isnan(values).any():
            yield f"{tensor} holds NaN"
        elif takes_weights and not _is_mask(program, kernel, values):
            yield f"{tensor} holds an infinite value"
    for part, subprogram in parts_of(kernel).items():
        yield from (f"in its {part}, {cause}" for cause in non_finite_weights(subprogram).values())


def _real(values: Array, tensor: Tensor) -> Array:
    """The real values of 8-bit or 16-bit weights, which a huge scale can make infinite.

    A bias stays as it is, since no runtime reads its scale.
    """
    if not quant.is_quantized(tensor) or tensor.dtype.itemsize > 2:
        return values
    with np.errstate(over="ignore"):
        return quant.dequantize(values, tensor)


def _is_mask(program: Program, kernel: Kernel, values: Array) -> bool:
    """Attention adds minus infinity to the scores that a SOFTMAX is to leave out."""
    if kernel.node.operator.opcode != "ADD" or np.isposinf(values).any():
        return False
    return _ignores_the_lowest(program, kernel.node.output)


def _ignores_the_lowest(program: Program, tensor: Tensor) -> bool:
    readers = [program.kernels[index] for index in program.graph.readers.get(tensor.index, ())]
    return bool(readers) and all(
        _ignores_the_lowest(program, reader.node.output)
        if reader.only_reshapes or reader.only_permutes
        else reader.node.operator.opcode in _IGNORING_THE_LOWEST
        for reader in readers
    )
