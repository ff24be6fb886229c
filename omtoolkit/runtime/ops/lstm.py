"""UNIDIRECTIONAL_SEQUENCE_LSTM, which runs a sequence in one call and remembers between calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Kernel, Node, expect_type, explained, implements
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

INPUT, HIDDEN_STATE, CELL_STATE = 0, 18, 19
# A slot for each gate: input, forget, cell, output.
INPUT_WEIGHTS, STATE_WEIGHTS, BIASES = (1, 2, 3, 4), (5, 6, 7, 8), (12, 13, 14, 15)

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


def _logistic(x: Array) -> Array:
    """In a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _gates_stacked(inputs: Sequence[Array], slots: Sequence[int], *shape: int) -> Array:
    if any(len(inputs[slot]) > 1 for slot in slots):
        raise UnsupportedError("its weights differ between samples; run them one at a time")
    return np.concatenate([inputs[slot].reshape(shape) for slot in slots])


@implements("UNIDIRECTIONAL_SEQUENCE_LSTM", np.float32)
class LSTM(Kernel):
    """The plain LSTM with four gates, the only kind that TFLite Micro has.

    Samples count as consecutive calls: each starts from the states that the one before left.
    """

    state_slots = (HIDDEN_STATE, CELL_STATE)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if len(node.inputs) not in (_SLOTS_BEFORE_LAYER_NORM, SLOTS):
            raise ToolkitError(f"it cannot take {counted(len(node.inputs), 'input')}")
        self._refuse_variants()
        for tensor in (*node.inputs, node.output):
            expect_type(tensor, np.float32)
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

    def forward(self, *inputs: Any) -> tuple[Array, Array, Array]:
        params, units = self.params, self.params.units
        x = inputs[INPUT] if params.time_major else inputs[INPUT].swapaxes(1, 2)
        input_weights = _gates_stacked(inputs, INPUT_WEIGHTS, units, params.input_size)
        state_weights = _gates_stacked(inputs, STATE_WEIGHTS, units, units)
        driven = x.reshape(-1, params.input_size) @ input_weights.T
        driven += _gates_stacked(inputs, BIASES, units)
        # The calls follow one another, so together they are one long sequence.
        steps = driven.reshape(-1, params.batch_size, len(state_weights))
        hidden, cell = (inputs[slot].reshape(params.batch_size, units) for slot in self.state_slots)
        outputs = np.empty((len(steps), params.batch_size, units), driven.dtype)
        for position, from_input in enumerate(steps):
            hidden, cell = self._step(from_input + hidden @ state_weights.T, cell)
            outputs[position] = hidden
        outputs = outputs.reshape(*x.shape[:3], units)
        return outputs if params.time_major else outputs.swapaxes(1, 2), hidden[None], cell[None]

    def _step(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        """The next hidden state and cell state, from the sums of all gates."""
        by_gate = sums.reshape(len(sums), -1, self.params.units).swapaxes(0, 1)
        input_gate, forget_gate, _, output_gate = _logistic(by_gate)
        cell = forget_gate * cell + input_gate * np.tanh(by_gate[2])
        if bound := self.params.cell_clip:
            cell = cell.clip(-bound, bound)
        return output_gate * np.tanh(cell), cell
