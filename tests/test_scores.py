"""Scores, losses and states for every kind of output, against counting by hand."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from scripts.networks import Network

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")

ALL = om.TrainPlan.last(0)
STILL = om.TrainConfig(optimizer="sgd", learning_rate=1e-12, epochs=1)
BINARY = replace(STILL, loss="binary_cross_entropy")


def passing(shape, *opcodes):
    """A model whose logits are its input, followed by these kernels."""
    graph, depth = GraphBuilder(), shape[-1]
    weights = [graph.constant(np.eye(depth, dtype="f")), graph.constant(np.zeros(depth, "f"))]
    tip = graph.add("FULLY_CONNECTED", [graph.input(shape), *weights], graph.tensor(shape))
    for opcode in opcodes:
        settings, options = [], {"beta": 1.0} if opcode == "SOFTMAX" else {}
        if opcode == "TRANSPOSE":
            settings, shape = [graph.constant(np.int32([0, 2, 1]))], (1, shape[2], shape[1])
        if opcode == "RESHAPE":
            shape = (1, int(np.prod(shape)))
            settings = [graph.constant(np.int32(shape))]
        tip = graph.add(opcode, [tip, *settings], graph.tensor(shape), **options)
    return graph.build(tip)


def scored(model, x, y, config):
    training = om.Training(model, (x, y), ALL, config, test=(x, y))
    list(training)
    return training.run.scores, training.confusion()


@pytest.mark.parametrize("ending", [["LOGISTIC"], []])
def test_one_output_is_right_on_its_side_of_a_half(ending):
    config = replace(BINARY, from_logits=not ending)
    x, y = [[-2], [-0.2], [0.2], [3], [1]], ["no", "yes", "yes", "yes", "no"]
    scores, counts = scored(passing((1, 1), *ending), x, y, config)
    assert (scores["accuracy"], counts.values.tolist()) == (0.6, [[1, 1], [1, 2]])
    assert list(counts.index) == ["no", "yes"] and "cross_entropy" not in scores


def test_independent_sigmoids_count_each_answer():
    x, y = [[2, 1, -1], [-1, -2, 3]], [[1, 1, 1], [0, 1, 1]]
    scores, counts = scored(passing((1, 3), "LOGISTIC"), x, y, BINARY)
    assert (scores["accuracy"], counts.values.tolist()) == (4 / 6, [[1, 0], [2, 3]])


def test_sigmoids_with_one_class_each_take_the_highest():
    scores, _ = scored(passing((1, 3), "LOGISTIC"), [[-3, -1, -2], [1, 2, 3]], [1, 0], BINARY)
    assert scores["accuracy"] == 0.5


def test_an_autoencoder_has_no_accuracy():
    model, data = passing((1, 2), "LOGISTIC"), ([[1, 2]], [[0.3, 0.4]])
    assert "accuracy" not in om.train(model, data, ALL, BINARY, test=data).history
    with pytest.raises(om.ToolkitError, match="metric must be one of"):
        om.sweep(passing((1, 2)), data, data, replace(STILL, loss="mse"), metric="accuracy")


@pytest.mark.parametrize(
    "ending", [["SOFTMAX"], ["SOFTMAX", "RESHAPE"], ["SOFTMAX", "TRANSPOSE", "RESHAPE"], []]
)
def test_a_softmax_per_cell_counts_cells(ending):
    x = np.float32([[[3, 0, 1], [0, 2, 1]], [[0, 0, 5], [1, 4, 0]]])
    labels, config = np.array([[0, 1], [2, 0]]), replace(STILL, from_logits=not ending)
    one_hot = np.eye(3)[labels]
    expected = -(one_hot * (x - np.log(np.exp(x).sum(axis=2, keepdims=True)))).sum() / 2
    for y in (labels, one_hot.mT if "TRANSPOSE" in ending else one_hot):
        scores, counts = scored(passing((1, 2, 3), *ending), x, y, config)
        assert (scores["accuracy"], scores["cross_entropy"]) == pytest.approx((0.75, expected))
        assert counts.values.tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 1]]


def test_a_cell_without_a_label_does_not_count():
    x, y = [[[3, 0], [0, 2]]], [[[1, 0], [0, 0]]]
    assert scored(passing((1, 2, 2), "SOFTMAX"), x, y, STILL)[0]["accuracy"] == 1


@pytest.mark.parametrize(
    ("model", "y", "config"),
    [
        (passing((1, 1), "LOGISTIC"), [1], STILL),
        (passing((1, 2), "LOGISTIC"), [1], replace(STILL, loss="sparse_cross_entropy")),
        (passing((1, 1)), [1], replace(STILL, from_logits=True)),
        (passing((1, 2)), [[1, 1]], replace(STILL, from_logits=True)),
        (passing((1, 2), "SOFTMAX"), [[1, 1]], STILL),
    ],
)
def test_a_loss_that_cannot_fit_names_the_one_that_does(model, y, config):
    data = (np.ones(model.tensors[model.inputs[0]].shape), y)
    with pytest.raises(om.ToolkitError, match="loss='binary_cross_entropy'"):
        om.train(model, data, ALL, config)
    with pytest.raises(om.ToolkitError, match="loss='binary_cross_entropy'"):
        om.sweep(model, data, data, config, target="any")


def test_without_a_config_the_loss_suits_the_output():
    data = ([[1], [-1]], [1, 0])
    assert om.train(passing((1, 1), "LOGISTIC"), data, ALL).config.loss == "binary_cross_entropy"
    assert om.train(passing((1, 1)), ([[1]], [2.5]), ALL).config.loss == "mse"


def test_a_stopped_run_shows_the_score_of_its_own_weights(watch):
    training = om.Training(watch.model, watch.train, om.TrainPlan.last(5), test=watch.test)
    for progress in training:
        if progress.step == 28:
            break
    run, (x, y) = training.run, watch.test
    probabilities = om.predict(run.model, x)
    true_loss = -np.log(probabilities[y == 1]).mean()
    assert run.scores["cross_entropy"] == pytest.approx(true_loss, rel=1e-4)
    assert run.history["cross_entropy"].iloc[-1] > true_loss * 1.05
    assert f"accuracy {run.scores['accuracy']:.1%}" in repr(run)


@pytest.mark.parametrize("rate", [1e30, 1e7])
def test_huge_weights_behind_a_dead_relu_have_diverged(rate):
    """One step turns the ReLU off for good, and nothing ever becomes NaN."""
    model = Network(1).dense(1).build().with_constants({1: np.float32([[1]])})
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=rate, epochs=3)
    data = ([[2]], [[1.5]])
    training = om.Training(model, data, ALL, config)
    with pytest.raises(om.ToolkitError, match=r"diverged.* at step 1"):
        list(training)
    assert training.run.state == "diverged"
    assert set(om.sweep(model, data, data, config).table["state"]) == {"diverged"}


def test_large_weights_that_fit_large_targets_have_not():
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.1, epochs=1)
    assert om.train(passing((1, 1)), ([[1]], [[1e6]]), ALL, config).state == "trained"


def with_float16_weights():
    graph = GraphBuilder()
    weights = graph.add("DEQUANTIZE", [graph.constant(np.float16([[1, 2]]))], graph.tensor((1, 2)))
    inputs = [graph.input((1, 2)), weights, None]
    return graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 1))))


@pytest.mark.parametrize(
    ("model", "plan", "reason"),
    [
        (om.dequantize(with_float16_weights()), om.TrainPlan({1: "only_bias"}), "has no bias"),
        (Network(2, 2, 2).depthwise((1, 1)).build(), om.TrainPlan({0: "up_half"}), "one row"),
        (Network(2).classify(2), om.TrainPlan.last(1), r"\(SOFTMAX\) have no weights; last\(2\)"),
        (with_float16_weights(), ALL, "learns nothing.*om.dequantize"),
        (Network(2).classify(1), ALL, "always 1"),
    ],
)
def test_a_plan_that_cannot_learn_says_why(model, plan, reason):
    x, y = (np.ones(model.tensors[ends[0]].shape) for ends in (model.inputs, model.outputs))
    config = om.TrainConfig(loss="mse", epochs=1)
    with pytest.warns(UserWarning, match=reason) as caught:
        run = om.train(model, (x, y), plan, config)
    message = str(caught[0].message)
    assert message in repr(run) and message in om.check(model, plan, config).warnings


def test_dequantize_makes_float16_weights_trainable():
    config = om.TrainConfig(loss="mse", optimizer="sgd", learning_rate=0.1, epochs=1)
    run = om.train(om.dequantize(with_float16_weights()), ([[1, 1]], [[0]]), ALL, config)
    assert om.predict(run.model, [1, 1]).item() == pytest.approx(3 - 2 * 0.6)


def test_a_sweep_says_when_its_best_is_worse_than_no_training(mlp, mlp_data):
    x, _ = mlp_data
    own = om.predict(mlp, x).argmax(axis=1)
    config = om.TrainConfig(epochs=5, learning_rate=0.05)
    with pytest.warns(UserWarning, match="worse than the untrained"):
        result = om.sweep(mlp, (x, (own + 1) % 5), (x, own), config, search="last")
    assert "worse than the untrained" in result.summary()
    with warnings.catch_warnings(action="error"):
        assert "worse" not in om.sweep(mlp, (x, own), (x, own), config, search="last").summary()


def test_dequantize_keeps_a_cast():
    graph = GraphBuilder()
    whole = graph.add("CAST", [graph.input((1, 2))], graph.tensor((1, 2), np.int32))
    real = graph.add("CAST", [whole], graph.tensor((1, 2)))
    end = graph.add("QUANTIZE", [real], graph.tensor((1, 2), np.int8, quantization(0.5)))
    assert om.predict(om.dequantize(graph.build(end)), [1.7, -2.9]).tolist() == [[1, -2]]


def test_an_int8_plan_has_no_memory_figure(int8_model):
    for plan in (ALL, om.TrainPlan({8: "only_bias"}), om.TrainPlan.last(1)):
        with pytest.raises(om.ToolkitError, match=r"RAM cannot be worked out.*om\.dequantize"):
            om.memory(int8_model, plan)


def test_options_cannot_change_under_a_compiled_model(mlp):
    with pytest.raises(TypeError, match="cannot be changed"):
        mlp.operators[0].options["fused_activation_function"] = "NONE"
