"""What TFLite Micro refuses in activations, arithmetic, comparisons and conversions."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime.ops.activation import QuantizedRelu, QuantizedRelu6
from omtoolkit.runtime.ops.arithmetic import (
    AddN,
    Clamped,
    QuantizedArithmetic,
    QuantizedMul,
    QuantizedSquaredDifference,
    QuantizedSum,
)
from omtoolkit.runtime.ops.base.broadcast import Broadcasting, padded
from omtoolkit.runtime.ops.comparison import QuantizedComparison, Select
from omtoolkit.runtime.ops.conversion import Cast, Dequantize, Quantize, Requantize
from omtoolkit.runtime.ops.elementwise import Function, QuantizedAbs
from omtoolkit.runtime.ops.rectifiers import Prelu, QuantizedHardSwish
from omtoolkit.targets.tflite_micro import demands
from omtoolkit.targets.tflite_micro.rules import refusals_of

_INT16_FRACTION_BITS = 15


@refusals_of.register
def _broadcasting(kernel: Broadcasting) -> Iterator[str]:
    output = kernel.node.output
    for tensor in (*kernel.operands, output):
        yield from demands.axes(tensor, most=8)
    if len({tensor.shape for tensor in kernel.operands}) == 1:
        return
    axes = max(len(kernel.shape), len(output.shape))
    if padded(output.shape, axes) != padded(kernel.shape, axes):
        yield from demands.declared_as(output, kernel.shape)


@refusals_of.register
def _without_int16_zero_point(kernel: QuantizedRelu | QuantizedAbs) -> Iterator[str]:
    return demands.symmetric_int16(kernel.input, kernel.output)


@refusals_of.register
def _quantized_relu6(kernel: QuantizedRelu6) -> Iterator[str]:
    return iter(())  # Unlike RELU, it takes any zero point.


@refusals_of.register
def _quantized_hard_swish(kernel: QuantizedHardSwish) -> Iterator[str]:
    if -kernel.params.output_shift > _INT16_FRACTION_BITS:
        yield "rounds wrongly where the output's scale is over 512 times the input's"


@refusals_of.register
def _prelu(kernel: Prelu) -> Iterator[str]:
    output = kernel.node.output
    for tensor in (*kernel.operands, output):
        yield from demands.axes(tensor, most=4)
    # Its loops go by the declared output, even where nothing is stretched.
    if (1, 1, 1, 1, *output.shape)[-4:] != (1, 1, 1, 1, *kernel.shape)[-4:]:
        yield from demands.declared_as(output, kernel.shape)


@refusals_of.register
def _function(kernel: Function) -> Iterator[str]:
    if kernel.node.operator.opcode in ("CEIL", "EXP", "ROUND"):
        yield from demands.declared_as(kernel.output, kernel.input.shape)


@refusals_of.register
def _clamped(kernel: Clamped) -> Iterator[str]:
    yield from _broadcasting(kernel)
    opcode = kernel.node.operator.opcode
    if opcode in ("ADD", "SUB", "DIV"):
        yield from demands.unquantized_int32(*kernel.operands)
    if opcode == "SUB":
        yield from demands.unquantized_int32(kernel.node.output)


@refusals_of.register
def _quantized_arithmetic(kernel: QuantizedArithmetic) -> Iterator[str]:
    yield from _broadcasting(kernel)
    yield from demands.fused_bounds(kernel.node)


@refusals_of.register
def _quantized_sum(kernel: QuantizedSum) -> Iterator[str]:
    yield from _quantized_arithmetic(kernel)
    if kernel.params.output_shift > 0:
        yield "aborts on an output scale this far below the inputs'"


@refusals_of.register
def _quantized_product(kernel: QuantizedMul | QuantizedSquaredDifference) -> Iterator[str]:
    yield from _quantized_arithmetic(kernel)
    yield from demands.symmetric_int16(*kernel.operands, kernel.node.output)


@refusals_of.register
def _add_n(kernel: AddN) -> Iterator[str]:
    if len(kernel.terms) < 2:
        yield "needs at least 2 inputs"
    for tensor in kernel.terms:
        yield from demands.declared_as(tensor, kernel.terms[0].shape)


@refusals_of.register
def _quantized_comparison(kernel: QuantizedComparison) -> Iterator[str]:
    yield from _broadcasting(kernel)
    if max(kernel.first.scale, kernel.second.scale) >= 1:
        yield "aborts on a scale of 1 or more"


@refusals_of.register
def _select(kernel: Select) -> Iterator[str]:
    yield from _broadcasting(kernel)
    if len({tensor.shape for tensor in kernel.operands}) > 1 and kernel.node.output.size > 1:
        yield from demands.declared_as(kernel.node.output, kernel.shape)


@refusals_of.register
def _cast(kernel: Cast) -> Iterator[str]:
    return demands.of_type(kernel.output, np.float32, np.int8, np.int16, np.int32, np.uint32, bool)


@refusals_of.register
def _quantize(kernel: Quantize) -> Iterator[str]:
    return demands.of_type(kernel.output, np.int8, np.int16)


@refusals_of.register
def _requantize(kernel: Requantize) -> Iterator[str]:
    targets: dict[str, tuple[DTypeLike, ...]] = {
        "int8": (np.int8, np.uint8, np.int16, np.int32),
        "uint8": (np.int8,),
        "int16": (np.int8, np.int16, np.int32),
        "int32": (np.int8, np.int16),
    }
    return demands.of_type(kernel.output, *targets[kernel.input.type_name])


@refusals_of.register
def _dequantize(kernel: Dequantize) -> Iterator[str]:
    if np.ptp(kernel.params.scale) or np.ptp(kernel.params.zero_point):
        yield "uses only the first scale of a per-channel input"
