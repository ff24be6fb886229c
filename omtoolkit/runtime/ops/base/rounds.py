"""The rounds of a recurrence on the host, forwards and backwards."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.kernel import Gradients, Node
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.recurrences import Recurrence, Rows

Values = Mapping[int, Array]  # By tensor index.


class CellRunner(NamedTuple):
    """How the host runs a recurrence's cell, given its inputs and any constants that changed."""

    evaluate: Callable[[Any, Values], Values]
    # From the gradients of its outputs to those of the wanted tensors.
    differentiate: Callable[[Any, Values, Values, frozenset[int]], Values]


class Rounds:
    def __init__(self, node: Node, recurrence: Recurrence, runner: CellRunner) -> None:
        self._node, self._loop, self._runner = node, recurrence, runner
        self._tensors = recurrence.cell.graph.tensors

    def _shaped(self, array: Array, tensor: int, count: int) -> Array:
        """As the cell's tensor, for so many samples."""
        return _for_all(array.reshape(len(array), *self._tensors[tensor].shape), count)

    def _by_row(self, sequence: Array, rows: Rows) -> Array:
        return sequence.reshape(len(sequence), -1, *self._tensors[rows.tensor].shape)

    def _given(self, inputs: Sequence[Any], count: int) -> Callable[[int], dict[int, Array]]:
        """For a round's number, all that the cell gets besides its states."""
        loop = self._loop
        same = {i: self._shaped(inputs[n], i, count) for n, i in loop.fixed.items()}
        same |= {i: self._shaped(inputs[n], i, 1) for n, i in loop.constants.items()}
        sequences = [(rows, self._by_row(inputs[rows.slot], rows)) for rows in loop.reads]
        return lambda round_: (
            same
            | {
                rows.tensor: self._shaped(sequence[:, rows.row(round_)], rows.tensor, count)
                for rows, sequence in sequences
            }
        )

    def forward(self, inputs: Sequence[Array], history: list[Values] | None) -> list[Array]:
        """`history` gets the states before each round."""
        loop, count, carried = self._loop, max(map(len, inputs)), self._node.outputs
        given, results = self._given(inputs, count), [*inputs[: len(carried)]]
        for slot, value in loop.counts.items():
            results[slot] = value
        for rows in loop.writes:
            sequence = carried[rows.slot]
            results[rows.slot] = np.empty((count, sequence.size), sequence.dtype)
        for round_ in range(loop.rounds):
            states = {
                before: self._shaped(results[slot], before, count)
                for slot, before, _ in loop.states
                if before is not None
            }
            if history is not None:
                history.append(states)
            values = self._runner.evaluate(loop.cell, given(round_) | states)
            for slot, _, after in loop.states:
                results[slot] = values[after]
            for rows in loop.writes:
                self._by_row(results[rows.slot], rows)[:, rows.row(round_)] = values[rows.tensor]
        return [_for_all(array, count) for array in results]

    def backward(
        self,
        dy: Sequence[Array | None],
        inputs: Sequence[Any],
        history: Sequence[Values],
        wanted: Set[int],
    ) -> Gradients:
        loop, some = self._loop, next(item for item in dy if item is not None)
        count, given = len(some), self._given(inputs, len(some))
        tensors, whole = loop.tensors_for(wanted), [*loop.fixed.items(), *loop.constants.items()]
        carried = {state.slot: dy[state.slot] for state in loop.states}
        sums: dict[int, Any] = {}
        for rows in loop.reads:
            sums[rows.slot] = np.zeros((count, self._node.input(rows.slot).size), some.dtype)
        for round_ in reversed(range(loop.rounds)):
            arriving = [(state.after, carried[state.slot]) for state in loop.states]
            arriving += [
                (rows.tensor, self._by_row(sequence, rows)[:, rows.row(round_)])
                for rows in loop.writes
                if (sequence := dy[rows.slot]) is not None
            ]
            seeds: dict[int, Array] = {}
            for tensor, gradient in arriving:
                if gradient is not None:
                    _add(seeds, tensor, self._shaped(gradient, tensor, count))
            values = given(round_) | dict(history[round_])
            found = self._runner.differentiate(loop.cell, values, seeds, tensors)
            carried = {
                s.slot: None if s.before is None else found.get(s.before) for s in loop.states
            }
            for rows in loop.reads:
                if rows.tensor in found:
                    self._by_row(sums[rows.slot], rows)[:, rows.row(round_)] += found[rows.tensor]
            for slot, tensor in whole:
                if tensor in found:
                    _add(sums, slot, found[tensor].reshape(len(found[tensor]), -1))
        # A value that the loop hands on unchanged also has the gradient of that output.
        handed_on = {slot: dy[slot] for slot in range(len(dy)) if slot not in loop.changed_slots}
        for slot, gradient in (carried | handed_on).items():
            if gradient is not None:
                _add(sums, slot, gradient.reshape(count, -1))
        return ((slot, sums[slot]) for slot in sorted(wanted) if slot in sums)


def _for_all(array: Array, count: int) -> Array:
    """A constant has one row, which serves all samples."""
    return array if len(array) == count else np.repeat(array, count, axis=0)


def _add(sums: dict[int, Array], key: int, more: Array) -> None:
    sums[key] = sums[key] + more if key in sums else more
