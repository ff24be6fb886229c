"""Kernels that give or take truth values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Node, expect_type, explained, implements
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.broadcast import (
    Binary,
    Broadcasting,
    QuantizedBinary,
    multiplier_fields,
    on_common_scale,
)
from omtoolkit.runtime.ops.base.formulas import Formula, Pointwise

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


@implements("EQUAL", *_NUMBERS, bool)
@implements("NOT_EQUAL", *_NUMBERS, bool)
@implements("LESS", *_NUMBERS)
@implements("LESS_EQUAL", *_NUMBERS)
@implements("GREATER", *_NUMBERS)
@implements("GREATER_EQUAL", *_NUMBERS)
class Comparison(Binary, Formula):
    def __init__(self, node: Node) -> None:
        super().__init__(node, bool)

    def formula(self, a: Any, b: Any) -> Any:
        return _PREDICATES[self.node.operator.opcode](a, b)

    def compute(self, a: Array, b: Array) -> Array:
        y: Array = self.formula(a, b)
        return y


@dataclass(frozen=True, kw_only=True)
class ComparisonParams:
    left_shift: int = explained("Fractional bits of the real values that are compared")
    input1_offset: int = explained("Added to the first input: minus its zero point")
    input1_multiplier: int = explained("The first input's scale, as a fraction of 2^31")
    input1_shift: int = explained("That multiplier's shift; negative is to the right")
    input2_offset: int = explained("Added to the second input: minus its zero point")
    input2_multiplier: int = explained("The second input's scale, as a fraction of 2^31")
    input2_shift: int = explained("That multiplier's shift; negative is to the right")


@implements("EQUAL", np.int8)
@implements("NOT_EQUAL", np.int8)
@implements("LESS", np.int8, np.uint8)
@implements("LESS_EQUAL", np.int8)
@implements("GREATER", np.int8)
@implements("GREATER_EQUAL", np.int8)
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


@implements("LOGICAL_AND", bool)
@implements("LOGICAL_OR", bool)
class Logical(Comparison):
    """A function of two truth values."""


@implements("SELECT_V2", np.float32, np.int8, np.int16, np.int32, bool)
class Select(Broadcasting, Pointwise):
    """The second input where the first is true, and else the third. Nothing is rescaled."""

    typed_by = 1

    def __init__(self, node: Node) -> None:
        dtype = node.input(self.typed_by).dtype
        super().__init__(node, 3, dtype)
        expect_type(node.input(0), bool)
        expect_type(node.input(2), dtype)

    def formula(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        return np.where(condition, chosen, otherwise)

    def gradient(self, slot: int, dy: Any, y: Any, condition: Any, *values: Any) -> Any:
        return np.where(condition, dy, 0) if slot == 1 else np.where(condition, 0, dy)

    def forward(self, *inputs: Array) -> Array:
        y: Array = self.formula(*self.aligned(*inputs))
        return y


@implements("SELECT", np.float32, np.int8, np.int16, np.int32, bool)
class SelectRows(Select):
    """A condition with one axis chooses along the values' first axis, and not their last."""

    def operand_shapes(self) -> list[Shape]:
        condition, chosen, otherwise = super().operand_shapes()
        if len(condition) == 1:
            condition += (1,) * (len(chosen) - 1)
        return [condition, chosen, otherwise]
