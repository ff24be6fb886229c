import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.harness import Case, case
from tests.support import random_values


def counting_loop(dtype, limit):
    """Carries a value along unchanged while a counter climbs to `limit` and a total grows."""

    def start():
        graph = GraphBuilder()
        return graph, graph.input((2,), dtype), graph.input((1,), np.int32), graph.input((3,))

    condition, _, counter, _ = start()
    goes_on = condition.tensor((1,), bool)
    condition.add("LESS", [counter, condition.constant(np.int32([limit]))], goes_on)
    body, value, counter, total = start()
    results = [
        body.add("RESHAPE", [value, body.constant(np.int32([2]))], body.tensor((2,), dtype)),
        body.add("ADD", [counter, body.constant(np.int32([1]))], body.tensor((1,), np.int32)),
        body.add("ADD", [total, total], body.tensor((3,))),
    ]
    main, *inputs = start()
    outputs = main.tensor((2,), dtype), main.tensor((1,), np.int32), main.tensor((3,))
    main.add("WHILE", inputs, *outputs, cond_subgraph_index=1, body_subgraph_index=2)
    return main.build(*outputs, subgraphs=[condition.graph(goes_on), body.graph(*results)])


@case("WHILE", np.float32, np.int32, np.int8, np.int16, np.int64, bool)
def each_sample_its_own_count(rng, opcode, dtype):
    counters = rng.integers(0, 8, (4, 1)).astype(np.int32)
    counters[0] %= 5  # The first sample enters the body, and so shows the device's full peak.
    inputs = [random_values(rng, (4, 2), dtype), counters, random_values(rng, (4, 3), np.float32)]
    return Case(counting_loop(dtype, 5), inputs)
