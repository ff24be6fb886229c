"""Changes of type."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.elementwise import random_shape, unary
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.runtime.sparse_files import stored_sparsely
from tests.support import random_values

REQUANTIZED_TO = {
    "int8": ["int8", "uint8", "int16", "int32"],
    "uint8": ["int8"],
    "int16": ["int8", "int16", "int32"],
    "int32": ["int8", "int16"],
}


@case("CAST", np.float32)
def toward_zero(rng, opcode, dtype):
    shape, target = random_shape(rng), rng.choice(["int8", "int16", "int32"])
    inputs = [rng.uniform(-128, 127, (3, *shape)).astype(dtype)]
    return Case(unary(opcode, shape, dtype, output_type=target), inputs)


@case("CAST", np.int8, np.int16, np.int32, np.uint32, bool)
def wider_or_narrower(rng, opcode, dtype):
    target = rng.choice(["int8", "int16", "int32", "uint32", "float32"])
    return Case(unary(opcode, random_shape(rng), dtype, output_type=target))


@case("CAST", np.uint8, np.int64)
def to_float(rng, opcode, dtype):
    model = unary(opcode, random_shape(rng), dtype, output_type=np.float32)
    return Case(model, reference=np.vectorize(float))


@case("QUANTIZE", np.float32)
def with_halves_and_saturation(rng, opcode, dtype):
    shape, target = random_shape(rng, 1), rng.choice(["int8", "int8", "int8", "int16"])
    result = random_quantization(rng, target, rng.choice([0.125, rng.uniform(0.01, 0.1)]))
    reach = 3 * np.iinfo(target).max
    inputs = [(rng.integers(-reach, reach, (3, *shape)) / 2 * result.scales[0]).astype(dtype)]
    return Case(unary(opcode, shape, dtype, None, result, target), inputs)


@case("QUANTIZE", np.int8, np.uint8, np.int16, np.int32)
def between_integers(rng, opcode, dtype):
    target = rng.choice(REQUANTIZED_TO[dtype.name])
    source, result = (
        random_quantization(rng, kind) or quantization(rng.uniform(1e-4, 3e-4))
        for kind in (dtype, target)
    )
    return Case(unary(opcode, random_shape(rng, 2), dtype, source, result, target))


@case("DEQUANTIZE", np.int8, np.uint8, np.int16)
def one_scale(rng, opcode, dtype):
    source = random_quantization(rng, dtype)
    return Case(unary(opcode, random_shape(rng), dtype, source, output_type=np.float32))


@case("DEQUANTIZE", np.float16)
def constant_weights(rng, opcode, dtype):
    graph, shape = GraphBuilder(), random_shape(rng, 1, 4)
    weights = random_values(rng, shape, dtype)
    widened = graph.add(opcode, [graph.constant(weights)], graph.tensor(shape))
    model = graph.build(graph.add("MUL", [graph.input(shape), widened], graph.tensor(shape)))
    return Case(model, reference=lambda x: x * weights)


@case("DENSIFY", np.float32, np.float16, np.int8)
def any_levels_and_blocks(rng, opcode, dtype):
    graph, scale = GraphBuilder(), random_quantization(rng, dtype)
    blocks = rng.integers(1, 3, rng.integers(1, 4))
    values = random_values(rng, blocks * rng.integers(1, 4, len(blocks)), dtype)
    values = np.where(rng.random(values.shape) < 0.4, values, 0).astype(dtype)
    values.flat[0] = 1
    pruned = graph.constant(values, scale)
    graph.tensors[pruned] = stored_sparsely(rng, graph.tensors[pruned], blocks)
    whole = graph.add(opcode, [pruned], graph.tensor(values.shape, dtype, scale))
    x = graph.input(values.shape, dtype, scale)
    both = graph.tensor((2 * len(values), *values.shape[1:]), dtype, scale)
    model = graph.build(graph.add("CONCATENATION", [x, whole], both, axis=0))
    assert model.tensors[pruned].is_sparse
    return Case(model, reference=lambda x: np.concatenate([x, values]))
