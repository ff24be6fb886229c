"""Reductions, ARG_MAX and ARG_MIN, and CUMSUM."""

from collections.abc import Container, Set
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops import reduction
from omtoolkit.runtime.ops.base.unary import every_value
from omtoolkit.targets.c.emitters.base import (
    Emitter,
    Site,
    Statements,
    emits,
    require_constant_settings,
    winners_bytes,
)
from omtoolkit.targets.c.emitters.conversions import integer_type
from omtoolkit.targets.c.emitters.formulas import WholeFormula
from omtoolkit.targets.c.emitters.walks import dense_strides, walk
from omtoolkit.targets.c.routines import call


def _reduce_fields(shape: Shape, axes: Container[int]) -> dict[str, Any]:
    def over(is_reduced: bool) -> dict[str, Any]:
        lengths = [n if (axis in axes) == is_reduced else 1 for axis, n in enumerate(shape)]
        return walk(lengths, dense_strides(shape), [0] * len(shape))

    return {"kept": over(False), "reduced": over(True)}


@emits(reduction.ReduceProd, reduction.ReduceAny, reduction.ReduceAll)
class Reduction(WholeFormula):
    types: ClassVar[tuple[str, ...]] = ("float32", "int32", "bool")
    in_place = False

    def __init__(self, kernel: Any) -> None:
        require_constant_settings(kernel)
        super().__init__(kernel)
        self.length: int = kernel.params.axis_length
        self.fields = _reduce_fields(kernel.shape, kernel.params.axes)


@emits(reduction.Sum, reduction.Mean)
class Sum(Reduction):
    types = ("float32", "int8", "int32")

    @property
    def is_formula(self) -> bool:
        return not self.is_int8

    def forward(self, site: Site) -> Statements:
        if self.is_formula:
            yield from super().forward(site)
            return
        params = self.kernel.params
        fields = {
            "biases": site.table(
                "bias", np.array([-params.input_zero_point * self.length], np.int32)
            ),
            "multipliers": site.table("multiplier", np.array([params.output_multiplier], np.int32)),
            "shifts": site.table("shift", np.array([params.output_shift], np.int8)),
            "per_channel": False,
            "shrinks": False,
            "range": (params.output_zero_point, -128, 127),
        }
        output = site.record("requantization", fields)
        yield call(
            "sum_i8", site.record("reduce_params", self.fields), site.input(), output, site.output()
        )


@emits(reduction.ReduceMax, reduction.ReduceMin)
class ReduceMax(Reduction):
    types = ("float32", "int8", "int32")

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.winners_bytes = winners_bytes(self.node.output.size, self.length)

    @property
    def is_formula(self) -> bool:
        return self.node.output.type_name == "int32"

    def reads(self, wanted: Set[int]) -> Reads:
        return Reads()  # The winners stand in for the input.

    def forward(self, site: Site) -> Statements:
        if self.is_formula:
            yield from super().forward(site)
            return
        source, output = self.node.input(), self.node.output
        sign = -1 if isinstance(self.kernel, reduction.ReduceMin) else 1
        search = (site.record("reduce_params", self.fields), site.input(), sign)
        if not self.is_int8:
            yield call("reduce_max_f32", *search, site.winners, site.output())
            return
        yield call("reduce_max_i8", *search, site.output())
        if source.quantization != output.quantization:
            every_row = every_value(source).astype(np.int8)[:, None]
            table = site.table("table", self.kernel.quantized(self.kernel.params, every_row))
            yield call("look_up", table, site.output(), output.size, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        record = site.record("reduce_params", self.fields)
        yield call("reduce_max_gradient", record, site.dy(), site.winners, site.dx())


@emits(reduction.ArgExtreme)
class ArgExtreme(Emitter):
    types = ("float32", "int8", "int32", "int64")

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        require_constant_settings(kernel)
        self._fields = _reduce_fields(kernel.input.shape, [kernel.params.axis])

    def forward(self, site: Site) -> Statements:
        name = "arg_max_i8" if self.kernel.input.dtype == np.int8 else "arg_max_f32"
        sign = 1 if self.node.operator.opcode == "ARG_MAX" else -1
        record = site.record("reduce_params", self._fields)
        yield call(name, record, site.input(), sign, integer_type(self.node.output), site.output())


@emits(reduction.CumulativeSum)
class CumulativeSum(Emitter):
    types = ("float32", "int32")
    in_place = True

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        require_constant_settings(kernel)
        self._fields = _reduce_fields(kernel.input.shape, [kernel.params.axis])

    def forward(self, site: Site) -> Statements:
        params, record = self.kernel.params, site.record("reduce_params", self._fields)
        arguments = (record, site.input(), params.reverse, params.exclusive)
        if self.node.output.dtype == np.int32:
            yield call("running_sum_i32", *arguments, site.output())
        else:
            yield call("running_sum_f32", *arguments, False, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        params, record = self.kernel.params, site.record("reduce_params", self._fields)
        arguments = (record, site.dy(), not params.reverse, params.exclusive)
        yield call("running_sum_f32", *arguments, not site.is_in_place(0), site.dx())
