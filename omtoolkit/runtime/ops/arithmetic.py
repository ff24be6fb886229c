"""Arithmetic on two or more tensors."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, Reads, explained, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.broadcast import (
    Binary,
    QuantizedBinary,
    multiplier_fields,
    on_common_scale,
)
from omtoolkit.runtime.ops.base.formulas import Pointwise, Shapes, Traced, unless_masked
from omtoolkit.runtime.ops.base.terms import primitive
from omtoolkit.runtime.ops.base.unary import expect_one_scale
from omtoolkit.runtime.quant import fixed_point
from omtoolkit.runtime.support.errors import ToolkitError


@primitive
def quotient(a: Any, b: Any) -> Any:
    """Of integers. C cuts toward zero."""
    if not b.all():
        raise ToolkitError("it divides an integer by zero, which is undefined on the device")
    return (a - np.fmod(a, b)) // b


@primitive
def floor_divide(a: Any, b: Any) -> Any:
    if not b.all():
        raise ToolkitError("it divides by zero, which both runtimes refuse")
    return np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype)


_FUNCTIONS: dict[str, Callable[[Any, Any], Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": lambda a, b: a / b if a.dtype.kind == "f" else quotient(a, b),
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    # As in C++, a NaN comes through only from the first input.
    "MAXIMUM": lambda a, b: np.where(a < b, b, a),
    "MINIMUM": lambda a, b: np.where(b < a, b, a),
    "FLOOR_DIV": floor_divide,
    "FLOOR_MOD": np.mod,
    "POW": np.power,
}


@implements("FLOOR_DIV", np.float32, np.int32)
@implements("FLOOR_MOD", np.float32, np.int32)
class Unclamped(Binary, Pointwise):
    """Like TFLite Micro, this takes quantized tensors to share their scale and zero point."""

    def formula(self, a: Any, b: Any) -> Any:
        return _FUNCTIONS[self.node.operator.opcode](a, b)

    def compute(self, a: Array, b: Array) -> Array:
        y: Array = self.formula(a, b)
        return y

    def gradient(self, slot: int, dy: Any, y: Any, a: Any, b: Any) -> Any:
        if self.node.operator.opcode == "FLOOR_DIV":
            return np.zeros_like(dy)
        return -dy * np.floor_divide(a, b) if slot else dy


@implements("MAXIMUM", np.float32, np.int8, np.int16, np.int32, np.int64)
@implements("MINIMUM", np.float32, np.int8, np.int16, np.int32, np.int64)
class Extreme(Unclamped):
    def gradient(self, slot: int, dy: Any, y: Any, a: Any, b: Any) -> Any:
        """Of equal inputs, the first gets the whole gradient."""
        second_wins = a < b if self.node.operator.opcode == "MAXIMUM" else b < a
        return np.where(second_wins, dy, 0) if slot else np.where(second_wins, 0, dy)


@implements("POW", np.float32)
class Power(Unclamped):
    def gradient(self, slot: int, dy: Any, y: Any, a: Any, b: Any) -> Any:
        if slot:
            return np.where(a > 0, dy * y * np.log(a), 0)
        # As for SQRT, an infinite slope at 0 counts as 0.
        is_steep = np.logical_and(a == 0, b < 1)
        return unless_masked(dy, np.where(is_steep, 0, dy * b * np.power(a, b - 1)))


@dataclass(frozen=True, kw_only=True)
class ArithmeticParams:
    float_activation_min: float | None = explained("The lowest output; 0 with a fused RELU")
    float_activation_max: float | None = explained("The highest output; 6 with a fused RELU6")
    int32_activation_min: int | None = explained("The lowest int32 output")
    int32_activation_max: int | None = explained("The highest int32 output")
    int64_activation_min: int | None = explained("The lowest int64 output")
    int64_activation_max: int | None = explained("The highest int64 output")


class Clamped(Binary):
    """activation(a op b). Even without an activation, infinity becomes the largest float32."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        low, high = self.activation_bounds()
        kind = "float"
        if self.dtype.kind != "f":
            kind, (least, most) = self.dtype.name, quant.integer_range(self.dtype)
            low, high = max(int(low), least), min(int(high), most)
        self.bounds = low, high
        names = f"{kind}_activation_min", f"{kind}_activation_max"
        fields: dict[str, Any] = dict(zip(names, self.bounds, strict=True))
        self.params = ArithmeticParams(**fields)

    def activation_bounds(self) -> tuple[float, float]:
        return fused.float_bounds(self.node)

    def compute(self, a: Array, b: Array) -> Array:
        result = _FUNCTIONS[self.node.operator.opcode](a, b)
        return result.clip(*self.bounds, out=result)


