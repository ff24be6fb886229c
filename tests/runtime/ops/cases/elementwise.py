"""Functions of one value."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.harness import Case, by_litert, case, random_quantization
from tests.support import random_values


def random_shape(rng, least_axes=0, most_axes=5):
    return tuple(rng.integers(1, 5, rng.integers(least_axes, most_axes + 1)).tolist())


def unary(opcode, shape, dtype, source=None, result=None, output_type=None, **options):
    graph = GraphBuilder()
    inputs = [graph.input(shape, dtype, source)]
    output = graph.tensor(shape, output_type or dtype, result)
    return graph.build(graph.add(opcode, inputs, output, **options))


def every_int8_value(opcode, source, result, **options):
    model = unary(opcode, (4, 64), np.int8, source, result, **options)
    return Case(model, [np.arange(-128, 128, dtype=np.int8).reshape(1, 4, 64)])


@case("ABS CEIL FLOOR ROUND NEG COS SIN EXP SQUARE", np.float32)
@case("LOGICAL_NOT", bool)
def any_rank(rng, opcode, dtype):
    return Case(unary(opcode, random_shape(rng), dtype))


@case("CEIL FLOOR ROUND", np.float32)
def wholes_and_halves(rng, opcode, dtype):
    x = (rng.integers(-9, 9, (2, 16)) / 2).astype(dtype)
    return Case(unary(opcode, (16,), dtype), [x], is_smooth=False)


@case("LOG SQRT RSQRT", np.float32)
def positive(rng, opcode, dtype):
    shape = random_shape(rng)
    return Case(unary(opcode, shape, dtype), [rng.lognormal(0, 1, (3, *shape)).astype(dtype)])


@case("LOG SQRT RSQRT", np.float32)
def near_zero_and_far(rng, opcode, dtype):
    shape = random_shape(rng)
    x = rng.lognormal(0, 3, (3, *shape)).astype(dtype)
    return Case(unary(opcode, shape, dtype), [x], is_smooth=False)


@case("ABS", np.int8, np.int16)
def rescaled(rng, opcode, dtype):
    source = random_quantization(rng, dtype)
    result = source if rng.random() < 0.3 else random_quantization(rng, dtype)
    return Case(unary(opcode, random_shape(rng, 2), dtype, source, result))


@case("RSQRT", np.int8)
def from_zero_up(rng, opcode, dtype):
    scale, zero_point = rng.uniform(0.005, 0.5), rng.integers(-128, -60)
    result = quantization(scale**-0.5 / rng.uniform(200, 900), -128)
    model = unary(opcode, (2, 40), dtype, quantization(scale, zero_point), result)
    return Case(model, [np.maximum(random_values(rng, (3, 2, 40), dtype), dtype.type(zero_point))])


@case("SIGN", np.float32)
@case("ABS NEG", np.int32)
def signed(rng, opcode, dtype):
    return by_litert(Case(unary(opcode, random_shape(rng, 1), dtype)))


@case("EXP LOG SQRT", np.int8)
def whole_domain(rng, opcode, dtype):
    source = quantization(rng.uniform(0.005, 0.03), 0 if opcode == "EXP" else -128)
    return by_litert(every_int8_value(opcode, source, random_quantization(rng, dtype)))
