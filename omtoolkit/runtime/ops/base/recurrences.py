"""Finds the recurrent layer in a WHILE: a cell that runs once for each row of some sequences.

A converter writes the layer as a loop that counts, picks a row of its input by the count, and
copies its whole output to put one row in. All of that is known beforehand. What is left is the
cell, a plain graph, through which gradients pass as through any other.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.kernel import Kernel, Node, Subprogram, Trainable
from omtoolkit.runtime.model import Array, Operator, Tensor
from omtoolkit.runtime.ops.base.subgraph_parts import Part

# An option of a WHILE that no file has. For each input beyond the carried ones, it gives the
# constant of the body whose place that input takes. See `rewrites/loop_weights.py`.
LIFTED = "lifted_weights"


class State(NamedTuple):
    """A value that each round hands to the next. Tensors are the cell's, by index."""

    slot: int
    before: int | None  # None if the cell does not read it, so that only the last one counts.
    after: int


class Rows(NamedTuple):
    """A sequence, of which round n reads or writes the row `first + n * step` as `tensor`."""

    slot: int
    tensor: int
    first: int
    step: int

    def row(self, round_: int) -> int:
        return self.first + round_ * self.step


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Slots are those of the WHILE. The cell has the body's tensor indexes."""

    rounds: int
    cell: Subprogram  # Its inputs are the states that it reads, the rows, and the fixed values.
    states: list[State]
    reads: list[Rows]
    writes: list[Rows]
    fixed: dict[int, int]  # By slot: the cell's input for a value that every round gets whole.
    constants: dict[int, int]  # By slot: the cell's constant for one of the WHILE's.
    counts: dict[int, Array]  # By slot: what a counter ends at.

    @property
    def remembered(self) -> list[State]:
        """The states that the cell reads. With the rows, they are all that a round depends on."""
        return [state for state in self.states if state.before is not None]

    @property
    def changed_slots(self) -> set[int]:
        return {state.slot for state in self.states} | {rows.slot for rows in self.writes}

    def tensors_for(self, slots: Set[int]) -> frozenset[int]:
        """The cell's tensors whose gradients it takes to get those of these slots."""
        pairs = [*self.fixed.items(), *self.constants.items(), *(r[:2] for r in self.reads)]
        states = (state.before for state in self.remembered)
        chosen = {*states, *(tensor for slot, tensor in pairs if slot in slots)}
        tensors = self.cell.graph.tensors
        return frozenset(i for i in chosen if i is not None and tensors[i].dtype.kind == "f")


def recurrence_of(node: Node, body: Subprogram, counts: Mapping[int, Array]) -> Recurrence:
    """`counts` has each counter's value before every round and after the last, by slot."""
    graph, finder = body.graph, _Finder(body, counts)
    handed_on = {n for n, index in enumerate(graph.inputs) if graph.outputs[n] == index}
    reads = [*finder.reads(handed_on)]
    writes = [rows for n in range(len(graph.inputs)) if (rows := finder.write(n))]
    results = dict(enumerate(graph.outputs))
    results |= {rows.slot: rows.tensor for rows in writes}
    # A list of one row is written anew in every round, which makes it a state.
    writes = [rows for rows in writes if rows.step]
    live = results.keys() - handed_on - counts.keys()
    while True:  # A counter that the cell reads is a state like any other.
        part = Part(body, (results[n] for n in live), {rows.tensor for rows in reads})
        if not (more := part.input_slots - handed_on - live):
            break
        live |= more
    reads = [rows for rows in reads if rows.tensor in part.needed]
    states = [
        State(n, graph.inputs[n] if n in part.input_slots else None, results[n])
        for n in sorted(live - {rows.slot for rows in writes})
    ]
    whole = {n: graph.inputs[n] for n in sorted(part.input_slots & handed_on)}
    fixed = {n: index for n, index in whole.items() if not node.input(n).is_constant}
    constants = {n: index for n, index in whole.items() if n not in fixed}
    constants |= dict(enumerate(node.option(LIFTED, ()), len(graph.inputs)))
    given = {index: node.input(n) for n, index in constants.items()}
    remembered = (state.before for state in states if state.before is not None)
    cell = replace(
        graph,
        tensors=tuple(_with_values(tensor, given.get(tensor.index)) for tensor in graph.tensors),
        operators=tuple(replace(k.node.operator, index=n) for n, k in enumerate(part.kernels)),
        inputs=(*remembered, *(rows.tensor for rows in reads), *fixed.values()),
        outputs=tuple(dict.fromkeys(results[n] for n in sorted(live))),
    )
    ends = {n: values[-1:] for n, values in counts.items() if n not in live | handed_on}
    return Recurrence(
        finder.rounds, node.compile(cell), states, reads, writes, fixed, constants, ends
    )


