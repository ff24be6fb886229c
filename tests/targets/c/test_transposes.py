"""Graphs as converters from PyTorch and ONNX leave them, with TRANSPOSEs around each layer."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets.c.lowering import Lowering
from tests.support import assert_agrees
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # Where the channels go.


class Converted:
    """Each method adds a kernel. All but `conv` see images with their channels first."""

    def __init__(self, dtype=np.float32, shape=(1, 4, 4, 4)):
        self.graph, self.dtype, self.rng = GraphBuilder(), dtype, np.random.default_rng(0)
        self.scale = quantization(0.05, -3) if dtype == np.int8 else None
        self.x = self.graph.input(shape, dtype, self.scale)

    def shape(self, x):
        return self.graph.tensors[x].shape

    def tensor(self, shape):
        return self.graph.tensor(shape, self.dtype, self.scale)

    def values(self, *shape):
        if self.scale:
            steps = self.rng.integers(-40, 40, shape, np.int8)
            return self.graph.constant(steps, quantization(0.02))
        return self.graph.constant(self.rng.normal(0, 0.5, shape).astype("f"))

    def add(self, opcode, inputs, shape=None, settings=(), **options):
        settings = [self.graph.constant(np.int32(item)) for item in settings]
        output = self.tensor(shape or self.shape(inputs[0]))
        return self.graph.add(opcode, [*inputs, *settings], output, **options)

    def transpose(self, x, order):
        return self.add("TRANSPOSE", [x], [self.shape(x)[axis] for axis in order], [order])

    def layer(self, x):
        depth = self.shape(x)[3]
        options = {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}
        inputs = [x, self.values(depth, 1, 1, depth), None]
        return self.add("CONV_2D", inputs, padding="VALID", **options)

    def start(self):
        return self.transpose(self.layer(self.x), TO_FIRST)

    def conv(self, x):
        return self.transpose(self.layer(self.transpose(x, TO_LAST)), TO_FIRST)

    def end(self, x):
        return [self.layer(self.transpose(x, TO_LAST))]


def residual(net):
    """With a scale for each channel, an excitation, and a mean that drops its axes."""
    x = net.add("RELU", [net.add("MUL", [net.start(), net.values(4, 1, 1)])])
    gate = net.add("TANH", [net.add("MEAN", [x], (1, 4, 1, 1), [[2, 3]])])
    x = net.add("ADD", [net.add("MUL", [net.conv(x), gate]), x], fused_activation_function="RELU")
    return [net.add("MEAN", [x], (1, 4), [[-2, -1]])]


def padded(net):
    x = net.add("PAD", [net.start()], (1, 5, 7, 4), [[[0, 0], [1, 0], [1, 2], [0, 0]]])
    margins = [[0, 0], [0, 0], [0, 0], [2, 1]]
    x = net.add("MIRROR_PAD", [x], (1, 5, 7, 7), [margins], mode=0)
    return net.end(net.add("SLICE", [x], (1, 4, 5, 7), [[0, 0, 2, 0], [1, 4, -1, 7]]))


def branched(net):
    halves = [net.tensor((1, 2, 4, 4)) for _ in range(2)]
    net.graph.add("SPLIT", [net.graph.constant(np.int32(1)), net.start()], *halves, num_splits=2)
    return net.end(net.add("CONCATENATION", [net.conv(halves[1]), halves[0]], (1, 2, 8, 4), axis=2))


def turned_twice(net):
    return [net.transpose(net.add("RELU", [net.start()]), (0, 2, 1, 3))]


def with_an_output_between(net):
    x = net.add("RELU", [net.start()])
    return [x, *net.end(x)]


def with_a_softmax_between(net):
    x = net.start()
    y = net.graph.tensor(net.shape(x), net.dtype, net.scale and quantization(1 / 256, -128))
    return net.end(net.add("RELU", [net.graph.add("SOFTMAX", [x], y, beta=1.0)]))


def with_a_whole_image_added(net):
    return net.end(net.add("ADD", [net.start(), net.values(1, 4, 4, 4)]))


def with_a_dropped_axis(net):
    x = net.add("MEAN", [net.start()], (1, 4, 4), [[2]])
    return [net.transpose(x, (0, 2, 1))]


# How many TRANSPOSEs still move values. All axes are equally long, so a mix-up fits every shape.
LEFT = {residual: 0, padded: 0, branched: 0, turned_twice: 1, with_an_output_between: 2}
LEFT |= {with_a_softmax_between: 2, with_a_whole_image_added: 2, with_a_dropped_axis: 2}


def model_of(makers, dtype=np.float32):
    net = Converted(dtype)
    return net.graph.build(*(output for make in makers for output in make(net)))


def moving(model, **options):
    steps = Lowering(compile_model(model, "tflite-micro"), **options).steps
    busy = (step.emitter for step in steps if step.emitter and not step.emitter.aliases)
    return sum(emitter.node.operator.opcode == "TRANSPOSE" for emitter in busy)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("make", LEFT)
def test_only_those_that_nothing_undoes_are_left(make, dtype):
    assert moving(model_of([make], dtype)) == LEFT[make]


def test_features_keep_their_order():
    model = model_of([padded])
    assert moving(model, taps=[model.tensors[model.operators[2].outputs[0]]]) == 1


def inference_case(folder, dtype):
    model = model_of(LEFT, dtype)
    return Firmware(folder, model), model


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_the_results_are_the_toolkits(built_together, dtype):
    firmware, model = built_together(inference_case)
    x = random_samples(model.tensors[model.inputs[0]], 3)
    expected = infer(compile_model(model, "tflite-micro"), [x])
    for ours, theirs in zip(firmware.outputs(x), expected, strict=True):
        assert_agrees(ours, theirs.reshape(3, -1))


def training_case(folder, dtype, first):
    model = model_of([residual, padded, branched], dtype)
    layers = [op.index for op in model.operators if op.opcode == "CONV_2D" or op.index == 2]
    plan = om.TrainPlan({index: "all" for index in layers if index >= first})
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.1, batch_size=2, epochs=1)
    return Firmware(folder, model, plan, config), model


@pytest.mark.parametrize(("dtype", "first"), [(np.float32, 0), (np.int8, 2)])
def test_training_passes_through_them_and_reaches_a_scale_between(built_together, dtype, first):
    (firmware, model), rng = built_together(training_case), np.random.default_rng(0)
    y = tuple(rng.normal(size=(4, *model.tensors[index].shape[1:])) for index in model.outputs)
    assert_trains_as_the_toolkit(firmware, (rng.normal(size=(4, 4, 4, 4)).astype("f"), y))
