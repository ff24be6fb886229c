"""WHILE."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Kernel, Node, Subprogram, explained, implements, same_samples
from omtoolkit.runtime.model import ABSENT, Array, Tensor
from omtoolkit.runtime.support.errors import ToolkitError


@dataclass(frozen=True, kw_only=True)
class WhileParams:
    cond_subgraph_index: int = explained("The subgraph that says whether to go on")
    body_subgraph_index: int = explained("The subgraph that computes the next values")


def _layout(tensors: Sequence[Tensor]) -> list[tuple[str, int]]:
    return [(tensor.type_name, tensor.size) for tensor in tensors]


@implements("WHILE", np.float32, np.int32, np.int8, np.int16, np.int64, bool)
class While(Kernel):
    """Each sample loops for as long as its own condition holds."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = WhileParams(
            cond_subgraph_index=node.option("cond_subgraph_index"),
            body_subgraph_index=node.option("body_subgraph_index"),
        )
        self.condition = node.subprogram(self.params.cond_subgraph_index)
        self.body = node.subprogram(self.params.body_subgraph_index)
        self.carried = [node.input(slot) for slot in range(len(node.inputs))]
        lists = (node.outputs, self.condition.inputs, self.body.inputs, self.body.outputs)
        if any(_layout(tensors) != _layout(self.carried) for tensors in lists):
            raise ToolkitError("its inputs, its outputs and its subgraphs do not match")
        if _layout(self.condition.outputs) != [("bool", 1)]:
            raise ToolkitError("its condition does not give one bool")
        self.subprograms = {"condition": self.condition, "body": self.body}
        self.uses_variables = self.condition.uses_variables or self.body.uses_variables

    def forward(self, *inputs: Array, infer: Any = None, **unused: Any) -> list[Array]:
        values = [array.reshape(len(array), -1).copy() for array in same_samples(inputs)]
        active = np.arange(len(values[0]))
        for iteration in count(1):
            (goes_on,) = infer(self.condition, _rows(values, active, self.condition.inputs))
            active = active[goes_on.reshape(-1)]
            if not len(active):
                break
            self.node.enforce_limit("while_iterations", iteration, "iterations")
            results = infer(self.body, _rows(values, active, self.body.inputs))
            for array, result in zip(values, results, strict=True):
                array[active] = result.reshape(len(active), -1)
        return values

    @cached_property
    def iterations(self) -> int | None:
        """How often the body runs. None unless that follows from constants, within the limit."""
        condition, slots = _Part(self.condition, [0]), set[int]()
        body = _Part(self.body, slots)
        # The values that decide it: those that the condition reads, and all that feed them.
        while (needed := condition.input_slots | body.input_slots) - slots:
            slots |= needed
            body = _Part(self.body, slots)
        if not (condition.is_pure and body.is_pure):
            return None
        with suppress(ToolkitError), np.errstate(all="ignore"):
            values = {slot: self.node.constant(slot) for slot in slots}
            for finished in count():
                if not condition.run(values)[0].item():
                    return finished
                self.node.enforce_limit("while_iterations", finished + 1, "iterations")
                values = body.run(values)
        return None


class _Part:
    """The kernels of a subgraph that some of its outputs need."""

    def __init__(self, program: Subprogram, output_slots: Iterable[int]) -> None:
        self._graph = graph = program.graph
        self._outputs = {slot: graph.outputs[slot] for slot in output_slots}
        self._kernels: list[Kernel] = []
        needed = set(self._outputs.values())
        for kernel in reversed(program.kernels):
            if needed.intersection(kernel.node.operator.outputs):
                self._kernels.insert(0, kernel)
                needed.update(kernel.node.operator.inputs)
        self.input_slots = {slot for slot, index in enumerate(graph.inputs) if index in needed}
        stored = needed.difference(graph.inputs, graph.producers, [ABSENT])
        self._constants = {
            index: data[None] for index in stored if (data := graph.tensors[index].data) is not None
        }
        # Whether its inputs and its constants are all that it needs.
        self.is_pure = self._constants.keys() == stored and not any(
            kernel.uses_variables or kernel.subprograms or kernel.state_slots
            for kernel in self._kernels
        )

    def run(self, inputs: Mapping[int, Array]) -> dict[int, Array]:
        """From the inputs of one sample to its outputs, both by slot."""
        values = dict(self._constants)
        for slot in self.input_slots:
            tensor = self._graph.tensors[self._graph.inputs[slot]]
            values[tensor.index] = inputs[slot].reshape(1, *tensor.shape)
        for kernel in self._kernels:
            results = kernel.forward(*map(values.get, kernel.node.operator.inputs))
            arrays = [results] if isinstance(results, np.ndarray) else results
            for tensor, array in zip(kernel.node.outputs, arrays, strict=True):
                values[tensor.index] = array.reshape(1, *tensor.shape)
        return {slot: values[index] for slot, index in self._outputs.items()}


def _rows(values: list[Array], active: Array, tensors: Sequence[Tensor]) -> list[Array]:
    return [
        array[active].reshape(len(active), *tensor.shape)
        for array, tensor in zip(values, tensors, strict=True)
    ]
