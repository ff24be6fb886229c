"""The activations that TOCO, TensorFlow's old converter, leaves out of a quantized model.

It drops a RELU or RELU6 where the output's integers cannot hold a value beyond it anyway. Floats
can, so they need it back. Later converters keep it: in their files a range that starts at 0 means
only that calibration saw no negative value.
"""

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.rewrites.draft import Draft

_ARITHMETIC = ("ADD", "SUB", "MUL")
_REASON = "the TOCO converter drops it where the integers clamp anyway, and float32 does not clamp"


def dropped_clamps(program: Program) -> dict[int, str]:
    """The name of each fused activation that is missing, by its kernel's index."""
    if not program.model.description.startswith("TOCO"):
        return {}
    names = enumerate(map(_implied_activation, program.kernels))
    return {index: name for index, name in names if name}


def _implied_activation(kernel: Kernel) -> str | None:
    node = kernel.node
    if not (isinstance(kernel, Linear) or node.operator.opcode in _ARITHMETIC):
        return None
    if node.operator.options.get("fused_activation_function") != "NONE":
        return None
    output = node.output
    if not quant.is_quantized(output):
        return None
    lowest, highest = quant.integer_range(output.dtype)
    if output.zero_point != lowest:
        return None
    return "RELU6" if round(6 / output.scale) == highest - lowest else "RELU"


def restore_clamps(draft: Draft) -> None:
    """No quantized result changes."""
    dropped = dropped_clamps(draft.program)
    for index, kernel in enumerate(draft.program.kernels):
        if index in dropped:
            draft.repeat(kernel, fused_activation_function=dropped[index])
            draft.note(kernel.node.operator, f"given back its {dropped[index]}", _REASON)
        else:
            draft.operators.append(kernel.node.operator)
