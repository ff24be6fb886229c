"""Training, by hand and at its edges, and the reports about it."""

import warnings
from unittest.mock import Mock

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.host.chunks import chunk_samples
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.training import cached_data
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.epochs import EpochLoop
from scripts.networks import Network

ALL = om.TrainPlan.last(0)


def scalar_model(weights):
    graph = GraphBuilder()
    inputs = [graph.input((1, 1)), graph.constant(np.float32(weights)[:, None]), None]
    return graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, len(weights)))))


def test_a_short_last_batch_is_trained_with_its_own_size():
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.1, batch_size=2, epochs=1)
    run = om.train(scalar_model([1]), ([[1], [1], [2]], [[0], [0], [0]]), ALL, config)
    # 1 - 0.1 * (2 + 2) / 2 = 0.8, and then 0.8 - 0.1 * (2 * 1.6 * 2) / 1 = 0.16.
    assert run.model.tensors[1].data.item() == pytest.approx(0.16)
    assert run.history.to_dict("records") == [{"epoch": 1, "step": 2, "loss": pytest.approx(1.52)}]


def test_metrics_by_hand():
    model = scalar_model([0.25, 0.75])
    program, data = compile_model(model), om.load_data(model, [[1], [1]], [0, 1])
    loop = EpochLoop(CachedData(program, data), ALL, om.TrainConfig(loss="mse"))
    expected = {
        "mse": (0.75**2 + 0.25**2) / 2,
        "mae": 0.5,
        "cross_entropy": -(np.log(0.25) + np.log(0.75)) / 2,
        "accuracy": 0.5,
        "sparse_accuracy": 0.5,
    }
    assert loop.score(loop.cached, list(expected)) == pytest.approx(expected)


def test_seeded_runs_repeat_exactly(mlp, mlp_data):
    def weights(seed):
        config = om.TrainConfig(batch_size=5, epochs=2, shuffle=True, seed=seed)
        return om.train(mlp, mlp_data, ALL, config).model.tensors[1].buffer

    assert weights(1) == weights(1) != weights(2)


def test_a_run_that_reaches_nan_says_at_which_step():
    # The weight goes 1, -2e10, 4e20, and the square of that is past float32.
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=1e10, batch_size=1)
    with pytest.raises(om.ToolkitError, match="at step 3"):
        om.train(scalar_model([1]), ([[1]], [[0]]), ALL, config)


def test_training_warns_where_the_device_differs(watch):
    with pytest.warns(om.DeviceWarning, match=r"wrong_update.*kernel 2 \(CONV_2D\)"):
        om.train(watch.model, watch.test, om.TrainPlan({0: "all"}), om.TrainConfig(epochs=1))
    assert "lacks the loss mae" in om.check(watch.model, ALL, om.TrainConfig(loss="mae")).reasons[0]


def test_what_cannot_be_trained_gets_a_way_out(watch, int8_model):
    with pytest.raises(om.ToolkitError, match=r"om\.dequantize"):
        om.train(int8_model, watch.train, ALL)
    with pytest.raises(om.ToolkitError, match="from_logits=True"):
        om.train(scalar_model([1, 2]), ([[1]], [0]), ALL)
    with pytest.raises(om.ToolkitError, match=r"MAX_POOL_2D.*nothing to train.*0, 2, 4, 5, 6, 7"):
        om.memory(watch.model, om.TrainPlan({1: "all"}))
    with pytest.raises(om.ToolkitError, match="last 10 kernels, but there are 9"):
        om.check(watch.model, om.TrainPlan.last(10))


