"""What TFLite Micro refuses in convolutions, products, pools and normalized rows."""

from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.base.rows import Rowwise
from omtoolkit.runtime.ops.conv import Convolution, DepthwiseConv2D, ForwardConvolution
from omtoolkit.runtime.ops.dense import FullyConnected
from omtoolkit.runtime.ops.matmul import BatchMatMul
from omtoolkit.runtime.ops.normalization import L2Rows
from omtoolkit.runtime.ops.pool import L2Pool2D, Pool
from omtoolkit.runtime.ops.softmax import LogSoftmax, QuantizedLogSoftmax, SoftmaxRows
from omtoolkit.runtime.support.markup import counted
from omtoolkit.targets.tflite_micro import demands
from omtoolkit.targets.tflite_micro.rules import refusals_of

_BIAS_SCALE_TOLERANCE = 0.02  # In steps of the output.


@refusals_of.register
def _linear(kernel: Linear) -> Iterator[str]:
    if kernel.is_hybrid:
        yield "has no hybrid kernel, which float input with int8 weights needs"
    elif kernel.is_quantized:
        yield from demands.fused_bounds(kernel.node)
        yield from demands.of_type(kernel.weights, np.int8)
        if kernel.bias and kernel.input.dtype == np.int8:
            yield from demands.read_as_int32(kernel.bias)


@refusals_of.register
def _convolution(kernel: Convolution) -> Iterator[str]:
    yield from _linear(kernel)
    yield from demands.leading_axes(kernel.node.output, kernel.output_shape)


@refusals_of.register
def _forward_convolution(kernel: ForwardConvolution) -> Iterator[str]:
    yield from _convolution(kernel)
    yield from demands.symmetric_int16(kernel.input, kernel.node.output)


@refusals_of.register
def _depthwise_conv_2d(kernel: DepthwiseConv2D) -> Iterator[str]:
    yield from _forward_convolution(kernel)
    if kernel.bias is None and len(kernel.node.inputs) > kernel.bias_slot:
        yield "crashes on a bias that is listed as absent; leave its slot out or store zeros"
    if kernel.is_int16 and kernel.bias:
        yield from demands.of_type(kernel.bias, np.int64)
    stated = kernel.node.option("depth_multiplier", 0)
    if stated != kernel.params.depth_multiplier:
        yield f"trusts the depth_multiplier of {stated}, which the shapes contradict"


@refusals_of.register
def _fully_connected(kernel: FullyConnected) -> Iterator[str]:
    yield from _linear(kernel)
    yield from demands.axes(kernel.node.output, most=8)
    if kernel.node.output.shape[-1:] != (kernel.channels,):
        channels = counted(kernel.channels, "channel")
        yield f"needs the last axis of {kernel.node.output} to hold its {channels}"
    if kernel.is_quantized and kernel.bias and not kernel.per_channel:
        product = kernel.input.scale * kernel.weights.scale
        bias_scale, _ = demands.scale_and_zero_point(kernel.bias)
        if abs(bias_scale - product) > _BIAS_SCALE_TOLERANCE * kernel.node.output.scale:
            yield f"needs {kernel.bias} to have input scale * weight scale, which is {product:g}"


@refusals_of.register
def _batch_mat_mul(kernel: BatchMatMul) -> Iterator[str]:
    lhs, rhs, output = kernel.node.input(0), kernel.node.input(1), kernel.node.output
    yield from demands.axes(lhs, most=5)
    yield from demands.axes(rhs, most=5)
    yield from demands.axes(output, least=len(kernel.lhs_shape))
    yield from demands.symmetric_int16(lhs, rhs, output)


@refusals_of.register
def _pool(kernel: Pool) -> Iterator[str]:
    source, output = kernel.node.input(), kernel.node.output
    yield from demands.leading_axes(
        output, (source.shape[0], *kernel.window.output, source.shape[3])
    )
    if kernel.is_quantized:
        yield from demands.quantized_alike(source, output, tolerance=1e-6)


@refusals_of.register
def _l2_pool_2d(kernel: L2Pool2D) -> Iterator[str]:
    return demands.axes(kernel.node.output, least=4, most=4)


@refusals_of.register
def _rowwise(kernel: Rowwise) -> Iterator[str]:
    return demands.leading_axes(kernel.output, kernel.input.shape)


@refusals_of.register
def _softmax_rows(kernel: SoftmaxRows) -> Iterator[str]:
    yield from _rowwise(kernel)
    yield from demands.axes(kernel.input, least=1)
    yield from demands.symmetric_int16(kernel.input)
    if kernel.output.dtype == np.int8:
        yield from demands.exact_scale(kernel.output, 256)


@refusals_of.register
def _log_softmax(kernel: LogSoftmax) -> Iterator[str]:
    return demands.declared_as(kernel.output, kernel.input.shape)


@refusals_of.register
def _quantized_log_softmax(kernel: QuantizedLogSoftmax) -> Iterator[str]:
    yield from demands.declared_as(kernel.output, kernel.input.shape)
    yield from demands.exact_scale(kernel.output, 2**kernel.FRACTION_BITS)


@refusals_of.register
def _l2_rows(kernel: L2Rows) -> Iterator[str]:
    yield from _rowwise(kernel)
    yield from demands.axes(kernel.input, least=1, most=4)
