import numpy as np

from tests.runtime.ops.cases.configured import either_sign, one_kernel, random_shape
from tests.runtime.ops.harness import Case, case


def whole_and_parts(rng, lengths):
    """An axis, the shape that has all the lengths on it, and a shape for each length."""
    others = random_shape(rng, 0, 3)
    axis = rng.integers(len(others) + 1)
    whole, *parts = ([*others[:axis], n, *others[axis:]] for n in (sum(lengths), *lengths))
    return either_sign(rng, axis, len(whole)), whole, parts


@case("CONCATENATION", np.float32, np.int8, np.int16, np.int32, np.int64, bool)
def unequal_parts(rng, opcode, dtype):
    axis, whole, parts = whole_and_parts(rng, random_shape(rng, 1, 5))
    return Case(one_kernel(rng, opcode, dtype, parts, [whole], axis=axis))


@case("PACK", np.float32, np.int8, np.int16, np.int32, np.int64, np.uint8)
def any_axis(rng, opcode, dtype):
    each, count = random_shape(rng, 0, 3), int(rng.integers(1, 5))
    axis = either_sign(rng, rng.integers(len(each) + 1), len(each) + 1)
    whole = np.stack([np.empty(each)] * count, axis).shape
    model = one_kernel(rng, opcode, dtype, [each] * count, [whole], axis=axis, values_count=count)
    return Case(model, reference=(lambda *xs: np.stack(xs, axis)) if dtype == np.uint8 else None)


@case("UNPACK", np.float32, np.int8, np.int16, np.int32)
def every_index(rng, opcode, dtype):
    whole = random_shape(rng)
    axis = either_sign(rng, rng.integers(len(whole)), len(whole))
    parts = [np.delete(whole, axis)] * whole[axis]
    return Case(one_kernel(rng, opcode, dtype, [whole], parts, axis=axis, num=len(parts)))


@case("SPLIT", np.float32, np.int8, np.int16, np.int32)
def equal_parts(rng, opcode, dtype):
    axis, whole, parts = whole_and_parts(rng, [rng.integers(1, 4)] * rng.integers(1, 5))
    inputs = [np.int32(axis), whole]
    return Case(one_kernel(rng, opcode, dtype, inputs, parts, num_splits=len(parts)))


@case("SPLIT_V", np.float32, np.int8, np.int16, np.int32)
def listed_lengths(rng, opcode, dtype):
    lengths = random_shape(rng, 2, 4)
    if rng.random() < 0.6:  # The only kind that the device gets right.
        lengths = lengths[:1] * len(lengths)
    axis, whole, parts = whole_and_parts(rng, lengths)
    if rng.random() < 0.3:
        lengths[rng.integers(len(lengths))] = -1
    inputs = [whole, np.int32(lengths), np.int32(axis)]
    return Case(one_kernel(rng, opcode, dtype, inputs, parts, num_splits=len(parts)))