@pytest.mark.parametrize(
    "setting",
    [
        {"optimizer": "Adam "},
        {"batch_size": 0},
        {"epochs": 1.5},
        {"learning_rate": np.nan},
        {"beta_2": 1},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(om.ToolkitError, match=next(iter(setting))):
        om.TrainConfig(**setting)


def test_stopping_and_going_on_changes_nothing(watch):
    task = (
        watch.model,
        watch.train,
        om.TrainPlan({7: "all"}),
        om.TrainConfig(epochs=2, shuffle=True),
    )
    training = om.Training(*task, test=watch.test)
    for progress in training:
        if progress.step == 21:
            break
    assert (training.run.state, len(training.run.history)) == ("stopped", 1)
    assert [progress.step for progress in training] == list(range(22, 33))
    assert training.run.history.equals(om.train(*task, test=watch.test).history)
    assert np.trace(training.confusion()) / 512 == training.run.history["accuracy"].iloc[-1]


def test_a_stop_while_an_epoch_is_scored_loses_no_row(mlp, mlp_data, monkeypatch):
    task, score = (mlp, mlp_data, ALL, om.TrainConfig(epochs=2), mlp_data), EpochLoop.score
    training = om.Training(*task)
    with monkeypatch.context() as patch:
        patch.setattr(EpochLoop, "score", lambda *args: training.stop() or score(*args))
        assert (list(training), training.run.step, len(training.run.history)) == ([], 1, 0)
    list(training)
    assert training.run.history.equals(om.train(*task).history)


def test_an_interrupt_keeps_what_has_finished(mlp, mlp_data, monkeypatch):
    accumulate = EpochLoop.accumulate

    def interrupted(loop, *args):
        if loop.epoch == 3:
            raise KeyboardInterrupt
        return accumulate(loop, *args)

    expected = om.train(mlp, mlp_data, ALL, om.TrainConfig(epochs=3))
    monkeypatch.setattr(EpochLoop, "accumulate", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        run = om.train(mlp, mlp_data, ALL)
    assert (run.state, run.model.tensors[1].buffer) == ("stopped", expected.model.tensors[1].buffer)


def test_the_front_cache_stays_under_its_cap_and_changes_no_result(watch, monkeypatch):
    program, data = compile_model(watch.model), om.load_data(watch.model, *watch.test)
    monkeypatch.setattr(cached_data, "require_room", Mock(side_effect=OSError("the disk is full")))

    def trained(cache_bytes):
        cached = CachedData(program, data, cache_bytes=cache_bytes)
        loop = EpochLoop(cached, om.TrainPlan({4: "all"}), om.TrainConfig())
        list(loop.batches(1))
        return cached.before(4).start, loop.optimizer.weights

    (cached_from, cached), (uncached_from, uncached) = trained(2**20), trained(2**10)
    assert (cached_from, uncached_from) == (4, 0)
    np.testing.assert_allclose(cached, uncached, atol=1e-5)


def test_a_dear_front_beyond_the_cap_goes_to_disk_and_is_computed_once(monkeypatch):
    model = Network(12, 12, 32).conv(8, (5, 5)).classify(2)
    data = om.load_data(model, np.random.default_rng(0).normal(size=(16, 12, 12, 32)), [0, 1] * 8)
    calls, execute = [], cached_data.execute
    monkeypatch.setattr(cached_data, "execute", lambda *args: calls.append(execute(*args)))

    def trained(cache_bytes):
        cached = CachedData(compile_model(model), data, cache_bytes=cache_bytes)
        loop = EpochLoop(cached, om.TrainPlan.last(2), om.TrainConfig(batch_size=4))
        list(loop.batches(3))
        return loop.cut.start, loop.optimizer.weights.tobytes()

    spilled, passes = trained(0), len(calls)
    assert spilled == trained(2**20)
    assert spilled[0] == len(model.operators) - 2
    assert len(calls) == 2 * passes


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
def test_a_batch_larger_than_a_chunk_sums_its_chunks():
    model, rng = (
        Network(64, 64, 1).conv(8, (3, 3)).pool(31, 31).classify(2),
        np.random.default_rng(0),
    )
    x, labels = rng.normal(size=(20, 64, 64, 1)), rng.integers(0, 2, 20)
    assert chunk_samples(compile_model(model)) < 10
    whole = om.Interpreter(model, x, target=labels)
    whole.run()
    run = om.train(
        model, (x, labels), ALL, om.TrainConfig(optimizer="sgd", learning_rate=1, epochs=1)
    )
    moved = model.tensors[1].data - run.model.tensors[1].data
    np.testing.assert_allclose(moved, whole.gradient(1) / 20, atol=1e-5)


def test_the_memory_timeline_adds_up(watch):
    report = om.memory(watch.model, om.TrainPlan({2: "all", 7: "all"}), om.TrainConfig())
    timeline, trained_bytes = report.timeline, 4 * (12 * 2 * 2 * 8 + 12 + 7 * 16 + 7)
    assert (report.peak_bytes, report.model_bytes, report.peak_step) == (13_860, 44_968, 1)
    assert timeline["total_bytes"].max() == report.live_buffers(1)["size_bytes"].sum() == 13_860
    assert set(timeline["optimizer_bytes"]) == {2 * trained_bytes}
    assert timeline["gradients_bytes"].iloc[[0, -1]].min() == trained_bytes
    assert timeline.query("scratch_bytes > 0")[["phase", "operator"]].values.tolist() == [
        ["backward", "SOFTMAX"]
    ]
    assert not report.is_modelled


def test_a_target_decides_the_verdict_and_the_warning(watch):
    task = (watch.model, om.TrainPlan({0: "all"}), om.TrainConfig(epochs=1))
    assert [om.check(*task, target=t).verdict for t in ("onert-micro", "any")] == [
        "wrong_update",
        "ok",
    ]
    assert om.memory(*task, target="any").is_modelled
    with warnings.catch_warnings(action="error"):
        assert "verdict ok" in repr(om.train(task[0], watch.test, *task[1:], target="any"))
    with pytest.raises(om.ToolkitError, match="target must be one of"):
        om.check(watch.model, target="esp32")
