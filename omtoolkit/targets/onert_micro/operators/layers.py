"""What onert-micro gets wrong in convolutions, products, pools and normalized rows."""

import math
from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime.kernel import Node, Rank
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.base.windows import PaddingType, fit
from omtoolkit.runtime.ops.conv import Conv2D, Convolution, DepthwiseConv2D, TransposeConv
from omtoolkit.runtime.ops.dense import FullyConnected
from omtoolkit.runtime.ops.matmul import BatchMatMul
from omtoolkit.runtime.ops.pool import MaxPool2D
from omtoolkit.runtime.ops.softmax import Int8Softmax, Softmax, SoftmaxRows
from omtoolkit.targets.onert_micro.operators.rules import (
    Fault,
    Role,
    device_shape,
    faults,
    import_objections,
    training_faults,
)
from omtoolkit.targets.onert_micro.operators.settings import five_axes_faults
from omtoolkit.targets.verdicts import Verdict


def _fused_in_training(node: Node) -> Iterator[Fault]:
    name = fused.activation_name(node)
    if name not in ("NONE", "RELU"):
        yield Fault(Verdict.UNSUPPORTED, f"has no gradient for a fused {name}")


def _hybrid_faults(kernel: Linear) -> Iterator[Fault]:
    if kernel.is_hybrid:
        cause = "has no hybrid kernel for it, and reads the int8 weights as floats"
        yield Fault(Verdict.WRONG_RESULT, cause)


@import_objections.register
def _convolution_objections(kernel: Convolution) -> Iterator[str]:
    if kernel.input.dtype == np.int8 and not kernel.per_channel:
        yield "a single weight scale"
    if kernel.is_hybrid:
        yield "float input with int8 weights"


@faults.register
def _convolution_faults(kernel: Convolution) -> Iterator[Fault]:
    yield from _hybrid_faults(kernel)
    if not kernel.is_quantized:
        return
    if not kernel.per_channel and kernel.channels > 1:
        cause = "needs a weight scale per channel, and reads past the only one here"
        yield Fault(Verdict.WRONG_RESULT, cause)
    vertical, horizontal = kernel.window.dilation
    if vertical != horizontal and kernel.window.size[1] > 1:
        yield Fault(Verdict.WRONG_RESULT, "uses the height's dilation for the width in int8")


@faults.register
def _conv_2d_faults(kernel: Conv2D) -> Iterator[Fault]:
    yield from _convolution_faults(kernel)
    if kernel.groups > 1 and not kernel.is_quantized:
        yield Fault(Verdict.WRONG_RESULT, "has no groups in float, and reads past the weights")


@training_faults.register
def _conv_2d_in_training(kernel: Conv2D, role: Role) -> Iterator[Fault]:
    yield from _fused_in_training(kernel.node)
    causes = []
    if role.follows_trained:
        causes.append("gets its input gradient wrong, so the kernels before it learn wrongly")
    if role.rank not in (None, Rank.ONLY_BIAS):
        if any(kernel.window.before):
            causes.append("ignores padding in its weight gradient")
        if kernel.window.stride != (1, 1):
            causes.append("misapplies the stride in its weight gradient")
        if kernel.window.dilation != (1, 1):
            causes.append("misapplies the dilation in its weight gradient")
    if role.rank is Rank.LOWER_HALF:
        causes.append("updates the wrong rows for lower_half")
    if role.rank is Rank.UP_HALF and kernel.channels == 1:
        causes.append("trains the only row where up_half selects none")
    if role.rank and kernel.input.shape[0] > 1:
        causes.append("uses only the first image of the tensor's batch in its gradients")
    for cause in causes:
        yield Fault(Verdict.WRONG_UPDATE, cause)


@faults.register
def _depthwise_conv_2d_faults(kernel: DepthwiseConv2D) -> Iterator[Fault]:
    yield from _convolution_faults(kernel)
    stated = kernel.node.option("depth_multiplier")
    if stated != kernel.params.depth_multiplier:
        cause = f"trusts the depth_multiplier of {stated}, which the shapes contradict"
        overruns = stated > kernel.params.depth_multiplier
        yield Fault(Verdict.UNSAFE if overruns else Verdict.WRONG_RESULT, cause)


@faults.register
def _transpose_conv_faults(kernel: TransposeConv) -> Iterator[Fault]:
    yield from _hybrid_faults(kernel)
    window, padding = kernel.window, kernel.params.padding_type
    from_input = tuple(
        fit(padding, length, size, stride, 1)[1] // 2 if padding is PaddingType.SAME else 0
        for length, size, stride in zip(window.output, window.size, window.stride, strict=True)
    )
    if from_input != window.before:
        cause = "derives the padding from the input's size, and shifts the output"
        yield Fault(Verdict.WRONG_RESULT, cause)


@import_objections.register
def _fully_connected_objections(kernel: FullyConnected) -> Iterator[str]:
    if kernel.input.dtype == np.int16 and kernel.weights.dtype == np.int8:
        yield "int16 input with int8 weights"
    if kernel.is_quantized and kernel.per_channel:
        yield "a weight scale per channel"
    if kernel.weights.dtype == np.int16 and kernel.bias and kernel.bias.dtype == np.int64:
        yield "int16 weights with an int64 bias"


