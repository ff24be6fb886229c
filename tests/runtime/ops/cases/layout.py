import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.cases.configured import either_sign, one_kernel, random_shape
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.support import random_values


def zero_point(model):
    output = model.tensors[model.outputs[0]]
    return output.zero_point if output.quantization else 0


@case("TRANSPOSE", np.float32, np.int8, np.int16, np.int32, bool)
def any_order(rng, opcode, dtype):
    shape = random_shape(rng, 1, 5)
    order = rng.permutation(len(shape)).astype(np.int32)
    model = one_kernel(rng, opcode, dtype, [shape, order], [np.take(shape, order)])
    if dtype not in (np.int32, bool):
        return Case(model)
    return Case(model, reference=lambda x: np.einsum(x, range(x.ndim), order.tolist()))


@case("PAD", np.float32, np.int8, np.int16, np.int32, np.uint8, np.float16)
def any_margins(rng, opcode, dtype):
    shape = random_shape(rng, 1, 5)
    margins = rng.integers(0, 3, (len(shape), 2), np.int32)
    model = one_kernel(rng, opcode, dtype, [shape, margins], [shape + margins.sum(axis=1)])
    if dtype not in (np.uint8, np.float16):
        return Case(model)
    return Case(model, reference=lambda x: np.pad(x, margins, constant_values=zero_point(model)))


@case("PADV2", np.float32, np.int8)
def any_value(rng, opcode, dtype):
    shape = random_shape(rng, 1, 5)
    margins = rng.integers(0, 3, (len(shape), 2), np.int32)
    graph, scale = GraphBuilder(), random_quantization(rng, dtype)
    inputs = [graph.input(shape, dtype, scale), graph.constant(margins)]
    if rng.random() < 0.8:
        value = random_values(rng, 1, dtype)
        inputs.append(graph.constant(value if rng.random() < 0.5 else value[0], scale))
    output = graph.tensor(shape + margins.sum(axis=1), dtype, scale)
    return Case(graph.build(graph.add(opcode, inputs, output)), tolerance=0)


@case("TILE", np.float32, np.int8, np.int32, bool)
def any_multiples(rng, opcode, dtype):
    shape = random_shape(rng)
    multiples = rng.integers(1, 4, len(shape), rng.choice([np.int32, np.int64]))
    model = one_kernel(rng, opcode, dtype, [shape, multiples], [shape * multiples])
    wrapped = [np.arange(n * copies) % n for n, copies in zip(shape, multiples, strict=True)]
    return Case(model, reference=lambda x: x[np.ix_(*wrapped)])


@case("SPACE_TO_DEPTH", np.float32, np.int8)
def any_block(rng, opcode, dtype):
    size, (batch, rows, columns, depth) = int(rng.integers(1, 4)), random_shape(rng, 4, 4, 3)
    shape, result = [batch, rows * size, columns * size, depth], [batch, rows, columns]
    return Case(
        one_kernel(rng, opcode, dtype, [shape], [[*result, depth * size**2]], block_size=size)
    )


def space_and_batch(rng):
    """The shape as space, the shape as a batch, the block, and the margins between the two."""
    batch, *counts, depth = random_shape(rng, 3, 4, 3)
    block = rng.integers(1, 4, len(counts), np.int32)
    margins = rng.integers(0, (counts * block + 1) // 2, (2, len(counts))).T.astype(np.int32)
    space = counts * block - margins.sum(axis=1)
    return [batch, *space, depth], [batch * block.prod(), *counts, depth], block, margins


@case("SPACE_TO_BATCH_ND", np.float32, np.int8)
def padded_blocks(rng, opcode, dtype):
    space, batch, block, margins = space_and_batch(rng)
    model = one_kernel(rng, opcode, dtype, [space, block, margins], [batch])

    def by_strides(x):
        padded = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=zero_point(model))
        picks = (map(slice, phase, [None] * len(block), block) for phase in np.ndindex(*block))
        return np.concatenate([padded[:, *pick] for pick in picks])

    # TFLite Micro pads with a value that it never sets.
    return Case(model, reference=by_strides if margins.any() else None)


@case("BATCH_TO_SPACE_ND", np.float32, np.int8)
def cropped_blocks(rng, opcode, dtype):
    space, batch, block, margins = space_and_batch(rng)
    return Case(one_kernel(rng, opcode, dtype, [batch, block, margins], [space]))


@case("DEPTH_TO_SPACE", np.float32, np.int8)
def any_block_of_channels(rng, opcode, dtype):
    size, (batch, rows, columns, depth) = int(rng.integers(1, 4)), random_shape(rng, 4, 4, 3)
    shape, result = [batch, rows, columns, depth * size**2], [batch, rows * size, columns * size]
    return Case(one_kernel(rng, opcode, dtype, [shape], [[*result, depth]], block_size=size))


@case("REVERSE_V2", np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool)
def neighbouring_axes(rng, opcode, dtype):
    shape = random_shape(rng)
    axes = range(*sorted(rng.choice(len(shape) + 1, 2, replace=False)))
    stored = np.int32([either_sign(rng, axis, len(shape)) for axis in axes])
    return Case(one_kernel(rng, opcode, dtype, [shape, stored], [shape]))


@case("REVERSE_V2", np.float32)
def axes_apart(rng, opcode, dtype):
    model = one_kernel(rng, opcode, dtype, [[2, 3, 4], np.int32([2, 0])], [[2, 3, 4]])
    return Case(model, reference=lambda x: x[::-1, :, ::-1])


@case("MIRROR_PAD", np.float32, np.int8)
def with_or_without_the_edge(rng, opcode, dtype):
    shape, mode = np.array(random_shape(rng, 1, 2)) + 1, int(rng.integers(2))
    margins = rng.integers(0, shape[:, None] + mode, (len(shape), 2)).astype(np.int32)
    result = shape + margins.sum(axis=1)
    return Case(one_kernel(rng, opcode, dtype, [[*shape], margins], [result], mode=mode))
