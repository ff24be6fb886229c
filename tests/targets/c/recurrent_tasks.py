"""Stacks of recurrent kernels at the sizes that users have, from which their prices are fitted."""

from itertools import pairwise

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.recurrent import add_gru, gru_constants

WIDTHS = ((3, 32, 20, 8, 48, 5, 16, 12), (40, 10, 64, 4, 6, 24, 14, 30))
STEP = quantization(1 / 128)


def _weight_scale(depth):
    return depth**-0.5 / 73


def _weights(graph, rng, shape, dtype):
    if dtype == np.float32:
        return graph.constant(rng.normal(0, shape[-1] ** -0.5, shape).astype("f"))
    steps = rng.integers(-127, 127, shape).astype(dtype)
    return graph.constant(steps, quantization(_weight_scale(shape[-1])))


def _bias(graph, rng, size, is_int8, scale=1e-5):
    if is_int8:
        return graph.constant(rng.integers(-999, 999, size, np.int32), quantization(scale))
    return graph.constant(rng.normal(0, 0.2, size).astype("f"))


def lstm_stack(widths, steps, dtype=np.float32, weight_type=None):
    rng, graph, is_int8 = np.random.default_rng(0), GraphBuilder(), dtype == np.int8
    scale, cell = (STEP, (np.int16, quantization(2**-12))) if is_int8 else (None, ())
    x = graph.input((1, steps, widths[0]), dtype, scale)
    for features, units in pairwise(widths):
        shapes = [(units, features)] * 4 + [(units, units)] * 4
        inputs = [x, *(_weights(graph, rng, shape, weight_type or dtype) for shape in shapes)]
        inputs += [None] * 3 + [_bias(graph, rng, units, is_int8) for _ in range(4)] + [None] * 2
        inputs += [graph.tensor((1, units), *k, is_variable=True) for k in ((dtype, scale), cell)]
        x = graph.tensor((1, steps, units), dtype, scale)
        options = {"fused_activation_function": "TANH", "cell_clip": 10.0}
        graph.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + [None] * 4, x, **options)
    return graph.build(x)


def gru_stack(widths, steps):
    """Each GRU's last state is repeated as the next one's sequence."""
    rng, graph = np.random.default_rng(0), GraphBuilder()
    x = graph.input((1, 1, widths[0]))
    for features, units in pairwise(widths):
        times = graph.constant(np.int32([steps, 1, 1]))
        x = graph.add("TILE", [x, times], graph.tensor((steps, 1, features)))
        x = add_gru(graph, x, [values / 3 for values in gru_constants(rng, features, units)])
    return graph.build(x)


def svdf_stack(widths, dtype, memory_type):
    rng, graph, is_int8 = np.random.default_rng(0), GraphBuilder(), dtype == np.int8
    scale = STEP if is_int8 else None
    x = graph.input((1, widths[0]), dtype, scale)
    for number, (features, units) in enumerate(pairwise(widths)):
        rank, memory = 1 + number % 2, (8, 32, 3, 10, 20)[number % 5]
        inputs = [
            x,
            _weights(graph, rng, (rank * units, features), dtype),
            _weights(graph, rng, (rank * units, memory), memory_type),
            _bias(graph, rng, units, is_int8, STEP.scales[0] * _weight_scale(memory)),
            graph.tensor((1, rank * units * memory), memory_type, scale, is_variable=True),
        ]
        x = graph.tensor((1, units), dtype, scale)
        graph.add("SVDF", inputs, x, rank=rank, fused_activation_function="RELU")
    return graph.build(x)


def recurrent_tasks():
    """(model, plan, config) for each."""
    config = om.TrainConfig(optimizer="sgd", loss="mse", batch_size=2)
    for widths, steps, memory_type in zip(WIDTHS, (7, 4), (np.int8, np.int16), strict=True):
        floats, grus = lstm_stack(widths, steps), gru_stack(widths, steps)
        integers = lstm_stack(widths, steps, np.int8)
        svdfs = svdf_stack(widths, np.float32, np.float32), svdf_stack(widths, np.int8, memory_type)
        for model in (floats, grus, integers, *svdfs):
            yield model, None, om.TrainConfig()
        ranks = {0: "all", 1: "all", 3: "only_bias", 4: "all", 6: "all"}
        yield floats, om.TrainPlan(ranks), config
        yield integers, om.TrainPlan({1: "only_bias", 3: "all"}), config
        yield grus, om.TrainPlan({2 * layer + 1: rank for layer, rank in ranks.items()}), config
    small = lstm_stack((2, 7, 4, 8, 8, 5, 3, 6), 3)
    yield from ((small, None, om.TrainConfig()), (small, om.TrainPlan.last(0), config))
