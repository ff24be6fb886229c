"""What onert-micro gets wrong in activations, arithmetic, comparisons and conversions."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime.ops.activation import QuantizedLeakyRelu, QuantizedLogistic, QuantizedRelu
from omtoolkit.runtime.ops.arithmetic import (
    AddN,
    Clamped,
    QuantizedMul,
    QuantizedSquaredDifference,
    QuantizedSum,
    Unclamped,
)
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.broadcast import Broadcasting, padded
from omtoolkit.runtime.ops.base.unary import Unary, every_value
from omtoolkit.runtime.ops.comparison import Comparison, Logical, QuantizedComparison, Select
from omtoolkit.runtime.ops.conversion import Cast, Conversion, Dequantize, Quantize
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.targets.onert_micro.operators.rules import (
    Fault,
    device_shape,
    faults,
    import_objections,
)
from omtoolkit.targets.verdicts import Verdict

_IGNORES_QUANTIZATION = "applies it to the stored integers, ignoring scales and zero points"


@import_objections.register
def _unary_objections(kernel: Unary) -> Iterator[str]:
    if device_shape(kernel.input) != device_shape(kernel.output):
        yield "an input and an output that differ in their axes of length 1"


def _nested_loop_faults(kernel: Broadcasting, loops: int = 4) -> Iterator[Fault]:
    """Where the device broadcasts with a fixed nest of loops over the declared output."""
    declared = kernel.node.output.shape
    if max(len(kernel.shape), len(declared)) > loops:
        yield Fault(Verdict.UNSAFE, f"broadcasts at most {loops} axes, and crashes on more")
    elif padded(declared, loops) != padded(kernel.shape, loops):
        cause = f"indexes its inputs by the output's shape, which is not {shape_text(kernel.shape)}"
        yield Fault(Verdict.WRONG_RESULT, cause)


def _flat_loop_faults(kernel: Broadcasting) -> Iterator[Fault]:
    """Where the device runs one loop, as long as the first input."""
    count = kernel.operands[0].size
    if any(tensor.size < count for tensor in kernel.operands):
        yield Fault(Verdict.UNSAFE, "does not broadcast here, and reads past the smaller input")
    elif count < kernel.node.output.size:
        cause = "does not broadcast here, and leaves part of the output unwritten"
        yield Fault(Verdict.WRONG_RESULT, cause)


@faults.register
def _quantized_relu_faults(kernel: QuantizedRelu) -> Iterator[Fault]:
    on_device = every_value(kernel.input).clip(*fused.BOUNDS[kernel.node.operator.opcode])
    if (on_device != kernel.table).any():
        yield Fault(Verdict.WRONG_RESULT, _IGNORES_QUANTIZATION)


@faults.register
def _quantized_leaky_relu_faults(kernel: QuantizedLeakyRelu) -> Iterator[Fault]:
    if not kernel.keeps_steps:
        yield Fault(Verdict.WRONG_RESULT, _IGNORES_QUANTIZATION)
    elif kernel.overflows(kernel.params.alpha):
        yield Fault(Verdict.WRONG_RESULT, "lets alpha * x wrap around in int8")


@faults.register
def _quantized_logistic_faults(kernel: QuantizedLogistic) -> Iterator[Fault]:
    source, output = kernel.input, kernel.output
    with np.errstate(all="ignore"):
        overflows = (kernel.compute(every_value(source)) != kernel.table).any()
    if (source.scale, source.zero_point) != (output.scale, output.zero_point):
        cause = "stores the output with the input's scale and zero point"
        yield Fault(Verdict.WRONG_RESULT, cause)
    elif overflows:
        yield Fault(Verdict.WRONG_RESULT, "lets the highest outputs wrap around in int8")


@faults.register
def _unclamped_faults(kernel: Unclamped) -> Iterator[Fault]:
    if device_shape(kernel.first) != device_shape(kernel.second):
        yield from _nested_loop_faults(kernel)


@faults.register
def _stretched_faults(kernel: Clamped | QuantizedSquaredDifference) -> Iterator[Fault]:
    if kernel.stretches:
        yield from _nested_loop_faults(kernel)


@faults.register
def _quantized_sum_faults(kernel: QuantizedSum) -> Iterator[Fault]:
    if kernel.params.output_shift > 0:
        cause = "shifts by a negative count for an output scale this far below the inputs'"
        yield Fault(Verdict.WRONG_RESULT, cause)


@faults.register
def _quantized_mul_faults(kernel: QuantizedMul) -> Iterator[Fault]:
    if kernel.first.zero_point or kernel.second.zero_point:
        cause = "adds the inputs' zero points where it should subtract them"
        yield Fault(Verdict.WRONG_RESULT, cause)
    if kernel.stretches:
        yield from _nested_loop_faults(kernel, loops=6)


@import_objections.register
def _add_n_objections(kernel: AddN) -> Iterator[str]:
    if len({device_shape(tensor) for tensor in kernel.terms}) > 1:
        yield "inputs that differ in their axes of length 1"


@faults.register
def _comparison_faults(kernel: Comparison) -> Iterator[Fault]:
    # The device goes by the sizes, so it does not broadcast a row against a column.
    if kernel.first.size == kernel.second.size:
        return _flat_loop_faults(kernel)
    return _nested_loop_faults(kernel)


@faults.register
def _quantized_comparison_faults(kernel: QuantizedComparison) -> Iterator[Fault]:
    yield from _comparison_faults(kernel)
    if max(kernel.params.input1_shift, kernel.params.input2_shift) > 0:
        yield Fault(Verdict.WRONG_RESULT, "shifts by a negative count for a scale of 1 or more")


@faults.register
def _flat_faults(kernel: Logical | Select) -> Iterator[Fault]:
    return _flat_loop_faults(kernel)


@import_objections.register
def _logical_objections(kernel: Logical) -> Iterator[str]:
    if len({(item.size, len(device_shape(item))) for item in kernel.operands}) > 1:
        yield "inputs of different shapes"


def _output_type_faults(kernel: Conversion, *device_types: DTypeLike) -> Iterator[Fault]:
    if kernel.output.dtype not in device_types:
        cause = f"lacks this operator for an output of {kernel.output.type_name}"
        yield Fault(Verdict.UNSUPPORTED, cause)


@faults.register
def _cast_faults(kernel: Cast) -> Iterator[Fault]:
    return _output_type_faults(kernel, np.int8, np.int16, np.int32)


@faults.register
def _quantize_faults(kernel: Quantize) -> Iterator[Fault]:
    return _output_type_faults(kernel, np.int8)


@faults.register
def _dequantize_faults(kernel: Dequantize) -> Iterator[Fault]:
    if np.ptp(kernel.params.scale) or np.ptp(kernel.params.zero_point):
        yield Fault(Verdict.WRONG_RESULT, "uses only the first scale of a per-channel input")
