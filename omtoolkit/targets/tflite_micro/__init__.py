"""Whether TFLite Micro does what the toolkit's preset for it does.

The rules here describe the reference kernels of the `tflite-micro` version in `requirements.lock`.
It lacks any operator that `inventory.py` does not list.
"""

from collections.abc import Iterator

from omtoolkit.runtime.kernel import Kernel, Unrunnable, registered_type
from omtoolkit.runtime.program import Program
from omtoolkit.targets.tflite_micro import (  # noqa: F401  (they register their rules)
    elementwise,
    layers,
    movement,
    reductions,
    sequences,
)
from omtoolkit.targets.tflite_micro.inventory import TYPES
from omtoolkit.targets.tflite_micro.rules import refusals_of

__all__ = ["TYPES", "refusals"]


def refusals(program: Program) -> list[str]:
    """A sentence for each reason why TFLite Micro refuses, crashes or returns garbage."""
    flaw = program.model.fixed_on_load
    of_file = [f"TFLite Micro cannot run the file as it was converted: {flaw}"] if flaw else []
    return of_file + [
        f"{kernel.node.operator}: TFLite Micro {cause}"
        for kernel in program.kernels
        for cause in _causes(kernel)
    ]


def _causes(kernel: Kernel) -> Iterator[str]:
    opcode, type_name = kernel.node.operator.opcode, registered_type(kernel.node)
    if type_name and type_name not in TYPES[opcode]:
        yield f"lacks this operator for {type_name}" if TYPES[opcode] else "lacks this operator"
    elif isinstance(kernel, Unrunnable):
        yield f"is not known to run this kernel: {kernel.reason}"
    else:
        yield from dict.fromkeys(refusals_of(kernel))
        for tensor in kernel.node.inputs:
            if tensor and tensor.is_sparse:
                yield f"misreads {tensor}, which is stored without its zeros"
    for part, subprogram in kernel.subprograms.items():
        for inner in subprogram.kernels:
            for cause in _causes(inner):
                yield f"{cause} ({inner.node.operator} of its {part})"
