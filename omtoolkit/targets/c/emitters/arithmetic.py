"""ADD, SUB, MUL and PRELU in int8, with broadcasting."""

from collections.abc import Sequence
from typing import Any

from omtoolkit.runtime.ops import arithmetic, rectifiers
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.walks import broadcast_strides, walk
from omtoolkit.targets.c.routines import call


@emits(arithmetic.QuantizedSum, arithmetic.QuantizedMul)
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
        yield call("combine_i8", *records, self.opcode, site.input(0), site.input(1), site.output())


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
