"""WHILE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import (
    Fault,
    Kernel,
    Node,
    Verdict,
    explained,
    register,
    same_samples,
)
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.support.errors import ToolkitError


@dataclass(frozen=True, kw_only=True)
class WhileParams:
    cond_subgraph_index: int = explained("The subgraph that says whether to go on")
    body_subgraph_index: int = explained("The subgraph that computes the next values")


def _layout(tensors: Sequence[Tensor]) -> list[tuple[str, int]]:
    return [(tensor.type_name, tensor.size) for tensor in tensors]


@register("WHILE", np.float32, np.int32, np.int8, np.int16, np.int64, bool)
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

    def onert_faults(self) -> Iterator[Fault]:
        for width in {tensor.dtype.itemsize for tensor in self.carried} - {4}:
            verdict = Verdict.UNSAFE if width < 4 else Verdict.WRONG_RESULT
            yield Fault(verdict, f"copies 4 bytes for each element of {width}")


def _rows(values: list[Array], active: Array, tensors: Sequence[Tensor]) -> list[Array]:
    return [
        array[active].reshape(len(active), *tensor.shape)
        for array, tensor in zip(values, tensors, strict=True)
    ]
