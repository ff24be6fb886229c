"""Seeded networks of normalization, attention and arithmetic, on a sequence of vectors."""

import math

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.program import compile_model


class Sequences:
    """Each block takes and gives a tensor of (1, length, width)."""

    def __init__(self, seed, length, width):
        self.rng, self.graph = np.random.default_rng(seed), GraphBuilder()
        self.length, self.width = length, width
        self.input = self.graph.input((1, length, 3))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, x):
        return self.graph.tensors[x].shape

    def add(self, opcode, inputs, shape, dtype=np.float32, **options):
        return self.graph.add(opcode, inputs, self.graph.tensor(shape, dtype), **options)

    def constant(self, values, dtype=np.float32):
        return self.graph.constant(np.array(values, dtype))

    def noise(self, *shape, mean=0.0):
        return self.constant(self.rng.normal(mean, 0.3, shape))

    def each(self, opcode, *inputs, activation="NONE", **options):
        options |= {"fused_activation_function": activation} if activation != "NONE" else {}
        return self.add(opcode, inputs, np.broadcast_shapes(*map(self.shape, inputs)), **options)

    def reduced(self, x, axes, opcode="MEAN"):
        shape = [1 if axis in axes else n for axis, n in enumerate(self.shape(x))]
        inputs = [x, self.constant(axes, np.int32)]
        return self.add(opcode, inputs, shape, table="ReducerOptions", keep_dims=True)

    def reshaped(self, x, *shape):
        return self.add("RESHAPE", [x, self.constant(shape, np.int32)], shape)

    def transposed(self, x, *order):
        shape = [self.shape(x)[axis] for axis in order]
        return self.add("TRANSPOSE", [x, self.constant(order, np.int32)], shape)

    def dense(self, x):
        inputs = [x, self.noise(self.width, self.shape(x)[-1]), self.noise(self.width)]
        return self.add("FULLY_CONNECTED", inputs, (1, self.length, self.width), keep_num_dims=True)

    def normalization(self, x):
        axes = self.pick([2], [2], [1], [1, 2])
        if self.pick(True, False):
            x = self.each("SUB", x, self.reduced(x, axes))
        spread = self.reduced(self.each("SQUARE", x), axes, self.pick("MEAN", "SUM"))
        spread = self.each("SUB", spread, self.constant(0.3), activation=self.pick("RELU", "RELU6"))
        spread = self.each("ADD", spread, self.constant(0.2))
        if self.pick(True, False):
            x = self.each("MUL", x, self.each("RSQRT", spread))
        else:
            x = self.each("DIV", x, self.each("SQRT", spread))
        x = self.each("MUL", x, self.noise(self.width, mean=1))
        return self.each("ADD", x, self.noise(self.width), activation=self.pick("NONE", "RELU"))

    def shifted_mean(self, x):
        """The shift's gradient is the same all along a row, and so is easily counted only once."""
        shift = self.transposed(self.reduced(self.transposed(x, 0, 2, 1), [1]), 0, 2, 1)
        return self.each("MUL", x, self.reduced(self.each("ADD", x, shift), [2]))

    def arithmetic(self, x):
        other = self.each(self.pick("TANH", "GELU", "ELU", "SIN", "LOGISTIC"), x)
        x = self.each(self.pick("ADD", "SUB", "MUL", "MAXIMUM"), x, other)
        return self.each(self.pick("ADD", "MUL"), x, self.noise(self.length, 1, mean=1))

    def product(self, left, right, *, transposes_right=False):
        if transposes_right and self.pick(True, False):
            right, transposes_right = self.transposed(right, 0, 1, 3, 2), False
        shape = (*self.shape(left)[:3], self.shape(right)[2 if transposes_right else 3])
        return self.add("BATCH_MATMUL", [left, right], shape, adjoint_rhs=transposes_right)

    def masked(self, scores):
        causal = np.tri(self.length, dtype=bool)
        if self.pick(True, False):
            return self.each("ADD", scores, self.constant(np.where(causal, 0, -30)))
        keeps = self.pick(causal, causal[2], causal[:, 2:3])
        return self.each("SELECT_V2", self.constant(keeps, bool), scores, self.constant(-30))

    def attention(self, x):
        heads = self.pick(1, 2)
        split = (1, self.length, heads, self.width // heads)
        query, key, value = (
            self.transposed(self.reshaped(self.dense(x), *split), 0, 2, 1, 3) for _ in range(3)
        )
        scores = self.product(query, key, transposes_right=True)
        if self.pick(True, False):
            scores = self.transposed(scores, 0, 1, 3, 2)
        scores = self.masked(self.each("MUL", scores, self.constant(0.5)))
        mixed = self.product(self.each("SOFTMAX", scores, beta=1.0), value)
        return self.each(
            "ADD", x, self.reshaped(self.transposed(mixed, 0, 2, 1, 3), *self.shape(x))
        )


def sequence_task(seed):
    """A model, data, a plan and a config. Odd seeds train the first layer, so all has gradients."""
    rng = np.random.default_rng(seed)
    net = Sequences(seed, int(rng.integers(5, 10)), 2 * int(rng.integers(2, 5)))
    blocks = [net.normalization, net.normalization, net.shifted_mean, net.arithmetic, net.attention]
    tip = net.dense(net.input)
    for number in rng.permutation(len(blocks)):
        tip = blocks[number](tip)
        tip = net.dense(tip) if rng.random() < 0.4 else tip
    model = net.graph.build(net.reshaped(net.dense(tip), 1, math.prod(net.shape(tip))))
    first, *others, last = compile_model(model).trainable
    layers = [*[first] * (seed % 2), *(k for k in others if rng.random() < 0.3), last]
    config = om.TrainConfig(
        optimizer="sgd", loss="mse", learning_rate=0.1, batch_size=net.pick(1, 3), epochs=1
    )
    x = rng.normal(size=(3, net.length, 3)).astype("f")
    y = rng.normal(size=(3, net.length * net.width)).astype("f")
    return model, (x, y), om.TrainPlan(dict.fromkeys(layers, "all")), config