@implements("DIV", np.float32, np.int32, np.int64)
class Quotient(Clamped, Pointwise):
    def formula(self, a: Any, b: Any) -> Any:
        if self.dtype.kind != "f":
            return quotient(a, b)
        # Targets skip a bound of the largest float32, but a division by zero reaches it.
        return np.minimum(np.maximum(a / b, -fused.FLOAT_MAX), fused.FLOAT_MAX)

    def gradient(self, slot: int, dy: Any, y: Any, a: Any, b: Any) -> Any:
        share = dy / b
        return unless_masked(dy, -share * a / b if slot else share)


@implements("SQUARED_DIFFERENCE", np.float32, np.int32)
class SquaredDifference(Clamped, Pointwise):
    def formula(self, a: Any, b: Any) -> Any:
        return np.square(a - b)

    def gradient(self, slot: int, dy: Any, y: Any, a: Any, b: Any) -> Any:
        return 2 * dy * (b - a if slot else a - b)


@implements("ADD", np.float32, np.int64)
@implements("SUB", np.float32, np.int32, np.int64)
@implements("MUL", np.float32, np.int32, np.int64)
class Differentiable(Clamped, Pointwise):
    def formula(self, a: Any, b: Any) -> Any:
        return _FUNCTIONS[self.node.operator.opcode](a, b)

    def gradient(self, slot: int, dy: Any, y: Any, a: Any, b: Any) -> Any:
        opcode = self.node.operator.opcode
        if opcode == "MUL":
            return dy * (a if slot else b)
        return -dy if opcode == "SUB" and slot else dy

    def backward_reads(self, wanted: Set[int]) -> Reads:
        # The bounds of an integer type are no activation.
        return super().backward_reads(wanted)._replace(output_clamp=fused.is_fused(self.node))


@implements("ADD", np.int32)
class Int32Add(Differentiable):
    runtime_difference = "TFLite Micro ignores the fused activation of an int32 ADD."

    def activation_bounds(self) -> tuple[float, float]:
        if self.node.arithmetic.is_tflite_micro:
            return quant.integer_range(self.dtype)
        return super().activation_bounds()


@dataclass(frozen=True, kw_only=True)
class ArithmeticQuantParams:
    input1_offset: int = explained("Added to the first input: minus its zero point")
    input2_offset: int = explained("Added to the second input: minus its zero point")
    left_shift: int | None = explained("Bits of precision that both inputs gain before rescaling")
    input1_multiplier: int | None = explained("Takes the first input to the scale of both")
    input1_shift: int | None = explained("That multiplier's shift; negative is to the right")
    input2_multiplier: int | None = explained("Takes the second input to the scale of both")
    input2_shift: int | None = explained("That multiplier's shift; negative is to the right")
    output_multiplier: int | None = explained("Rescales the result, as a fraction of 2^31")
    output_shift: int | None = explained("That multiplier's shift; negative is to the right")
    output_offset: int = explained("Added after rescaling: the output's zero point")
    quantized_activation_min: int = explained("The lowest stored output")
    quantized_activation_max: int = explained("The highest stored output")
    input1_scale: float | None = explained("A step of the first input, where floats are used")
    input2_scale: float | None = explained("A step of the second input, where floats are used")
    output_scale: float | None = explained("A step of the output, where floats are used")


class QuantizedArithmetic(QuantizedBinary, Traced):
    """The inputs are brought to one scale and combined, and the result is rescaled."""

    left_shifts: ClassVar[dict[str, int]] = {"int8": 20, "int16": 15}
    degree: ClassVar[int] = 1  # The power to which the result holds the common scale.

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_one_scale(node.output)
        low, high = fused.quantized_bounds(fused.float_bounds(node), node.output)
        self.params = ArithmeticQuantParams(
            input1_offset=-self.first.zero_point,
            input2_offset=-self.second.zero_point,
            output_offset=node.output.zero_point,
            quantized_activation_min=low,
            quantized_activation_max=high,
            **self.scaling_fields(),
        )

    def scaling_fields(self) -> dict[str, Any]:
        left_shift = self.left_shifts[self.dtype.name]
        common = 2 * max(self.first.scale, self.second.scale)
        if not common:
            raise ToolkitError("both of its inputs have the scale 0")
        return {"left_shift": left_shift} | multiplier_fields(
            input1=self.first.scale / common,
            input2=self.second.scale / common,
            output=(common / 2**left_shift) ** self.degree / self.node.output.scale,
        )

    def combine(self, a: Array, b: Array) -> Array:
        scaled = on_common_scale(self.node.arithmetic, self.params, a, b)
        return _FUNCTIONS[self.node.operator.opcode](*scaled)

    def compute(self, a: Array, b: Array) -> Array:
        params = self.params
        return self.node.arithmetic.requantize(
            self.combine(a, b),
            params.output_multiplier,
            params.output_shift,
            params.output_offset,
            (params.quantized_activation_min, params.quantized_activation_max),
            self.dtype,
        )


