"""The part of a subgraph that some of its tensors need, as a loop's counting does."""

from collections.abc import Container, Iterable, Mapping

import numpy as np

from omtoolkit.runtime.kernel import Kernel, Subprogram
from omtoolkit.runtime.model import ABSENT, Array


class Part:
    """The kernels that compute `tensors` from the subgraph's inputs and from those `given`."""

    def __init__(
        self, program: Subprogram, tensors: Iterable[int], given: Container[int] = ()
    ) -> None:
        self._graph = graph = program.graph
        self.kernels: list[Kernel] = []
        self.needed = set(tensors)
        for kernel in reversed(program.kernels):
            outputs = kernel.node.operator.outputs
            if any(index in self.needed and index not in given for index in outputs):
                self.kernels.insert(0, kernel)
                self.needed.update(kernel.node.operator.inputs)
        self.input_slots = {slot for slot, index in enumerate(graph.inputs) if index in self.needed}
        stored = self.needed.difference(graph.inputs, graph.producers, [ABSENT])
        self._constants = {
            index: data[None] for index in stored if (data := graph.tensors[index].data) is not None
        }
        # Whether its inputs and its constants are all that it needs.
        self.is_pure = self._constants.keys() == stored and not any(
            kernel.uses_variables or kernel.subprograms or kernel.state_slots
            for kernel in self.kernels
        )

    def run(self, inputs: Mapping[int, Array]) -> dict[int, Array]:
        """From inputs by slot to all of its values by tensor index. It must be pure."""
        values = dict(self._constants)
        for slot in self.input_slots:
            tensor = self._graph.tensors[self._graph.inputs[slot]]
            values[tensor.index] = inputs[slot].reshape(len(inputs[slot]), *tensor.shape)
        for kernel in self.kernels:
            results = kernel.forward(*map(values.get, kernel.node.operator.inputs))
            arrays = [results] if isinstance(results, np.ndarray) else results
            for tensor, array in zip(kernel.node.outputs, arrays, strict=True):
                values[tensor.index] = array.reshape(len(array), *tensor.shape)
        return values
