"""Train compares runs readably, says what is wrong with a plan, and drops errors that are over."""

import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.widgets import Preparer, Sweeper, Trainer
from omtoolkit.widgets.figures import PlotView
from tests.support import RECORDINGS
from tests.widgets.test_shared_state import finish
from tests.widgets.test_widgets import in_a_scratch_folder, shown  # noqa: F401

QUICK = om.TrainConfig(epochs=1)
LAST = om.TrainPlan.last(2)


def labels(view):
    return [line.get_label() for line in view.axes.lines]


def test_runs_with_and_without_old_data_share_the_plots(mlp, mlp_data):
    dashboard = om.explore(mlp, mlp_data, config=QUICK)
    finish(dashboard.trainer)
    dashboard.show_model(mlp, mlp_data, mlp_data, keep=mlp_data)
    trainer = dashboard.trainer
    finish(trainer)
    for number in (2, 1):
        trainer.shelf.table.selected = number
        assert labels(trainer.loss) == ["run 1", "run 2"]
        assert labels(trainer.metric) == labels(trainer.old) == ["run 2"]
        assert trainer.old.value and not trainer.error


def test_history_takes_a_run_that_has_no_epoch_yet(mlp, mlp_data):
    fresh = om.Training(mlp, mlp_data, LAST, QUICK, keep=mlp_data).run
    runs = [om.train(mlp, mlp_data, LAST, QUICK), fresh]
    assert not om.plots.history(runs, "keep_accuracy", ax=om.plots.style.new_axes()).lines


def test_what_is_wrong_with_a_plan_is_said_when_it_is_saved(watch):
    few = tuple(part[:8] for part in watch.train)
    trainer = Trainer(watch.model, few, config=QUICK, budget=10_000, board=om.Board(ram_bytes=999))
    trainer.ranks[0].value = "only_bias"
    finish(trainer)
    assert trainer.shelf.table.column("verdict") == ["wrong_update"]
    for button in trainer.save_buttons.values():
        button.click()
        said = shown(trainer._save_bar)
        assert "wrote " in said and "om-good" not in said
        assert "has the verdict wrong_update on onert-micro" in said
        assert "over the budget of 10,000 bytes" in said and "over the board's RAM" in said


def test_a_sound_plan_is_saved_without_a_warning(mlp, mlp_data):
    trainer = Trainer(mlp, mlp_data, config=QUICK, budget=100_000)
    finish(trainer)
    trainer.save_buttons["Plan"].click()
    assert "om-good" in shown(trainer._save_bar)
    assert trainer.shelf.table.column("verdict") == ["ok"]


def test_one_run_does_not_squash_another(mlp, mlp_data):
    x, y = mlp_data
    short = om.train(mlp, mlp_data, LAST, replace(QUICK, epochs=3))
    long = om.train(mlp, (x[:4], y[:4]), LAST, replace(QUICK, epochs=200))
    axes = om.plots.history([short, long], ax=om.plots.style.new_axes())
    across = axes.transData.transform(axes.lines[0].get_xydata())[:, 0]
    assert np.ptp(across) > 0.15 * axes.bbox.width
    far = (x, np.full((len(x), 5), 30.0))
    large = om.train(mlp, far, LAST, replace(QUICK, epochs=3, loss="mse"))
    assert om.plots.history([short, large], ax=om.plots.style.new_axes()).get_yscale() == "log"
    axes = om.plots.history([short, short], ax=om.plots.style.new_axes())
    assert axes.get_xscale() == axes.get_yscale() == "linear"


def test_a_run_can_be_hidden_and_shown_again(mlp, mlp_data):
    trainer = Trainer(mlp, mlp_data, config=QUICK)
    finish(trainer)
    finish(trainer)
    trainer.hide_button.click()
    assert labels(trainer.loss) == ["run 1"]
    assert trainer.shelf.table.column("curves") == ["shown", "hidden"]
    assert trainer.hide_button.description == "Show its curves"
    trainer.hide_button.click()
    assert labels(trainer.loss) == ["run 1", "run 2"]