@implements("ADD", np.int8, np.int16)
@implements("SUB", np.int8, np.int16)
class QuantizedSum(QuantizedArithmetic):
    """A sum or a difference, in steps of the common scale."""


@implements("MUL", np.int8, np.int16)
class QuantizedMul(QuantizedArithmetic):
    def scaling_fields(self) -> dict[str, Any]:
        scales = self.first.scale, self.second.scale, self.node.output.scale
        return multiplier_fields(output=quant.product_multiplier(*scales, in_double=True))

    def combine(self, a: Array, b: Array) -> Array:
        return (a + self.params.input1_offset) * (b + self.params.input2_offset)


@implements("DIV", np.int8)
class QuantizedQuotient(QuantizedArithmetic):
    """It multiplies by a reciprocal. A divisor of 0, which the runtimes refuse, counts as 1."""

    runtime_difference = (
        "Only TFLite Micro has int8. It shifts by 32 bits or more where the quotient is about 0, "
        "which C leaves undefined. Both presets give 0 there."
    )

    def scaling_fields(self) -> dict[str, Any]:
        step = np.float32(self.second.scale) * np.float32(self.node.output.scale)
        if not step:
            raise ToolkitError("its divisor or its output has the scale 0")
        return multiplier_fields(output=float(np.float32(self.first.scale) / step))

    def compute(self, a: Array, b: Array) -> Array:
        params = self.params
        a, b = a + params.input1_offset, b + params.input2_offset
        a, b = np.where(b < 0, -a, a), np.maximum(np.abs(b), 1)
        reciprocal, shift = fixed_point.fixed_reciprocal(b, 31)
        headroom = fixed_point.leading_zeros(np.where(a < 0, ~a, a)) - 1
        steps = self.node.arithmetic.rescale(
            quant.doubling_high_mul(a << headroom, reciprocal),
            params.output_multiplier,
            np.clip(params.output_shift - shift - headroom, -32, 0),
        )
        bounds = params.quantized_activation_min, params.quantized_activation_max
        return np.asarray(np.clip(steps + params.output_offset, *bounds), self.dtype)


@implements("SQUARED_DIFFERENCE", np.int8, np.int16)
class QuantizedSquaredDifference(QuantizedArithmetic):
    left_shifts: ClassVar[dict[str, int]] = {"int8": 7, "int16": 0}
    degree = 2
    runtime_difference = (
        "For int8, onert-micro computes in float32 and cuts the stored value toward zero. TFLite "
        "Micro computes in fixed point and rounds."
    )

    @property
    def _is_in_float(self) -> bool:
        return self.dtype == np.int8 and not self.node.arithmetic.is_tflite_micro

    def scaling_fields(self) -> dict[str, Any]:
        if not self._is_in_float:
            return super().scaling_fields()
        return {
            "input1_scale": self.first.scale,
            "input2_scale": self.second.scale,
            "output_scale": self.node.output.scale,
        }

    def compute(self, a: Array, b: Array) -> Array:
        if not self._is_in_float:
            return super().compute(a, b)
        params = self.params
        first = quant.to_real(a, params.input1_scale, -params.input1_offset)
        second = quant.to_real(b, params.input2_scale, -params.input2_offset)
        return quant.to_stored_truncating(
            np.square(first - second), params.output_scale, params.output_offset, self.dtype
        )


@implements("ADD_N", np.float32)
class AddN(Pointwise):
    """The sum of inputs of one shape, from first to last."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.terms = [node.input(slot) for slot in range(len(node.inputs))]
        for tensor in self.terms:
            node.expect_output(tensor.shape, tensor.dtype)

    @cached_property
    def formula_shapes(self) -> Shapes:
        shape = self.node.output.shape
        return Shapes(shape, shape, [shape] * len(self.terms))

    def formula(self, *inputs: Any) -> Any:
        return reduce(np.add, inputs)

    def gradient(self, slot: int, dy: Any, y: Any, *inputs: Any) -> Any:
        return dy

    def forward(self, *inputs: Array) -> Array:
        y: Array = self.formula(*(x.reshape(len(x), self.node.output.size) for x in inputs))
        return y
