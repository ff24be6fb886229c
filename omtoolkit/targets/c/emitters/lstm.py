"""UNIDIRECTIONAL_SEQUENCE_LSTM."""

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.ops import lstm, lstm_int8
from omtoolkit.runtime.ops.lstm import BIASES, INPUT, INPUT_WEIGHTS, STATE_WEIGHTS, WEIGHTS
from omtoolkit.targets.c.code import Call, Record
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call


class SequenceLSTM(Emitter):
    types = ("float32", "int8", "int16")

    @property
    def data_slots(self) -> Sequence[int]:
        return (INPUT, *self.kernel.state_slots)

    @property
    def constant_slots(self) -> Sequence[int]:
        return (*WEIGHTS, *BIASES)

    def sizes(self) -> dict[str, Any]:
        params = self.kernel.params
        return {
            "sequences": params.batch_size,
            "steps": params.time_steps,
            "features": params.input_size,
            "units": params.units,
            "sequence_stride": 1 if params.time_major else params.time_steps,
            "step_stride": params.batch_size if params.time_major else 1,
        }


@emits(lstm.LSTM)
class LSTM(SequenceLSTM):
    def _record(self, site: Site) -> Record:
        cell_clip = self.kernel.params.cell_clip or math.inf
        return site.record("lstm_params", self.sizes() | {"cell_clip": cell_clip})

    def _weights(self, site: Site, slot: int) -> Call:
        (whole,) = site.rows(slot, range(self.kernel.params.units), 0)
        return whole.weights

    def _operands(self, site: Site) -> Iterator[Call]:
        for slots in (INPUT_WEIGHTS, STATE_WEIGHTS):
            yield call("gates", *(self._weights(site, slot) for slot in slots))
        yield call("gates", *(call("real_weights", site.input(slot)) for slot in BIASES))

    def forward(self, site: Site) -> Statements:
        x, *states = map(site.input, self.data_slots)
        operands = self._operands(site)
        yield call("lstm_f32", self._record(site), x, *operands, *states, site.memo, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        def gradient(slot: int) -> Any:
            return site.dx(slot) if slot in wanted else None

        read = (site.input(), site.output(), *self._operands(site), site.memo, site.dy())
        groups = (INPUT_WEIGHTS, STATE_WEIGHTS, BIASES)
        sums = (call("gate_sums", *map(gradient, slots)) for slots in groups)
        yield call("lstm_gradients", self._record(site), *read, gradient(INPUT), *sums)


@emits(lstm_int8.Int8LSTM)
class Int8LSTM(SequenceLSTM):
    def forward(self, site: Site) -> Statements:
        kernel = self.kernel
        biases = np.stack([site.values(slot).ravel() for slot in BIASES], axis=1)

        def part(name: str, slots: Sequence[int], start: Any, zero_point: int) -> dict[str, Any]:
            gates = [site.values(slot).reshape(kernel.shapes[slot]) for slot in slots]
            weights = np.stack(gates, axis=1)
            folded = quant.wrap_int32(start - zero_point * weights.sum(axis=2, dtype=int))
            multipliers, shifts = zip(*getattr(kernel, f"from_{name}"), strict=True)
            return {
                "weights": site.table(f"{name}_weights", weights),
                "biases": site.table(f"{name}_biases", folded.astype(np.int32)),
                "multipliers": multipliers,
                "shifts": shifts,
            }

        fields = self.sizes() | {
            "from_input": part("input", INPUT_WEIGHTS, biases, kernel.input_zero_point),
            "from_hidden": part("hidden", STATE_WEIGHTS, 0, kernel.hidden_zero_point),
            "logistics": site.table("logistics", lstm_int8.logistic_table()),
            "admitted": kernel.admitted,
            "shown": kernel.shown,
            "cell_shift": kernel.cell_shift,
            "cell_low": kernel.cell_bounds[0],
            "cell_high": kernel.cell_bounds[1],
            "hidden_zero_point": kernel.hidden_zero_point,
        }
        inputs = map(site.input, self.data_slots)
        yield call("lstm_i8", site.record("lstm_i8_params", fields), *inputs, site.output())
