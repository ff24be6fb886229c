"""The tabs share one state, results are marked once it changes, and nothing is dropped unasked."""

import re
import threading
from pathlib import Path

import ipywidgets
import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.widgets import Comparer, Deployer, Inspector, LayerCheck, Preparer, Stepper, Sweeper
from omtoolkit.widgets.views import TableView
from tests.converted import converted, samples
from tests.support import needs_emulator
from tests.widgets.test_widgets import shown

QUICK = om.TrainConfig(epochs=1)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finish(panel):
    panel.start()
    panel.wait()
    assert not panel.error


def go_to(dashboard, part):
    dashboard.tabs.selected_index = dashboard.tabs.children.index(part)


def test_step_follows_trains_plan_config_and_target(watch):
    dashboard = om.explore(*watch)
    stepper, fields = dashboard.stepper, dashboard.trainer.form.fields
    stepper.is_train_mode, fields["optimizer"].value, fields["batch_size"].value = True, "sgd", 1
    go_to(dashboard, stepper)
    assert "the peak is 7,680 bytes" in shown(stepper)
    dashboard.trainer.plan = om.TrainPlan({"fc4": "all"})
    dashboard.target_form.fields["target"].value = "c"
    report = om.memory(watch.model, om.TrainPlan({4: "all"}), stepper.form.read(), target="c")
    assert f"the peak is {report.peak_bytes:,} bytes" in shown(stepper)
    stepper.buttons["Go to the peak"].click()
    assert f"{report.timeline['total_bytes'].max():,} bytes live on c" in shown(stepper)
    assert dashboard.inspector.kernel_index == stepper.kernel_index


def test_every_gradient_behind_a_fault_is_marked(watch):
    stepper = Stepper(watch.model, watch.test)
    stepper.is_train_mode, marked = True, {}
    for position in range(10, 19):
        stepper.position = position
        names = [column["name"] for column in stepper.tensors.content["columns"]]
        marks = stepper.tensors.column("on the device") if "on the device" in names else []
        marked[stepper.kernel_index] = marks.count("may be wrong")
    # Kernel 2 gets its input gradient wrong. Its own output gradient is still right.
    assert marked == {8: 0, 7: 0, 6: 0, 5: 0, 4: 0, 3: 0, 2: 3, 1: 2, 0: 3}


def test_a_run_is_marked_resumes_as_itself_and_outlives_its_model(watch, int8_model, monkeypatch):
    dashboard, batches, once = om.explore(*watch, QUICK), om.Training.__iter__, threading.Event()
    trainer = dashboard.trainer

    def stopping_once(training):
        for progress in batches(training):
            if not once.is_set():
                once.set()
                trainer.stop()
            yield progress

    monkeypatch.setattr(om.Training, "__iter__", stopping_once)
    finish(trainer)
    trainer.save_buttons["Model"].click()
    assert "wrote " in shown(trainer)
    trainer.ranks[2].value = "all"
    assert "Changed since: plan." in shown(trainer) and "wrote " not in shown(trainer)
    assert trainer.buttons["Resume"].disabled
    trainer.resume()
    trainer.wait()
    assert (trainer.state, trainer.ranks[2].value) == ("trained", "frozen")
    dashboard.show_model(int8_model)
    shelf = dashboard.trainer.shelf
    assert shelf.table.column("saved") == ["no"]
    assert shelf.table.column("accuracy") == [f"{trainer.runs[0].scores['accuracy']:.1%}"]
    shelf.buttons["Clear runs"].click()
    shelf.buttons["Keep"].click()
    shelf.restore_button.click()
    assert dashboard.model is watch.model and not dashboard.trainer.outcome.is_stale
    dashboard.trainer.adopt_button.click()
    assert dashboard.model.tensors == trainer.runs[0].model.tensors


def test_curves_span_the_epochs_that_were_trained(watch):
    training = om.Training(
        watch.model, watch.train, om.TrainPlan.last(2), om.TrainConfig(epochs=2000)
    )
    next(progress for progress in training if progress.epoch == 4)
    runs = [
        training.run,
        om.train(watch.model, watch.train, training.plan, om.TrainConfig(epochs=2, batch_size=32)),
    ]
    axes = om.plots.history(runs, ax=om.plots.style.new_axes())
    assert axes.get_xlim()[1] < 5
    assert len({line.get_label()[2:] for line in axes.lines}) == 2


def test_a_stopped_sweep_leaves_the_finished_one(mlp, mlp_data):
    sweeper = Sweeper(mlp, mlp_data, mlp_data, QUICK, search="exhaustive")
    finish(sweeper)
    first = sweeper.result
    sweeper.progress.observe(lambda change: 0.1 < change.new < 1 and sweeper.stop(), "value")
    finish(sweeper)
    assert sweeper.shelf.table.column("state") == ["done", "stopped"]
    sweeper.shelf.table.selected = 1
    assert sweeper.result.trials == first.trials


def test_a_tuned_row_brings_its_settings_and_all_views_share_it(mlp, mlp_data):
    dashboard = om.explore(mlp, mlp_data, mlp_data, QUICK, keep=mlp_data)
    sweeper = dashboard.sweeper
    sweeper.tune, sweeper.search = True, "last"
    finish(sweeper)
    assert dashboard.trainer.form.read() == sweeper.result.best.config
    for view in sweeper.views.view.options:
        sweeper.views.view.value = view
        sweeper.plot.selected = key = sweeper.plot.content["points"][-1]["key"]
        trial = sweeper.result.rows[key]
        assert (sweeper.table.selected, dashboard.trainer.plan) == (key, trial.plan)
        assert not sweeper.outcome.is_stale
    finish(dashboard.trainer)
    assert dashboard.trainer.runs[0].scores["cross_entropy"] == trial.score
    sweeper.acceptable_diff = 10
    assert dashboard.trainer.plan == trial.plan


