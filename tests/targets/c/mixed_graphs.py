"""Seeded networks with attention, normalization, arithmetic, moves and ends of every type."""

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.program import compile_model
from tests.targets.c.int8_twins import int8_twin
from tests.targets.c.random_graphs import RandomNetwork

SAMPLES = 5
_MOST_VALUES = 400  # A larger image is not made larger still.


class MixedNetwork(RandomNetwork):
    """More inputs, of any type, join the image or go unused."""

    def __init__(self, rng, is_for_int8):
        self.is_for_int8, self.samples = is_for_int8, []
        super().__init__(rng)
        self.samples.insert(0, rng.normal(size=(SAMPLES, *self.shape(self.images[0]))).astype("f"))

    def steps(self):
        blocks = [self.attention, self.normalization, self.curve, self.arithmetic, self.side_input]
        moves = [self.transpose, self.pad, self.stride, self.gather, self.restack, self.repeat]
        moves += [self.reverse, self.shuffle]
        return [*blocks * 3, *moves, self.choice, self.conv, self.merge, self.join, self.halve]

    def like(self, opcode, *inputs, **options):
        """A kernel whose output has the shape that its inputs broadcast to."""
        return self.add(opcode, inputs, np.broadcast_shapes(*map(self.shape, inputs)), **options)

    def floats(self, values):
        return self.graph.constant(np.float32(values))

    def learned(self, shape, around):
        return self.floats(self.rng.normal(around, 0.3, shape))

    def reduced(self, opcode, x, axes):
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape(x))]
        return self.add(
            opcode, [x, self.ints(*axes)], shape, table="ReducerOptions", keep_dims=True
        )

    def reshaped(self, x, shape):
        return self.add("RESHAPE", [x, self.ints(*shape)], shape)

    def twin_of(self, x):
        return self.pick([item for item in self.images if self.shape(item) == self.shape(x)])

    def attention(self, x):
        """The image's rows are the heads, and its columns the tokens."""
        _, heads, tokens, depth = self.shape(x)
        keys, is_turned = self.twin_of(x), self.pick([False, True])
        if is_turned:
            keys = self.add("TRANSPOSE", [keys, self.ints(0, 1, 3, 2)], (1, heads, depth, tokens))
        queries = self.like("MUL", x, self.floats(1 / depth))
        square = (1, heads, tokens, tokens)
        scores = self.add("BATCH_MATMUL", [queries, keys], square, adjoint_rhs=not is_turned)
        seen = np.tri(tokens, dtype=bool)
        if (mask := self.draw(0, 2)) == 1:
            scores = self.like("ADD", scores, self.floats(np.where(seen, 0, -1e9)))
        elif mask == 2:
            scores = self.like("SELECT_V2", self.graph.constant(seen), scores, self.floats(-20))
        shares = self.like("SOFTMAX", scores, beta=1.0)
        return self.add("BATCH_MATMUL", [shares, self.twin_of(x)], self.shape(x))

    def normalization(self, x):
        shape, kind = self.shape(x), self.pick(["layer", "layer", "instance", "group", "l2"])
        if kind == "l2":
            return self.like("L2_NORMALIZATION", self.like("ADD", x, self.learned(shape[3], 2)))
        if kind == "group" and shape[3] % 2 == 0:
            groups = self.reshaped(x, (1, shape[1] * shape[2], 2, shape[3] // 2))
            return self.reshaped(self.standardized(groups, (1, 3)), shape)
        return self.standardized(x, (1, 2) if kind == "instance" else (3,))

    def standardized(self, x, axes):
        """As the textbook has it, or as Keras does."""
        scale, offset = (self.learned(self.shape(x)[3], around) for around in (1, 0))
        mean = self.reduced("MEAN", x, axes)
        variance = self.reduced("MEAN", self.like("SQUARED_DIFFERENCE", x, mean), axes)
        inverse = self.like("RSQRT", self.like("ADD", variance, self.floats(0.2)))
        if self.draw(0, 1):
            unit = self.like("MUL", self.like("SUB", x, mean), inverse)
            return self.like("ADD", self.like("MUL", unit, scale), offset)
        factor = self.like("MUL", inverse, scale)
        shift = self.like("SUB", offset, self.like("MUL", mean, factor))
        return self.like("ADD", self.like("MUL", x, factor), shift)

    def curve(self, x):
        opcodes = ["GELU", "GELU", "ELU", "ABS", "NEG", "PRELU", "SOFTMAX", "LOG_SOFTMAX", "LOG"]
        # These have no int8 kernel, and a QUANTIZE after them would magnify libm's last bit.
        opcode = self.pick(opcodes + ["SIN", "COS"] * (not self.is_for_int8))
        if opcode == "PRELU":
            return self.like(opcode, x, self.learned((1, 1, self.shape(x)[3]), 0.2))
        if opcode == "LOG":  # Softplus.
            x = self.like("ADD", self.like("EXP", self.like("TANH", x)), self.floats(1))
        options = {"GELU": {"approximate": self.pick([False, True])}, "SOFTMAX": {"beta": 1.0}}
        return self.like(opcode, x, **options.get(opcode, {}))

    def operand(self, x):
        """A constant, an earlier image or a summary, which broadcasts to the image."""
        axes = [axis for axis in (1, 2, 3) if self.draw(0, 1)] or [3]
        if self.draw(0, 1):
            shape = [1 if axis in axes else length for axis, length in enumerate(self.shape(x))]
            return self.learned(shape[self.draw(0, 3) :], 0.5)
        other = self.twin_of(x)
        if other != x and self.draw(0, 1):
            return other
        return self.reduced(self.pick(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]), other, axes)

    def arithmetic(self, x):
        other = self.operand(x)
        if not self.graph.tensors[other].is_constant:
            other = self.like("TANH", other)
        opcode = self.pick(["DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "MUL", "SUB"])
        if opcode == "DIV":
            root = self.like("SQRT", self.like("ADD", self.like("SQUARE", other), self.floats(1)))
            return self.like(opcode, x, root)
        return self.like(opcode, *self.pick([(x, other), (other, x)]))

    def choice(self, x):
        inputs, mask = [x, self.learned((), 0.3)], self.graph.tensor(self.shape(x), bool)
        self.graph.add(self.pick(["GREATER", "LESS_EQUAL"]), inputs, mask)
        return self.like("SELECT_V2", mask, x, self.twin_of(x))

    def transpose(self, x):
        order = [0, *self.rng.permutation([1, 2, 3])]
        return self.add("TRANSPOSE", [x, self.ints(*order)], np.take(self.shape(x), order))

    def pad(self, x):
        margins = np.int32([[0, 0], *self.rng.integers(0, 2, (3, 2))])
        inputs, shape = [x, self.graph.constant(margins)], self.shape(x) + margins.sum(1)
        if self.draw(0, 1):
            return self.add("PAD", inputs, shape)
        mode = self.draw(int(min(self.shape(x)[1:]) == 1), 1)  # 0 leaves out the edge itself.
        return self.add("MIRROR_PAD", inputs, shape, mode=mode)

    def reverse(self, x):
        return self.add("REVERSE_V2", [x, self.ints(self.draw(1, 3))], self.shape(x))

    def shuffle(self, x):
        _, height, width, depth = self.shape(x)
        if depth % 4 == 0:
            shape = (1, 2 * height, 2 * width, depth // 4)
            return self.add("DEPTH_TO_SPACE", [x], shape, block_size=2)
        if height % 2 or width % 2:
            return self.transpose(x)
        return self.add(
            "SPACE_TO_DEPTH", [x], (1, height // 2, width // 2, 4 * depth), block_size=2
        )

    def stride(self, x):
        strides = [1, *(self.pick([1, 2, -1, -2]) for _ in "hwc")]
        shape = [-(-length // abs(n)) for length, n in zip(self.shape(x), strides, strict=True)]
        inputs = [x, self.ints(0, 0, 0, 0), self.ints(0, 0, 0, 0), self.ints(*strides)]
        return self.add("STRIDED_SLICE", inputs, shape, begin_mask=15, end_mask=15)

    def gather(self, x):
        axis, shape = self.draw(1, 3), [*self.shape(x)]
        picks = self.rng.integers(0, shape[axis], self.draw(2, 4))
        shape[axis] = len(picks)
        return self.add("GATHER", [x, self.ints(*picks)], shape, axis=axis)

    def restack(self, x):
        """Some of its slices along one axis, in any order and perhaps twice, along another."""
        old, new, shape = self.draw(1, 3), self.draw(1, 3), [*self.shape(x)]
        count = shape.pop(old)
        slices = [self.graph.tensor(shape) for _ in range(count)]
        self.graph.add("UNPACK", [x], *slices, num=count, axis=old)
        shape.insert(new, self.draw(2, 3))
        chosen = [self.pick(slices) for _ in range(shape[new])]
        return self.add("PACK", chosen, shape, values_count=len(chosen), axis=new)

    def repeat(self, x):
        times = [1, *(self.draw(1, 1 + (np.prod(self.shape(x)) < _MOST_VALUES)) for _ in "hwc")]
        return self.add("TILE", [x, self.ints(*times)], np.multiply(self.shape(x), times))

    def side_input(self, x):
        side = self.pick([self.reals, self.raw, self.quantized, self.ids])(self.shape(x)[3])
        return self.like("ADD", x, side) if self.rng.random() < 0.85 else self.activation(x)

    def new_input(self, values, scaling=None):
        self.samples.append(values[:, None])
        return self.graph.input((1, *values.shape[1:]), values.dtype, scaling)

    def reals(self, size):
        return self.new_input(self.rng.normal(size=(SAMPLES, size)).astype("f"))

    def raw(self, size):
        dtype = self.pick([np.bool_, np.uint8, np.int16, np.int32, np.int64])
        source = self.new_input(self.rng.integers(0, 3, (SAMPLES, size)).astype(dtype))
        return self.add("CAST", [source], (1, size))

    def quantized(self, size):
        limits = np.iinfo(self.pick([np.int8, np.uint8, np.int16]))
        values = self.rng.integers(limits.min, limits.max, (SAMPLES, size), limits.dtype)
        scaling = quantization(1 / limits.max, 0 if limits.bits > 8 else self.draw(0, 100))
        return self.add("DEQUANTIZE", [self.new_input(values, scaling)], (1, size))

    def ids(self, size):
        source = self.new_input(self.rng.integers(0, 6, (SAMPLES, 1), np.int32))
        return self.add("GATHER", [self.learned((6, size), 0), source], (1, 1, size), axis=0)


def mixed_task(seed):
    """A model, data, a plan and a config. Every third model is int8.

    Its outputs are a classifier and up to two other results from anywhere, in any order.
    """
    rng, is_int8 = np.random.default_rng(seed), seed % 3 == 2
    network, classes = MixedNetwork(rng, is_int8), int(rng.integers(2, 6))
    whole = network.finished(classes, "SOFTMAX")
    (scores,), samples = whole.outputs, tuple(network.samples)
    # A hidden score is too large for a loss.
    softmax_inputs = {op.inputs[0] for op in whole.operators if op.opcode == "SOFTMAX"}
    results = [
        index
        for op in whole.operators
        for index in op.outputs
        if whole.tensors[index].dtype == np.float32 and index not in softmax_inputs
        if whole.tensors[index].shape[:1] == (1,) and (op.opcode != "SOFTMAX" or index == scores)
    ]
    outputs = rng.permutation([scores, *rng.choice(results, network.draw(0, 2))]).tolist()
    model = network.graph.build(*outputs)
    targets = tuple(
        rng.integers(0, classes, SAMPLES)
        if index == scores
        else rng.normal(size=(SAMPLES, model.tensors[index].size))
        for index in outputs
    )
    model = int8_twin(model, samples) if is_int8 else model
    program = compile_model(model)
    layers = [index for index in program.learnable if rng.random() < 0.6]
    plan = om.TrainPlan(dict.fromkeys([*layers, max(program.trainable)], "all"))
    loss = network.pick(["mse", "cross_entropy", "sparse_cross_entropy"])
    config = om.TrainConfig(
        optimizer="sgd", loss=loss, learning_rate=0.005, batch_size=network.draw(1, 3), epochs=2
    )
    return model, (samples, targets), plan, config
