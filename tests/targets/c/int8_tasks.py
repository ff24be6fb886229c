"""Int8 layers, pools and sums at the sizes where the fast routines change their way."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.arithmetic import binary
from tests.runtime.ops.cases.linear import extent, layer
from tests.runtime.ops.harness import Case, random_quantization
from tests.support import random_values

# Rows, depth and channels.
_DENSE = [(1, 1, 1), (1, 16, 4), (1, 43, 7), (2, 9, 3), (3, 32, 5), (5, 54, 8), (4, 7, 1)]
# The image with its channels, the window, the output's channels, the stride, the dilation.
_CONV = [
    ((1, 5, 4, 8), (1, 1), 6, 1, 1),
    ((1, 5, 5, 16), (1, 1), 4, 2, 1),
    ((1, 6, 5, 3), (3, 3), 9, 1, 1),
    ((2, 5, 6, 4), (3, 3), 4, 2, 1),
    ((1, 9, 1, 6), (5, 1), 5, 1, 1),
    ((1, 6, 7, 20), (2, 3), 2, 1, 2),
]
_DEPTHWISE = [
    ((1, 5, 4, 8), (3, 3), 8, 1, 1),
    ((2, 6, 6, 7), (3, 3), 7, 2, 1),
    ((1, 6, 5, 4), (3, 2), 4, 1, 2),
    ((1, 9, 1, 5), (9, 1), 5, 1, 1),
    ((1, 6, 7, 6), (5, 5), 6, 1, 1),
    ((1, 7, 7, 12), (4, 4), 12, 1, 2),
    ((1, 4, 4, 3), (3, 3), 9, 1, 1),
    ((1, 5, 4, 1), (3, 2), 8, 2, 1),
]
# The image, the window and the stride.
_POOLS = [((1, 4, 6, 8), (2, 2), 2), ((2, 5, 5, 7), (3, 3), 2), ((1, 6, 5, 12), (6, 5), 1)]
_PAIRS = [((1, 3, 9), (1, 3, 9)), ((2, 3, 8), (8,)), ((1, 3, 1), (1, 3, 6))]
_ACTIVATIONS = ("RELU", "NONE", "RELU_N1_TO_1")


def _sliding(image, size, channels, stride, dilation, padding):
    """The output's shape, and the options that layers and pools share."""
    small = [extent(padding, n, k, stride, dilation) for n, k in zip(image[1:3], size, strict=True)]
    options = {"padding": padding, "stride_h": stride, "stride_w": stride}
    return (image[0], *small, channels), options


def _convolution(rng, opcode, row, padding):
    image, size, channels, _, dilation = row
    output, options = _sliding(*row, padding)
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    weights = (channels, *size, image[3])
    if opcode == "DEPTHWISE_CONV_2D":
        weights, options["depth_multiplier"] = (1, *size, channels), channels // image[3]
    return layer(rng, opcode, np.int8, (image, weights, output, options))


def _pool(rng, opcode, row, padding, activation):
    (image, size, stride), graph, scale = row, GraphBuilder(), random_quantization(rng, np.int8)
    output, options = _sliding(image, size, image[3], stride, 1, padding)
    options |= {"filter_height": size[0], "filter_width": size[1], "table": "Pool2DOptions"}
    x, y = graph.input(image, np.int8, scale), graph.tensor(output, np.int8, scale)
    return graph.build(graph.add(opcode, [x], y, fused_activation_function=activation, **options))


def _with_multipliers(rng, multipliers):
    """A dense layer whose small sums meet halves of both signs."""
    count, graph = len(multipliers), GraphBuilder()
    weights = np.int8(rng.choice([-1, 1], (count, 1)))
    inputs = [
        graph.input((33, 1), np.int8, quantization(1)),
        graph.constant(weights, quantization(multipliers)),
        graph.constant(np.zeros(count, np.int32), quantization(multipliers)),
    ]
    output = graph.tensor((33, count), np.int8, quantization(1, 3))
    return graph.build(graph.add("FULLY_CONNECTED", inputs, output))


def _models(rng):
    for rows, depth, channels in _DENSE:
        shapes = (rows, depth), (channels, depth), (rows, channels), {}
        yield layer(rng, "FULLY_CONNECTED", np.int8, shapes)
    yield _with_multipliers(rng, [1 / 8, 1 / 16, 3 / 32, 1e-12, 2**-31])
    yield _with_multipliers(rng, [1 / 4, 1 / 2, 1, 2.5, 1e-12, 1 / 8])
    for number, padding in enumerate(("SAME", "VALID")):
        yield from (_convolution(rng, "CONV_2D", row, padding) for row in _CONV[:: number + 1])
        for row in _DEPTHWISE[:: 2 * number + 1]:
            yield _convolution(rng, "DEPTHWISE_CONV_2D", row, padding)
    for opcode in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        for row, padding in zip(_POOLS, ("VALID", "SAME", "VALID"), strict=True):
            yield _pool(rng, opcode, row, padding, str(rng.choice(_ACTIVATIONS)))
    yield _pool(rng, "MAX_POOL_2D", _POOLS[1], "VALID", "RELU_N1_TO_1")
    for opcode in ("ADD", "SUB", "MUL"):
        for shapes, activation in zip(_PAIRS, _ACTIVATIONS, strict=True):
            scales = [random_quantization(rng, np.int8) for _ in range(3)]
            yield binary(opcode, shapes, np.int8, scales, fused_activation_function=activation)


def int8_cases():
    rng = np.random.default_rng(0)
    for model in _models(rng):
        shapes = (model.tensors[index].shape for index in model.inputs)
        yield Case(model, [random_values(rng, (3, *shape), np.int8) for shape in shapes])
