"""WHILE."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Reads,
    Saved,
    Trainable,
    explained,
    implements,
    same_samples,
)
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.recurrences import LIFTED, Recurrence, cell_weights, recurrence_of
from omtoolkit.runtime.ops.base.rounds import Rounds, Values
from omtoolkit.runtime.ops.base.subgraph_parts import Part
from omtoolkit.runtime.support.errors import ToolkitError


@dataclass(frozen=True, kw_only=True)
class WhileParams:
    cond_subgraph_index: int = explained("The subgraph that says whether to go on")
    body_subgraph_index: int = explained("The subgraph that computes the next values")


def _layout(tensors: Sequence[Tensor]) -> list[tuple[str, int]]:
    return [(tensor.type_name, tensor.size) for tensor in tensors]


@implements("WHILE", np.float32, np.int32, np.int8, np.int16, np.int64, bool)
class While(Kernel):
    """Each sample loops for as long as its own condition holds.

    A loop whose length is known beforehand is a `Recurrence`, and has a gradient.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = WhileParams(
            cond_subgraph_index=node.option("cond_subgraph_index"),
            body_subgraph_index=node.option("body_subgraph_index"),
        )
        self.condition = node.subprogram(self.params.cond_subgraph_index)
        self.body = node.subprogram(self.params.body_subgraph_index)
        slots = range(len(node.inputs) - len(node.option(LIFTED, ())))
        self.carried = [node.input(slot) for slot in slots]
        lists = (node.outputs, self.condition.inputs, self.body.inputs, self.body.outputs)
        if any(_layout(tensors) != _layout(self.carried) for tensors in lists):
            raise ToolkitError("its inputs, its outputs and its subgraphs do not match")
        if _layout(self.condition.outputs) != [("bool", 1)]:
            raise ToolkitError("its condition does not give one bool")
        self.subprograms = {"condition": self.condition, "body": self.body}
        self.uses_variables = self.condition.uses_variables or self.body.uses_variables
        if node.option(LIFTED, ()):
            self._learn_lifted_weights()

    def _learn_lifted_weights(self) -> None:
        assert self.recurrence
        cell, constants = self.recurrence.cell, self.recurrence.constants
        is_bias = dict(cell_weights(cell))
        lifted = range(len(self.carried), len(self.node.inputs))
        self.trainable = Trainable(
            weights=tuple(slot for slot in lifted if not is_bias[constants[slot]]),
            bias=tuple(slot for slot in lifted if is_bias[constants[slot]]),
        )
        self.macs = self.recurrence.rounds * sum(kernel.macs for kernel in cell.kernels)

    @cached_property
    def _counts(self) -> dict[int, Array] | None:
        """By slot, the values that decide the loop's length: before each round, and at the end."""
        goes_on, results = self.condition.graph.outputs[0], self.body.graph.outputs
        condition, slots = Part(self.condition, [goes_on]), set[int]()
        body = Part(self.body, [])
        # Those that the condition reads, all that feed them, and any that only count along.
        while (needed := condition.input_slots | body.input_slots | self._counters()) - slots:
            slots |= needed
            body = Part(self.body, (results[slot] for slot in slots))
        if not (condition.is_pure and body.is_pure):
            return None
        with suppress(ToolkitError), np.errstate(all="ignore"):
            seen = [{slot: self.node.constant(slot).reshape(1, -1) for slot in slots}]
            while condition.run(seen[-1])[goes_on].item():
                self.node.enforce_limit("while_iterations", len(seen), "iterations")
                values = body.run(seen[-1])
                seen.append({slot: values[results[slot]].reshape(1, -1) for slot in slots})
            return {slot: np.concatenate([each[slot] for each in seen]) for slot in slots}
        return None

    def _counters(self) -> set[int]:
        """The single whole numbers that start from a constant, and follow from themselves alone."""
        found = set()
        for slot, tensor in enumerate(self.carried):
            if tensor.is_constant and tensor.size == 1 and tensor.dtype.kind == "i":
                part = Part(self.body, [self.body.graph.outputs[slot]])
                found |= {slot} if part.is_pure and part.input_slots <= {slot} else set()
        return found

    @property
    def iterations(self) -> int | None:
        """How often the body runs. None unless that follows from constants, within the limit."""
        if self._counts is None:
            return None
        return max((len(values) - 1 for values in self._counts.values()), default=0)

    @cached_property
    def recurrence(self) -> Recurrence | None:
        has_memory = self.uses_variables or any(k.state_slots for k in self.body.kernels)
        if has_memory or not (self._counts and self.iterations):
            return None
        with suppress(ToolkitError):  # Running the body as it stands reports the same fault.
            return recurrence_of(self.node, self.body, self._counts)
        return None

    def forward(
        self, *inputs: Array, infer: Any = None, cells: Any = None, **unused: Any
    ) -> list[Array]:
        if self.recurrence:
            return Rounds(self.node, self.recurrence, cells).forward(inputs, None)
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

    def record(self, *inputs: Array, **host: Any) -> tuple[list[Array], Any]:
        if not self.recurrence:
            return self.forward(*inputs, **host), None
        rounds, history = Rounds(self.node, self.recurrence, host["cells"]), list[Values]()
        return rounds.forward(inputs, history), (rounds, history)

    @cached_property
    def has_backward(self) -> bool:
        if not self.recurrence:
            return False
        cell = self.recurrence.cell
        reached = {tensor.index for tensor in cell.inputs if tensor.dtype.kind == "f"}
        for kernel in cell.kernels:
            floats = [tensor.index for tensor in kernel.node.outputs if tensor.dtype.kind == "f"]
            if floats and reached.intersection(kernel.node.operator.inputs):
                if not kernel.has_backward:
                    return False
                reached.update(floats)
        return True

    def backward_reads(self, wanted: Set[int]) -> Reads:
        """The memo has the states before each round. All else in the cell is computed again."""
        if not (found := self.recurrence):
            return Reads()
        slots = dict.fromkeys((*(rows.slot for rows in found.reads), *found.fixed))
        words = sum(-(-self.carried[state.slot].size_bytes // 4) for state in found.remembered)
        return Reads((*slots,), memo_bytes=4 * words * found.rounds)

    def backward(self, dy: Any, saved: Saved, wanted: Set[int]) -> Gradients:
        rounds, history = saved.memo
        return rounds.backward(dy if isinstance(dy, list) else [dy], saved.inputs, history, wanted)


def _rows(values: list[Array], active: Array, tensors: Sequence[Tensor]) -> list[Array]:
    return [
        array[active].reshape(len(active), *tensor.shape)
        for array, tensor in zip(values, tensors, strict=True)
    ]
