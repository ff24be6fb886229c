"""The sequence LSTM."""

import math
from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.ops import lstm
from omtoolkit.targets.c.code import Table
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call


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
