"""Seeded models with a recurrent layer, in the forms that converters give to its loop."""

from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder

STEM, LOOP = 0, 3  # Kernel indexes.


class Form(NamedTuple):
    steps: int
    units: int
    backwards: bool  # It reads its input from the last row to the first.
    write: str  # How it returns a sequence: "splice" or "update". "last" returns one row.
    passes_weights: bool  # The weights are carried through the loop, as old converters do.
    shares_bias: bool  # Two kernels have one bias, as they have if both were equal.


def random_form(seed):
    rng = np.random.default_rng(seed)
    flags = (bool(rng.integers(2)) for _ in range(3))
    write = ("splice", "update", "last")[seed % 3]
    return Form(int(rng.integers(1, 6)), int(rng.integers(1, 6)), next(flags), write, *flags)


def loop_model(form, seed=0):
    """dense, then `h = tanh(W x + U h + b) * sigmoid(context) + older`, then dense.

    `older` is the state of two rounds before, and the first state and `context` are computed.
    """
    rng, (steps, units), features = np.random.default_rng(seed), form[:2], 3
    rows = 1 if form.write == "last" else steps

    def values(*shape):
        return (rng.normal(size=shape) / 2).astype("f")

    weights, state_weights = values(units, features), values(units, units)
    carried = [((), np.int32), ((), np.int32), ((rows, 1, units), "f"), *[((1, units), "f")] * 3]
    carried += [((steps, 1, features), "f"), *[((units, features), "f")] * form.passes_weights]

    def start():
        graph = GraphBuilder()
        return graph, [graph.input(*item) for item in carried]

    condition, inputs = start()
    limit = condition.constant(np.int32(steps))
    goes_on = condition.add("LESS", [inputs[1], limit], condition.tensor((), bool))

    body, (count, index, sequence, h, older, context, xs, *passed) = start()

    def whole(opcode, *operands, shape=(), **options):
        given = [i if isinstance(i, int) else body.constant(np.int32(i)) for i in operands]
        return body.add(opcode, given, body.tensor(shape, np.int32), **options)

    def real(opcode, *operands, shape=(1, units), open_axes=(), **options):
        return body.add(opcode, operands, body.tensor(shape, open_axes=open_axes), **options)

    def as_box(number, *rest):
        return whole("CONCATENATION", whole("RESHAPE", number, [1], shape=[1]), rest, shape=[3])

    one, bias = np.int32(1), body.constant(values(units))
    next_count, next_index = whole("ADD", count, one), whole("ADD", index, one)
    picked = whole("SUB", np.int32(steps - 1), index) if form.backwards else index
    x = real("GATHER", xs, picked, shape=(1, features))
    driven = real("FULLY_CONNECTED", x, passed[0] if passed else body.constant(weights), bias)
    recalled = real("FULLY_CONNECTED", h, body.constant(state_weights), None)
    other_bias = bias if form.shares_bias else body.constant(values(units))
    sums = real("ADD", real("ADD", driven, recalled), other_bias)
    new = real("ADD", real("MUL", real("TANH", sums), real("LOGISTIC", context)), older)
    written = row = real(
        "RESHAPE", new, body.constant(np.int32([1, 1, units])), shape=(1, 1, units)
    )
    if form.write == "update":
        parts = (sequence, row, as_box(index, 0, 0))
        written = real("DYNAMIC_UPDATE_SLICE", *parts, shape=carried[2][0])
    elif form.write == "splice":
        zeros, rest = (body.constant(np.int32([n] * 3)) for n in (0, -1))
        some_rows = {"shape": (1, 1, units), "open_axes": (0,)}
        before = real("SLICE", sequence, zeros, as_box(index, -1, -1), **some_rows)
        after = real("SLICE", sequence, as_box(next_index, 0, 0), rest, **some_rows)
        written = real("CONCATENATION", before, row, after, shape=carried[2][0], axis=0)
    # LiteRT gives a wrong value where an input goes straight to another slot's output.
    delayed = real("RESHAPE", h, body.constant(np.int32([1, units])))
    results = (next_count, next_index, written, new, delayed, context, xs, *passed)

    main = GraphBuilder()

    def dense(source, depth, size, name):
        constants = (main.constant(values(*shape)) for shape in ((size, depth), (size,)))
        output = main.tensor((1, size), name=f"model/{name}/MatMul")
        return main.add("FULLY_CONNECTED", [source, *constants], output)

    stem = dense(main.input((1, 4)), 4, steps * features + 2 * units, "stem")
    pieces = [main.tensor((1, size)) for size in (steps * features, units, units)]
    sizes = main.constant(np.int32([steps * features, units, units]))
    main.add("SPLIT_V", [stem, sizes, main.constant(np.int32(1))], *pieces, num_splits=3)
    shape = main.constant(np.int32(carried[6][0]))
    xs = main.add("RESHAPE", [pieces[0], shape], main.tensor(carried[6][0]))
    zero = main.constant(np.int32(0))
    first = [zero, zero, main.constant(values(rows, 1, units)), pieces[1]]
    first += [main.constant(values(1, units)), pieces[2], xs]
    first += [main.constant(weights)] if form.passes_weights else []
    ends = [main.tensor(*item, name=f"model/rnn/while{n or ''}") for n, item in enumerate(carried)]
    main.add("WHILE", first, *ends, cond_subgraph_index=1, body_subgraph_index=2)
    shape = main.constant(np.int32([1, rows * units]))
    flat = main.add("RESHAPE", [ends[2], shape], main.tensor((1, rows * units)))
    size = (rows + 2) * units
    seen = main.add("CONCATENATION", [flat, ends[4], ends[5]], main.tensor((1, size)), axis=1)
    subgraphs = [condition.graph(goes_on), body.graph(*results)]
    return main.build(dense(seen, size, 2, "head"), subgraphs=subgraphs)


def loop_data(seed, count=4):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 4)).astype("f"), rng.normal(size=(count, 2)).astype("f")
