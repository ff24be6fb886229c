import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.harness import Case, by_litert, case, random_quantization
from tests.support import random_values


@case("DYNAMIC_UPDATE_SLICE", np.float32, np.int8, np.int16, np.int32, bool)
def starts_inside_and_outside(rng, opcode, dtype):
    shape = rng.integers(2, 5, rng.integers(1, 4))
    box, scaling = rng.integers(1, shape + 1), random_quantization(rng, dtype)
    graph = GraphBuilder()
    inputs = [graph.input(shape, dtype, scaling), graph.input(box, dtype, scaling)]
    inputs.append(graph.input([len(shape)], np.int32))
    model = graph.build(graph.add(opcode, inputs, graph.tensor(shape, dtype, scaling)))
    values = [random_values(rng, (3, *item), dtype) for item in (shape, box)]
    made = Case(model, [*values, rng.integers(-1, 5, (3, len(shape))).astype(np.int32)])
    return by_litert(made) if dtype == np.dtype(bool) else made
