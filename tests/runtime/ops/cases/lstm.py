import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.configured import random_shape
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.support import random_inputs, random_values


def lstm(rng, shape, units, changes=(), slots=24, **options):
    """`changes` maps a slot to the shape of another constant for it, or to None."""
    shapes = dict.fromkeys(range(1, 5), (units, shape[2]))
    shapes |= dict.fromkeys(range(5, 9), (units, units)) | dict.fromkeys(range(12, 16), (units,))
    graph = GraphBuilder()
    inputs = {0: graph.input(shape)}
    batch = shape[1] if options.get("time_major") else shape[0]
    inputs |= {slot: graph.tensor((batch, units), is_variable=True) for slot in (18, 19)}
    for slot, item in (shapes | dict(changes)).items():
        inputs[slot] = item and graph.constant(random_values(rng, item, np.float32) / 2)
    output = graph.tensor((*shape[:2], units))
    options = {"fused_activation_function": "TANH", **options}
    listed = [inputs.get(slot) for slot in range(slots)]
    return graph.build(graph.add("UNIDIRECTIONAL_SEQUENCE_LSTM", listed, output, **options))


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", np.float32)
def consecutive_calls(rng, opcode, dtype):
    *shape, units = random_shape(rng, 4, 4, 5)
    clip, time_major = float(rng.choice([0, 0.3, 10])), bool(rng.random() < 0.5)
    model = lstm(rng, shape, units, cell_clip=clip, time_major=time_major)
    return Case(model, random_inputs(rng, model, 4))


def int8_lstm(rng, shape, units, **options):
    """Its scales let some sums and some cell states saturate, and leave most in between."""
    graph, source = GraphBuilder(), random_quantization(rng, np.int8)
    hidden = random_quantization(rng, np.int8, rng.uniform(0.004, 0.01))
    cell = quantization(2.0 ** rng.integers(-15, -8))
    batch = shape[1] if options.get("time_major") else shape[0]
    inputs = {
        0: graph.input(shape, np.int8, source),
        18: graph.tensor((batch, units), np.int8, hidden, is_variable=True),
        19: graph.tensor((batch, units), np.int16, cell, is_variable=True),
    }
    for gate in range(4):
        first, second = rng.uniform(0.001, 0.015, 2)
        for slot, depth, scale in ((1, shape[2], first), (5, units, second)):
            weights = random_values(rng, (units, depth), np.int8)
            inputs[slot + gate] = graph.constant(weights, quantization(scale))
        step = source.scales[0] * first
        biases = (rng.normal(size=units) / step).astype(np.int32)
        inputs[12 + gate] = graph.constant(biases, quantization(step))
    output = graph.tensor((*shape[:2], units), np.int8, hidden)
    listed, options["fused_activation_function"] = [*map(inputs.get, range(24))], "TANH"
    return graph.build(graph.add("UNIDIRECTIONAL_SEQUENCE_LSTM", listed, output, **options))


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", np.int8)
def with_an_int16_cell(rng, opcode, dtype):
    shape, units = (*rng.integers(1, 5, 2), rng.integers(1, 14)), rng.integers(1, 10)
    clip, time_major = float(rng.choice([0, 0.3, 10])), bool(rng.random() < 0.5)
    model = int8_lstm(rng, shape, units, cell_clip=clip, time_major=time_major)
    return Case(model, random_inputs(rng, model, 6))
