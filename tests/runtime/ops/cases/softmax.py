import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.harness import Case, case


@case("SOFTMAX", np.float32)
def rows(rng, opcode, dtype):
    shape = (*rng.integers(1, 4, rng.integers(0, 4)), rng.integers(2, 12))
    graph = GraphBuilder()
    beta = float(rng.choice([1.0, 0.5, 2.25]))
    return Case(
        graph.build(graph.add(opcode, [graph.input(shape)], graph.tensor(shape), beta=beta))
    )