def test_a_run_holds_out_the_samples_that_a_sweep_does(mlp, mlp_data):
    best = om.sweep(mlp, mlp_data, mlp_data, QUICK, search="last", holdout=0.25).best
    trainer = Trainer(mlp, mlp_data, mlp_data, QUICK, plan=best.plan)
    field = trainer.holdout_field.fields["holdout"]
    field.value = 25
    trainer.start()
    assert "give 0.25" in trainer.error and not trainer.runs
    field.value = 0.25
    assert "give 0.25" not in shown(trainer)
    finish(trainer)
    for name in ("cross_entropy", "holdout_cross_entropy"):
        assert trainer.runs[0].scores[name] == pytest.approx(best.scores[name], rel=1e-5)
    assert trainer.shelf.table.column("holdout_accuracy") and "on the holdout" in shown(trainer)
    field.value = 0
    assert "Changed since: holdout." in shown(trainer)


def test_the_holdout_is_shared_with_the_sweep(mlp, mlp_data):
    dashboard = om.explore(mlp, mlp_data, mlp_data, QUICK)
    sweeper, dashboard.sweeper.search = dashboard.sweeper, "last"
    sweeper.holdout_field.fields["holdout"].value = 0.25
    finish(sweeper)
    assert "on the holdout" in shown(sweeper)
    dashboard.trainer.holdout_field.fields["holdout"].value = 0.5
    assert "Changed since: holdout." in shown(sweeper)
    assert (
        Sweeper(mlp, mlp_data, mlp_data, holdout=0.2).holdout_field.fields["holdout"].value == 0.2
    )


def test_a_holdout_may_be_data_of_its_own(mlp, mlp_data):
    x, y = (part[:9] for part in mlp_data)
    run = om.train(mlp, mlp_data, LAST, QUICK, holdout=(x, y))
    squares = (om.predict(run.model, x) - y) ** 2
    assert run.scores["holdout_mse"] == pytest.approx(squares.mean(), rel=1e-4)
    with pytest.raises(om.ToolkitError, match="share of the test data, and there is none"):
        om.train(mlp, mlp_data, LAST, QUICK, holdout=0.25)


@pytest.mark.parametrize("kind", [Trainer, Sweeper])
def test_a_negative_budget_is_refused(kind, mlp, mlp_data):
    with pytest.raises(om.ToolkitError, match="budget must be"):
        kind(mlp, mlp_data, budget=-1)
    panel = kind(mlp, mlp_data, budget=5000)
    panel.budget = -5
    assert "budget must be" in panel.error and panel.budget == panel.setup.budget == 5000
    field = panel.budget_field.fields["budget"]
    field.value = -7
    assert "not -7" in shown(panel) and panel.budget == 5000
    field.value = 6000
    assert "budget must be" not in shown(panel) and panel.budget == 6000


def test_an_error_goes_with_its_cause(mlp, mlp_data):
    trainer = Trainer(mlp, mlp_data, config=QUICK)
    batch, rank = trainer.form.fields["batch_size"], trainer.ranks[max(trainer.ranks)]
    for field, bad, good in ((rank, "frozen", "all"), (batch, 0, 64), (batch, -1, 8)):
        field.value = bad
        trainer.buttons["Start"].click()
        assert trainer.error and not trainer.runs
        field.value = good
        assert not trainer.error and 'om-error"' not in shown(trainer)
    for _ in range(2):
        trainer.save_buttons["Plan"].click()
    assert "this file exists" in trainer.error
    trainer.overwrite.value = True
    assert not trainer.error and 'om-error"' not in shown(trainer)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_failure_stays_with_its_run():
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=1e30, batch_size=1)
    model = om.load(RECORDINGS / "training" / "mlp_regression.circle")
    x = np.load(RECORDINGS / "training" / "mlp_regression.npz")["x"]
    trainer = Trainer(model, (x, om.predict(model, x) + 1), config=config)
    trainer.start()
    trainer.wait()
    assert "diverged" in trainer.error
    trainer.shelf.remove(trainer.shelf.records[:])
    assert not trainer.error and "diverged" not in shown(trainer)


