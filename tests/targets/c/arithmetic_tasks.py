"""The cases of arithmetic that take or give integers or truth values, as models of floats."""

from itertools import islice

import numpy as np

from tests.runtime.ops.cases.arithmetic import binary
from tests.runtime.ops.harness import Case
from tests.runtime.ops.test_operators import RECIPES, seeded_cases
from tests.targets.c.typed_tasks import between_casts

COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
# Operators, and the types of their cases.
FAMILIES = {
    "comparisons": (COMPARISONS, "float32 int8 uint8 int32 bool"),
    "logic": ("LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ANY REDUCE_ALL", "bool"),
    "choices": ("SELECT SELECT_V2 MAXIMUM MINIMUM ZEROS_LIKE", "float32 int8 int16 int32 bool"),
    "integers": ("ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE ABS NEG", "int32"),
    "integer_reductions": ("SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD CUMSUM", "int32"),
    "places": ("ARG_MAX ARG_MIN", "float32 int8"),
}


def safely_divided(case):
    """With a constant divisor, since the self-test's own samples would divide by zero."""
    (operator,) = case.model.operators
    if operator.opcode not in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        return case
    shapes, (dividends, divisors) = [x.shape[1:] for x in case.inputs], case.inputs
    model = binary(
        operator.opcode, shapes, np.int32, constants={1: divisors[0]}, **operator.options
    )
    return Case(model, [dividends])


def arithmetic_cases(family):
    opcodes, types = (words.split() for words in FAMILIES[family])
    recipes = [item for item in RECIPES if item.opcode in opcodes and item.dtype.name in types]
    assert {recipe.opcode for recipe in recipes} == {*opcodes}
    cases = (case for recipe in recipes for _, case in islice(seeded_cases(recipe), 3))
    return [between_casts(safely_divided(case)) for case in cases if all(map(np.size, case.inputs))]
