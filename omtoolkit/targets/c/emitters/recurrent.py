"""The sequence LSTM, and what the loops of Keras's LSTM and GRU count with."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime.ops import arithmetic, comparison, lstm
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Code, Table
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call

_SYMBOLS = {
    **{"LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="},
    **{"EQUAL": "==", "NOT_EQUAL": "!=", "LOGICAL_AND": "&&", "LOGICAL_OR": "||"},
}


@emits(lstm.LSTM)
class LSTM(Emitter):
    @property
    def data_slots(self) -> Sequence[int]:
        return (lstm.INPUT, *self.kernel.state_slots)

    @property
    def constant_slots(self) -> Sequence[int]:
        return (*lstm.INPUT_WEIGHTS, *lstm.STATE_WEIGHTS, *lstm.BIASES)

    def forward(self, site: Site) -> Statements:
        params = self.kernel.params

        def by_unit(name: str, slots: Sequence[int]) -> Table:
            gates = [site.values(slot).reshape(params.units, -1) for slot in slots]
            return site.table(name, np.stack(gates, axis=1))

        fields = {
            "sequences": params.batch_size,
            "steps": params.time_steps,
            "features": params.input_size,
            "units": params.units,
            "sequence_stride": 1 if params.time_major else params.time_steps,
            "step_stride": params.batch_size if params.time_major else 1,
            "cell_clip": params.cell_clip or math.inf,
            "input_weights": by_unit("input_weights", lstm.INPUT_WEIGHTS),
            "hidden_weights": by_unit("hidden_weights", lstm.STATE_WEIGHTS),
            "biases": by_unit("biases", lstm.BIASES),
        }
        inputs = map(site.input, self.data_slots)
        yield call("lstm_f32", site.record("lstm_params", fields), *inputs, site.output())


@emits(arithmetic.Int32Add, comparison.Comparison, comparison.Logical)
class Counting(Emitter):
    types = ("int32", "bool")

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if self.node.output.size > 1:
            raise UnsupportedError("has this operator only for a loop's single numbers")

    @property
    def data_slots(self) -> Sequence[int]:
        return (0, 1)

    def forward(self, site: Site) -> Statements:
        opcode, is_bool = self.node.operator.opcode, self.node.input().dtype == bool
        places = map(site.input, (0, 1))
        a, b = (Code("*({})", x) if is_bool else call("load_i32", x) for x in places)
        if opcode == "ADD":
            yield call("store_i32", site.output(), Code("(uint32_t){} + (uint32_t){}", a, b))
        else:
            yield call("store_bool", site.output(), Code("{} {} {}", a, _SYMBOLS[opcode], b))
