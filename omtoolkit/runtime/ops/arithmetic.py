"""Arithmetic on two or more tensors."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel, Node, Reads, explained, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.broadcast import (
    Binary,
    QuantizedBinary,
    multiplier_fields,
    on_common_scale,
)
from omtoolkit.runtime.ops.base.formulas import Pointwise
from omtoolkit.runtime.ops.base.unary import expect_one_scale
from omtoolkit.runtime.support.errors import ToolkitError


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ToolkitError("it divides an integer by zero, which is undefined on the device")
    return (a - np.fmod(a, b)) // b  # C cuts toward zero.


def _floor_divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise ToolkitError("it divides by zero, which both runtimes refuse")
    return np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype)


_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": _divide,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    # As in C++, a NaN comes through only from the first input.
    "MAXIMUM": lambda a, b: np.where(a < b, b, a),
    "MINIMUM": lambda a, b: np.where(b < a, b, a),
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": np.mod,
}


@implements("MAXIMUM", np.float32, np.int8, np.int16, np.int32, np.int64)
@implements("MINIMUM", np.float32, np.int8, np.int16, np.int32, np.int64)
@implements("FLOOR_DIV", np.float32)
@implements("FLOOR_MOD", np.float32)
class Unclamped(Binary):
    """Like TFLite Micro, this takes quantized tensors to share their scale and zero point."""

    def compute(self, a: Array, b: Array) -> Array:
        return _FUNCTIONS[self.node.operator.opcode](a, b)


@dataclass(frozen=True, kw_only=True)
class ArithmeticParams:
    float_activation_min: float | None = explained("The lowest output; 0 with a fused RELU")
    float_activation_max: float | None = explained("The highest output; 6 with a fused RELU6")
    int32_activation_min: int | None = explained("The lowest int32 output")
    int32_activation_max: int | None = explained("The highest int32 output")
    int64_activation_min: int | None = explained("The lowest int64 output")
    int64_activation_max: int | None = explained("The highest int64 output")


@implements("DIV", np.float32, np.int32, np.int64)
@implements("SQUARED_DIFFERENCE", np.float32, np.int32)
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


class QuantizedArithmetic(QuantizedBinary):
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
class AddN(Kernel):
    """The sum of inputs of one shape, from first to last."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.terms = [node.input(slot) for slot in range(len(node.inputs))]
        for tensor in self.terms:
            node.expect_output(tensor.shape, tensor.dtype)

    def forward(self, *inputs: Array) -> Array:
        return reduce(np.add, (x.reshape(len(x), self.node.output.size) for x in inputs))
