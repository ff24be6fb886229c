"""Arithmetic on two int8 tensors, and their comparison, with broadcasting."""

from collections.abc import Sequence
from typing import Any

from omtoolkit.runtime.ops import arithmetic, comparison, rectifiers
from omtoolkit.runtime.ops.base.terms import Term
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.formulas import WholeFormula
from omtoolkit.targets.c.emitters.walks import broadcast_strides, walk
from omtoolkit.targets.c.routines import call


@emits(arithmetic.QuantizedSum, arithmetic.QuantizedMul)
@emits(arithmetic.QuantizedSquaredDifference, arithmetic.QuantizedQuotient)
class QuantizedArithmetic(Emitter):
    in_place = True

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.opcode = self.node.operator.opcode
        self.walk = walk(kernel.shape, *map(broadcast_strides, kernel.aligned_shapes))

    @property
    def data_slots(self) -> Sequence[int]:
        return (0, 1)

    def fields(self) -> dict[str, Any]:
        params = self.kernel.params
        return {
            "zero_points": (-params.input1_offset, -params.input2_offset),
            "multipliers": (params.input1_multiplier or 0, params.input2_multiplier or 0),
            "output_multiplier": params.output_multiplier,
            "shifts": (params.input1_shift or 0, params.input2_shift or 0),
            "output_shift": params.output_shift,
            "range": (
                params.output_offset,
                params.quantized_activation_min,
                params.quantized_activation_max,
            ),
        }

    def forward(self, site: Site) -> Statements:
        records = (
            site.record("walk_params", self.walk),
            site.record("combine_params", self.fields()),
        )
        places = (site.input(0), site.input(1), site.output())
        if self.opcode == "DIV":
            yield call("divide_i8", *records, *places)
        else:
            yield call("combine_i8", *records, self.opcode, *places)


@emits(rectifiers.QuantizedPrelu)
class QuantizedPrelu(QuantizedArithmetic):
    def fields(self) -> dict[str, Any]:
        params = self.kernel.params
        return {
            "zero_points": (-params.input_offset, -params.alpha_offset),
            "multipliers": (params.positive_multiplier, 0),
            "output_multiplier": params.negative_multiplier,
            "shifts": (params.positive_shift, 0),
            "output_shift": params.negative_shift,
            "range": (params.output_offset, -128, 127),
        }


@emits(comparison.QuantizedComparison)
class QuantizedComparison(WholeFormula):
    def formula_of(self, kernel: Any) -> Term:
        params, (a, b) = kernel.params, kernel.leaves()
        sides = (
            (a + params.input1_offset, params.input1_multiplier, params.input1_shift),
            (b + params.input2_offset, params.input2_multiplier, params.input2_shift),
        )
        term: Term = kernel.formula(
            *(Term("rescale", steps * 2**params.left_shift, *scaling) for steps, *scaling in sides)
        )
        return term
