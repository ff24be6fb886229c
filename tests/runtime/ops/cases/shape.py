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