@faults.register
def _fully_connected_faults(kernel: FullyConnected) -> Iterator[Fault]:
    if not kernel.is_quantized:
        return
    if kernel.per_channel:
        yield Fault(Verdict.WRONG_RESULT, "uses only the first scale of per-channel weights")
    if kernel.weights.dtype == np.int16:
        yield Fault(Verdict.WRONG_RESULT, "reads int16 weights as pairs of int8")
    if kernel.bias and kernel.bias.dtype == np.int64:
        yield Fault(Verdict.WRONG_RESULT, "reads an int64 bias as pairs of int32")


@training_faults.register
def _fully_connected_in_training(kernel: FullyConnected, role: Role) -> Iterator[Fault]:
    if kernel.is_hybrid:
        yield Fault(Verdict.UNSUPPORTED, "trains only float32 weights")
    yield from _fused_in_training(kernel.node)
    if role.rank and role.rank.is_half:
        yield Fault(Verdict.UNSAFE, "writes past its gradient buffer for a half rank")
    is_matrix = len(kernel.node.output.shape) == 2
    takes_matrix = kernel.input.shape == (kernel.rows, kernel.depth)
    trains_weights = role.rank not in (None, Rank.ONLY_BIAS)
    if (role.follows_trained or trains_weights) and not is_matrix:
        yield Fault(Verdict.WRONG_UPDATE, "takes the output for a matrix in its gradients")
    elif trains_weights and not takes_matrix:
        cause = "takes the input for a matrix in its weight gradient; RESHAPE it first"
        yield Fault(Verdict.WRONG_UPDATE, cause)
    if role.rank and kernel.bias and kernel.rows > 1:
        yield Fault(Verdict.WRONG_UPDATE, "uses only the first row in its bias gradient")


@faults.register
def _batch_mat_mul_faults(kernel: BatchMatMul) -> Iterator[Fault]:
    yield from five_axes_faults(kernel.node.input(0), kernel.node.input(1))
    lhs, rhs = kernel.lhs_shape, kernel.rhs_shape
    if lhs[:-2] != rhs[:-2]:
        yield Fault(Verdict.WRONG_RESULT, "does not broadcast one batch against the other")
    sides = ((kernel.params.adjoint_lhs, lhs), (kernel.params.adjoint_rhs, rhs))
    if any(is_adjoint and shape[-2:] != (1, 1) for is_adjoint, shape in sides):
        cause = "ignores adjoint_lhs and adjoint_rhs"
        if math.prod(lhs[:-1]) * rhs[-1] > kernel.node.output.size:
            yield Fault(Verdict.UNSAFE, f"{cause}, and writes past the output")
        else:
            yield Fault(Verdict.WRONG_RESULT, cause)


@training_faults.register
def _max_pool_2d_in_training(kernel: MaxPool2D, role: Role) -> Iterator[Fault]:
    name = fused.activation_name(kernel.node)
    if name != "NONE" and not role.is_first:
        yield Fault(Verdict.UNSUPPORTED, f"has no gradient for a pool with a fused {name}")
    window = kernel.window
    overlaps = any(
        size > stride and count > 1
        for size, stride, count in zip(window.size, window.stride, window.output, strict=True)
    )
    if overlaps and role.follows_trained:
        yield Fault(Verdict.WRONG_UPDATE, "overwrites gradients where its windows overlap")


@import_objections.register
def _softmax_rows_objections(kernel: SoftmaxRows) -> Iterator[str]:
    if len(device_shape(kernel.input)) != len(device_shape(kernel.output)):
        yield "an input and an output of different ranks"


@faults.register
def _softmax_rows_faults(kernel: SoftmaxRows) -> Iterator[Fault]:
    source, output = device_shape(kernel.input), device_shape(kernel.output)
    if len(output) < len(source):
        yield Fault(Verdict.UNSUPPORTED, "fails on an output with fewer axes than the input")
    elif output[len(source) - 1] < source[-1]:
        yield Fault(Verdict.WRONG_RESULT, "cuts each row to the output's length on that axis")


@training_faults.register
def _softmax_in_training(kernel: Softmax, role: Role) -> Iterator[Fault]:
    if role.is_first:
        return
    if kernel.node.output.shape != (1, kernel.params.row_size):
        yield Fault(Verdict.UNSUPPORTED, "has its gradient only for an output of 1xN")
    if not role.is_output_read_later:
        yield Fault(Verdict.UNSUPPORTED, "frees its output too early under this plan, and crashes")
    if kernel.params.beta != 1 and role.follows_trained:
        yield Fault(Verdict.WRONG_UPDATE, "leaves beta out of its gradient")


@faults.register
def _int8_softmax_faults(kernel: Int8Softmax) -> Iterator[Fault]:
    if kernel.output.dtype == np.int16:
        yield Fault(Verdict.UNSUPPORTED, "lacks this operator for an output of int16")
    yield from _softmax_rows_faults(kernel)
