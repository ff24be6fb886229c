import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.cases.configured import either_sign, random_shape
from tests.runtime.ops.harness import Case, by_litert, case, random_quantization
from tests.support import random_values


def random_axes(rng, shape):
    """Mostly in order and from the front, as converters write them."""
    axes = rng.permutation(len(shape))[: rng.choice([1, 1, 2, 2, 3])].tolist()
    if rng.random() < 0.7:
        return sorted(axes)
    return [either_sign(rng, axis, len(shape)) for axis in axes]


def reduction(rng, opcode, dtype, shape, axes, source=None, result=None):
    keep_dims = bool(rng.random() < 0.5)
    reduced = np.zeros(shape).sum(tuple(axes), keepdims=keep_dims).shape
    graph = GraphBuilder()
    inputs = [graph.input(shape, dtype, source), graph.constant(np.int32(axes))]
    output = graph.tensor(reduced, dtype, result)
    return graph.build(
        graph.add(opcode, inputs, output, table="ReducerOptions", keep_dims=keep_dims)
    )


@case("MEAN SUM", np.float32, np.int8, np.int16)
def any_axes(rng, opcode, dtype):
    shape = random_shape(rng, 1, 4, 7)
    source = random_quantization(rng, dtype)
    growth = rng.uniform(0.5, 1.5) * (4 if opcode == "SUM" else 1)
    result = source and random_quantization(rng, dtype, source.scales[0] * growth)
    return Case(reduction(rng, opcode, dtype, shape, random_axes(rng, shape), source, result))


@case("MEAN", np.float32, np.int8)
def global_average_pool(rng, opcode, dtype):
    shape = [rng.choice([1, 1, 2]), *random_shape(rng, 3, 3, 16)]
    source = random_quantization(rng, dtype)
    result = source if rng.random() < 0.6 else random_quantization(rng, dtype)
    return Case(reduction(rng, opcode, dtype, shape, [1, 2], source, result))


@case("REDUCE_MAX", np.float32, np.int8, np.int32, np.int64)
def largest(rng, opcode, dtype):
    shape, scale = random_shape(rng), random_quantization(rng, dtype)
    axes = random_axes(rng, shape)
    model = reduction(rng, opcode, dtype, shape, axes, scale, scale)
    is_lacking = dtype in (np.int32, np.int64)
    return Case(model, reference=(lambda x: x.max(tuple(axes))) if is_lacking else None)


@case("REDUCE_PROD", np.float32, np.int8, np.int32, np.int64)
def product(rng, opcode, dtype):
    shape = random_shape(rng, 1, 3, 3)
    axes = random_axes(rng, shape)
    if dtype != np.int8:
        model = reduction(rng, opcode, dtype, shape, axes)
        return Case(model, reference=lambda x: x.prod(tuple(axes), dtype))
    source, result = random_quantization(rng, dtype, 0.02), random_quantization(rng, dtype)

    def in_real_numbers(x):
        real = ((x.astype(float) - source.zero_points[0]) * source.scales[0]).prod(tuple(axes))
        return np.clip(np.rint(real / result.scales[0]) + result.zero_points[0], -128, 127)

    model = reduction(rng, opcode, dtype, shape, axes, source, result)
    return Case(model, reference=in_real_numbers)


@case("ARG_MAX ARG_MIN", np.float32, np.int8)
def with_ties_and_nan(rng, opcode, dtype):
    shape = random_shape(rng, 1, 4, 6)
    axis = either_sign(rng, rng.integers(len(shape)), len(shape))
    x = rng.choice(random_values(rng, 5, dtype), (3, *shape))
    if dtype == np.float32:
        x[rng.random(x.shape) < 0.1] = np.nan
    graph = GraphBuilder()
    source = graph.input(shape, dtype, random_quantization(rng, dtype))
    output = graph.tensor(np.delete(shape, axis), np.int32)
    graph.add(opcode, [source, graph.constant(np.int32(axis))], output, output_type=2)
    return Case(graph.build(output), [x])


@case("REDUCE_MIN", np.float32, np.int8, np.int32)
@case("SUM", np.int32)
def least_or_whole_sum(rng, opcode, dtype):
    shape, scale = random_shape(rng), random_quantization(rng, dtype)
    made = Case(reduction(rng, opcode, dtype, shape, random_axes(rng, shape), scale, scale))
    return by_litert(made) if dtype == np.int32 else made


@case("REDUCE_ANY REDUCE_ALL", bool)
def rare_exceptions(rng, opcode, dtype):
    shape = random_shape(rng)
    model = reduction(rng, opcode, dtype, shape, random_axes(rng, shape))
    made = Case(model, [(rng.random((3, *shape)) < 0.2) == (opcode == "REDUCE_ANY")])
    return by_litert(made) if opcode == "REDUCE_ANY" else made


@case("REDUCE_PROD", np.float32)
def with_zeros(rng, opcode, dtype):
    x = random_values(rng, (3, 6, 3), dtype) * (rng.random((3, 6, 3)) < 0.7)
    return by_litert(Case(reduction(rng, opcode, dtype, (6, 3), [1]), [x]))


@case("CUMSUM", np.float32, np.int32)
def either_way(rng, opcode, dtype):
    graph, shape = GraphBuilder(), random_shape(rng, 1, 4, 6)
    axis = graph.constant(np.int32(either_sign(rng, rng.integers(len(shape)), len(shape))))
    exclusive, reverse = (rng.random(2) < 0.5).tolist()
    inputs, output = [graph.input(shape, dtype), axis], graph.tensor(shape, dtype)
    made = Case(
        graph.build(graph.add(opcode, inputs, output, exclusive=exclusive, reverse=reverse))
    )
    return by_litert(made) if dtype == np.int32 else made
