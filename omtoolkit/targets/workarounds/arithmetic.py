"""Float32 functions, built from simpler ones."""

import numpy as np

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops.activation import Clamp
from omtoolkit.runtime.ops.base.broadcast import Binary
from omtoolkit.runtime.ops.base.settings import with_length
from omtoolkit.runtime.ops.matmul import BatchMatMul
from omtoolkit.runtime.ops.rectifiers import HardSwish, Prelu
from omtoolkit.runtime.ops.reduction import Reduction
from omtoolkit.runtime.ops.resizing import ResizeBilinear
from omtoolkit.runtime.rewrites.draft import Draft
from omtoolkit.targets.workarounds.movement import gathered


def hard_swish_from_relu6(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, HardSwish):
        return None
    x, y = kernel.input, kernel.output
    three, sixth = (draft.constant([value], np.float32) for value in (3, 1 / 6))
    ramp = draft.add("ADD", [x, three], draft.copy(y), fused_activation_function="RELU6")
    draft.add("MUL", [draft.add("MUL", [ramp, sixth], draft.copy(y)), x], y)
    return "built from ADD, RELU6 and MUL"


def prelu_from_relu(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, Prelu):
        return None
    x, y = kernel.first, kernel.node.output
    above = draft.add("RELU", [x], draft.copy(x, buffer=None))
    below = draft.add("SUB", [x, above], draft.copy(above))
    draft.add("ADD", [draft.add("MUL", [below, kernel.second], draft.copy(y)), above], y)
    return "built from RELU, SUB, MUL and ADD"


def clamp_from_extremes(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, Clamp):
        return None
    low, high = (draft.constant([bound], np.float32) for bound in kernel.bounds)
    raised = draft.add("MAXIMUM", [kernel.input, low], draft.copy(kernel.output))
    draft.add("MINIMUM", [raised, high], kernel.output)
    return "built from MAXIMUM and MINIMUM"


def bilinear_from_gathers(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, ResizeBilinear) or kernel.is_quantized:
        return None
    result = kernel.input
    for axis, neighbours in ((1, kernel.rows), (2, kernel.columns)):
        terms = []
        for indexes, weights in neighbours.sides(axis + 1):
            pixels = gathered(draft, result, indexes, axis)
            factors = draft.constant(weights, np.float32)
            terms.append(draft.add("MUL", [pixels, factors], draft.copy(pixels)))
        result = draft.add("ADD", terms, draft.copy(terms[0]))
    draft.reshape(result, kernel.node.output)
    return "built from GATHER, MUL and ADD"


def reduced_by_axis(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, Reduction) and kernel.is_static) or kernel.is_quantized:
        return None
    if len(kernel.params.axes) < 2:
        return None
    result = kernel.input
    for axis in kernel.params.axes:
        source, result = result, draft.copy(result, shape=with_length(result.shape, axis, 1))
        draft.repeat(kernel, [source, draft.constant([axis])], [result], keep_dims=True)
    draft.reshape(result, kernel.node.output)
    return "reduced one axis at a time"


def transposed_first(kernel: Kernel, draft: Draft) -> str | None:
    if not isinstance(kernel, BatchMatMul):
        return None
    adjoints = (kernel.params.adjoint_lhs, kernel.params.adjoint_rhs)
    if not any(adjoints):
        return None

    def transposed(tensor: Tensor) -> Tensor:
        *others, rows, columns = range(len(tensor.shape))
        order = (*others, columns, rows)
        result = draft.copy(tensor, shape=tuple(tensor.shape[a] for a in order), buffer=None)
        return draft.add("TRANSPOSE", [tensor, draft.constant(order)], result)

    operands = zip(map(kernel.node.input, (0, 1)), adjoints, strict=True)
    inputs = [transposed(tensor) if is_adjoint else tensor for tensor, is_adjoint in operands]
    draft.repeat(kernel, inputs, adjoint_lhs=False, adjoint_rhs=False)
    return "given a TRANSPOSE in place of its adjoints"


def operand_of_another_rank(kernel: Kernel, draft: Draft) -> str | None:
    """A kernel runs in place only where its tensors have equally many axes."""
    if not isinstance(kernel, Binary):
        return None
    small = next(tensor for tensor in kernel.operands if not tensor.is_constant)
    shape = small.shape[1:] if small.shape[:1] == (1,) else (1, *small.shape)
    inputs = [draft.reshaped(t, shape) if t is small else t for t in kernel.operands]
    draft.repeat(kernel, inputs)
    return "given its smaller input with another number of axes"
