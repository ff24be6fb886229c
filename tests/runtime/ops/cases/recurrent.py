import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.configured import random_shape
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.support import random_inputs, random_values


def gru_constants(rng, features, units):
    """In the order of the slots: the input's weights and bias, the state's, the initial state."""
    shapes = (3 * units, features), 3 * units, (3 * units, units), 3 * units, (1, units)
    return [random_values(rng, shape, np.float32) / 2 for shape in shapes]


def add_gru(graph, source, constants):
    inputs = [None if values is None else graph.constant(values) for values in constants]
    return graph.add("GRU", [source, *inputs], graph.tensor((1, *constants[-1].shape)))


@case("GRU", np.float32)
def sequence(rng, opcode, dtype):
    time, features, units = random_shape(rng, 3, 3, 6)
    constants = gru_constants(rng, features, units)
    for position in (1, 3):
        if rng.random() < 0.25:
            constants[position] = None
    graph = GraphBuilder()
    shape = (time, 1, features) if rng.random() < 0.8 else (1, time, features)
    model = graph.build(add_gru(graph, graph.input(shape), constants))

    def by_the_equations(x):
        w, b, u, c, h = (np.zeros(3 * units) if a is None else a.astype(float) for a in constants)
        h = h[0]
        for step in x.reshape(time, features):
            (xz, xr, xn), (hz, hr, hn) = np.split(w @ step + b, 3), np.split(u @ h + c, 3)
            z, r = 1 / (1 + np.exp(-xz - hz)), 1 / (1 + np.exp(-xr - hr))
            h = z * h + (1 - z) * np.tanh(xn + r * hn)
        return h

    return Case(model, reference=by_the_equations)


def svdf(rng, dtype, state_type, memory):
    (batch, rank, units), depth = random_shape(rng, 3, 3, 3), rng.integers(1, 12)
    filters, source = rank * units, random_quantization(rng, dtype)
    by_feature = by_time = state = bias = result = None
    activation = str(rng.choice(["NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH", "SIGN_BIT"]))
    if source:
        top = np.iinfo(state_type).max
        by_feature, by_time = quantization(rng.uniform(0.002, 0.02)), quantization(0.7 / top)
        reach = source.scales[0] * by_feature.scales[0] * 2e4 * depth**0.5
        state = random_quantization(rng, state_type, reach / top)
        bias = quantization(state.scales[0] * by_time.scales[0])
        result = random_quantization(rng, dtype, reach * (memory * rank) ** 0.5 / 250)
    graph = GraphBuilder()
    inputs = [
        graph.input((batch, depth), dtype, source),
        graph.constant(random_values(rng, (filters, depth), dtype), by_feature),
        graph.constant(random_values(rng, (filters, memory), state_type), by_time),
        graph.constant(random_values(rng, units, np.int32 if source else dtype), bias),
        graph.tensor((batch, filters * memory), state_type, state, is_variable=True),
    ]
    output = graph.tensor((batch, units), dtype, result)
    graph.add("SVDF", inputs, output, rank=rank, fused_activation_function=activation)
    return graph.build(output)


@case("SVDF", np.float32, np.int8)
def consecutive_calls(rng, opcode, dtype):
    state_type = rng.choice([np.int8, np.int16]) if dtype == np.int8 else dtype
    model = svdf(rng, dtype, state_type, memory=rng.choice([1, 1, 2, 5]))
    return Case(model, random_inputs(rng, model, 8))
