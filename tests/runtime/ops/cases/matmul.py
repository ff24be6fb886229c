import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.cases.configured import random_shape
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.support import random_values


@case("BATCH_MATMUL", np.float32, np.int8, np.int16)
def adjoints_and_broadcasts(rng, opcode, dtype):
    batch, (rows, depth, columns) = random_shape(rng, 0, 3, 3), random_shape(rng, 3, 3, 7)
    adjoint_lhs, adjoint_rhs = (rng.random(2) < 0.2).tolist()
    batches = [batch, batch]
    if rng.random() < 0.3:
        batches[rng.integers(2)] = [rng.choice([1, n]) for n in batch[rng.integers(2) :]]
    lhs = [*batches[0], *((depth, rows) if adjoint_lhs else (rows, depth))]
    rhs = [*batches[1], *((columns, depth) if adjoint_rhs else (depth, columns))]
    left, right = random_quantization(rng, dtype), random_quantization(rng, dtype)
    result = left and random_quantization(
        rng, dtype, left.scales[0] * right.scales[0] * np.iinfo(dtype).max * depth**0.5
    )
    graph = GraphBuilder()
    inputs = [graph.input(lhs, dtype, left)]
    if rng.random() < 0.5:
        inputs.append(graph.input(rhs, dtype, right))
    else:
        inputs.append(graph.constant(random_values(rng, rhs, dtype), right))
    output = graph.tensor([*batch, rows, columns], dtype, result)
    graph.add(opcode, inputs, output, adjoint_lhs=adjoint_lhs, adjoint_rhs=adjoint_rhs)
    return Case(graph.build(output))
