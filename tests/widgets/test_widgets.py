"""Set traits, click buttons, and assert on what is shown."""

import csv
import html
import re
import threading
from dataclasses import replace
from pathlib import Path

import ipywidgets
import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.widgets import Comparer, Inspector, LayerCheck, Stepper, Sweeper, Trainer
from tests.support import RECORDINGS

QUICK = om.TrainConfig(epochs=2)
HOSTILE = '=<img src=x onerror="alert(1)">$\\frac{$'


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def markup(widget):
    own = widget.value if isinstance(widget, ipywidgets.HTML) else ""
    return own + "".join(map(markup, getattr(widget, "children", ())))


def shown(widget):
    return html.unescape(markup(widget))


def test_the_inspector_follows_the_graph_and_the_list(int8_model):
    inspector = Inspector(int8_model)
    inspector.graph.selected = 2
    assert (inspector.kernel_index, inspector.list.selected) == (2, 2)
    assert "kernel 2 (DEPTHWISE_CONV_2D)" in shown(inspector) and "16,200 MACs" in shown(inspector)
    assert "depth_multiplier" in inspector.params.column("field")
    assert len(inspector.channels.column("shift")) == 12
    assert "padding" in inspector.window.value and "stored weight" in inspector.weights.value
    assert len(inspector.window.axes.lines[0].get_xdata()) == 9
    inspector.kernel_index = 4
    assert inspector.window.value == inspector.weights.value == ""
    assert {"from": 2, "to": 5, "lane": 1} in inspector.graph.content["edges"]
    inspector.filter.value = "Pool"
    assert inspector.list.column("#") == ["1", "6"]


def test_every_kernel_explains_every_field(int8_model, watch):
    for model in (int8_model, watch.model):
        inspector = Inspector(model)
        for index in range(len(model.operators)):
            inspector.kernel_index = index
            assert not inspector.error
            assert om.tables.params(model, index)["meaning"].all()


def test_an_unknown_operator_is_explained_and_leaves_the_widgets_usable():
    graph = GraphBuilder()
    middle = graph.add("NEG", [graph.input((1, 2))], graph.tensor((1, 2)))
    model = graph.build(graph.add("MATRIX_DIAG", [middle], graph.tensor((1, 2))))
    for widget in (Inspector(model), Stepper(model)):
        widget.kernel_index = 1
        assert "does not have this operator" in shown(widget)
        widget.kernel_index = 0
        assert not widget.error and "kernel 0 (NEG)" in shown(widget)


def test_the_stepper_goes_through_the_loss_and_back(watch):
    stepper = Stepper(watch.model, watch.test)
    stepper.buttons["Step"].click()
    assert "forward kernel 1 (MAX_POOL_2D)" in shown(stepper)
    assert "7,680 bytes live" in shown(stepper)
    assert stepper.timeline.axes.lines[0].get_xdata()[0] == 1
    stepper.sample, stepper.position = 5, 8
    expected = om.predict(watch.model, watch.test[0][5])
    assert stepper.tensors.column("max")[-1] == f"{expected.max():.4g}"
    stepper.num_train_layers, stepper.is_train_mode = 2, True
    stepper.buttons["Step"].click()
    loss = float(re.search(r">loss ([\d.]+)<", shown(stepper))[1])
    assert loss == pytest.approx(-np.log(expected @ watch.test[1][5]).item(), rel=1e-5)
    stepper.buttons["Run to"].click()
    assert (stepper.position, stepper.kernel_index) == (11, 7)
    assert stepper.tensors.column("role") == [
        "output gradient",
        "weights gradient",
        "bias gradient",
    ]
    assert "weights gradient" in stepper.histogram.value
    stepper.tensors.selected = 2
    assert "bias gradient" in stepper.histogram.value
    stepper.num_train_layers, stepper.position = 0, 16
    assert "kernel 2 (CONV_2D): onert-micro gets its input gradient wrong" in shown(stepper)
    stepper.is_train_mode = False
    assert (stepper.position, stepper.error) == (8, "")
    stepper.buttons["First"].click()
    stepper.buttons["Back"].click()
    assert stepper.position == 0


def test_the_stepper_shows_raw_or_real_values(watch, int8_model):
    stepper = Stepper(int8_model, watch.test)
    assert stepper.tensors.column("min")[-1] == "-128"
    stepper.dequantized = True
    assert stepper.tensors.column("min")[-1] == "0"
    stepper.is_train_mode = True
    assert "choose the target 'c'" in shown(stepper)
    stepper.position, stepper.sample, stepper.dequantized = 9, 3, False
    expected = om.predict(int8_model, om.quantize_input(int8_model, watch.test[0][3]))
    assert stepper.values.table.content["rows"][0][1:] == [str(value) for value in expected[0]]
    assert "so this is inference" in shown(stepper)


