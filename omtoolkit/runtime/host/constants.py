"""The values that are known before any input is."""

from contextlib import suppress

import numpy as np

from omtoolkit.runtime.host.loop import forward, new_frame
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.shape import ShapeOf
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import ToolkitError


def known_values(program: Program) -> dict[int, Array]:
    """By tensor index. Shapes are static, so all that Keras computes from them is among these."""
    return {} if program.missing_data else program.derived(_known_values)


def _known_values(program: Program) -> dict[int, Array]:
    frame = new_frame(program, {})
    for tensor in program.graph.tensors:
        if tensor.is_variable and not tensor.is_constant:
            del frame.values[tensor.index]
    for kernel in program.kernels:
        node = kernel.node
        if isinstance(kernel, ShapeOf):
            frame.values[node.output.index] = kernel.forward(np.empty(1)).reshape(
                1, *node.output.shape
            )
        elif _depends_on_inputs_alone(kernel) and frame.values.keys() >= {*node.operator.inputs}:
            with suppress(ToolkitError), np.errstate(all="ignore"):
                forward(kernel, frame)
    return {index: array[0] for index, array in frame.values.items() if array is not None}


def _depends_on_inputs_alone(kernel: Kernel) -> bool:
    """Whether a kernel's result follows from its inputs: it has no state and cannot be trained."""
    has_memory = kernel.state_slots or kernel.uses_variables
    return bool(kernel.node.inputs) and not (kernel.trainable or has_memory)
