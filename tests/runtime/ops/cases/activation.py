"""Activations.

onert-micro gets several of the int8 ones right only for special scales, so most seeds use those.
"""

import numpy as np

from omtoolkit.runtime.builder import quantization
from tests.runtime.ops.cases.elementwise import every_int8_value, random_shape, unary
from tests.runtime.ops.harness import Case, by_litert, case, random_quantization


def spread(rng, opcode, **options):
    shape = random_shape(rng)
    inputs = [rng.normal(0, rng.choice([1, 6]), (3, *shape)).astype(np.float32)]
    return Case(unary(opcode, shape, np.float32, **options), inputs)


@case("RELU RELU6 ELU LOGISTIC TANH", np.float32)
def any_rank(rng, opcode, dtype):
    return spread(rng, opcode)


@case("LEAKY_RELU", np.float32)
def any_slope(rng, opcode, dtype):
    return spread(rng, opcode, alpha=rng.uniform(-1, 2))


@case("RELU_N1_TO_1", np.float32)
def both_rails(rng, opcode, dtype):
    made = spread(rng, opcode)
    made.reference = lambda x: np.where(np.abs(x) > 1, np.sign(x), x)
    return made


@case("RELU_N1_TO_1", np.int8)
def twice_as_fine(rng, opcode, dtype):
    steps, zero_point = rng.integers(20, 60), rng.integers(-30, 30)
    made = every_int8_value(opcode, quantization(1 / steps, zero_point), quantization(0.5 / steps))
    made.reference = lambda x: 2 * np.clip(x.astype(int) - zero_point, -steps, steps)
    return made


def slope(rng, opcode):
    return {"alpha": rng.uniform(-0.5, 1)} if opcode == "LEAKY_RELU" else {}


@case("RELU RELU6 LEAKY_RELU", np.int8)
def every_input(rng, opcode, dtype):
    source, result = random_quantization(rng, dtype), random_quantization(rng, dtype)
    if rng.random() < 0.7:
        source = result = quantization(1 if opcode == "RELU6" else source.scales[0])
    return every_int8_value(opcode, source, result, **slope(rng, opcode))


@case("RELU RELU6 LEAKY_RELU", np.int16)
def rescaled(rng, opcode, dtype):
    source, result = random_quantization(rng, dtype), random_quantization(rng, dtype)
    return Case(unary(opcode, random_shape(rng, 2), dtype, source, result, **slope(rng, opcode)))


@case("ELU TANH LOGISTIC", np.int8)
def whole_curve(rng, opcode, dtype):
    source = random_quantization(rng, dtype, 2 ** rng.uniform(-8, 0))
    if opcode == "ELU":
        return every_int8_value(opcode, source, random_quantization(rng, dtype))
    if opcode == "TANH":
        return every_int8_value(opcode, source, quantization(1 / 128))
    result = quantization(1 / 256, -128)
    return every_int8_value(opcode, result if rng.random() < 0.7 else source, result)


@case("GELU", np.float32, np.int8)
def exact_or_approximate(rng, opcode, dtype):
    options = {"approximate": bool(rng.integers(2))}
    if dtype == np.float32:
        return by_litert(spread(rng, opcode, **options))
    source, result = random_quantization(rng, dtype), random_quantization(rng, dtype)
    return by_litert(every_int8_value(opcode, source, result, **options))


@case("RELU_0_TO_1", np.float32, np.int8)
def unit_range(rng, opcode, dtype):
    if dtype == np.float32:
        return by_litert(spread(rng, opcode))
    result = quantization(1 / rng.integers(100, 256), -128)
    return by_litert(every_int8_value(opcode, random_quantization(rng, dtype), result))
