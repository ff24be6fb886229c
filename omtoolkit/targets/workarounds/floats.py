"""Float32 in place of integers."""

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.rewrites.dequantizing import as_float, scaled_bias
from omtoolkit.runtime.rewrites.draft import Draft

# They ignore scales, so floats would change their results.
_ON_STORED_VALUES = ("CAST", "GATHER", "ZEROS_LIKE")


def float_weights(kernel: Kernel, draft: Draft) -> str | None:
    if not (isinstance(kernel, Linear) and kernel.is_hybrid and kernel.weights.is_constant):
        return None
    weights = draft.copy(as_float(kernel.weights))
    draft.repeat(kernel, [weights if t is kernel.weights else t for t in kernel.node.inputs])
    return "given float32 weights"


def in_float(kernel: Kernel, draft: Draft) -> str | None:
    node = kernel.node
    source = node.optional_input(kernel.typed_by)
    has_more_to_it = kernel.state_slots or kernel.subprograms or kernel.uses_variables
    if not (source and quant.is_quantized(source)) or has_more_to_it:
        return None
    if node.operator.opcode in _ON_STORED_VALUES or source.dtype == np.int32:
        return None
    bias = scaled_bias(kernel)

    def real(tensor: Tensor | None) -> Tensor | None:
        tensor = bias if bias and tensor and tensor.index == bias.index else tensor
        if not (tensor and quant.is_quantized(tensor)):
            return tensor
        copy = draft.copy(as_float(tensor))
        return copy if tensor.is_constant else draft.add("DEQUANTIZE", [tensor], copy)

    inputs = [*map(real, node.inputs)]
    if kernel.only_requantizes:
        if not quant.is_quantized(node.output):
            return None
        draft.add("QUANTIZE", inputs, node.output)
    else:
        outputs = [draft.copy(as_float(t)) if quant.is_quantized(t) else t for t in node.outputs]
        draft.repeat(kernel, inputs, outputs)
        for result, output in zip(outputs, node.outputs, strict=True):
            if result is not output:
                draft.add("QUANTIZE", [result], output)
    return "run in float32 between DEQUANTIZE and QUANTIZE"
