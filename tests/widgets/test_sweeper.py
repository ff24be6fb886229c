"""The Sweep tab saves what is selected, keeps what was typed, and restores all of a sweep."""

from pathlib import Path

import pytest

import omtoolkit as om
from omtoolkit.widgets import Sweeper
from tests.converted import samples
from tests.widgets.test_shared_state import finish
from tests.widgets.test_widgets import shown

QUICK = om.TrainConfig(epochs=2, batch_size=4, learning_rate=0.01)


@pytest.fixture
def dashboard(mlp, mlp_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return om.explore(mlp, mlp_data, mlp_data, QUICK, keep=mlp_data)


def select_another_than_the_best(sweeper):
    result = sweeper.result
    key, trial = next((n, t) for n, t in enumerate(result.rows) if t.plan != result.best.plan)
    sweeper.table.selected = key
    return trial


@pytest.mark.parametrize("tune", [False, True])
def test_the_selected_plan_is_saved_after_a_change_of_settings(dashboard, tune):
    sweeper = dashboard.sweeper
    sweeper.search, sweeper.tune = "last", tune
    finish(sweeper)
    trial = select_another_than_the_best(sweeper)
    sweeper.form.fields["optimizer"].value = "sgd"
    sweeper.form.fields["learning_rate"].value = 0.123
    for label in ("Best plan", "Selected plan", "C header"):
        sweeper.save_buttons[label].click()
    assert not sweeper.error
    assert om.TrainPlan.load("sweep.bin").ranks == sweeper.result.best.plan.ranks
    for name in ("sweep-selected.bin", "sweep.h"):
        assert om.TrainPlan.load(name).ranks == trial.plan.ranks


def test_without_a_selected_row_no_other_plan_is_saved(dashboard):
    sweeper = dashboard.sweeper
    sweeper.search = "last"
    finish(sweeper)
    dashboard.trainer.plan = om.TrainPlan({0: "only_bias"})
    sweeper.save_buttons["C header"].click()
    assert "no plan is selected" in sweeper.error and not Path("sweep.h").exists()


def test_a_selected_plan_over_the_budget_is_saved_with_a_warning(dashboard):
    sweeper = dashboard.sweeper
    sweeper.search = "last"
    finish(sweeper)
    sweeper.budget = select_another_than_the_best(sweeper).peak_bytes - 1
    sweeper.save_buttons["Selected plan"].click()
    assert "wrote " in shown(sweeper) and "is outside the sweep" in shown(sweeper)


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_budget_leaves_the_settings_of_a_tuned_sweep(dashboard, is_edited):
    sweeper = dashboard.sweeper
    sweeper.search, sweeper.tune = "last", True
    finish(sweeper)
    if is_edited:
        sweeper.form.fields["learning_rate"].value = 0.123
    config = dashboard.setup.config
    sweeper.budget = sweeper.result.front[0].peak_bytes
    assert sweeper.result.best.config != config
    assert dashboard.setup.config == config


def test_restoring_a_sweep_of_another_model(dashboard, mlp, watch):
    sweeper = dashboard.sweeper
    terms = {"search": "last", "tune": True, "metric": "accuracy", "acceptable_diff": 0.01}
    terms |= {"max_drop": 0.25, "budget": 9_000}
    for name, value in terms.items():
        setattr(sweeper, name, value)
    finish(sweeper)
    summary = sweeper.result.summary()
    sweeper.tune, sweeper.max_drop = False, None
    finish(sweeper)
    dashboard.show_model(*watch)
    dashboard.sweeper.budget = 100
    dashboard.sweeper.shelf.table.selected = 1
    assert dashboard.sweeper.result.summary() == summary
    dashboard.sweeper.shelf.restore_button.click()
    sweeper = dashboard.sweeper
    assert dashboard.model is mlp and sweeper.shelf.selected.number == 1
    assert {name: getattr(sweeper, name) for name in terms} == terms
    assert sweeper.result.summary() == summary
    assert not (sweeper.outcome.is_stale or sweeper.error)


def test_restoring_keeps_the_selected_row_and_brings_back_the_bound(dashboard):
    sweeper = dashboard.sweeper
    sweeper.search, sweeper.max_drop = "last", 0.5
    finish(sweeper)
    trial = select_another_than_the_best(sweeper)
    sweeper.max_drop, sweeper.form.fields["optimizer"].value = None, "sgd"
    sweeper.shelf.restore_button.click()
    assert (sweeper.max_drop, dashboard.setup.config) == (0.5, QUICK)
    assert sweeper.views.selected_trial.plan == dashboard.setup.plan == trial.plan


@pytest.mark.parametrize(("metric", "factor"), [("mae", 1), ("accuracy", 100)])
def test_the_axis_the_front_and_the_points_are_of_one_metric(dashboard, metric, factor):
    sweeper = dashboard.sweeper
    finish(sweeper)
    sweeper.metric = metric
    axes, result = sweeper.plot.axes, sweeper.result
    lines = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert metric in axes.get_ylabel().lower()
    assert lines["Pareto front"] == [[t.peak_bytes, factor * t.score] for t in result.front]
    assert lines["best"][0] in lines["Pareto front"]
    sweeper.views.view.value = "by layer count"
    scores = [result.rows[point["key"]].score for point in sweeper.plot.content["points"]]
    assert sorted(sweeper.plot.axes.lines[0].get_ydata()) == sorted(factor * s for s in scores)


def test_a_percentage_is_refused_as_it_is_typed(mlp, mlp_data):
    sweeper = Sweeper(mlp, mlp_data, mlp_data, QUICK, keep=mlp_data)
    sweeper.max_drop = 10
    assert "for 10%, give 0.1" in shown(sweeper) and "max_drop" not in shown(sweeper)
    sweeper.max_drop = 0.1
    assert not sweeper.error
    sweeper.metric, sweeper.acceptable_diff = "accuracy", 2
    assert "for 2%, give 0.02" in shown(sweeper) and "acceptable_diff" not in shown(sweeper)


@pytest.mark.parametrize("label", ["Selected plan", "C header"])
def test_saving_says_by_how_much_a_plan_is_over_the_budget(dashboard, label):
    sweeper = dashboard.sweeper
    sweeper.search = "last"
    finish(sweeper)
    peak_bytes = select_another_than_the_best(sweeper).peak_bytes
    sweeper.save_buttons[label].click()
    assert "wrote " in shown(sweeper) and "over the budget of" not in shown(sweeper)
    sweeper.budget, sweeper.overwrite.value = peak_bytes - 1, True
    sweeper.save_buttons[label].click()
    assert f"budget of {peak_bytes - 1:,} bytes, with a peak of {peak_bytes:,}" in shown(sweeper)


def test_saving_the_best_plan_warns_of_a_board_that_has_since_shrunk(dashboard):
    sweeper = dashboard.sweeper
    sweeper.search = "last"
    finish(sweeper)
    dashboard.workspace.change(board=om.Board(ram_bytes=100))
    sweeper.save_buttons["Best plan"].click()
    assert Path("sweep.bin").exists() and "does not fit" in shown(sweeper)


def test_saving_a_plan_with_a_bad_verdict_names_the_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = om.load(om.examples.MOTION_FOLDER / "har_f32.tflite")
    data = samples("har", "train", 8)
    sweeper = Sweeper(model, data, data, QUICK, search="last")
    finish(sweeper)
    key, trial = next((n, t) for n, t in enumerate(sweeper.result.rows) if t.verdict != "ok")
    sweeper.table.selected = key
    sweeper.save_buttons["Selected plan"].click()
    assert f"has the verdict {trial.verdict} on onert-micro" in shown(sweeper)
