import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.cases.configured import random_shape
from tests.runtime.ops.harness import Case, case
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
