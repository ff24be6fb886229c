"""ADD, SUB, MUL and PRELU, with broadcasting."""

from collections.abc import Sequence, Set
from typing import Any

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.ops import arithmetic, rectifiers
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.emitters.base import Emitter, Site, emits
from omtoolkit.targets.c.emitters.walks import broadcast_strides, dense_strides, walk


class Binary(Emitter):
    in_place = True

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.opcode = self.node.operator.opcode
        self.strides = [broadcast_strides(shape) for shape in kernel.aligned_shapes]
        self.walk = walk(kernel.shape, *self.strides)

    @property
    def data_slots(self) -> Sequence[int]:
        return (0, 1)

    def forward(self, site: Site) -> None:
        operands = (self.opcode, site.input(0), site.input(1))
        walk_record = site.record("walk_params", self.walk)
        site.call("combine_f32", walk_record, *operands, *self.bounds, site.output())


@emits(arithmetic.Differentiable)
class Arithmetic(Binary):
    def backward(self, site: Site, wanted: Set[int]) -> None:
        # A gradient that takes the place of dy must wait until the other has read that.
        for slot in sorted(wanted, key=site.is_in_place):
            sign = -1.0 if self.opcode == "SUB" and slot else 1.0
            if self.opcode == "MUL":
                arguments = (slot, site.dy(), site.input(1 - slot), site.is_in_place(slot))
                walk_record = site.record("walk_params", self.walk)
                site.call("product_gradient", walk_record, *arguments, site.dx(slot))
            elif not site.is_in_place(slot):
                shape = self.kernel.shape
                summing = site.record(
                    "walk_params", walk(shape, dense_strides(shape), self.strides[slot])
                )
                site.call("accumulate", summing, site.dy(), sign, site.dx(slot))
            elif sign < 0:
                site.call("negate", site.dy(), self.node.output.size)


@emits(rectifiers.Prelu)
class Prelu(Binary):
    def reads(self, wanted: Set[int]) -> Reads:
        if 1 in wanted or self.node.input().size != self.node.output.size:
            raise UnsupportedError("has its gradient only for fixed slopes, no more than inputs")
        return super().reads(wanted)

    def backward(self, site: Site, wanted: Set[int]) -> None:
        walk_record = site.record("walk_params", self.walk)
        site.call("prelu_gradient", walk_record, site.input(1), site.signs, site.dy())
        self.pass_on(site)


@emits(arithmetic.QuantizedSum, arithmetic.QuantizedMul)
class QuantizedArithmetic(Binary):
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

    def forward(self, site: Site) -> None:
        records = (
            site.record("walk_params", self.walk),
            site.record("combine_params", self.fields()),
        )
        site.call("combine_i8", *records, self.opcode, site.input(0), site.input(1), site.output())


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
