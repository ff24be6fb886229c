"""SVDF."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops import recurrent
from omtoolkit.runtime.ops.base import fused
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call

INPUT, FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, MEMORY = range(5)
_AFTERWARDS = {"TANH": "take_tanh", "SIGN_BIT": "take_sign_bit"}


@emits(recurrent.SVDF)
class SVDF(Emitter):
    types = ("float32", "int8", "int16")

    @property
    def data_slots(self) -> Sequence[int]:
        return (INPUT, MEMORY)

    @property
    def constant_slots(self) -> Sequence[int]:
        return [s for s in (FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS) if self.node.optional_input(s)]

    def forward(self, site: Site) -> Statements:
        params, (rows, features) = self.kernel.params, self.node.input().shape
        units = params.num_filters // params.rank
        by_feature = site.values(FEATURE_WEIGHTS).reshape(params.num_filters, features)
        by_feature = np.pad(by_feature, ((0, -params.num_filters % 4), (0, 0)))
        biases = site.values(BIAS).ravel() if BIAS in self.constant_slots else np.zeros(units, "f")
        fields = {
            **{"rows": rows, "features": features, "units": units},
            **{"rank": params.rank, "memory": params.memory_size},
            "feature_weights": site.table("feature_weights", by_feature),
            "time_weights": site.table("time_weights", site.values(TIME_WEIGHTS)),
        }
        places = (site.input(), site.input(MEMORY), site.output())
        if self.is_int8:
            fields |= self._int8_fields(site, by_feature, biases)
            yield call("svdf_i8", site.record("svdf_i8_params", fields), *places)
            return
        afterwards = _AFTERWARDS.get(params.activation)
        low, high = (-math.inf, math.inf) if afterwards else fused.float_bounds(self.node)
        fields |= {"biases": site.table("biases", biases), "low": low, "high": high}
        yield call("svdf_f32", site.record("svdf_params", fields), *places)
        if afterwards:
            yield call(afterwards, site.output(), self.node.output.size)

    def _int8_fields(self, site: Site, by_feature: Array, biases: Array) -> dict[str, Any]:
        params = self.kernel.params

        def folded(name: str, start: Any, zero_point: int, weights: Array) -> Any:
            sums = start - zero_point * weights.sum(axis=1, dtype=int)
            return site.table(name, quant.wrap_int32(sums).astype(np.int32))

        by_time = site.values(TIME_WEIGHTS).reshape(len(biases), -1)
        return {
            "is_wide": by_time.dtype == np.int16,
            "feature_biases": folded("feature_biases", 0, params.input_zero_point, by_feature),
            "biases": folded("biases", biases, params.activation_state_zero_point, by_time),
            "to_memory": (params.effective_scale_1_a, params.effective_scale_1_b),
            "to_output": (params.effective_scale_2_a, params.effective_scale_2_b),
            "memory_zero_point": params.activation_state_zero_point,
            "range": (params.output_zero_point, -128, 127),
        }
