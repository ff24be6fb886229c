"""Whole graphs whose gradients pass through kernels that only the toolkit can train through."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.kernel import Saved
from omtoolkit.runtime.program import compile_model

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")

IMAGE = (1, 4, 4, 4)
HALF, ROW = (1, 4, 4, 2), (1, 4, 4)
X = "the image"
CONFIG = om.TrainConfig(loss="mse", optimizer="sgd", learning_rate=0.01, epochs=5, batch_size=2)

# The inputs, the outputs' shapes and the options. Only the last output is used.
KERNELS = {
    "SPLIT": ([np.int32(3), X], [HALF, HALF], {"num_splits": 2}),
    "SPLIT_V": ([X, np.int32([2, 2]), np.int32(3)], [HALF, HALF], {"num_splits": 2}),
    "UNPACK": ([X], [ROW] * 4, {"axis": 1, "num": 4}),
    "PACK": ([X, X], [(1, 2, 4, 4, 4)], {"axis": 1, "values_count": 2}),
    "SLICE": ([X, np.int32([0, 0, 0, 1]), np.int32(HALF)], [HALF], {}),
    "REDUCE_MAX": ([X, np.int32([1])], [ROW], {}),
    "TILE": ([X, np.int32([1, 2, 1, 1])], [(1, 8, 4, 4)], {}),
    "PADV2": ([X, np.int32([[0, 0], [1, 0], [0, 0], [0, 0]]), np.float32(1)], [(1, 5, 4, 4)], {}),
    "HARD_SWISH": ([X], [IMAGE], {}),
    "PRELU": ([X, np.float32([0.1, -0.2, 0.3, 0.4])], [IMAGE], {}),
    "RESIZE_BILINEAR": ([X, np.int32([3, 6])], [(1, 3, 6, 4)], {}),
    "RESIZE_NEAREST_NEIGHBOR": ([X, np.int32([3, 6])], [(1, 3, 6, 4)], {}),
    "TRANSPOSE_CONV": (
        [np.int32(HALF), np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 1, 1, 4), X],
        [HALF],
        {"padding": "VALID", "stride_h": 1, "stride_w": 1},
    ),
}


def upsampling_then(opcode, rng):
    """A TRANSPOSE_CONV to train, the kernel under test, and samples for the model."""
    graph = GraphBuilder()
    weights = graph.constant(np.float32(rng.normal(size=(4, 3, 3, 2))))
    bias = graph.constant(np.float32(rng.normal(size=4)))
    operands = [graph.constant(np.int32(IMAGE)), weights, graph.input((1, 2, 2, 2)), bias]
    image = graph.tensor(IMAGE)
    graph.add("TRANSPOSE_CONV", operands, image, padding="SAME", stride_h=2, stride_w=2)
    inputs, shapes, options = KERNELS[opcode]
    outputs = [graph.tensor(shape) for shape in shapes]
    indexes = [image if item is X else graph.constant(item) for item in inputs]
    graph.add(opcode, indexes, *outputs, **options)
    x, y = (np.float32(rng.normal(size=(4, *shape))) for shape in ((1, 2, 2, 2), shapes[-1]))
    return graph.build(outputs[-1]), x, y


@pytest.mark.parametrize("opcode", KERNELS)
def test_gradients_equal_finite_differences(opcode):
    model, x, y = upsampling_then(opcode, np.random.default_rng(0))

    def run(subject):
        plan = om.TrainPlan({0: "all"})
        interpreter = om.Interpreter(subject, x, target=y, plan=plan, config=CONFIG)
        interpreter.run()
        return interpreter

    for index in model.operators[0].inputs[1::2]:
        values, gradient = model.tensors[index].data, run(model).gradient(index)
        length = np.linalg.norm(gradient)
        above, below = (
            run(model.with_constants({index: values + h * gradient / length})).loss
            for h in (1e-3, -1e-3)
        )
        assert len(x) * (above - below) / 2e-3 == pytest.approx(length, rel=0.01)


@pytest.mark.parametrize("opcode", KERNELS)
def test_the_toolkit_trains_and_the_device_does_not(opcode):
    model, x, y = upsampling_then(opcode, np.random.default_rng(0))
    plan = om.TrainPlan({0: "all"})
    trained = om.train(model, (x, y), plan, CONFIG).model
    before, after = (
        np.square(om.predict(m, x).ravel() - y.ravel()).mean() for m in (model, trained)
    )
    assert after < before
    findings = om.check(model, plan, CONFIG).findings
    assert {item.kernel_index for item in findings if item.verdict == "unsupported"} >= {0, 1}


@pytest.mark.parametrize(
    ("rank", "rows"), [("up_half", [0, 1]), ("lower_half", [2, 3]), ("only_bias", [])]
)
def test_a_transposed_convolution_trains_only_the_rows_of_its_rank(rank, rows):
    model, x, y = upsampling_then("HARD_SWISH", np.random.default_rng(0))
    trained = om.train(model, (x, y), om.TrainPlan({0: rank}), CONFIG).model
    weights, bias = (
        trained.tensors[index].data != model.tensors[index].data
        for index in model.operators[0].inputs[1::2]
    )
    assert np.flatnonzero(weights.any(axis=(1, 2, 3))).tolist() == rows
    assert bias.all()


def test_the_first_of_equal_maxima_gets_the_whole_gradient():
    graph = GraphBuilder()
    inputs = [graph.input((2, 2, 2)), graph.constant(np.int32([2, 0]))]
    model = graph.build(graph.add("REDUCE_MAX", inputs, graph.tensor((2,))))
    x = np.float32([[[[0, 5], [np.nan, 1]], [[5, 5], [2, 2]]]])
    kernel = compile_model(model).kernels[0]
    gradients = dict(kernel.backward(np.float32([[3, 4]]), Saved([x, None], None, None), {0}))
    assert gradients[0].tolist() == [[[[0, 3], [0, 0]], [[0, 0], [4, 0]]]]
