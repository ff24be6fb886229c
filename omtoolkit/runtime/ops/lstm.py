"""UNIDIRECTIONAL_SEQUENCE_LSTM, which runs a sequence in one call and remembers between calls."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Reads,
    Saved,
    Trainable,
    expect_type,
    explained,
    implements,
    same_samples,
)
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.settings import scale_and_zero_point
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

INPUT, HIDDEN_STATE, CELL_STATE = 0, 18, 19
# A slot for each gate: input, forget, cell, output.
INPUT_WEIGHTS, STATE_WEIGHTS, BIASES = (1, 2, 3, 4), (5, 6, 7, 8), (12, 13, 14, 15)
WEIGHTS = (*INPUT_WEIGHTS, *STATE_WEIGHTS)

SLOTS = 24
_SLOTS_BEFORE_LAYER_NORM = 20  # Older converters end the list here.
_VARIANTS = {
    "peephole connections": (9, 10, 11),
    "a projection": (16, 17),
    "layer normalization": (20, 21, 22, 23),
}


@dataclass(frozen=True, kw_only=True)
class LSTMParams:
    time_major: bool = explained("Whether the input is (time, batch, ...), not (batch, time, ...)")
    batch_size: int = explained("The sequences in one call, each with a state of its own")
    time_steps: int = explained("The steps in a sequence")
    input_size: int = explained("The features of one step")
    units: int = explained("The length of the hidden state, which each step outputs")
    cell_clip: float = explained("The cell state stays within this distance of 0; 0 is no bound")


def _product(x: Array, matrix: Array) -> Array:
    """As one matrix product, which is much faster than one for each step."""
    return np.reshape(x.reshape(-1, x.shape[-1]) @ matrix, (*x.shape[:-1], -1))


class SequenceLSTM(Kernel):
    """The plain LSTM with four gates, the only kind that TFLite Micro has."""

    state_slots = (HIDDEN_STATE, CELL_STATE)
    takes_state_per_sample = True
    trainable = Trainable(weights=WEIGHTS, bias=BIASES)
    is_hybrid = False  # Float values, with int8 weights.

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if len(node.inputs) not in (_SLOTS_BEFORE_LAYER_NORM, SLOTS):
            raise ToolkitError(f"it cannot take {counted(len(node.inputs), 'input')}")
        self._refuse_variants()
        self._expect_types()
        source, units = node.input(axes=3), node.input(INPUT_WEIGHTS[0], axes=2).shape[0]
        if not source.size or not units:
            raise ToolkitError("its input or its weights are empty")
        time_major = bool(node.option("time_major", False))
        first, second, features = source.shape
        time, batch = (first, second) if time_major else (second, first)
        self.shapes: dict[int, Shape] = {
            **dict.fromkeys(INPUT_WEIGHTS, (units, features)),
            **dict.fromkeys(STATE_WEIGHTS, (units, units)),
            **dict.fromkeys(BIASES, (units,)),
            **dict.fromkeys(self.state_slots, (batch, units)),
        }
        self._validate_operands()
        node.expect_output((first, second, units))
        self.params = LSTMParams(
            time_major=time_major,
            batch_size=batch,
            time_steps=time,
            input_size=features,
            units=units,
            cell_clip=max(0.0, node.option("cell_clip", 0.0)),
        )
        self.macs = batch * time * len(BIASES) * units * (features + units)

    def _refuse_variants(self) -> None:
        node = self.node
        found = [name for name, slots in _VARIANTS.items() if any(map(node.optional_input, slots))]
        if node.optional_input(INPUT_WEIGHTS[0]) is None:
            found.append("coupled input and forget gates (CIFG)")
        if (activation := node.option("fused_activation_function", "NONE")) != "TANH":
            found.append(f"the activation {activation}")
        if found:
            raise UnsupportedError(f"neither micro runtime has an LSTM with {found[0]}")

    def _validate_operands(self) -> None:
        for slot, shape in self.shapes.items():
            tensor = self.node.input(slot)
            if [n for n in tensor.shape if n != 1] != [n for n in shape if n != 1]:
                declared = shape_text(tensor.shape)
                raise ToolkitError(f"{tensor} is {declared}, not {shape_text(shape)}")
        hidden, cell = map(self.node.input, self.state_slots)
        for state in (hidden, cell):
            if not state.is_variable:
                raise UnsupportedError(f"its state, {state}, is not a variable")
        if hidden.index == cell.index:
            raise ToolkitError(f"{hidden} cannot hold both of its states")

    def _expect_types(self) -> None:
        raise NotImplementedError

    def weight_scale(self, slot: int) -> float:
        scale, zero_point = scale_and_zero_point(self.node.input(slot))
        if zero_point:
            raise UnsupportedError(f"its weights, {self.node.input(slot)}, need the zero point 0")
        return scale

    def by_time(self, values: Array, rows: int) -> Array:
        """An input or output as (steps, rows, ...), with a row for each state that is kept.

        Consecutive calls share their states, and so are one long sequence.
        """
        params = self.params
        values = values.reshape(-1, *self.node.input().shape[:2], values.shape[-1])
        values = values if params.time_major else values.swapaxes(1, 2)
        values = values if rows == params.batch_size else values.swapaxes(0, 1)
        return values.reshape(-1, rows, values.shape[-1])

    def by_sample(self, values: Array) -> Array:
        """The reverse of `by_time`."""
        params, (_, rows, size) = self.params, values.shape
        if rows == params.batch_size:
            values = values.reshape(-1, params.time_steps, rows, size)
        else:
            values = values.reshape(params.time_steps, -1, params.batch_size, size).swapaxes(0, 1)
        return values if params.time_major else values.swapaxes(1, 2)

    def started(self, inputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The input by time, and the two states as (rows, units)."""
        x, *states = (inputs[slot] for slot in (INPUT, *self.state_slots))
        if len(states[0]) > 1:
            x, *states = same_samples([x, *states])
        hidden, cell = (state.reshape(-1, self.params.units) for state in states)
        return self.by_time(x, len(hidden)), hidden, cell

    def finished(self, outputs: Array, cell: Array) -> list[Array]:
        """What `forward` returns, from the outputs by time and the last cell state."""
        states = (s.reshape(-1, *self.shapes[CELL_STATE]) for s in (outputs[-1], cell))
        return [self.by_sample(outputs), *states]

    def stacked(self, inputs: Sequence[Array], slots: Sequence[int]) -> Array:
        """The four gates' weights or biases, one below the other."""
        if any(len(inputs[slot]) > 1 for slot in slots):
            raise UnsupportedError("its weights differ between samples; run them one at a time")
        return np.concatenate([inputs[slot].reshape(self.shapes[slot]) for slot in slots])