def test_the_stepper_stops_at_the_first_trouble(watch, int8_model):
    bias = watch.model.tensors[watch.model.operators[5].inputs[2]]
    stepper = Stepper(watch.model.with_constants({bias.index: bias.data * np.float32("nan")}))
    stepper.stop_at = "NaN"
    stepper.play.value = 8
    assert (stepper.position, stepper.tensors.column("NaN")[-1]) == (5, "100.0%")
    stepper = Stepper(int8_model, watch.test[0] * 30)
    stepper.stop_at = "any saturation"
    stepper.run_to(9)
    assert stepper.position == 0 and "Stopped" in shown(stepper)
    assert stepper.tensors.column("saturated")[-1] != "0.0%"


def test_the_trainer_prices_a_plan_before_training(watch):
    trainer = Trainer(*watch, budget=14_000)
    trainer.ranks[2].value = "all"
    assert "peak 13,860 bytes · 140 bytes under the budget · verdict: ok" in shown(trainer)
    trainer.ranks[0].value = "only_bias"
    assert "over the budget · verdict: wrong_update" in shown(trainer)
    trainer.plan = om.TrainPlan.last(2)
    assert [picker.value for picker in trainer.ranks.values()] == ["frozen"] * 5 + ["all"]
    trainer.form.fields["batch_size"].value = 0
    assert "the batch must be" in shown(trainer)
    trainer.form.fields["batch_size"].value = 1
    assert "peak 8,632 bytes" in shown(trainer)


def test_the_trainer_stops_resumes_overlays_and_saves(watch, monkeypatch):
    trainer, batches, has_stopped = Trainer(*watch, QUICK), om.Training.__iter__, threading.Event()

    def stopping_once(training):
        for progress in batches(training):
            if progress.step == 20 and not has_stopped.is_set():
                trainer.buttons["Stop"].click()
                has_stopped.set()
            yield progress

    monkeypatch.setattr(om.Training, "__iter__", stopping_once)
    trainer.buttons["Start"].click()
    trainer.wait()
    assert (trainer.state, trainer.runs[0].step) == ("stopped", 20)
    trainer.buttons["Resume"].click()
    trainer.wait()
    expected = om.train(watch.model, watch.train, trainer.plan, QUICK, watch.test)
    assert trainer.state == "trained" and trainer.runs[0].history.equals(expected.history)
    trainer.ranks[2].value = "all"
    trainer.buttons["Start"].click()
    trainer.wait()
    assert len(trainer.loss.axes.lines) == len(trainer.metric.axes.lines) == 2
    assert "true class" in trainer.confusion.value and "L2 norm" in trainer.norms.value
    for button in trainer.save_buttons.values():
        button.click()
    assert om.TrainPlan.load("trained.bin") == trainer.plan
    assert om.load("trained.circle").tensors[4].buffer == trainer.runs[1].model.tensors[4].buffer
    assert om.train(watch.model, watch.train, trainer.plan, QUICK, resume="trained.ckpt").step == 64
    trainer.save_buttons["Plan"].click()
    assert "this file exists" in trainer.error
    trainer.ranks[4].value, trainer.overwrite.value = "all", True
    trainer.save_buttons["Plan"].click()
    assert "run 2 trained '2:all 7:all'" in trainer.error


def test_a_failure_in_the_background_is_shown(watch):
    trainer = Trainer(
        *watch, om.TrainConfig(optimizer="sgd", learning_rate=1e30), plan=om.TrainPlan.last(4)
    )
    trainer.start()
    trainer.wait()
    assert trainer.state == "failed" and "training diverged" in trainer.error
    assert not trainer.buttons["Start"].disabled
    trainer.save_buttons["Model"].click()
    assert "nothing to save" in trainer.error
    sweeper = Sweeper(*watch, QUICK, search="last")
    sweeper.start()
    sweeper.wait()
    sweeper.budget = 100
    sweeper.start()
    sweeper.wait()
    assert "smallest budget that would is 9108" in sweeper.error
    sweeper.budget = 10_000
    assert sweeper.result.best.peak_bytes == 9_108


