"""A program as generated C sees it: what is known beforehand, and an emitter for the rest."""

from contextlib import suppress

import numpy as np

from omtoolkit.runtime.host.loop import forward, new_frame
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.shape import ShapeOf
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.targets.c.emitters.base import Emitter, emitter_for


class Analysis:
    """Each kernel is folded into a constant, or has an emitter, or has a problem."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.known: dict[int, Array] = {}  # By tensor index.
        self.emitters: dict[int, Emitter] = {}
        self.problems: dict[int, str] = {}  # Each completes "generated C ...".
        if not program.missing_data:
            self._fold()
        for index, kernel in enumerate(program.kernels):
            outputs = kernel.node.operator.outputs
            if not outputs or not self.known.keys() >= {*outputs}:
                try:
                    self.emitters[index] = self._emitter(kernel)
                except UnsupportedError as error:
                    self.problems[index] = str(error)

    def _fold(self) -> None:
        """Shapes are static, so all that Keras computes from them is known, as are its weights."""
        graph, frame = self.program.graph, new_frame(self.program, {})
        for tensor in graph.tensors:
            if tensor.is_variable and not tensor.is_constant:
                del frame.values[tensor.index]
        for kernel in self.program.kernels:
            node = kernel.node
            if isinstance(kernel, ShapeOf):
                frame.values[node.output.index] = kernel.forward(np.empty(1)).reshape(
                    1, *node.output.shape
                )
            elif _depends_on_inputs_alone(kernel) and frame.values.keys() >= {
                *node.operator.inputs
            }:
                with suppress(ToolkitError), np.errstate(all="ignore"):
                    forward(kernel, frame)
        self.known = {i: array[0] for i, array in frame.values.items() if array is not None}

    def _emitter(self, kernel: Kernel) -> Emitter:
        emitter = emitter_for(kernel)
        for tensor in map(kernel.node.input, emitter.constant_slots):
            if tensor.index not in self.known:
                raise UnsupportedError(f"needs a constant for {tensor}, which is computed")
        return emitter


def analysis(program: Program) -> Analysis:
    return program.derived(Analysis)


def _depends_on_inputs_alone(kernel: Kernel) -> bool:
    """A layer does not count, since a plan may train it."""
    return bool(kernel.node.inputs) and not (kernel.trainable or kernel.state_slots)
