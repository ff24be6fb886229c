"""Seeded float networks with branches, and plans and configs for them."""

import math

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.program import compile_model

ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


class RandomNetwork:
    def __init__(self, rng):
        self.rng, self.graph = rng, GraphBuilder()
        self.images = [self.graph.input((1, self.draw(3, 7), self.draw(3, 7), self.draw(1, 4)))]
        self.images.append(self.conv(self.images[0]))
        for _ in range(self.draw(2, 9)):
            self.images.append(self.pick(self.steps())(self.images[-1]))

    def steps(self):
        steps = [self.conv, self.depthwise, self.upsample, self.pool, self.activation, self.merge]
        return [*steps, self.merge, self.gate, self.join, self.halve, self.round_trip]

    def draw(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, choices):
        return choices[self.draw(0, len(choices) - 1)]

    def shape(self, tensor):
        return self.graph.tensors[tensor].shape

    def add(self, opcode, inputs, shape, **options):
        return self.graph.add(opcode, inputs, self.graph.tensor(shape), **options)

    def ints(self, *values):
        return self.graph.constant(np.int32(values))

    def weights(self, shape, channels, bias_chance=0.8):
        spread = math.sqrt(channels / math.prod(shape))
        bias = self.graph.constant(self.rng.normal(0.1, 0.2, channels).astype("f"))
        weights = self.graph.constant(self.rng.normal(0, spread, shape).astype("f"))
        return [weights, bias if self.rng.random() < bias_chance else None]

    def window(self, x, dilation=1):
        _, height, width, _ = self.shape(x)
        size, stride = [self.draw(1, 3) for _ in "hw"], [self.pick([1, 1, 2]) for _ in "hw"]
        reach = [n - (k - 1) * dilation for n, k in zip((height, width), size, strict=True)]
        is_valid = min(reach) > 1 and self.rng.random() < 0.4
        out = [
            -(-n // s) for n, s in zip(reach if is_valid else (height, width), stride, strict=True)
        ]
        options = {
            "padding": "VALID" if is_valid else "SAME",
            "stride_h": stride[0],
            "stride_w": stride[1],
        }
        return size, out, options | {"fused_activation_function": self.pick(ACTIVATIONS)}

    def conv(self, x):
        dilation, channels = self.pick([1, 1, 2]), self.draw(2, 6)
        size, out, options = self.window(x, dilation)
        options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
        inputs = [x, *self.weights((channels, *size, self.shape(x)[3]), channels)]
        return self.add("CONV_2D", inputs, (1, *out, channels), **options)

    def depthwise(self, x):
        multiplier, (size, out, options) = self.draw(1, 2), self.window(x)
        channels = self.shape(x)[3] * multiplier
        inputs = [x, *self.weights((1, *size, channels), channels)]
        return self.add(
            "DEPTHWISE_CONV_2D", inputs, (1, *out, channels), depth_multiplier=multiplier, **options
        )

    def upsample(self, x):
        _, height, width, depth = self.shape(x)
        shape = (1, 2 * height, width, 2)
        weights, bias = self.weights((2, 3, 2, depth), 2)
        inputs = [self.ints(*shape), weights, x, bias]
        return self.add("TRANSPOSE_CONV", inputs, shape, padding="SAME", stride_h=2, stride_w=1)

    def pool(self, x):
        size, out, options = self.window(x)
        options |= {"filter_height": size[0], "filter_width": size[1], "table": "Pool2DOptions"}
        return self.add(
            self.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"]),
            [x],
            (1, *out, self.shape(x)[3]),
            **options,
        )

    def activation(self, x):
        opcode = self.pick(["RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH"])
        return self.add(
            opcode, [x], self.shape(x), **{"alpha": 0.2} if opcode == "LEAKY_RELU" else {}
        )

    def merge(self, x):
        """With any earlier tensor of its shape, itself included."""
        other = self.pick([item for item in self.images if self.shape(item) == self.shape(x)])
        opcode = self.pick(["ADD", "MUL", *["SUB"] * (other != x)])
        pair = self.pick([[x, other], [other, x]])
        return self.add(
            opcode, pair, self.shape(x), fused_activation_function=self.pick(ACTIVATIONS)
        )

    def gate(self, x):
        opcode, shape = self.pick(["MEAN", "REDUCE_MAX"]), (1, 1, 1, self.shape(x)[3])
        summary = self.add(
            opcode, [x, self.ints(1, 2)], shape, table="ReducerOptions", keep_dims=True
        )
        return self.add("MUL", [x, self.add("LOGISTIC", [summary], shape)], self.shape(x))

    def join(self, x):
        other = self.pick(
            [item for item in self.images if self.shape(item)[:3] == self.shape(x)[:3]]
        )
        shape = (*self.shape(x)[:3], self.shape(x)[3] + self.shape(other)[3])
        return self.add("CONCATENATION", [other, x], shape, axis=3)

    def halve(self, x):
        """The other half stays unused, or is merged later."""
        if self.shape(x)[3] % 2:
            return self.activation(x)
        halves = [self.graph.tensor((*self.shape(x)[:3], self.shape(x)[3] // 2)) for _ in "ab"]
        self.graph.add("SPLIT", [self.ints(3), x], *halves, num_splits=2)
        self.images.append(halves[0])
        return halves[1]

    def round_trip(self, x):
        """Two names for one buffer."""
        return self.add("RESHAPE", [self.flat(x), self.ints(*self.shape(x))], self.shape(x))

    def flat(self, x):
        size = math.prod(self.shape(x))
        return self.add("RESHAPE", [x, self.ints(1, size)], (1, size))

    def finished(self, classes, ending):
        flat = self.flat(self.images[-1])
        inputs = [flat, *self.weights((classes, self.shape(flat)[1]), classes, bias_chance=1)]
        tip = self.add("FULLY_CONNECTED", inputs, (1, classes))
        if ending:
            tip = self.add(
                ending, [tip], (1, classes), **{"beta": 1.0} if ending == "SOFTMAX" else {}
            )
        return self.graph.build(tip)


def random_task(seed):
    """A model, data, a plan and a config."""
    rng = np.random.default_rng(seed)
    network, classes = RandomNetwork(rng), int(rng.integers(2, 6))
    losses = ["mse", "mae", "cross_entropy", "sparse_cross_entropy", "binary_cross_entropy"]
    loss = losses[seed % 5]
    from_logits = "entropy" in loss and seed % 2 == 0
    ending = "LOGISTIC" if loss == losses[-1] else "SOFTMAX" if "entropy" in loss else None
    model = network.finished(classes, None if from_logits else ending)
    program = compile_model(model)
    layers = [*(index for index in program.trainable if rng.random() < 0.6), max(program.trainable)]
    plan = om.TrainPlan({index: network.pick(program.useful_ranks(index)) for index in layers})
    optimizer = network.pick(["sgd", "adam"])
    config = om.TrainConfig(
        optimizer=optimizer,
        loss=loss,
        from_logits=from_logits,
        learning_rate=0.02 if optimizer == "sgd" else 0.003,
        batch_size=network.draw(1, 3),
        epochs=2,
    )
    x = rng.normal(size=(5, *program.inputs[0].shape)).astype("f")
    return model, (x, rng.integers(0, classes, 5)), plan, config