def test_only_metrics_that_apply_are_offered(watch):
    regression = (watch.test[0], np.full((512, 7), 0.3))
    sweeper = Sweeper(watch.model, regression, regression, om.TrainConfig(loss="mse"))
    assert (sweeper.metric, sweeper._metrics.options) == ("mse", ("mse", "mae"))


def test_an_old_verdict_does_not_stand_beside_new_input(int8_model, int8_input):
    run = om.Interpreter(int8_model, int8_input[:1])
    run.run()
    comparer = Comparer(
        int8_model, int8_input[:1], {"3": run.tensor(int8_model.operators[3].outputs[0])}
    )
    assert "under 'numbers mean'" in shown(comparer) and "numbered_by" not in shown(comparer)
    comparer.numbered_by.value = "kernel"
    comparer.compare()
    assert comparer.comparison.first_divergence is None
    comparer.other.value = "nowhere"
    assert comparer.outcome.is_stale
    comparer.compare()
    assert (comparer.comparison, comparer.outcome.layout.display) == (None, "none")
    form = LayerCheck()
    form.check()
    form.fields["width"].value = "wide"
    assert "Changed since: width." in shown(form)
    form.check()
    assert form.outcome.layout.display == "none"


def test_prepare_and_the_way_back():
    model, train, *_ = om.examples.motion(int8=True)
    preparer = Preparer(model, train)
    assert "running it: wrong_result" in shown(preparer)
    preparer.buttons["Prepare"].click()
    assert "running it: ok; training '9:all': ok" in shown(preparer)
    assert "made float32" in preparer.changes.column("change")
    preparer.buttons["Undo"].click()
    assert preparer.model is model


def test_the_deployer_writes_what_export_does(watch):
    plan = om.TrainPlan({2: "all", 7: "all"})
    deployer = Deployer(watch.model, watch.train, plan, board=om.Board(ram_bytes=65_536))
    assert deployer.targets.column("fits") == ["no", "yes"]
    deployer.targets.selected = 1
    arena = om.memory(watch.model, plan, target="c").arena
    assert len(deployer.arena.axes.patches) == len(arena)
    for step in range(arena["last_step"].max()):
        live = arena[(arena["first_step"] <= step) & (step < arena["last_step"])].sort_values(
            "offset_bytes"
        )
        assert (
            (live["offset_bytes"] + live["size_bytes"]).to_numpy()[:-1] <= live["offset_bytes"][1:]
        ).all()
    deployer.build()
    deployer.save_buttons["Save to a folder"].click()
    for path in om.export(watch.model, "expected", plan, target="c", data=watch.train):
        assert Path("firmware", path.name).read_text() == path.read_text()
    deployer.name.value = "no good"
    deployer.build()
    assert deployer.error and deployer.firmware.layout.display == "none"
    needs_emulator()
    deployer.trains = False
    deployer.emulate()
    deployer.wait()
    assert deployer.emulation.equals_toolkit and len(deployer.emulation.outputs) == 8


def test_cost_over_the_graph(watch):
    inspector = Inspector(watch.model)
    assert inspector.graph.content["bars"]["0"] == [1, "13,824"]
    Path("times.csv").write_text("kernel_index,us\n1,50\n2,200\n")
    inspector.cost, inspector.timings.value = "your own, from a CSV file", "times.csv"
    assert inspector.graph.content["bars"] == {"1": [0.25, "50"], "2": [1, "200"]}
    assert inspector.tensors.column("role") == ["input", "weights", "bias", "output"]


def test_tables_sort_by_value_and_keep_what_they_cut():
    view = TableView(100, longest=8)
    names = ["kernel 10", "kernel 9", None, "a very long name"]
    view.show(pd.DataFrame({"name": names, "count": pd.array([1000, 9, None, -2], "Int64")}))
    view.sort = ["count", False]
    assert view.column("count") == ["1,000", "9", "-2", ""]
    view.sort = ["name", True]
    assert view.column("count") == ["-2", "9", "1,000", ""]
    assert view.content["tooltips"][0][0] == names[3]


def test_another_model_frees_the_old_widgets(watch):
    dashboard, counts = om.explore(*watch), []
    for _ in range(2):
        dashboard.show_model(*om.examples.watch())
        counts.append(len(ipywidgets.widgets.widget._instances))
    assert counts[1] - counts[0] < 10


@pytest.mark.parametrize("name", ["har_f16", "lstm_f32", "binary_int8"])
def test_every_tab_copes_with_a_converted_model(name):
    data = samples(name, "train", 8)
    dashboard = om.explore(converted(name), data, data)
    dashboard.trainer.form.fields["epochs"].value = 1
    dashboard.stepper.is_train_mode, dashboard.sweeper.search = True, "last"
    for target in ("onert-micro", "c"):
        dashboard.target_form.fields["target"].value = target
        for part in dashboard.tabs.children:
            go_to(dashboard, part)
        for part in (dashboard.trainer, dashboard.sweeper):
            part.start()
            part.wait()
        dashboard.deployer.build()
        errors = re.findall(r'om-error">([^<]*)', shown(dashboard))
        assert not [error for error in errors if re.search(r"unexpected|\w=", error)]
    assert dashboard.sweeper.state == "done" and "net.c" in dashboard.deployer.files
