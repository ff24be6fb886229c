"""Comparisons, logic and selection."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.arithmetic import binary, broadcastable_shapes
from tests.runtime.ops.cases.elementwise import random_shape
from tests.runtime.ops.harness import Case, by_litert, case, random_quantization
from tests.support import random_inputs

COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"


@case(COMPARISONS, np.float32, np.int32, np.int64)
def with_ties(rng, opcode, dtype):
    shapes = broadcastable_shapes(rng)
    unit = 2**32 if dtype == np.int64 else 1
    inputs = [(unit * rng.integers(-2, 3, (3, *shape))).astype(dtype) for shape in shapes]
    return Case(binary(opcode, shapes, dtype, output_type=bool), inputs)


@case(COMPARISONS, np.int8)
def close_in_two_quantizations(rng, opcode, dtype):
    scales = [random_quantization(rng, dtype, 2 ** rng.uniform(-10, -6)) for _ in range(2)]
    shapes = broadcastable_shapes(rng)
    inputs = [
        (scale.zero_points[0] + rng.integers(-4, 5, (3, *shape))).astype(dtype)
        for scale, shape in zip(scales, shapes, strict=True)
    ]
    return Case(binary(opcode, shapes, dtype, [*scales, None], output_type=bool), inputs)


@case("LESS", np.uint8)
def whole_steps(rng, opcode, dtype):
    """Scales that are multiples of 1/256 leave nothing to round."""
    steps, zeros = rng.integers(1, 9, 2), rng.integers(90, 160, 2)
    scales = [quantization(step / 256, zero) for step, zero in zip(steps, zeros, strict=True)]
    model = binary(opcode, broadcastable_shapes(rng), dtype, [*scales, None], output_type=bool)
    return Case(model, reference=lambda a, b: (a - zeros[0]) * steps[0] < (b - zeros[1]) * steps[1])


@case("EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR", bool)
def truth_values(rng, opcode, dtype):
    return Case(binary(opcode, broadcastable_shapes(rng, stretch=0.3), dtype))


@case("SELECT_V2", np.float32, np.int8, np.int16, np.int32)
def any_shapes(rng, opcode, dtype):
    shapes = broadcastable_shapes(rng, count=3, stretch=0.25)
    graph, scale = GraphBuilder(), random_quantization(rng, dtype)
    inputs = [graph.input(shapes[0], bool), *(graph.input(s, dtype, scale) for s in shapes[1:])]
    output = graph.tensor(np.broadcast_shapes(*shapes), dtype, scale)
    model = graph.build(graph.add(opcode, inputs, output))
    reference = (lambda mask, a, b: mask * a + ~mask * b) if dtype == np.int32 else None
    return Case(model, random_inputs(rng, model), reference)


@case("SELECT", np.float32, np.int8, np.int16, np.int32, bool)
@case("SELECT_V2", bool)
def by_value_or_by_row(rng, opcode, dtype):
    graph, scale, shape = GraphBuilder(), random_quantization(rng, dtype), random_shape(rng, 1, 4)
    by_row = opcode == "SELECT" and rng.random() < 0.5
    condition = graph.input(shape[:1] if by_row else shape, bool)
    values = [graph.input(shape, dtype, scale) for _ in range(2)]
    output = graph.add(opcode, [condition, *values], graph.tensor(shape, dtype, scale))
    return by_litert(Case(graph.build(output)))
