import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import omtoolkit as om
from omtoolkit.search.workers import Workbench
from scripts.networks import Network
from tests.support import RECORDINGS, ROOT, needs

QUICK = om.TrainConfig(epochs=3, batch_size=4, learning_rate=0.01)
REFERENCE = {
    om.TrainPlan({int(index): rank for index, rank in row["ranks"].items()}): row
    for row in map(json.loads, (RECORDINGS / "watch_plans.jsonl").read_text().splitlines())
}


@pytest.fixture
def task(mlp, mlp_data):
    return mlp, mlp_data, mlp_data, QUICK


@pytest.fixture
def trainings(monkeypatch):
    """The requests that are really trained."""
    run, seen = Workbench.run, []

    def counted(bench, request, *args):
        seen.extend([request] if request.epochs else [])
        return run(bench, request, *args)

    monkeypatch.setattr(Workbench, "run", counted)
    return seen


def test_the_exhaustive_watch_sweep(watch, trainings):
    result = om.sweep(*watch, budget=14_000, search="exhaustive", acceptable_diff=0.02)
    assert (result.best.plan.ranks, result.best.peak_bytes) == ({2: "all", 7: "all"}, 13_860)
    assert result.best.scores["accuracy"] == pytest.approx(0.830, abs=0.01)
    assert result.untrained["accuracy"] == pytest.approx(0.26, abs=0.01)
    table = result.table
    safe = table[table["verdict"] == "ok"]
    assert dict(zip(safe["plan"], safe["peak_bytes"], strict=True)) == {
        plan: row["peak_bytes"] for plan, row in REFERENCE.items()
    }
    trained = table[table["state"] == "trained"]
    assert {request.plan for request in trainings} == set(safe.query("peak_bytes <= 14000")["plan"])
    expected = [REFERENCE[plan]["cross_entropy"] for plan in trained["plan"]]
    np.testing.assert_allclose(trained["cross_entropy"], expected, atol=0.01)
    last_two = trained[trained["plan"] == om.TrainPlan({6: "all", 7: "all"})]
    assert last_two["accuracy"].item() == pytest.approx(0.678, abs=0.01)
    assert len(table) == 5**6 - 1
    assert table.drop(trained.index)["reason"].all()


