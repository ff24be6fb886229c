"""Dense layers, convolutions and pools."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.harness import Case, case, random_activation, random_quantization
from tests.support import random_values

WITH_WEIGHTS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED"


def extent(padding, length, size, stride, dilation=1):
    reach = length if padding == "SAME" else length - (size - 1) * dilation
    return -(-reach // stride)


def geometry(rng, opcode, padding=None):
    """Input, weights and output shapes with options: any window, even and non-square too."""
    if opcode == "FULLY_CONNECTED":
        rows, depth, channels = rng.choice([1, 1, 3]), rng.integers(1, 40), rng.integers(1, 9)
        return (rows, depth), (channels, depth), (rows, channels), {}
    padding = padding or str(rng.choice(["SAME", "VALID"]))
    size, stride = rng.integers(1, 5, 2), rng.integers(1, 4, 2)
    dilation = np.ones(2, int) if opcode == "TRANSPOSE_CONV" else rng.choice([1, 1, 2], 2)
    image = (size - 1) * dilation + rng.integers(1, 7, 2)
    small = [extent(padding, *axis) for axis in zip(image, size, stride, dilation, strict=True)]
    batch, depth, channels = rng.choice([1, 1, 2]), rng.integers(1, 5), rng.integers(1, 5)
    options = {"padding": padding, "stride_h": int(stride[0]), "stride_w": int(stride[1])}
    if opcode == "TRANSPOSE_CONV":
        return (batch, *small, depth), (channels, *size, depth), (batch, *image, channels), options
    options |= {"dilation_h_factor": int(dilation[0]), "dilation_w_factor": int(dilation[1])}
    if opcode == "DEPTHWISE_CONV_2D":
        options["depth_multiplier"] = int(channels)
        weights = (1, *size, depth * channels)
        return (batch, *image, depth), weights, (batch, *small, weights[3]), options
    groups = rng.choice([1, 1, 1, 2, 3])
    weights = (channels * groups, *size, depth)
    return (batch, *image, depth * groups), weights, (batch, *small, weights[0]), options


def layer(rng, opcode, dtype, shapes=None, weights=None, source=None, scales=None, bias=np.int32):
    """A random layer whose output scale keeps most results off the rails."""
    input_shape, weights_shape, output_shape, options = shapes or geometry(rng, opcode)
    channels, axis = output_shape[-1], 3 if opcode == "DEPTHWISE_CONV_2D" else 0
    source = source or random_quantization(rng, dtype)
    filters = result = None
    if source:
        if scales is None:
            per_channel = dtype != np.uint8 and rng.random() < 0.6
            scales = rng.uniform(0.002, 0.02, channels if per_channel else 1)
        filters = quantization(scales, rng.integers(100, 150) if dtype == np.uint8 else 0, axis)
        terms = np.prod(weights_shape) / channels
        result = random_quantization(rng, dtype, source.scales[0] * max(scales) * 150 * terms**0.5)
    if weights is None:
        weights = random_values(rng, weights_shape, np.int8 if dtype == np.int16 else dtype)
    graph = GraphBuilder()
    inputs = [graph.input(input_shape, dtype, source), graph.constant(weights, filters)]
    if opcode == "TRANSPOSE_CONV":
        inputs = [graph.constant(np.array(output_shape, np.int32)), *reversed(inputs)]
    if source and bias is not None:
        bias_scales = quantization(source.scales[0] * np.array(filters.scales))
        inputs.append(graph.constant(rng.integers(-9000, 9000, channels, bias), bias_scales))
    elif bias is not None and rng.random() < 0.8:
        inputs.append(graph.constant(random_values(rng, channels, dtype)))
    options = {"fused_activation_function": random_activation(rng), **options}
    output = graph.tensor(output_shape, dtype, result)
    return graph.build(graph.add(opcode, inputs, output, **options))


@case(WITH_WEIGHTS, np.float32, np.int8)
def any_geometry(rng, opcode, dtype):
    return Case(layer(rng, opcode, dtype))


@case("CONV_2D DEPTHWISE_CONV_2D", np.int8)
def same_padding_with_zero_point_minus_128(rng, opcode, dtype):
    shapes = geometry(rng, opcode, "SAME")
    return Case(layer(rng, opcode, dtype, shapes, source=quantization(1 / 255, -128)))


@case("FULLY_CONNECTED", np.int8)
def very_different_channel_scales(rng, opcode, dtype):
    shapes = (1, 30), (5, 30), (1, 5), {}
    return Case(layer(rng, opcode, dtype, shapes, scales=[1e-5, 0.03, 4e-4, 0.01, 2e-3]))


@case("FULLY_CONNECTED", np.int8)
def too_deep_for_a_float32_accumulator(rng, opcode, dtype):
    """Sums pass 2**26 and the bias cancels them, so that one lost unit shows in the output."""
    weights = rng.integers(120, 128, (4, 4096)).astype(np.int8)
    x = rng.integers(120, 128, (1, 1, 4096)).astype(np.int8)
    bias = -(weights.astype(np.int64) @ (x.ravel().astype(np.int64) + 128)) + rng.integers(
        -99, 99, 4
    )
    graph = GraphBuilder()
    inputs = [
        graph.input((1, 4096), dtype, quantization(1, -128)),
        graph.constant(weights, quantization(1)),
        graph.constant(bias.astype(np.int32), quantization(1)),
    ]
    output = graph.tensor((1, 4), dtype, quantization(1))
    return Case(graph.build(graph.add(opcode, inputs, output)), [x])


@case("FULLY_CONNECTED CONV_2D", np.int8)
def sums_at_the_edge_of_rounding(rng, opcode, dtype):
    """Each bias sits where the last bits of the multiplier decide the output."""
    scales = np.float32([rng.uniform(0.01, 0.1), rng.uniform(1e-5, 1e-4), rng.uniform(0.5, 1)])
    real = float(scales[0]) * float(scales[1]) / float(scales[2])
    edges = np.round((np.arange(-127, 127) + 0.5) / real)[:, None] + np.arange(-3, 4)
    is_conv = opcode == "CONV_2D"
    ones, graph = (1, 1, 1) if is_conv else (1,), GraphBuilder()
    per_weight = np.full(edges.size if is_conv else 1, scales[1])
    inputs = [
        graph.input((*ones, 1), dtype, quantization(scales[0])),
        graph.constant(np.zeros((edges.size, *ones), dtype), quantization(per_weight)),
        graph.constant(edges.ravel().astype(np.int32), quantization(scales[0] * per_weight)),
    ]
    output = graph.tensor((*ones, edges.size), dtype, quantization(scales[2]))
    options = {"stride_h": 1, "stride_w": 1} if is_conv else {}
    return Case(graph.build(graph.add(opcode, inputs, output, **options)))


@case("FULLY_CONNECTED", np.int16)
def any_bias_width(rng, opcode, dtype):
    return Case(layer(rng, opcode, dtype, bias=rng.choice([np.int32, np.int64, None])))


@case("FULLY_CONNECTED", np.float32)
def int8_weights(rng, opcode, dtype):
    weights, scales = random_values(rng, (4, 9), np.int8), rng.uniform(0.01, 1, rng.choice([1, 4]))
    graph = GraphBuilder()
    inputs = [graph.input((2, 9)), graph.constant(weights, quantization(scales)), None]
    model = graph.build(graph.add(opcode, inputs, graph.tensor((2, 4))))
    return Case(model, reference=lambda x: x @ (weights * scales[:, None]).T)


def pool(rng, opcode, dtype):
    padding = str(rng.choice(["SAME", "VALID"]))
    size, stride = rng.integers(1, 5, 2), rng.integers(1, 4, 2)
    image, batch, channels = size + rng.integers(0, 7, 2), rng.choice([1, 2]), rng.integers(1, 5)
    small = [extent(padding, *axis) for axis in zip(image, size, stride, strict=True)]
    graph, scale = GraphBuilder(), random_quantization(rng, dtype)
    output = graph.add(
        opcode,
        [graph.input((batch, *image, channels), dtype, scale)],
        graph.tensor((batch, *small, channels), dtype, scale),
        table="Pool2DOptions",
        padding=padding,
        filter_height=int(size[0]),
        filter_width=int(size[1]),
        stride_h=int(stride[0]),
        stride_w=int(stride[1]),
        fused_activation_function=random_activation(rng),
    )
    return graph.build(output)


@case("MAX_POOL_2D AVERAGE_POOL_2D", np.float32, np.int8, np.int16)
@case("L2_POOL_2D", np.float32)
def any_window(rng, opcode, dtype):
    return Case(pool(rng, opcode, dtype))