def test_the_sweeper_repicks_sorts_and_exports(watch):
    sweeper = Sweeper(*watch, QUICK, search="last", acceptable_diff=0.0)
    sweeper.buttons["Sweep"].click()
    sweeper.wait()
    assert sweeper.state == "done" and "best: 'last 7' at 173,504 bytes" in shown(sweeper)
    assert {"Pareto front", "last n", "best"} < {
        line.get_label() for line in sweeper.plot.axes.lines
    }
    sweeper.budget_slider.value = 10_000
    assert sweeper.budget == 10_000 and "best: 'last 2' at 9,108 bytes" in shown(sweeper)
    sweeper.table.sort = ["peak_bytes", True]
    assert sweeper.table.column("peak_bytes")[:2] == ["9,108", "13,908"]
    sweeper.table.selected = sweeper.table.content["keys"][1]
    assert sweeper.plan == om.TrainPlan.last(3)
    sweeper.all_rows.value = True
    assert any("gets its input gradient wrong" in text for text in sweeper.table.column("reason"))
    for button in sweeper.save_buttons.values():
        button.click()
    assert om.TrainPlan.load("sweep.bin") == om.TrainPlan({7: "all"})
    assert om.TrainPlan.load("sweep.h") == om.TrainPlan({6: "all", 7: "all"})
    with Path("sweep.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [row["plan"] for row in rows if row["is_best"] == "True"] == ["last 2"]
    assert [row["plan"] for row in rows if row["is_selected"] == "True"] == ["last 3"]
    assert {row["budget_bytes"] for row in rows} == {"10000"}
    assert len(np.genfromtxt("sweep.csv", delimiter=",", usecols=1, skip_header=1)) == 9


def test_stopping_a_sweep_keeps_its_rows(mlp, mlp_data):
    sweeper = Sweeper(mlp, mlp_data, mlp_data, QUICK, search="exhaustive")
    sweeper.progress.observe(lambda change: 0.1 < change.new < 1 and sweeper.stop(), "value")
    sweeper.start()
    sweeper.wait()
    assert (sweeper.state, sweeper.table.column("state")) == ("stopped", ["trained"] * 3)


def test_the_comparer(int8_model, int8_input):
    run = om.Interpreter(int8_model, int8_input[:2])
    run.run()
    dump = {
        f"kernel_{op.index}": run.tensor(op.outputs[0]).copy() for op in int8_model.operators[:4]
    }
    dump["kernel_3"][1, 0, 0, 0] ^= 1
    comparer = Comparer(int8_model, int8_input[:2], dump)
    assert comparer.kernel_index == 3 and "first divergence: kernel 3" in shown(comparer)
    assert comparer.table.column("mismatches") == ["0", "0", "0", "1"] and "sample 1" in shown(
        comparer
    )
    comparer.other.value = "nowhere"
    comparer.compare_button.click()
    assert "nowhere: No such file" in comparer.error


def test_the_layer_form():
    form = LayerCheck("depthwise", type="QASYMM8", channels=2)
    form.check_button.click()
    assert "PASS: depthwise QASYMM8, 0 of 98" in shown(form)
    form.kind = "fully-connected"
    form.fields["width"].value = "wide"
    form.check_button.click()
    assert form.error == "width cannot be 'wide'"


def test_the_dashboard_links_its_parts(watch):
    dashboard = om.explore(*watch, QUICK, budget=14_000)
    dashboard.inspector.kernel_index = 4
    dashboard.tabs.selected_index = 2
    assert (dashboard.stepper.position, dashboard.sweeper.budget) == (4, 14_000)
    dashboard.sweeper.plan = om.TrainPlan({5: "only_bias"})
    assert dashboard.tabs.titles[dashboard.tabs.selected_index] == "Step"
    assert dashboard.trainer.ranks[5].value == "only_bias"


def test_the_dashboard_opens_files_by_path_and_upload(mlp_data):
    dashboard = om.explore()
    opener = dashboard.opener
    content = (RECORDINGS / "training" / "mlp_classifier.circle").read_bytes()
    for offset in (0, 1000):
        piece = {"name": "../mine.circle", "size": len(content), "offset": offset}
        assert not opener.fields["model"].value
        opener.uploads["model"].receive(piece, [content[offset:] if offset else content[:1000]])
    np.savez("data.npz", x=mlp_data[0], y=mlp_data[1])
    opener.fields["train_x"].value = '"data.npz"'
    opener.open_button.click()
    assert "mine.circle" in shown(dashboard) and "12 training samples" in shown(dashboard)
    opener.fields["train_x"].value = "absent.npz"
    opener.open_button.click()
    assert "absent.npz" in opener.error and dashboard.model.name == "mine.circle"


def test_a_quantized_model_can_be_swapped_for_its_twin(watch, int8_model):
    dashboard = om.explore(int8_model, watch.test, watch.test, om.TrainConfig(epochs=1))
    dashboard.trainer.start()
    assert "om.dequantize" in dashboard.trainer.error
    dashboard.float_button.click()
    dashboard.trainer.start()
    dashboard.trainer.wait()
    assert dashboard.trainer.runs[0].history["accuracy"].item() > 0.9


def test_names_stay_text(mlp, mlp_data):
    named = {tensor.index: replace(tensor, name=HOSTILE) for tensor in mlp.tensors}
    model = replace(mlp.with_tensors(named), name=HOSTILE)
    classes = [f"${name}\\frac{{$<img" for name in "abcde"]
    data = om.load_data(
        model, mlp_data[0], np.take(classes, mlp_data[1].argmax(axis=1)), classes=classes
    )
    dashboard = om.explore(model, data, data, QUICK)
    dashboard.trainer.start()
    dashboard.trainer.wait()
    assert not dashboard.trainer.error and HOSTILE in shown(dashboard)
    displays = (model, dashboard.trainer.runs[0], om.sweep(model, data, data, QUICK, search="last"))
    for text in (markup(dashboard), *(item._repr_html_() for item in displays)):
        assert "<img" not in text and "&lt;img" in text
    om.tables.save_csv(om.tables.tensors(model), "tensors.csv")
    with Path("tensors.csv").open() as stream:
        assert {row["name"] for row in csv.DictReader(stream)} == {f"'{HOSTILE}"}
