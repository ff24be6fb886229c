"""Float layers whose shapes take each path through their routines, as branches of one model."""

import math
from typing import NamedTuple

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.program import compile_model

CONV, DEPTHWISE, DENSE = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
TRANSPOSED = "TRANSPOSE_CONV"


class Branch(NamedTuple):
    opcode: str
    image: tuple[int, ...]
    weights: tuple[int, ...]
    stride: int = 1
    dilation: int = 1
    activation: str = "RELU"
    is_int8: bool = False  # Then its weights are frozen.


BRANCHES = [
    Branch(CONV, (2, 3, 9, 6), (7, 2, 3, 6)),  # Tiles, edges, and rows of 16 + 2 values.
    Branch(CONV, (1, 7, 1, 16), (5, 3, 1, 16), stride=2),  # Single taps, in a column.
    Branch(CONV, (1, 2, 8, 6), (4, 2, 3, 3), dilation=2, activation="RELU6"),  # Two groups.
    Branch(CONV, (1, 2, 2, 1), (2, 3, 5, 1), activation="NONE"),  # No window is whole.
    Branch(CONV, (1, 2, 3, 21), (6, 1, 1, 21), is_int8=True),
    Branch(DENSE, (5, 35), (9, 35)),
    Branch(DEPTHWISE, (2, 5, 4, 18), (1, 3, 2, 18), stride=2, activation="RELU6"),
    Branch(DEPTHWISE, (1, 3, 4, 7), (1, 3, 3, 7), is_int8=True),
    Branch(DEPTHWISE, (1, 4, 4, 4), (1, 2, 2, 4), dilation=2),
    Branch(DEPTHWISE, (1, 2, 3, 2), (1, 2, 2, 6)),
    Branch(TRANSPOSED, (2, 2, 2, 5), (6, 3, 2, 5), stride=2, activation="NONE"),
]


def _add_layer(graph, rng, branch, x):
    opcode, image, shape, stride, dilation, activation, is_int8 = branch
    axis = 3 * (opcode == DEPTHWISE)
    channels, options = shape[axis], {"fused_activation_function": activation}
    spread = math.sqrt(channels / math.prod(shape))
    if is_int8:
        scales = quantization(rng.uniform(0.5, 1.5, channels) * spread / 60, axis=axis)
        weights = graph.constant(rng.integers(-127, 128, shape, np.int8), scales)
    else:
        weights = graph.constant(rng.normal(0, spread, shape).astype("f"))
    bias = graph.constant(rng.normal(size=channels).astype("f"))
    if opcode == DENSE:
        return graph.add(opcode, [x, weights, bias], graph.tensor((image[0], channels)), **options)
    options |= {"padding": "SAME", "stride_h": stride, "stride_w": stride}
    if opcode == TRANSPOSED:
        size = (image[0], image[1] * stride, image[2] * stride, channels)
        inputs = [graph.constant(np.int32(size)), weights, x, bias]
    else:
        size, inputs = (
            (image[0], *(-(-n // stride) for n in image[1:3]), channels),
            [x, weights, bias],
        )
        options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
        options |= {"depth_multiplier": channels // image[3]} if opcode == DEPTHWISE else {}
    return graph.add(opcode, inputs, graph.tensor(size), **options)


def float_layer_task():
    """A model, its data, a plan and a config. A first layer learns from every input's gradient."""
    graph, rng, start, results = GraphBuilder(), np.random.default_rng(0), 0, []
    total = sum(math.prod(branch.image) for branch in BRANCHES)
    first = [graph.input((1, 2)), graph.constant(rng.normal(size=(total, 2)).astype("f")), None]
    source = graph.add(DENSE, first, graph.tensor((1, total)))
    for branch in BRANCHES:
        size = math.prod(branch.image)
        box = [graph.constant(np.int32(item)) for item in ([0, start], [1, size])]
        part = graph.add("SLICE", [source, *box], graph.tensor((1, size)))
        y = _add_layer(graph, rng, branch, graph.add("RESHAPE", [part], graph.tensor(branch.image)))
        results.append(graph.add("RESHAPE", [y], graph.tensor((1, graph.tensors[y].size))))
        start += size
    size = sum(graph.tensors[index].size for index in results)
    model = graph.build(graph.add("CONCATENATION", results, graph.tensor((1, size)), axis=1))
    ranks = ["all", *("only_bias" if branch.is_int8 else "all" for branch in BRANCHES)]
    plan = om.TrainPlan(dict(zip(compile_model(model).trainable, ranks, strict=True)))
    # The rate undoes the loss's mean, so that a wrong gradient shows far above the tolerance.
    config = om.TrainConfig(
        optimizer="sgd", loss="mse", learning_rate=size / 50, batch_size=2, epochs=1
    )
    return model, (rng.normal(size=(2, 2)).astype("f"), rng.normal(size=(2, size))), plan, config
