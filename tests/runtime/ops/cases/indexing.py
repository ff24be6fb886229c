import numpy as np

from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.cases.configured import either_sign, one_kernel, random_shape
from tests.runtime.ops.harness import Case, case
from tests.support import random_values


@case("SLICE", np.float32, np.int8, np.int16, np.int32, np.int64, bool)
def any_box(rng, opcode, dtype):
    shape = random_shape(rng, 1, 5, 5)
    begin = rng.integers(0, shape).astype(np.int32)
    size = rng.integers(1, shape - begin, endpoint=True)
    stored = np.where((begin + size == shape) & (rng.random(len(shape)) < 0.5), -1, size)
    model = one_kernel(rng, opcode, dtype, [shape, begin, stored.astype(np.int32)], [size])
    if dtype != np.int64:
        return Case(model)
    return Case(model, reference=lambda x: x[np.ix_(*map(range, begin, begin + size))])


@case("SLICE", np.float32)
def each_sample_its_own_begin(rng, opcode, dtype):
    model = one_kernel(rng, opcode, dtype, [[5, 4], (2,), np.int32([2, 3])], [[2, 3]])
    begins = rng.integers(0, [4, 2], (6, 2), np.int32)
    return Case(model, [random_values(rng, (6, 5, 4), dtype), begins])


def random_subscript(rng, length):
    """An index, or a slice that is not empty."""
    if rng.random() < 0.2:
        return int(rng.integers(-length, length))
    while True:
        bounds = [None, *rng.integers(-length - 2, length + 2, 3).tolist()]
        subscript = slice(rng.choice(bounds), rng.choice(bounds), rng.choice([1, 1, 2, 3, -1, -2]))
        if range(length)[subscript]:
            return subscript


def subscripted(rng, opcode, dtype, shape, subscripts):
    """The model that a converter makes of `x[subscripts]`."""

    def mask(holds):
        return sum(holds(item) << position for position, item in enumerate(subscripts))

    def as_slice(item):
        if isinstance(item, int):
            return slice(item, item + 1, 1)
        return item if isinstance(item, slice) else slice(0, 0, 1)

    rows = [(span.start or 0, span.stop or 0, span.step) for span in map(as_slice, subscripts)]
    return one_kernel(
        rng,
        opcode,
        dtype,
        [shape, *np.int32(rows).T],
        [np.empty(shape)[*subscripts].shape],
        begin_mask=mask(lambda item: as_slice(item).start is None),
        end_mask=mask(lambda item: as_slice(item).stop is None),
        shrink_axis_mask=mask(lambda item: isinstance(item, int)),
        new_axis_mask=mask(lambda item: item is None),
        ellipsis_mask=mask(lambda item: item is ...),
    )


@case("STRIDED_SLICE", np.float32, np.int8, np.int16, np.int32, bool)
def any_subscripts(rng, opcode, dtype):
    shape = random_shape(rng, 1, 4, 6)
    return Case(subscripted(rng, opcode, dtype, shape, [random_subscript(rng, n) for n in shape]))


@case("STRIDED_SLICE", np.float32)
def new_axes_and_ellipses(rng, opcode, dtype):
    """TFLite Micro ignores both masks."""
    shape = random_shape(rng, 2, 4, 5)
    subscripts = [random_subscript(rng, length) for length in shape]
    if rng.random() < 0.5:
        start, stop = sorted(rng.integers(0, len(shape) + 1, 2))
        subscripts[start:stop] = [...]
    subscripts.insert(rng.choice([len(subscripts), rng.integers(len(subscripts))]), None)
    model = subscripted(rng, opcode, dtype, shape, subscripts)
    return Case(model, reference=lambda x: x[*subscripts])


def gathering(rng, opcode, dtype, shape, indices, result, **options):
    """`indices` has a leading axis of samples. Half the models hold its first as a constant."""
    data = random_values(rng, (len(indices), *shape), dtype)
    if rng.random() < 0.5:
        return Case(one_kernel(rng, opcode, dtype, [shape, indices[0]], [result], **options))
    model = one_kernel(rng, opcode, dtype, [shape, indices.shape[1:]], [result], **options)
    return Case(model, [data, indices])


@case("GATHER", np.float32, np.int8, np.int32, np.uint8, np.int16, np.int64, bool)
def any_axis_and_batch(rng, opcode, dtype):
    shape = random_shape(rng, 1, 3)
    axis = int(rng.integers(len(shape)))
    shared, picks = int(rng.integers(axis + 1)), random_shape(rng, 0, 2)
    indices = rng.integers(0, shape[axis], (3, *shape[:shared], *picks), np.int32)
    result = [*shape[:axis], *picks, *shape[axis + 1 :]]
    options = {"axis": either_sign(rng, axis, len(shape)), "batch_dims": shared}
    made = gathering(rng, opcode, dtype, shape, indices, result, **options)

    def by_batch(x, chosen=indices[0]):
        batches = np.ndindex(*shape[:shared])
        return np.reshape([np.take(x[i], chosen[i], axis - shared) for i in batches], result)

    made.reference = None if dtype in (np.float32, np.int8) else by_batch
    return made


@case("GATHER_ND", np.float32, np.int8, np.int16, np.int32)
def any_depth(rng, opcode, dtype):
    shape, picks = random_shape(rng, 1, 4), random_shape(rng, 0, 2)
    depth = rng.integers(len(shape)) + 1
    indices = rng.integers(0, shape[:depth], (3, *picks, depth), np.int32)
    made = gathering(rng, opcode, dtype, shape, indices, [*picks, *shape[depth:]])
    if dtype not in (np.float32, np.int8):
        made.reference = lambda x, chosen=indices[0]: x[*np.moveaxis(chosen, -1, 0)]
    return made


@case("GATHER EMBEDDING_LOOKUP", np.float32, np.int8)
def rows_of_a_table(rng, opcode, dtype):
    """Some rows are picked twice, so that their gradients add up."""
    graph, shape, count = GraphBuilder(), [rng.integers(2, 6), *random_shape(rng, 1, 2)], 7
    scale = quantization(rng.uniform(0.01, 0.1)) if dtype == np.int8 else None
    inputs = [graph.constant(random_values(rng, shape, dtype), scale), graph.input([count], "i4")]
    gives_floats = opcode == "EMBEDDING_LOOKUP" and rng.random() < 0.6
    output = graph.tensor([count, *shape[1:]], *(() if gives_floats else (dtype, scale)))
    graph.add(opcode, inputs if opcode == "GATHER" else inputs[::-1], output)
    return Case(graph.build(output), [rng.integers(0, shape[0], (3, count), np.int32)])


@case("EMBEDDING_LOOKUP", np.int8)
def a_scale_for_each_row(rng, opcode, dtype):
    graph, table, scales = GraphBuilder(), random_values(rng, (5, 3), dtype), rng.uniform(size=5)
    inputs = [graph.input([4], np.int32), graph.constant(table, quantization(scales))]
    model = graph.build(graph.add(opcode, inputs, graph.tensor((4, 3))))
    ids = rng.integers(0, 5, (3, 4), np.int32)
    return Case(model, [ids], lambda picks: (table * scales[:, None])[picks])
