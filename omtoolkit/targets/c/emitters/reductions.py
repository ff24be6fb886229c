"""SUM, MEAN and REDUCE_MAX."""

from collections.abc import Set
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.ops import reduction
from omtoolkit.runtime.ops.base.unary import every_value
from omtoolkit.targets.c.code import Record
from omtoolkit.targets.c.emitters.base import (
    Emitter,
    Site,
    Statements,
    emits,
    require_constant_settings,
    winners_bytes,
)
from omtoolkit.targets.c.emitters.formulas import GradientFormula
from omtoolkit.targets.c.emitters.walks import dense_strides, walk
from omtoolkit.targets.c.routines import call


class Reduction(Emitter):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        require_constant_settings(kernel)
        self.length: int = kernel.params.axis_length
        strides = dense_strides(kernel.shape)

        def over(is_reduced: bool) -> dict[str, Any]:
            lengths = [
                length if (axis in kernel.params.axes) == is_reduced else 1
                for axis, length in enumerate(kernel.shape)
            ]
            return walk(lengths, strides, [0] * len(strides))

        self._fields = {"kept": over(False), "reduced": over(True)}

    def record(self, site: Site) -> Record:
        return site.record("reduce_params", self._fields)


@emits(reduction.Sum, reduction.Mean)
class Sum(Reduction, GradientFormula):
    @property
    def divisor(self) -> float:
        return float(self.length) if self.kernel.averages else 1.0

    def forward(self, site: Site) -> Statements:
        if not self.is_int8:
            yield call("sum_f32", self.record(site), site.input(), self.divisor, site.output())
            return
        params = self.kernel.params
        fields = {
            "biases": site.table(
                "bias", np.array([-params.input_zero_point * self.length], np.int32)
            ),
            "multipliers": site.table("multiplier", np.array([params.output_multiplier], np.int32)),
            "shifts": site.table("shift", np.array([params.output_shift], np.int8)),
            "per_channel": False,
            "range": (params.output_zero_point, -128, 127),
        }
        output = site.record("requantization", fields)
        yield call("sum_i8", self.record(site), site.input(), output, site.output())


@emits(reduction.ReduceMax)
class ReduceMax(Reduction):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.winners_bytes = winners_bytes(self.node.output.size, self.length)

    def reads(self, wanted: Set[int]) -> Reads:
        return Reads()  # The winners stand in for the input.

    def forward(self, site: Site) -> Statements:
        source, output = self.node.input(), self.node.output
        if not self.is_int8:
            yield call(
                "reduce_max_f32", self.record(site), site.input(), site.winners, site.output()
            )
            return
        yield call("reduce_max_i8", self.record(site), site.input(), site.output())
        if source.quantization != output.quantization:
            every_row = every_value(source).astype(np.int8)[:, None]
            table = site.table("table", self.kernel.quantized(self.kernel.params, every_row))
            yield call("look_up", table, site.output(), output.size, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        yield call("reduce_max_gradient", self.record(site), site.dy(), site.winners, site.dx())
