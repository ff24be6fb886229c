import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.cases.configured import either_sign, one_kernel, random_shape
from tests.runtime.ops.harness import Case, case, random_quantization

SIZED_TYPES = (np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool, np.float16)


@case("RESHAPE", *SIZED_TYPES)
def shuffled_lengths(rng, opcode, dtype):
    shape = random_shape(rng, 2, 5)
    first, second, *rest = rng.permutation(shape).tolist()
    result = [first * second, *rest]
    model = one_kernel(rng, opcode, dtype, [shape, np.int32([-1, *rest])], [result])
    is_beyond_bindings = dtype == np.float16
    return Case(model, reference=(lambda x: x.reshape(result)) if is_beyond_bindings else None)


@case("EXPAND_DIMS", *SIZED_TYPES)
def any_axis(rng, opcode, dtype):
    shape = random_shape(rng)
    axis = either_sign(rng, rng.integers(len(shape) + 1), len(shape) + 1)
    result = np.expand_dims(np.empty(shape), axis).shape
    model = one_kernel(rng, opcode, dtype, [shape, np.int32([axis])], [result])
    if dtype in (np.float32, np.int8, np.int16):
        return Case(model)
    return Case(model, reference=lambda x: np.expand_dims(x, axis))


@case("SQUEEZE", np.float32, np.int8, np.int16, np.int32)
def listed_or_all_axes(rng, opcode, dtype):
    shape = rng.permutation([1, 1, *rng.integers(2, 5, 2)]).tolist()
    listed = (either_sign(rng, shape.index(1), 4),) if rng.random() < 0.5 else ()
    result = np.squeeze(np.empty(shape), listed or None).shape
    return Case(one_kernel(rng, opcode, dtype, [shape], [result], squeeze_dims=listed))


@case("SHAPE", *SIZED_TYPES)
def any_rank(rng, opcode, dtype):
    shape, graph = random_shape(rng, 1, 5), GraphBuilder()
    source = graph.input(shape, dtype, random_quantization(rng, dtype))
    model = graph.build(graph.add(opcode, [source], graph.tensor([len(shape)], np.int32)))
    is_beyond_bindings = dtype == np.float16
    return Case(model, reference=(lambda x: np.int32(x.shape)) if is_beyond_bindings else None)


@case("FILL", np.float32, np.int32, np.int8)
def value_from_an_input(rng, opcode, dtype):
    shape = random_shape(rng)
    return Case(one_kernel(rng, opcode, dtype, [np.int32(shape), []], [shape]))


@case("ZEROS_LIKE", np.float32, np.int8, np.int32, np.int64)
def any_shape(rng, opcode, dtype):
    shape = random_shape(rng)
    return Case(one_kernel(rng, opcode, dtype, [shape], [shape]))


@case("BROADCAST_TO", *SIZED_TYPES[:-1])
def new_and_stretched_axes(rng, opcode, dtype):
    result = random_shape(rng, 1, 4, 3)
    shape = [n if rng.random() < 0.5 else 1 for n in result[rng.integers(len(result)) :]]
    return Case(one_kernel(rng, opcode, dtype, [shape, np.int32(result)], [result]))


@case("BROADCAST_ARGS", np.int32, np.int64)
def two_shapes(rng, opcode, dtype):
    result = rng.integers(2, 6, (3, 4))
    lengths = [4, *rng.integers(1, 5, 1)][:: rng.choice([1, -1])]
    shapes = [np.where(rng.random((3, 4)) < 0.5, result, 1)[:, -n:].astype(dtype) for n in lengths]
    return Case(one_kernel(rng, opcode, dtype, [[n] for n in lengths], [[4]]), shapes)


@case("RANGE", np.float32, np.int32, np.int64)
def up_or_down(rng, opcode, dtype):
    count, starts, step = int(rng.integers(1, 6)), rng.integers(-9, 9, 3), rng.choice([-3, 2, 4])
    inputs = [starts, starts + count * step - np.sign(step), np.full(3, step)]
    model = one_kernel(rng, opcode, dtype, [[]] * 3, [[count]])
    return Case(model, [x.astype(dtype) for x in inputs], np.arange)


@case("ONE_HOT", np.float32, np.int8, np.int32)
def with_indices_out_of_range(rng, opcode, dtype):
    shape, depth = random_shape(rng, 1, 2), int(rng.integers(2, 5))
    axis = int(rng.integers(-1, len(shape) + 1))

    def reference(indices):
        rows = np.vstack([np.eye(depth), np.zeros(depth)])[indices]
        return np.moveaxis(7 * rows - 2, -1, axis)

    indices = rng.integers(-1, depth + 1, (3, *shape), np.int32)
    inputs = [tuple(shape), np.int32(depth), dtype.type(5), dtype.type(-2)]
    model = one_kernel(rng, opcode, dtype, inputs, [reference(indices[0]).shape], axis=axis)
    return Case(model, [indices], reference)
