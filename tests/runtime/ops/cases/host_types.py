"""uint8 and float16, which TFLite Micro lacks, against the plain reference."""

import numpy as np

from omtoolkit.validation import building, reference
from omtoolkit.validation.layers import OPCODES
from tests.runtime.ops.harness import Case, case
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
