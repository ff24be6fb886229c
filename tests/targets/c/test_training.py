"""Whole models: generated C against the toolkit, the recordings and TFLite Micro."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.program import compile_model
from tests.converted import layer_indexes, samples
from tests.runtime.test_recordings import model_and_data, plan_and_config, rows
from tests.support import RECORDINGS, assert_agrees, corpus, tflite_micro_outputs
from tests.targets.c.firmware import Firmware, assert_same_weights, assert_trains_as_the_toolkit
from tests.targets.c.random_graphs import random_task

CONVERTED = sorted(
    path
    for folder in (om.examples.MOTION_FOLDER, RECORDINGS / "converted")
    for path in folder.glob("*.tflite")
    if path.name.startswith(("har_", "gru_", "lstm_"))  # Those for the motion data.
)
SHORT = om.TrainConfig(batch_size=4, epochs=2)


def noise(model, count=3):
    return random_samples(model.tensors[model.inputs[0]], count)


def random_case(folder, seed):
    model, data, plan, config = random_task(seed)
    return Firmware(folder, model, plan, config, "-O0" if seed % 10 else "-O2"), data


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_and_plans(built_together, seed):
    assert_trains_as_the_toolkit(*built_together(random_case))


def arena_waste(report):
    schedule = report._schedule
    most_live = max(schedule.step_bytes) - (report.peak_bytes - schedule.arena_bytes)
    return schedule.arena_bytes / most_live - 1 if most_live else 0


def test_the_arena_is_within_a_twentieth_of_the_most_that_is_live():
    beyond = {}
    for seed in range(400):
        model, _, plan, config = random_task(seed)
        for report in (om.memory(model, plan, config, target="c"), om.memory(model, target="c")):
            assert 0 <= report.peak_bytes / max(report._schedule.step_bytes) - 1 <= 0.05, seed
            if arena_waste(report) > 0.05:
                beyond[seed] = report._schedule.arena_bytes
    # The two of 800 that miss, by 60 and 104 bytes. For the first no better offsets exist.
    assert beyond == {81: 972, 258: 1288}


@pytest.mark.parametrize("name", ["ad01", "kws", "resnet8", "vww"])
def test_so_is_the_arena_of_any_plan_on_a_real_model(name):
    model = om.load(corpus(f"models/{name}_int8.tflite"))
    layers = layer_indexes(model)
    plans = [None, *(om.TrainPlan({first: "all"}) for first in layers)]
    for plan in (*plans, om.TrainPlan.last(0)):
        assert arena_waste(om.memory(model, plan, target="c")) <= 0.05, plan


def recorded_case(folder, case):
    model, data = model_and_data(case["model"])
    return Firmware(folder, model, *plan_and_config(case)), data


@pytest.mark.parametrize("case", rows("cases.jsonl"), ids=lambda case: case["id"])
def test_recorded_plans_reach_the_correct_weights(built_together, case):
    firmware, data = built_together(recorded_case)
    model, plan, config = firmware.task
    prefix, count = case["id"].split("/")[1] + "/", case["steps"] * case["batch_size"]
    changed = {int(key[len(prefix) :]): data[key] for key in data if key.startswith(prefix)}
    seen = (data["x"][:count], data["y"][:count])
    trained, _ = firmware.trained(seen)
    if changed:
        assert_same_weights(
            trained, model.with_constants({i: w.astype("f") for i, w in changed.items()})
        )
    else:  # None are recorded for a last-n plan that spans a depthwise conv.
        assert_same_weights(trained, om.train(model, seen, plan, config, target="c").model)


@pytest.mark.parametrize("name", ["ad01", "kws", "resnet8", "vww"])
def test_the_mlperf_models_equal_tflite_micro(tmp_path, name):
    model = om.load(corpus(f"models/{name}_int8.tflite"))
    x = noise(model, 4)
    outputs = Firmware(tmp_path, model, optimization="-O1").predict(x).results()
    assert_agrees(np.stack(outputs), tflite_micro_outputs(model, [x])[0])


def keras_inference(folder, path):
    model = om.load(path)
    return Firmware(folder, model), model


def keras_training(folder, path):
    model = om.load(path)
    layers = layer_indexes(model)
    plan = om.TrainPlan(dict.fromkeys(layers[1:] or layers, "all"))
    return Firmware(folder, model, plan, SHORT), keras_samples(model, path)


def keras_samples(model, path):
    x, y = samples("har", "train", 6)
    return om.quantize_input(model, x) if "int8" in path.name else x, y


@pytest.mark.parametrize("path", CONVERTED, ids=lambda path: path.stem)
def test_keras_models_run_as_they_are(built_together, path):
    firmware, model = built_together(keras_inference)
    x, _ = keras_samples(model, path)
    outputs = firmware.predict(x).results()
    assert_agrees(np.stack(outputs), infer(compile_model(model, "tflite-micro"), [x[:, None]])[0])


@pytest.mark.parametrize("path", CONVERTED, ids=lambda path: path.stem)
def test_keras_models_train_as_they_are(built_together, path):
    assert_trains_as_the_toolkit(*built_together(keras_training))


@pytest.mark.parametrize(
    "ranks", [{0: "only_bias"}, {2: "all", 8: "lower_half"}, {3: "up_half"}, {8: "all"}]
)
def test_an_int8_model_keeps_its_int8_front(tmp_path, watch, int8_model, ranks):
    plan, (x, y) = om.TrainPlan(ranks), (array[:6] for array in watch.train)
    firmware = Firmware(tmp_path, int8_model, plan, SHORT)
    run = assert_trains_as_the_toolkit(firmware, (x, y))
    stored, first = om.quantize_input(int8_model, x), min(ranks)
    assert [op.opcode for op in run.model.operators[: first + 1]] == [
        *(op.opcode for op in int8_model.operators[:first]),
        "DEQUANTIZE",
    ]
    for _ in range(2):
        firmware.train(stored, y).flush()
    outputs = firmware.predict(stored).results()[-6:]
    assert_agrees(np.stack(outputs), tflite_micro_outputs(run.model, [stored[:, None]])[0])
    source = (tmp_path / "net.c").read_text()
    assert ("int8_weights(weights_" in source) == (first < 8)
    assert "const float weights_" not in source


def test_an_lstm_remembers_between_calls_and_trains_on_single_samples(tmp_path):
    model = om.load(corpus("models/mnist_lstm_fp32.tflite"))
    x, plan = noise(model), om.TrainPlan.last(2)
    assert_agrees(
        np.stack(Firmware(tmp_path, model).predict(x).results()),
        tflite_micro_outputs(model, [x])[0],
    )
    assert_trains_as_the_toolkit(Firmware(tmp_path, model, plan, SHORT), (x, [1, 2, 3]))


def test_weights_that_two_layers_share_get_both_gradients(tmp_path):
    graph = GraphBuilder()
    tip, weights = (
        graph.input((1, 3)),
        graph.constant(np.float32([[1, 2, 0], [0, -1, 1], [1, 0, 1]]) / 2),
    )
    for _ in range(2):
        tip = graph.add("FULLY_CONNECTED", [tip, weights, None], graph.tensor((1, 3)))
    model, data = graph.build(tip), (np.eye(3), np.ones((3, 3)))
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.1, batch_size=1, epochs=1)
    assert_trains_as_the_toolkit(Firmware(tmp_path, model, om.TrainPlan.last(0), config), data)
    assert (
        "which kernels [0, 1] share"
        in om.check(model, om.TrainPlan({1: "all"}), target="c").reasons[0]
    )


def test_the_generated_code_learns_the_watch_task(tmp_path, watch):
    plan, config = om.TrainPlan({2: "all", 7: "all"}), om.TrainConfig()
    firmware, (x, y) = Firmware(tmp_path, watch.model, plan, config, "-O2"), watch.test
    for _ in range(config.epochs):
        firmware.train(*watch.train).flush()
    predicted = np.argmax(firmware.predict(x).results()[-len(x) :], axis=1)
    expected = om.train(watch.model, watch.train, plan, config, watch.test, target="c")
    accuracy = np.mean(predicted == y.argmax(axis=1))
    assert accuracy == pytest.approx(expected.scores["accuracy"], abs=0.005) and accuracy > 0.82


def test_a_sweep_of_an_int8_model_scores_what_training_gives(watch, int8_model, tmp_path):
    train, test = ([array[:64] for array in split] for split in (watch.train, watch.test))
    config = replace(SHORT, learning_rate=0.01)
    result = om.sweep(
        int8_model, train, test, config, target="c", budget=12_000, journal=tmp_path / "j"
    )
    for trial in result.front:
        run = om.train(int8_model, train, trial.plan, config, test, target="c")
        assert run.scores["cross_entropy"] == trial.score
        probabilities = om.predict(
            run.model, om.quantize_input(int8_model, test[0]), runtime="tflite-micro"
        )
        assert_agrees(-np.log(probabilities[test[1] == 1]).mean(), trial.score)
        assert om.memory(int8_model, trial.plan, config, target="c").peak_bytes == trial.peak_bytes
    assert result.best.score < result.untrained["cross_entropy"]


def test_a_checkpoint_of_an_int8_model_resumes(watch, int8_model, tmp_path):
    task = (int8_model, [array[:8] for array in watch.train], om.TrainPlan({3: "all"}))
    om.train(*task, replace(SHORT, epochs=1), target="c").save_checkpoint(tmp_path / "a")
    resumed = om.train(*task, replace(SHORT, epochs=1), resume=tmp_path / "a", target="c")
    assert_same_weights(resumed.model, om.train(*task, SHORT, target="c").model)
