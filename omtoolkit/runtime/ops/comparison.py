"""Kernels that give or take truth values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.kernel import Fault, Node, Verdict, expect_type, explained, register
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import demands
from omtoolkit.runtime.ops.base.broadcast import (
    Binary,
    Broadcasting,
    QuantizedBinary,
    multiplier_fields,
    on_common_scale,
)
from omtoolkit.runtime.ops.base.unary import device_shape

_NUMBERS = (np.float32, np.int32, np.int64)
_PREDICATES: dict[str, np.ufunc] = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
}


@register("EQUAL", *_NUMBERS, host_only=(bool,))
@register("NOT_EQUAL", *_NUMBERS, host_only=(bool,))
@register("LESS", *_NUMBERS)
@register("LESS_EQUAL", *_NUMBERS)
@register("GREATER", *_NUMBERS)
@register("GREATER_EQUAL", *_NUMBERS)
class Comparison(Binary):
    def __init__(self, node: Node) -> None:
        super().__init__(node, bool)

    def compute(self, a: Array, b: Array) -> Array:
        return _PREDICATES[self.node.operator.opcode](a, b)

    def onert_faults(self) -> Iterator[Fault]:
        # The device goes by the sizes, so it does not broadcast a row against a column.
        if self.first.size == self.second.size:
            return self.flat_loop_faults()
        return self.nested_loop_faults()


@dataclass(frozen=True, kw_only=True)
class ComparisonParams:
    left_shift: int = explained("Fractional bits of the real values that are compared")
    input1_offset: int = explained("Added to the first input: minus its zero point")
    input1_multiplier: int = explained("The first input's scale, as a fraction of 2^31")
    input1_shift: int = explained("The power of two that goes with it; negative is right")
    input2_offset: int = explained("Added to the second input: minus its zero point")
    input2_multiplier: int = explained("The second input's scale, as a fraction of 2^31")
    input2_shift: int = explained("The power of two that goes with it; negative is right")


@register("EQUAL", host_only=(np.int8,))
@register("NOT_EQUAL", host_only=(np.int8,))
@register("LESS", np.int8, np.uint8, tflite_micro_lacks=(np.uint8,))
@register("LESS_EQUAL", host_only=(np.int8,))
@register("GREATER", host_only=(np.int8,))
@register("GREATER_EQUAL", host_only=(np.int8,))
class QuantizedComparison(Comparison, QuantizedBinary):
    """Both runtimes compare the real values rounded to 1/256, however fine the scales are."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = ComparisonParams(
            left_shift=8,
            input1_offset=-self.first.zero_point,
            input2_offset=-self.second.zero_point,
            **multiplier_fields(input1=self.first.scale, input2=self.second.scale),
        )

    def compute(self, a: Array, b: Array) -> Array:
        return super().compute(*on_common_scale(self.node.arithmetic, self.params, a, b))

    def onert_faults(self) -> Iterator[Fault]:
        yield from super().onert_faults()
        if max(self.params.input1_shift, self.params.input2_shift) > 0:
            yield Fault(Verdict.WRONG_RESULT, "shifts by a negative count for a scale of 1 or more")

    def tflite_micro_refusals(self) -> Iterator[str]:
        yield from super().tflite_micro_refusals()
        if max(self.first.scale, self.second.scale) >= 1:
            yield "aborts on a scale of 1 or more"


@register("LOGICAL_AND", bool)
@register("LOGICAL_OR", bool)
class Logical(Comparison):
    def onert_faults(self) -> Iterator[Fault]:
        return self.flat_loop_faults()

    def onert_import_objections(self) -> Iterator[str]:
        if len({(item.size, len(device_shape(item))) for item in self.operands}) > 1:
            yield "inputs of different shapes"


@register(
    "SELECT_V2", np.float32, host_only=(np.int8, np.int16, np.int32), tflite_micro_lacks=(np.int32,)
)
class Select(Broadcasting):
    """The second input where the first is true, and else the third. Nothing is rescaled."""

    typed_by = 1

    def __init__(self, node: Node) -> None:
        dtype = node.input(self.typed_by).dtype
        super().__init__(node, 3, dtype)
        expect_type(node.input(0), bool)
        expect_type(node.input(2), dtype)

    def forward(self, *inputs: Array) -> Array:
        condition, chosen, otherwise = self.aligned(*inputs)
        return np.where(condition, chosen, otherwise)

    def onert_faults(self) -> Iterator[Fault]:
        return self.flat_loop_faults()

    def tflite_micro_refusals(self) -> Iterator[str]:
        yield from super().tflite_micro_refusals()
        if len({tensor.shape for tensor in self.operands}) > 1 and self.node.output.size > 1:
            yield from demands.declared_as(self.node.output, self.shape)