def cell_weights(cell: Subprogram, kernels: Sequence[Kernel] = ()) -> Iterator[tuple[int, bool]]:
    """The weights and biases of a cell, or of these of its kernels, each with whether it is a
    bias."""
    graph = cell.graph
    for kernel in kernels or cell.kernels:
        node, slots = kernel.node, kernel.trainable
        if node.operator.opcode == "ADD":
            slots = Trainable(weights=(), bias=(0, 1))
        elif not (slots and kernel.macs) or kernel.subprograms:
            continue
        if not graph.varying.intersection(node.operator.inputs):
            continue
        for slot in (*slots.weights, *slots.bias):
            tensor = node.optional_input(slot)
            if tensor and tensor.shape and tensor.index not in graph.varying:
                yield tensor.index, slot in slots.bias


def _with_values(tensor: Tensor, constant: Tensor | None) -> Tensor:
    return tensor if constant is None else replace(tensor, buffer=constant.buffer)


class _Finder:
    """Tells which operators of a body read or write one row, by working out their indexes."""

    def __init__(self, body: Subprogram, counts: Mapping[int, Array]) -> None:
        self._body, self._graph = body, body.graph
        self._counts = {slot: values[:-1] for slot, values in counts.items()}
        self.rounds = len(next(iter(self._counts.values())))

    def _by_round(self, tensor: int) -> Array | None:
        """A row of the tensor's values for each round, if the counters decide them."""
        part = Part(self._body, [tensor])
        if not (part.is_pure and part.input_slots <= self._counts.keys()):
            return None
        values = part.run(self._counts)[tensor]
        return np.broadcast_to(values.reshape(len(values), -1), (self.rounds, values[0].size))

    def _producer(self, tensor: int, opcode: str) -> Operator | None:
        index = self._graph.producers.get(tensor)
        operator = None if index is None else self._graph.operators[index]
        return operator if operator and operator.opcode == opcode else None

    def _rows(self, slot: int, tensor: int, positions: Array) -> Rows | None:
        """If the positions go through the sequence in even steps."""
        sequence, row = (self._graph.tensors[i] for i in (self._graph.inputs[slot], tensor))
        length, steps = (*sequence.shape, 1)[0], set(np.diff(positions).tolist()) or {1}
        is_inside = positions.min() >= 0 and positions.max() < length
        is_row = row.size * length == sequence.size and row.quantization == sequence.quantization
        if not (is_inside and is_row and len(steps) == 1):
            return None
        return Rows(slot, tensor, int(positions[0]), steps.pop())

    def reads(self, slots: set[int]) -> Iterator[Rows]:
        for slot in sorted(slots):
            sequence = self._graph.inputs[slot]
            for index in self._graph.readers.get(sequence, ()):
                op = self._graph.operators[index]
                is_pick = op.opcode == "GATHER" and op.inputs[0] == sequence
                if not is_pick or op.options.get("axis") or op.options.get("batch_dims"):
                    continue
                picks = self._by_round(op.inputs[1])
                if picks is None or picks.shape[1] != 1:
                    continue
                if rows := self._rows(slot, op.outputs[0], picks[:, 0]):
                    yield rows

    def write(self, slot: int) -> Rows | None:
        """If the rounds fill this sequence row by row, and nothing else looks at it."""
        graph = self._graph
        sequence, result = graph.inputs[slot], graph.outputs[slot]
        found = self._update(sequence, result) or self._splice(sequence, result)
        if not found or result in graph.readers or sequence in graph.outputs:
            return None
        row, positions, uses = found
        rows = self._rows(slot, row, positions)
        fills = len(set(positions.tolist())) == (*graph.tensors[sequence].shape, 1)[0]
        return rows if fills and len(graph.readers[sequence]) == uses else None

    def _update(self, sequence: int, result: int) -> tuple[int, Array, int] | None:
        """The row, where it goes in each round, and how often the sequence is read for that."""
        op = self._producer(result, "DYNAMIC_UPDATE_SLICE")
        if not op or len(op.inputs) != 3 or op.inputs[0] != sequence:
            return None
        starts = self._by_round(op.inputs[2])
        return None if starts is None or starts[:, 1:].any() else (op.inputs[1], starts[:, 0], 1)

    def _splice(self, sequence: int, result: int) -> tuple[int, Array, int] | None:
        """The same where the row is put between a SLICE of those before it and one of the rest."""
        op = self._producer(result, "CONCATENATION")
        if not op or len(op.inputs) != 3 or op.options.get("axis"):
            return None
        boxes = []
        for piece in (self._producer(index, "SLICE") for index in op.inputs[::2]):
            if not piece or piece.inputs[0] != sequence:
                return None
            begin, size = map(self._by_round, piece.inputs[1:])
            if begin is None or size is None or begin[:, 1:].any() or (size[:, 1:] != -1).any():
                return None
            boxes.append((begin[:, 0], size[:, 0]))
        (start, positions), (after, rest) = boxes
        is_around = not start.any() and (after == positions + 1).all() and (rest == -1).all()
        return (op.inputs[1], positions, 2) if is_around else None
