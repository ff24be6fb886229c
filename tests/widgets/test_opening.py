"""Opening files loses nothing, and carries nothing over that belongs to another model."""

from pathlib import Path

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.widgets.uploads import MOST_BYTES
from tests.support import RECORDINGS
from tests.widgets.test_shared_state import finish
from tests.widgets.test_widgets import shown

MLP = RECORDINGS / "training" / "mlp_classifier.circle"
MOTION = om.examples.MOTION_FOLDER / "har_int8.tflite"
MOTION_DATA = om.examples.MOTION_FOLDER / "motion.npz"


def opened(dashboard, **entries):
    for name, value in entries.items():
        dashboard.opener.fields[name].value = str(value)
    dashboard.opener.open_button.click()
    return dashboard


def classes_of(model):
    return model.tensors[model.outputs[0]].shape[-1]


@pytest.fixture
def data_file(tmp_path, mlp_data):
    np.savez(tmp_path / "data.npz", x=mlp_data[0], y=mlp_data[1])
    return tmp_path / "data.npz"


def send(upload, content, start, stop):
    upload.receive({"name": "up.npz", "size": len(content), "offset": start}, [content[start:stop]])


def test_open_waits_for_an_upload(data_file):
    dashboard, content = om.explore(), data_file.read_bytes()
    upload = dashboard.opener.uploads["train_x"]
    send(upload, content, 0, 0)
    assert opened(dashboard, model=MLP).model is None
    send(upload, content, 0, 100)
    assert "the upload of up.npz has not finished" in shown(dashboard)
    send(upload, content, 100, None)
    assert "has not finished" not in shown(dashboard)
    assert len(opened(dashboard).setup.train) == 12


def test_a_failed_upload_is_not_passed_over_until_it_is_cancelled():
    dashboard = om.explore()
    piece = {"name": "huge.npz", "size": MOST_BYTES + 1, "offset": 0}
    dashboard.opener.uploads["test_x"].receive(piece, [])
    assert opened(dashboard, model=MLP).model is None and "give its path" in shown(dashboard)
    dashboard.opener.cancel_buttons["test_x"].click()
    assert opened(dashboard).model.name == MLP.name


def test_a_typed_path_replaces_an_upload(data_file):
    dashboard, content = om.explore(), data_file.read_bytes()
    upload = dashboard.opener.uploads["train_x"]
    send(upload, content, 0, 100)
    assert len(opened(dashboard, model=MLP, train_x=data_file).setup.train) == 12
    send(upload, content, 100, None)
    assert Path(dashboard.opener.fields["train_x"].value) == data_file


def test_a_number_of_classes_is_for_one_model():
    dashboard = opened(om.explore(), class_count=3, model=MLP)
    assert "cuts the last layer from 5 outputs to 3" in shown(dashboard.opener)
    assert classes_of(opened(dashboard).model) == 3
    dashboard.opener.fields["model"].value = str(MOTION)
    assert "'number of classes' was emptied" in shown(dashboard.opener)
    assert classes_of(opened(dashboard).model) == 7
    assert classes_of(opened(dashboard, class_count=9, model=MLP).model) == 9


def test_a_guessed_order_of_classes_stays_in_view_until_it_is_given(data_file, mlp_data):
    np.savez(data_file, x=mlp_data[0], y=np.resize(list("edcba"), 12))
    dashboard = opened(om.explore(), model=MLP, train_x=data_file)
    assert "is a guess" in shown(dashboard.opener)
    assert "give the order with the field 'class names'" in shown(dashboard.opener)
    assert dashboard.tabs.children[dashboard.tabs.selected_index] is dashboard.opener
    opened(dashboard, classes="e, d, c, b, a")
    assert "is a guess" not in shown(dashboard.opener) and dashboard.tabs.selected_index == 1


def test_the_advice_for_labels_that_count_from_one_works(data_file, mlp_data):
    np.savez(data_file, x=mlp_data[0], y=np.resize([1, 2, 3, 4, 5], 12))
    dashboard = opened(om.explore(), model=MLP, train_x=data_file)
    assert "the field 'class names' (1, 2, 3, 4, 5)" in shown(dashboard.opener)
    opened(dashboard, classes="1, 2, 3, 4, 5")
    assert dashboard.setup.train.targets[0].argmax(axis=1)[:5].tolist() == [0, 1, 2, 3, 4]


def test_reopening_keeps_prepare_and_undo_keeps_the_new_data():
    dashboard = opened(om.explore(), model=MOTION)
    dashboard.preparer.prepare()
    dashboard.trainer.form.fields["loss"].value = "mse"
    plan = dashboard.trainer.plan = om.TrainPlan({9: "only_bias"})
    opened(dashboard, train_x=f'"{MOTION_DATA}":test', class_count=8)
    assert (dashboard.model.name, classes_of(dashboard.model)) == ("har_int8.tflite, prepared", 8)
    assert om.check(dashboard.model).verdict == "ok"
    assert (dashboard.setup.plan, dashboard.setup.config.loss) == (plan, "mse")
    dashboard.preparer.undo()
    assert (dashboard.model.name, classes_of(dashboard.model)) == ("har_int8.tflite", 8)
    assert len(dashboard.setup.train) == len(np.load(MOTION_DATA)["x_test"])
    dashboard.preparer.prepare()
    dashboard.trainer.form.fields["epochs"].value = 1
    finish(dashboard.trainer)
    dashboard.trainer.adopt_button.click()
    assert opened(dashboard).model.name == "har_int8.tflite, prepared"
    assert opened(dashboard, model=MLP, train_x="").model.name == MLP.name


def test_prepare_and_undo_keep_what_was_entered():
    model, train, test, _ = om.examples.motion(int8=True)
    dashboard = om.explore(model, train, test)
    dashboard.deployer.name.value, dashboard.stepper.sample = "gestures", 5
    dashboard.preparer.prepare()
    dashboard.comparer.other.value, dashboard.sweeper.metric = "dump", "accuracy"
    dashboard.trainer.plan = om.TrainPlan({max(dashboard.trainer.ranks): "only_bias"})
    dashboard.preparer.undo()
    assert dashboard.model is model
    assert dashboard.setup.plan == om.TrainPlan({max(dashboard.trainer.ranks): "only_bias"})
    assert (dashboard.deployer.name.value, dashboard.stepper.sample) == ("gestures", 5)
    assert (dashboard.comparer.other.value, dashboard.sweeper.metric) == ("dump", "accuracy")
