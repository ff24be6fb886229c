"""Arithmetic, activations and sums in int16, as formulas on 32-bit integers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.ops import activation, arithmetic, elementwise, reduction
from omtoolkit.runtime.ops.base.terms import Term, over_row
from omtoolkit.targets.c.emitters.base import emits, require_constant_settings
from omtoolkit.targets.c.emitters.formulas import WholeFormula

_INT16 = ("int16",)
_RANGE = quant.integer_range(np.dtype(np.int16))


def _plus(steps: Any, offset: int) -> Any:
    return steps + offset if offset else steps


def _rescaled(steps: Any, params: Any) -> Any:
    return Term("rescale", steps, params.output_multiplier, params.output_shift)


def _stored(steps: Any, zero_point: int, params: Any) -> Term:
    """It clamps before it adds the zero point, so that nothing overflows."""
    names = ("quantized_activation_min", "quantized_activation_max")
    bounds: Sequence[int] = [getattr(params, *pair) for pair in zip(names, _RANGE, strict=True)]
    term: Term = _plus(Term("clip", steps, *(int(b - zero_point) for b in bounds)), zero_point)
    return term


@emits(arithmetic.QuantizedSum, arithmetic.QuantizedMul, only=_INT16)
@emits(arithmetic.QuantizedSquaredDifference, only=_INT16)
class Arithmetic(WholeFormula):
    def formula_of(self, kernel: Any) -> Term:
        params, opcode = kernel.params, kernel.node.operator.opcode
        a, b = map(_plus, kernel.leaves(), (params.input1_offset, params.input2_offset))
        if opcode == "MUL":
            return _stored(_rescaled(a * b, params), params.output_offset, params)
        a, b = (steps * 2**params.left_shift if params.left_shift else steps for steps in (a, b))
        a = Term("rescale", a, params.input1_multiplier, params.input1_shift)
        b = Term("rescale", b, params.input2_multiplier, params.input2_shift)
        total = a + b if opcode == "ADD" else a - b
        total = total * total if opcode == "SQUARED_DIFFERENCE" else total
        return _stored(_rescaled(total, params), params.output_offset, params)


@emits(activation.QuantizedRelu, activation.QuantizedRelu6, only=_INT16)
@emits(activation.QuantizedLeakyRelu, elementwise.QuantizedAbs, only=_INT16)
class Activation(WholeFormula):
    def formula_of(self, kernel: Any) -> Term:
        params = kernel.params
        steps = _plus(kernel.leaves()[0], params.input_offset)
        is_absolute = isinstance(kernel, elementwise.QuantizedAbs)
        result = _rescaled(np.abs(steps) if is_absolute else steps, params)
        if isinstance(kernel, activation.QuantizedLeakyRelu):
            multiplier = params.output_multiplier_alpha
            leaked: Any = Term("rescale", steps, abs(multiplier), params.output_shift_alpha)
            result = np.where(steps < 0, -leaked if multiplier < 0 else leaked, result)
        return _stored(result, params.output_offset, params)


@emits(reduction.Sum, reduction.Mean, only=_INT16)
class Sum(WholeFormula):
    """For a mean, the division is in the multiplier."""

    in_place = False

    def __init__(self, kernel: Any) -> None:
        require_constant_settings(kernel)
        super().__init__(kernel)

    def formula_of(self, kernel: Any) -> Term:
        params = kernel.params
        total = over_row(np.add, _plus(kernel.leaves()[0], -params.input_zero_point))
        return _stored(_rescaled(total, params), params.output_zero_point, params)
