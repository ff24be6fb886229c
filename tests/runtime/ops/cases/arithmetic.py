"""Arithmetic on two or more tensors."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.elementwise import random_shape
from tests.runtime.ops.harness import Case, by_litert, case, random_activation, random_quantization
from tests.support import random_inputs, random_values

WITH_ACTIVATION = ("ADD", "SUB", "MUL", "DIV")


def broadcastable_shapes(rng, count=2, stretch=0.7):
    """Shapes that are all equal, or of which each may lack leading axes or have some at 1."""
    shape = random_shape(rng, 1, 4)
    if rng.random() > stretch:
        return [shape] * count
    thinned = [tuple(n if rng.random() < 0.7 else 1 for n in shape) for _ in range(count)]
    return [item[rng.choice([0, 0, rng.integers(len(item) + 1)]) :] for item in thinned]


def binary(opcode, shapes, dtype, scales=(None,) * 3, constants=None, output_type=None, **options):
    """`scales` quantize the two inputs and the output. `constants` has values by slot."""
    graph, constants = GraphBuilder(), constants or {}
    inputs = [
        graph.constant(constants[slot], scales[slot])
        if slot in constants
        else graph.input(shape, dtype, scales[slot])
        for slot, shape in enumerate(shapes)
    ]
    output = graph.tensor(np.broadcast_shapes(*shapes), output_type or dtype, scales[2])
    return graph.build(graph.add(opcode, inputs, output, **options))


def activation(rng, opcode):
    return (
        {"fused_activation_function": random_activation(rng)} if opcode in WITH_ACTIVATION else {}
    )


def nonzero(values):
    return np.where(values == 0, values.dtype.type(1), values)


def random_binary(rng, opcode, dtype, scales=(None,) * 3, shapes=None):
    shapes = shapes or broadcastable_shapes(rng)
    slots = [rng.integers(2)] if rng.random() < 0.4 else []
    constants = {slot: nonzero(random_values(rng, shapes[slot], dtype)) for slot in slots}
    return binary(opcode, shapes, dtype, scales, constants, **activation(rng, opcode))


@case("ADD SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD", np.float32)
@case("ADD SUB MUL SQUARED_DIFFERENCE MAXIMUM MINIMUM", np.int32)
@case("MAXIMUM MINIMUM", np.int8, np.int16, np.int64)
def any_shapes(rng, opcode, dtype):
    model = random_binary(rng, opcode, dtype, [random_quantization(rng, dtype)] * 3)
    return Case(model, is_smooth=not opcode.startswith("FLOOR"))  # A divisor may be tiny.


@case("FLOOR_DIV FLOOR_MOD", np.float32)
def far_between_jumps(rng, opcode, dtype):
    model = binary(opcode, broadcastable_shapes(rng), dtype)
    dividends, divisors = random_inputs(rng, model)
    return Case(model, [5 * dividends, divisors + np.sign(divisors)])


@case("DIV", np.int32)
def small_divisors(rng, opcode, dtype):
    model = binary(opcode, broadcastable_shapes(rng), dtype, **activation(rng, opcode))
    dividends, divisors = random_inputs(rng, model)
    return Case(model, [dividends, nonzero(divisors >> 8)])


@case("DIV", np.float32)
def by_zero(rng, opcode, dtype):
    inputs = [rng.integers(-2, 3, (2, 12)).astype(dtype) for _ in range(2)]
    return Case(binary(opcode, [(12,), (12,)], dtype), inputs, is_smooth=False)


@case("ADD SUB MUL DIV", np.int64)
def beyond_32_bits(rng, opcode, dtype):
    rectified = rng.random() < 0.3
    name = "RELU" if rectified else "NONE"
    model = binary(opcode, broadcastable_shapes(rng), dtype, fused_activation_function=name)
    first, second = random_inputs(rng, model)

    def exact(a, b):
        a, b = int(a), int(b)
        quotient = abs(a) // abs(b) * (1 if a * b > 0 else -1)
        result = {"ADD": a + b, "SUB": a - b, "MUL": a * b, "DIV": quotient}[opcode]
        return max(result, 0) if rectified else result

    return Case(model, [first * (2**31 + 11), nonzero(second)], np.vectorize(exact, [dtype]))


def fitting_scales(rng, opcode, dtype):
    """An output scale that keeps most results off the rails."""
    first, second = random_quantization(rng, dtype), random_quantization(rng, dtype)
    a, b, steps = first.scales[0], second.scales[0], np.iinfo(dtype).max
    if opcode == "MUL" and rng.random() < 0.75:  # onert-micro is right only without zero points.
        first, second = quantization(a), quantization(b)
    scale = {"MUL": a * b * steps, "SQUARED_DIFFERENCE": (a + b) ** 2 * steps}.get(opcode, a + b)
    return first, second, random_quantization(rng, dtype, scale * rng.uniform(0.5, 1.5))


@case("ADD SUB MUL SQUARED_DIFFERENCE", np.int8, np.int16)
def any_quantization(rng, opcode, dtype):
    return Case(random_binary(rng, opcode, dtype, fitting_scales(rng, opcode, dtype)))


@case("ADD SUB", np.int8)
def unequal_scales(rng, opcode, dtype):
    scales = [random_quantization(rng, dtype, scale) for scale in rng.permutation([0.0031, 0.17])]
    result = random_quantization(rng, dtype, 0.19)
    return Case(binary(opcode, [(1, 6, 6, 4)] * 2, dtype, [*scales, result]))


@case("MUL", np.int8)
def first_operand_broadcast(rng, opcode, dtype):
    shapes = (1, 1, 1, 5), (1, 4, 3, 5)
    return Case(binary(opcode, shapes, dtype, fitting_scales(rng, opcode, dtype)))


@case("MUL", np.int8)
def second_operand_broadcast(rng, opcode, dtype):
    shapes = (1, 4, 3, 5), (1, 1, 1, 5)
    return Case(binary(opcode, shapes, dtype, fitting_scales(rng, opcode, dtype)))


@case("ADD_N", np.float32)
def several_terms(rng, opcode, dtype):
    graph, shape = GraphBuilder(), random_shape(rng)
    inputs = [graph.input(shape) for _ in range(rng.integers(1, 6))]
    inputs.append(graph.constant(random_values(rng, shape, dtype)))
    return Case(graph.build(graph.add(opcode, inputs, graph.tensor(shape))))


@case("POW", np.float32)
def positive_bases(rng, opcode, dtype):
    model = binary(opcode, broadcastable_shapes(rng), dtype)
    bases, exponents = random_inputs(rng, model)
    return by_litert(Case(model, [np.exp(bases), exponents]))


@case("POW", np.float32)
def whole_exponents(rng, opcode, dtype):
    exponent = dtype.type(rng.integers(2, 5))
    return by_litert(
        Case(binary(opcode, [random_shape(rng, 1, 4), ()], dtype, constants={1: exponent}))
    )


@case("FLOOR_DIV FLOOR_MOD", np.int32)
def either_sign(rng, opcode, dtype):
    model = binary(opcode, broadcastable_shapes(rng), dtype)
    dividends, divisors = random_inputs(rng, model)
    return by_litert(Case(model, [dividends, nonzero(divisors >> 11)]))


@case("DIV", np.int8)
def any_divisor_but_zero(rng, opcode, dtype):
    first, second = random_quantization(rng, dtype), random_quantization(rng, dtype)
    result = random_quantization(
        rng, dtype, first.scales[0] / second.scales[0] / rng.uniform(2, 60)
    )
    shapes = broadcastable_shapes(rng)
    model = binary(opcode, shapes, dtype, (first, second, result), **activation(rng, opcode))
    dividends, divisors = random_inputs(rng, model, 20)
    # TFLite Micro's result is undefined for a small dividend.
    dividends[np.abs(dividends.astype(int) - first.zero_points[0]) < 64] = -128
    return Case(model, [dividends, divisors + (divisors == second.zero_points[0])])
