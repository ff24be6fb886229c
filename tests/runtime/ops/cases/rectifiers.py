import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.cases.activation import spread
from tests.runtime.ops.cases.elementwise import every_int8_value, random_shape
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.support import random_values


@case("HARD_SWISH", np.float32)
def all_three_pieces(rng, opcode, dtype):
    return spread(rng, opcode)


@case("HARD_SWISH", np.int8)
def coarse_and_fine_scales(rng, opcode, dtype):
    scale = 2 ** rng.uniform(-11, 1)
    result = random_quantization(rng, dtype, scale * 2 ** rng.uniform(-6, 1))
    return every_int8_value(opcode, random_quantization(rng, dtype, scale), result)


@case("PRELU", np.float32, np.int8)
def stretched_alpha(rng, opcode, dtype):
    shape = random_shape(rng, 1, 4)
    alpha_shape = [n if rng.random() < 0.6 else 1 for n in shape[rng.integers(len(shape)) :]]
    graph, alpha_scale = GraphBuilder(), random_quantization(rng, dtype, rng.uniform(0.002, 0.02))
    x = graph.input(shape, dtype, random_quantization(rng, dtype))
    if rng.random() < 0.5:
        alpha = graph.input(alpha_shape, dtype, alpha_scale)
    else:
        alpha = graph.constant(random_values(rng, alpha_shape, dtype), alpha_scale)
    output = graph.tensor(shape, dtype, random_quantization(rng, dtype))
    return Case(graph.build(graph.add(opcode, [x, alpha], output)))