@implements("UNIDIRECTIONAL_SEQUENCE_LSTM", np.float32)
class LSTM(SequenceLSTM):
    """The backward pass keeps only each step's two states, and computes the gates again."""

    def _expect_types(self) -> None:
        node = self.node
        for slot, tensor in enumerate(node.inputs):
            expect_type(tensor, np.float32, *[np.int8] * (slot in WEIGHTS))
        expect_type(node.output, np.float32)
        self._scales = {
            slot: self.weight_scale(slot) for slot in WEIGHTS if node.input(slot).dtype == np.int8
        }
        self.is_hybrid = bool(self._scales)

    @property
    def has_backward(self) -> bool:
        return not self.is_hybrid

    def _operands(self, inputs: Sequence[Array]) -> list[Array]:
        """The input's weights, the state's, and the biases."""
        real = [*inputs]
        for slot, scale in self._scales.items():
            real[slot] = inputs[slot] * np.float32(scale)
        return [self.stacked(real, slots) for slots in (INPUT_WEIGHTS, STATE_WEIGHTS, BIASES)]

    def _gates(self, sums: Array) -> list[Array]:
        units = self.params.units
        squashed = 0.5 + 0.5 * np.tanh(0.5 * sums)  # The logistic function, without overflow.
        gates = [squashed[..., n * units : (n + 1) * units] for n in range(len(BIASES))]
        gates[2] = np.tanh(sums[..., 2 * units : 3 * units])
        return gates

    def forward(self, *inputs: Any) -> list[Array]:
        return self.record(*inputs)[0]

    def record(self, *inputs: Any) -> tuple[list[Array], tuple[Array, Array]]:
        """The memo has the first hidden state, and the cell state before and after each step."""
        x, hidden, cell = self.started(inputs)
        input_weights, state_weights, biases = self._operands(inputs)
        driven = _product(x, input_weights.T) + biases
        dtype = np.result_type(driven, state_weights, hidden, cell)
        hiddens, cells = (np.empty((len(x) + 1, *cell.shape), dtype) for _ in range(2))
        hiddens[0], cells[0], bound = hidden, cell, self.params.cell_clip
        for step, from_input in enumerate(driven):
            admit, keep, candidate, show = self._gates(from_input + hiddens[step] @ state_weights.T)
            cell = keep * cells[step] + admit * candidate
            cells[step + 1] = np.minimum(np.maximum(cell, -bound), bound) if bound else cell
            hiddens[step + 1] = show * np.tanh(cells[step + 1])
        return self.finished(hiddens[1:], cells[-1]), (hidden, cells)

    def backward_reads(self, wanted: Set[int]) -> Reads:
        inputs = (INPUT, *WEIGHTS, *BIASES)
        return Reads(inputs, output=True, memo_bytes=self.node.output.size_bytes)

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        (first_hidden, cells), units = saved.memo, self.params.units
        x, *sequences = same_samples([saved.inputs[INPUT], saved.output, dy])
        x = self.by_time(x, len(first_hidden))
        y, dy = (self.by_time(s.reshape(-1, units), len(first_hidden)) for s in sequences)
        before = np.concatenate([first_hidden[None], y[:-1]])
        input_weights, state_weights, biases = self._operands(saved.inputs)
        sums = _product(x, input_weights.T) + _product(before, state_weights.T) + biases
        d_sums = self._through_time(dy, self._gates(sums), cells, state_weights)
        if INPUT in wanted:
            yield INPUT, self.by_sample(_product(d_sums, input_weights))
        rows = d_sums.reshape(-1, len(biases))
        for slots, source in ((INPUT_WEIGHTS, x), (STATE_WEIGHTS, before), (BIASES, None)):
            if not wanted.isdisjoint(slots):
                total = rows.sum(0) if source is None else rows.T @ source.reshape(len(rows), -1)
                by_gate = zip(slots, np.split(total, len(slots)), strict=True)
                yield from ((slot, gradient) for slot, gradient in by_gate if slot in wanted)

    def _through_time(self, dy: Array, gates: list[Array], cells: Array, weights: Array) -> Array:
        """The gradients of the gates' sums, at every step."""
        admit, keep, candidate, show = gates
        squashed = np.tanh(cells[1:])
        is_unclipped = np.abs(cells[1:]) < (self.params.cell_clip or np.inf)
        hidden_by_cell = show * (1 - squashed**2)
        # First the slope of the cell state by each sum; for the output gate, the hidden state's.
        slopes = (
            candidate * admit * (1 - admit),
            cells[:-1] * keep * (1 - keep),
            admit * (1 - candidate**2),
            squashed * show * (1 - show),
        )
        d_sums, from_next, d_cell = np.stack(slopes, axis=2), 0, 0
        for step in reversed(range(len(dy))):
            d_hidden = dy[step] + from_next
            d_cell = (d_cell + d_hidden * hidden_by_cell[step]) * is_unclipped[step]
            d_sums[step, :, :3] *= d_cell[:, None]
            d_sums[step, :, 3] *= d_hidden
            from_next, d_cell = d_sums[step].reshape(len(d_cell), -1) @ weights, d_cell * keep[step]
        return d_sums.reshape(*dy.shape[:2], -1)
