"""Kernels that normalize the last axis."""

import numpy as np

from omtoolkit.runtime.builder import quantization
from tests.runtime.ops.cases.elementwise import unary
from tests.runtime.ops.harness import Case, case, random_quantization

SOFTMAX_OUTPUT = {"int8": quantization(1 / 256, -128), "int16": quantization(1 / 32768)}


def rows_shape(rng):
    return (*rng.integers(1, 4, rng.integers(0, 4)), rng.integers(2, 12))


def random_beta(rng):
    return float(rng.choice([1.0, 0.5, 2.25]))


def logit_quantization(rng, dtype):
    return random_quantization(rng, dtype, 2 ** rng.uniform(0, 6) / np.iinfo(dtype).max)


@case("SOFTMAX", np.float32)
def rows(rng, opcode, dtype):
    return Case(unary(opcode, rows_shape(rng), dtype, beta=random_beta(rng)))


@case("SOFTMAX", np.int8, np.int16)
def quantized_rows(rng, opcode, dtype):
    source, result = logit_quantization(rng, dtype), SOFTMAX_OUTPUT[dtype.name]
    return Case(unary(opcode, rows_shape(rng), dtype, source, result, beta=random_beta(rng)))


@case("SOFTMAX", np.int8)
def int16_output(rng, opcode, dtype):
    source, result = logit_quantization(rng, dtype), quantization(1 / 65536, -32768)
    return Case(unary(opcode, rows_shape(rng), dtype, source, result, np.int16, beta=1.0))


@case("LOG_SOFTMAX", np.float32, np.int8)
@case("L2_NORMALIZATION", np.float32, np.int8)
def any_rows(rng, opcode, dtype):
    if dtype == np.float32:
        return Case(unary(opcode, rows_shape(rng), dtype))
    result = quantization(1 / 16, 127) if opcode == "LOG_SOFTMAX" else quantization(1 / 128)
    return Case(unary(opcode, rows_shape(rng), dtype, logit_quantization(rng, dtype), result))
