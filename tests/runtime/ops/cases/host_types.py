"""uint8 and float16, which TFLite Micro lacks, against the plain reference."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.validation.layer import building, reference
from omtoolkit.validation.layer.layers import OPCODES
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.validation.random_layers import random_layer

KINDS = {opcode: kind for kind, opcode in OPCODES.items()}
FLOAT16_STEP = 2**-10


@case(" ".join(KINDS), np.float16)
@case(" ".join(sorted(KINDS.keys() - {"L2_POOL_2D"})), np.uint8)
def plain_reference(rng, opcode, dtype):
    type_name = "F16" if dtype == np.float16 else "QASYMM8"
    layer = random_layer(rng, KINDS[opcode], type_name, ["Valid", "Same"])
    operands = building.make_operands(layer)
    return Case(
        building.assemble(layer, operands).model,
        [operands.input[None]],
        lambda x: reference.compute(layer, operands._replace(input=x), product_in_double=True),
        tolerance=FLOAT16_STEP,
    )


@case("SLICE CONCATENATION", np.float16, np.uint8)
def middle_or_twice(rng, opcode, dtype):
    graph, scale = GraphBuilder(), random_quantization(rng, dtype)
    x = graph.input((2, 4), dtype, scale)
    if opcode == "SLICE":
        box = [graph.constant(np.int32(item)) for item in ([0, 1], [2, 2])]
        y = graph.add(opcode, [x, *box], graph.tensor((2, 2), dtype, scale))
        return Case(graph.build(y), reference=lambda x: x[:, 1:3])
    y = graph.add(opcode, [x, x], graph.tensor((2, 8), dtype, scale), axis=1)
    return Case(graph.build(y), reference=lambda x: np.hstack([x, x]))