@pytest.mark.parametrize("budget", [14_000, 32_000, 300_000])
def test_the_guided_watch_sweep(watch, budget):
    result = om.sweep(*watch, budget=budget, acceptable_diff=0)
    fitting = {
        plan: row["cross_entropy"] for plan, row in REFERENCE.items() if row["peak_bytes"] <= budget
    }
    assert max(result.best.score, fitting[result.best.plan]) <= min(fitting.values()) + 0.02
    trained = set(result.table.query("state == 'trained'")["plan"])
    assert len(trained) <= max(len(fitting) // 10, 8)
    last_n = {om.as_ranks(watch.model, om.TrainPlan.last(n)) for n in range(2, 10)}
    assert last_n & fitting.keys() <= trained
    assert set(result.table.query("state == 'pruned'")["epochs"]) <= set(range(25))


def _best_recorded(budget):
    return min(row["cross_entropy"] for row in REFERENCE.values() if row["peak_bytes"] <= budget)


def test_without_a_budget_the_front_has_no_holes(watch):
    result = om.sweep(*watch, acceptable_diff=0)
    assert sum(trial.state == "trained" for trial in result.trials) <= len(REFERENCE) // 4
    for budget in {row["peak_bytes"] for row in REFERENCE.values()}:
        narrower = result.repick(budget=budget)
        assert narrower.best.score <= 0.03 + 1.05 * _best_recorded(budget)
        assert not narrower.caution


def test_below_the_swept_budget_repick_is_right_or_says_that_it_may_not_be(watch):
    result = om.sweep(*watch, budget=32_000, acceptable_diff=0)
    assert om.TrainPlan({2: "all", 7: "all"}) in [trial.plan for trial in result.front]
    for budget in range(result.front[0].peak_bytes, 32_000, 100):
        narrower = result.under(budget=budget)
        assert narrower.caution or narrower.best.score <= 0.03 + 1.05 * _best_recorded(budget)
    with pytest.warns(UserWarning, match="too few trials"):
        narrower = result.repick(budget=14_000)
    assert "too few trials" in narrower.summary()
    assert not narrower.repick(budget=32_000).caution


def test_the_last_n_sweep_and_its_best_plan_as_a_file(watch, tmp_path):
    result = om.sweep(
        *watch, om.TrainConfig(epochs=2), search="last", budget=13_908, metric="accuracy"
    )
    assert sorted(plan.num_train_layers for plan in result.table["plan"]) == list(range(1, 10))
    assert (result.best.plan, result.best.peak_bytes) == (om.TrainPlan.last(3), 13_908)
    assert result.repick(budget=13_907).best.plan == om.TrainPlan.last(2)
    assert "sweep again" in result.repick(budget=8_000).summary()
    assert "no plan above 13,908" in result.repick(budget=None).summary()
    assert result.repick(acceptable_diff=1).best.plan == om.TrainPlan.last(2)
    result.best.plan.save(tmp_path / "plan.bin")
    assert om.TrainPlan.load(tmp_path / "plan.bin").ranks == {6: "all", 7: "all"}


def test_a_row_is_what_training_that_plan_gives(task):
    best = om.sweep(*task, search="exhaustive").best
    run = om.train(task[0], task[1], best.plan, QUICK, test=task[2])
    assert run.history["cross_entropy"].iloc[-1] == best.score


def test_backward_macs_by_hand(task):
    table = om.sweep(*task, search="exhaustive").table.set_index("plan")
    # Input gradients of 24-11 and 11-5, and half the rows of 20-24.
    assert table.loc[om.TrainPlan({0: "up_half"}), "backward_macs"] == 24 * 11 + 11 * 5 + 12 * 20


def test_when_nothing_fits_the_error_gives_the_smallest_budget(watch):
    with pytest.raises(om.ToolkitError, match="smallest budget that would is 7764 bytes"):
        om.sweep(*watch, budget=5_000)


def test_too_large_an_exhaustive_search_is_refused(mlp_data):
    network = Network(20)
    for _ in range(11):
        network.dense(4)
    with pytest.raises(om.ToolkitError, match=r"244,140,624 plans.*guided"):
        om.sweep(network.classify(5), mlp_data, mlp_data, search="exhaustive")


def test_any_target_opens_what_the_device_lacks_and_marks_it(watch, int8_model):
    data = [array[:64] for array in watch.train]
    task = (om.dequantize(int8_model), data, data, om.TrainConfig(epochs=1))
    on_device, anywhere = om.sweep(*task).table, om.sweep(*task, target="any").table
    assert {min(plan.ranks) for plan in on_device.query("state == 'trained'")["plan"]} == {8}
    assert on_device["reason"].str.contains(r"kernel 6 \(AVERAGE_POOL_2D\).*no backward").any()
    assert 0 in {min(plan.ranks) for plan in anywhere.query("state == 'trained'")["plan"]}
    assert set(anywhere["ram"]) == {"modelled"}


def test_a_plan_that_diverges_is_a_row():
    rng = np.random.default_rng(0)
    data = (100 * rng.normal(size=(8, 4)), rng.normal(size=(8, 2)))
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.1, batch_size=1, epochs=9)
    result = om.sweep(Network(4).dense(2, "NONE").build(), data, data, config, search="exhaustive")
    row = result.table.set_index("plan").loc[om.TrainPlan({0: "all"})]
    assert (row["state"], "at step" in row["reason"]) == ("diverged", True)
    assert result.best.plan.ranks == {0: "only_bias"}


def test_selection_never_sees_the_holdout(task):
    x, y = task[1]
    plain = om.sweep(*task)
    misleading = om.sweep(*task, holdout=(x, np.roll(y, 1, axis=1)))
    pd.testing.assert_frame_equal(misleading.table[plain.table.columns], plain.table)
    assert misleading.best.scores["holdout_cross_entropy"] > misleading.best.score
    assert "holdout_accuracy" in om.sweep(*task, holdout=0.25).table


def test_repeats_give_the_mean_and_the_spread(mlp, mlp_data):
    config = replace(QUICK, shuffle=True)
    best = om.sweep(mlp, mlp_data, mlp_data, config, search="last", repeats=3).best
    runs = [om.train(mlp, mlp_data, best.plan, replace(config, seed=n), mlp_data) for n in range(3)]
    scores = [run.history["cross_entropy"].iloc[-1] for run in runs]
    assert best.score == pytest.approx(np.mean(scores))
    assert best.scores["cross_entropy_std"] == pytest.approx(np.std(scores, ddof=1)) != 0
    with pytest.raises(om.ToolkitError, match="shuffle=True"):
        om.sweep(mlp, mlp_data, mlp_data, QUICK, repeats=2)