def test_a_refusal_during_a_run_ends_with_the_run(mlp, mlp_data, monkeypatch):
    batches, gate = om.Training.__iter__, threading.Event()
    monkeypatch.setattr(om.Training, "__iter__", lambda self: gate.wait() and batches(self))
    trainer = Trainer(mlp, mlp_data, config=QUICK)
    trainer.start()
    trainer.buttons["Clear runs"].click()
    was_refused = "in progress" in shown(trainer)
    gate.set()
    trainer.wait()
    assert was_refused and "in progress" not in shown(trainer) and not trainer.error


def test_a_refused_entry_blocks_no_other_field(mlp):
    dashboard = om.explore(mlp)
    fields = dashboard.target_form.fields
    fields["clock_mhz"].value = 0
    fields["target"].value, fields["ram_bytes"].value = "c", 9000
    assert (dashboard.setup.target, dashboard.setup.board) == ("c", om.Board(ram_bytes=9000))
    assert fields["clock_mhz"].value == 0 and "MHz must be" in shown(dashboard.target_form)
    fields["clock_mhz"].value = 80
    assert dashboard.setup.board.clock_mhz == 80 and not dashboard.error
    fields = dashboard.trainer.form.fields
    fields["from_logits"].value, fields["loss"].value = True, "mse"
    assert dashboard.setup.config.loss == "cross_entropy"
    fields["from_logits"].value = False
    assert dashboard.setup.config.loss == "mse"


def test_the_heading_judges_only_inference_if_nothing_is_to_be_trained(watch):
    dashboard = om.explore(watch.model)
    dashboard.trainer.ranks[0].value = "all"
    verdict = dashboard.preparer.verdict
    assert "om-error" in verdict.value
    dashboard.deployer.trains = False
    assert "om-good" in verdict.value and "training" not in verdict.value
    dashboard.preparer.for_training.value = True
    assert "om-error" in verdict.value and dashboard.deployer.trains


def test_preparing_for_inference_only_turns_the_heading_green():
    preparer = Preparer(om.examples.motion(int8=True)[0])
    preparer.for_training.value = False
    preparer.prepare()
    assert "om-good" in preparer.verdict.value
    assert preparer.for_training.layout.display is None


def overlap(artists):
    boxes = [artist.get_window_extent() for artist in artists]
    return any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_legends_tell_runs_apart_and_cover_nothing(mlp, mlp_data):
    parts = [tuple(part[:count] for part in mlp_data) for count in (4, 6, 8)]
    runs = [om.train(mlp, part, LAST, QUICK, mlp_data, keep=mlp_data) for part in parts]
    named = {f"{n} old samples, mixed into the new ones": run for n, run in enumerate(runs)}
    view = PlotView(390, 230)
    for plot in (om.plots.history, om.plots.forgetting):
        for source, first in ((runs, "run 1: last 2, 4 samples"), (named, next(iter(named)))):
            view.draw(plot, source)
            legend = view.axes.get_legend()
            assert legend.get_texts()[0].get_text() == first
            assert not overlap([legend, view.axes.patch])
            assert legend.get_window_extent().x1 <= view.axes.figure.bbox.x1
            assert legend.get_window_extent().y1 <= view.axes.figure.bbox.y1 + 0.5


def test_long_class_names_stay_apart_and_inside_the_picture(mlp, mlp_data):
    names = [f"walking {way}" for way in ("up", "down", "fast", "slowly", "back")]
    counts = om.Training(mlp, mlp_data, LAST, QUICK).confusion()
    view = PlotView(390, 230)
    view.draw(om.plots.confusion, counts.set_axis(names).set_axis(names, axis="columns"))
    ticks = view.axes.get_xticklabels()
    assert [tick.get_text() for tick in ticks] == names
    assert all(tick.get_rotation() for tick in ticks)
    assert not any(overlap([tick, view.axes.xaxis.label]) for tick in ticks)
