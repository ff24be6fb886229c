"""Whether TFLite Micro does what the toolkit's preset for it does.

Each kernel class declares its own rules, in `register` and `tflite_micro_refusals`. They describe
the reference kernels of the `tflite-micro` version in `requirements.lock`.
"""

from collections.abc import Iterator

from omtoolkit.runtime.kernel import REGISTRY, Kernel, Unrunnable, registration
from omtoolkit.runtime.program import Program


def refusals(program: Program) -> list[str]:
    """A sentence for each reason why TFLite Micro refuses, crashes or returns garbage."""
    return [
        f"{kernel.node.operator}: TFLite Micro {cause}"
        for kernel in program.kernels
        for cause in _causes(kernel)
    ]


def _causes(kernel: Kernel) -> Iterator[str]:
    node, entry = kernel.node, registration(kernel.node)
    if entry and not entry.in_tflite_micro:
        if any(other.in_tflite_micro for other in REGISTRY[node.operator.opcode].values()):
            yield f"lacks this operator for {node.input(entry.kernel.typed_by).type_name}"
        else:
            yield "lacks this operator"
    elif isinstance(kernel, Unrunnable):
        yield f"is not known to run this kernel: {kernel.reason}"
    else:
        yield from dict.fromkeys(kernel.tflite_micro_refusals())
    for part, subprogram in kernel.subprograms.items():
        for inner in subprogram.kernels:
            for cause in _causes(inner):
                yield f"{cause} ({inner.node.operator} of its {part})"