@pytest.mark.parametrize("search", ["guided", "exhaustive"])
def test_results_do_not_depend_on_the_workers(task, search):
    pd.testing.assert_frame_equal(
        om.sweep(*task, search=search, n_jobs=2).table,
        om.sweep(*task, search=search).table,
        check_exact=True,
    )


def test_a_dask_cluster_survives_losing_a_worker(task):
    distributed = needs("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    task = (*task[:3], replace(QUICK, epochs=60))
    with cluster, distributed.Client(cluster), parallel_config(backend="dask"):
        sweep = om.Sweep(*task, search="exhaustive", n_jobs=-1)
        victim = cluster.workers[0].process.process
        for finished, _ in enumerate(sweep):
            if finished == 3:
                cluster.sync(victim.kill)
    assert victim.exitcode == -9
    pd.testing.assert_frame_equal(sweep.result.table, om.sweep(*task, search="exhaustive").table)


@pytest.mark.parametrize("search", ["guided", "exhaustive"])
def test_after_a_kill_the_journal_goes_on(task, tmp_path, trainings, search):
    journal = tmp_path / "sweep.jsonl"
    killed = f"""
import os, numpy as np, omtoolkit as om
from omtoolkit import TrainConfig
data = tuple(np.load("tests/recordings/training/mlp_classifier.npz")[key] for key in "xy")
model = om.load("tests/recordings/training/mlp_classifier.circle")
sweep = om.Sweep(model, data, data, {QUICK!r}, search="{search}", journal={str(journal)!r})
for n, _ in enumerate(sweep):
    if n == 4:
        os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", killed], cwd=ROOT).returncode == 9
    with journal.open("a") as stream:
        stream.write('{"plan": "0:all", "epo')
    expected = om.sweep(*task, search=search).table
    needed = len(trainings)
    pd.testing.assert_frame_equal(om.sweep(*task, search=search, journal=journal).table, expected)
    assert len(trainings) == 2 * needed - 5
    om.sweep(*task, search=search, journal=journal)
    assert len(trainings) == 2 * needed - 5


def test_a_journal_from_another_task_is_refused(task, tmp_path):
    model, (x, y), test, config = task
    om.sweep(*task, search="last", journal=tmp_path / "j")
    other_model = model.with_constants({2: model.tensors[2].data + 1})
    for name, other in (
        ("model", (other_model, (x, y), test, config)),
        ("data", (model, (x + 1, y), test, config)),
        ("config", (model, (x, y), test, replace(config, learning_rate=0.02))),
    ):
        with pytest.raises(om.ToolkitError, match=f"different {name}"):
            om.sweep(*other, search="last", journal=tmp_path / "j")


def test_a_stored_version_1_journal_still_opens(task, tmp_path, trainings):
    (tmp_path / "j").write_bytes((RECORDINGS / "journal_v1.jsonl").read_bytes())
    result = om.sweep(*task, search="last", journal=tmp_path / "j")
    assert (trainings, sum(result.table["state"] == "trained")) == ([], 3)


def test_an_interrupt_keeps_the_finished_rows(task, monkeypatch):
    run, calls = Workbench.run, iter(range(4))

    def interrupted(*args):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return run(*args)

    monkeypatch.setattr(Workbench, "run", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        result = om.sweep(*task, search="exhaustive")
    assert (result.is_complete, sum(result.table["state"] == "trained")) == (False, 3)


def test_configure_takes_the_twelve_fields(mlp_data, tmp_path):
    for name, array in zip("xy", mlp_data, strict=True):
        array.tofile(tmp_path / f"{name}.bin")
    data = [tmp_path / f"{name}.bin" for name in "xyxy"]
    model = [RECORDINGS / "formats" / name for name in ("without_weights.circle", "weights.wof")]
    settings = om.TrainData(
        *model, tmp_path / "plan.bin", *data, 8, 4, "CROSS_ENTROPY_METRICS", 0.0, 3000
    )
    result = om.configure(settings, QUICK)
    assert (result.metric, result.best.peak_bytes <= 3000) == ("cross_entropy", True)
    assert om.TrainPlan.load(tmp_path / "plan.bin") == result.best.plan
    with pytest.raises(om.ToolkitError, match="in use as an input"):
        om.configure(replace(settings, output_tool_file_path=data[0]))
