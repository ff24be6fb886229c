"""UNIDIRECTIONAL_SEQUENCE_LSTM with int8 values and weights and an int16 cell, as in TFLite Micro.

A gate's sum has 12 bits after the point, and the gate itself has 15.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, expect_type, implements
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.settings import scale_and_zero_point
from omtoolkit.runtime.ops.lstm import (
    BIASES,
    CELL_STATE,
    HIDDEN_STATE,
    INPUT,
    INPUT_WEIGHTS,
    STATE_WEIGHTS,
    WEIGHTS,
    SequenceLSTM,
)
from omtoolkit.runtime.support.errors import UnsupportedError

_SUM_BITS, _GATE_BITS = 12, 15
_MOST_SHIFT = 14  # Beyond that, TFLite Micro's tanh of the cell state overflows.
_INT16 = np.iinfo(np.int16)

Multiplier = tuple[int, int]  # A fraction of 2^31, and a shift.


@cache
def logistic_table() -> Array:
    """The logistic function at 0, 1/24, 2/24 and so on, as fractions of 2^16.

    Each point is raised by half of what a straight line to its neighbour falls short of the curve.
    """
    curve = 2**16 / (1 + np.exp(-np.arange(-1, 257) / 24))
    table = np.rint(curve[1:-1] - np.diff(curve, 2) / 16).astype(np.uint16)
    table[-1] = 2**16 - 1
    return table


def _interpolated(magnitudes: Array, bits: int, beyond: int) -> Array:
    """With `bits` more after the point than the table has, in the argument and in the result."""
    table, points = logistic_table().astype(np.int64), np.minimum(magnitudes >> bits, 254)
    between = (table[points] << bits) + (magnitudes % 2**bits) * np.diff(table)[points]
    return np.where(magnitudes >> bits > 254, beyond, between)


@cache
def _logistics() -> Array:
    """For every int16, which serves as the index."""
    x = 3 * np.arange(2**16).astype(np.int16).astype(np.int64)
    upper = (_interpolated(np.abs(x), 9, _INT16.max << 10) + 2**9) >> 10
    return np.where(x < 0, 2**15 - upper, upper)


@cache
def _tanhs(shift: int) -> Array:
    """Likewise, where the argument has `shift` fewer bits after the point than a gate's sum."""
    x = 3 * np.arange(2**16).astype(np.int16).astype(np.int64)
    x = x << shift if shift >= 0 else (x + (1 << -shift >> 1)) >> -shift
    upper = (_interpolated(np.abs(x), 8, 2**24 - 2**8) - 2**23 + 2**7) >> 8
    return np.where(x < 0, -upper, upper)


def _saturated(values: Array, low: int = _INT16.min, high: int = _INT16.max) -> Array:
    return np.asarray(np.minimum(np.maximum(values, low), high))


@implements("UNIDIRECTIONAL_SEQUENCE_LSTM", np.int8)
class Int8LSTM(SequenceLSTM):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        input_scale, self.input_zero_point = scale_and_zero_point(node.input())
        hidden_scale, self.hidden_zero_point = scale_and_zero_point(node.input(HIDDEN_STATE))
        cell_scale, _ = scale_and_zero_point(node.input(CELL_STATE))
        self.from_input = self._to_sums(input_scale, INPUT_WEIGHTS)
        self.from_hidden = self._to_sums(hidden_scale, STATE_WEIGHTS)
        # For the three products of a step: a gate with the cell state, or two gates.
        self.kept = quant.quantize_multiplier(2**-_GATE_BITS)
        self.admitted = quant.quantize_multiplier(4**-_GATE_BITS / cell_scale)
        self.shown = quant.quantize_multiplier(4**-_GATE_BITS / hidden_scale)
        self.cell_shift = round(math.log2(cell_scale)) + _SUM_BITS
        if abs(self.cell_shift) > _MOST_SHIFT:
            raise UnsupportedError(f"its cell state's scale, {cell_scale:g}, is out of range")
        bound = int(min(self.params.cell_clip / cell_scale, _INT16.max))
        self.cell_bounds = (-bound, bound) if self.params.cell_clip else (_INT16.min, _INT16.max)

    def _expect_types(self) -> None:
        types = {np.int8: (INPUT, HIDDEN_STATE, *WEIGHTS), np.int16: [CELL_STATE], np.int32: BIASES}
        for dtype, slots in types.items():
            for slot in slots:
                expect_type(self.node.input(slot), dtype)
        expect_type(self.node.output, np.int8)

    def _to_sums(self, scale: float, slots: Sequence[int]) -> list[Multiplier]:
        return [
            quant.quantize_multiplier(
                quant.product_multiplier(scale, weight_scale, 2**-_SUM_BITS, in_double=True)
            )
            for weight_scale in map(self.weight_scale, slots)
        ]

    def scaled_biases(self) -> Iterator[Tensor]:
        """With their true scales, which no runtime reads from the file."""
        source = self.node.input()
        for weights, slot in zip(INPUT_WEIGHTS, BIASES, strict=True):
            scales = (source.scale * self.weight_scale(weights),)
            pairs = replace(source.required_quantization(), scales=scales, zero_points=(0,))
            yield replace(self.node.input(slot), quantization=pairs)

    def forward(self, *inputs: Any) -> list[Array]:
        x, hidden, cell = self.started(inputs)
        rescale, units = self.node.arithmetic.rescale, self.params.units
        input_weights, state_weights, biases = (
            self.stacked(inputs, slots).T.astype(float)
            for slots in (INPUT_WEIGHTS, STATE_WEIGHTS, BIASES)
        )
        from_input, from_hidden = (
            np.repeat(pairs, units, axis=0).T for pairs in (self.from_input, self.from_hidden)
        )
        centred = np.subtract(x, self.input_zero_point, dtype=float).reshape(-1, x.shape[-1])
        driven = _saturated(
            rescale(quant.wrap_int32(centred @ input_weights + biases), *from_input)
        )
        outputs = np.empty((len(x), *hidden.shape), np.int8)
        for step, part in enumerate(driven.reshape(*x.shape[:2], -1)):
            recalled = np.subtract(hidden, self.hidden_zero_point, dtype=float) @ state_weights
            sums = _saturated(part + _saturated(rescale(recalled, *from_hidden)))
            outputs[step], cell = self._step(sums.reshape(-1, 4, units).swapaxes(0, 1), cell)
            hidden = outputs[step]
        return self.finished(outputs, cell.astype(np.int16))

    def _step(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        """The next hidden state and cell state, from the sums by gate."""
        rescale = self.node.arithmetic.rescale
        admit, keep, _, show = _logistics()[sums]
        kept = _saturated(rescale(keep * cell, *self.kept))
        admitted = _saturated(rescale(admit * _tanhs(0)[sums[2]], *self.admitted))
        cell = _saturated(kept + admitted, *self.cell_bounds)
        shown = rescale(show * _tanhs(self.cell_shift)[cell], *self.shown)
        return _saturated(shown + self.hidden_zero_point, -128, 127), cell
