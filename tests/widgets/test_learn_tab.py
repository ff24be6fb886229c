"""From users' data to a learner's firmware, on one shared state."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from tests.widgets.test_shared_state import go_to
from tests.widgets.test_widgets import HOSTILE, in_a_scratch_folder, shown  # noqa: F401

BOARD = om.Board(ram_bytes=10_000)
NAMES = np.array(["arc", "bend", "curl", "dip", "extend", "flex", "grip"])


@pytest.fixture(scope="module")
def task():
    model, train, test, (x, y) = om.examples.wearers(int8=True)
    few = [tuple(a[np.isin(part[2], ["6L", "7L", "8R"])] for a in part) for part in (train, test)]
    return model, *few, (x[::4], y[::4])


@pytest.fixture
def dashboard(task):
    dashboard = om.explore(*task[:3], keep=task[3], board=BOARD)
    dashboard.teacher.shots = 2
    return dashboard


def study(teacher):
    teacher.buttons["Run the study"].click()
    teacher.wait()
    assert not teacher.error
    return teacher.result


def title(dashboard):
    return dashboard.tabs.titles[dashboard.tabs.selected_index]


def test_the_study_is_that_of_personalize_and_its_best_goes_to_deploy(task, dashboard):
    teacher, deployer = dashboard.teacher, dashboard.deployer
    assert title(dashboard) == "Learn" and "Press &#x27;Run the study" in teacher._advice.value
    expected = om.personalize(*task, BOARD, shots=(1, 2))
    assert study(teacher).table.equals(expected.table)
    assert f"a new user can expect {expected.accuracy:.1%} (95% interval" in shown(teacher)
    assert "the worst user" in teacher.views.promise.value
    teacher.buttons["Deploy this learner"].click()
    assert title(dashboard) == "Deploy" and dashboard.setup.target == "c"
    deployer.build()
    paths = om.export(expected.best, "expected", data=task[1])
    assert deployer.files == {path.name: path.read_text() for path in paths}
    assert deployer.cores.column("ram_bytes")[2] == f"{om.footprint(expected.best).ram_bytes:,}"


def test_another_learner_or_threshold_puts_the_firmware_out_of_date(dashboard):
    teacher, deployer, table = dashboard.teacher, dashboard.deployer, study(dashboard.teacher).table
    deployer.build()
    other = table[(table["state"] == "played") & ~table["is_best"]].dropna(subset="method").index[0]
    teacher.views.by_ram.selected = int(other)
    assert (
        deployer.learner.method == table["method"][other] and teacher.views.table.selected == other
    )
    assert "Changed since: learner." in shown(deployer) and not deployer.download.value
    deployer.build()
    teacher.player.threshold.value = 4
    assert deployer.firmware.is_stale
    deployer.build()
    assert "NET_NOVELTY_THRESHOLD 4.0f" in deployer.files["net.h"]
    teacher.views.table.selected = int(table.index[table["method"].isna()][0])
    assert "no learner" in teacher.error and teacher.views.table.selected == other


def test_deploy_goes_back_to_the_model(dashboard):
    dashboard.teacher.deploy()
    deployer = dashboard.deployer
    deployer.build()
    dashboard.workspace.change(target="onert-micro")
    assert "a learner needs the target 'c'" in deployer.error and deployer.firmware.is_stale
    dashboard.workspace.change(target="c")
    deployer.learner_box.value = False
    assert deployer.firmware.is_stale
    deployer.build()
    assert "net_train" in deployer.files["net.h"] and "net_learn" not in deployer.files["net.h"]


def test_a_study_is_marked_and_outlives_its_model(dashboard, watch):
    study(dashboard.teacher)
    dashboard.teacher.spare_classes = 2
    assert "Changed since: spare classes." in shown(dashboard.teacher)
    assert dashboard.deployer.learner.classes == 9
    dashboard.show_model(*watch)
    assert dashboard.setup.learner is None and "name the 'user column'" in shown(dashboard.teacher)
    assert "Changed since: model" in shown(dashboard.teacher)
    dashboard.teacher.shelf.restore_button.click()
    assert dashboard.teacher.shots == 2 and not dashboard.teacher.outcome.is_stale


def test_a_study_names_its_spare_classes(dashboard):
    dashboard.teacher.spare_classes = 2
    study(dashboard.teacher)
    assert "· 2 spare classes" in shown(dashboard.teacher)


def test_stop_gives_deploy_nothing(dashboard):
    teacher = dashboard.teacher
    teacher.progress.observe(lambda _change: teacher.stop(), "value")
    assert study(teacher) is None and teacher.state == "stopped"
    assert dashboard.setup.learner is None and not teacher.buttons["Run the study"].disabled


def test_a_board_that_is_too_small_is_named(dashboard):
    dashboard.workspace.change(board=om.Board(ram_bytes=100))
    dashboard.teacher.start()
    dashboard.teacher.wait()
    assert "fits" in dashboard.teacher.error and dashboard.teacher.state == "failed"


def test_the_player_alone(task):
    model, train, test, old = task
    train, test = ((x, y, np.char.add(users, HOSTILE)) for x, y, users in (train, test))
    player = om.widgets.Teacher(model, train, test, old, shots=2).player
    expected = om.Playback(model, train, test, old, user=f"7L{HOSTILE}", shots=2)
    player.user.value, player.slider.value, player.label.value = f"7L{HOSTILE}", 6, "5"
    for name in ("Back", "Give the next sample this label", "Skip it", "Next"):
        player.buttons[name].click()
    expected.seek(5), expected.mislabel(5), expected.skip(5), expected.seek(7)
    assert player.playback.summary() == expected.summary() and HOSTILE not in player.summary.value
    assert (player.slider.value, player.slider.max) == (7, 12)
    player.buttons["Teach it as a new class"].click()
    assert "no samples" not in shown(player) and player.label.options[-1] == "new 7"


def test_classes_beyond_the_models_work_in_every_tab():
    dashboard = om.explore()
    dashboard.opener.examples["Learn two new classes"].click()
    assert title(dashboard) == "Learn" and dashboard.teacher.learner.classes == 7
    dashboard.teacher.deploy()
    dashboard.deployer.build()
    assert "NET_CLASSES 7" in dashboard.deployer.files["net.h"]
    dashboard.trainer.start()
    assert "have more classes" in dashboard.trainer.error
    for part in dashboard.tabs.children:
        go_to(dashboard, part)
        assert "unexpected" not in shown(part)


@pytest.mark.parametrize("layout", ["a column", "a file each"])
def test_open_takes_users(task, layout):
    model, train, test, _ = task
    om.save(model, "model.tflite")
    opener = (dashboard := om.explore()).opener
    opener.fields["model"].value = "model.tflite"
    for part, (x, y, users) in (("train", train), ("test", test)):
        table = (
            pd.DataFrame(x.reshape(len(x), -1)).add_prefix("v").assign(label=NAMES[y], who=users)
        )
        table = table[(users != "6L") | (y != 0)]  # So that file alone would number them otherwise.
        table.to_csv(f"{part}.csv", index=False)
        for user, own in table.groupby("who"):
            own.drop(columns="who").to_csv(f"[{user}] {part}.csv", index=False)
        opener.fields[f"{part}_x"].value = (
            f"{part}.csv" if layout == "a column" else f"[*] {part}.csv"
        )
    opener.fields["user"].value = "who"
    opener.open_button.click()
    data, is_kept = dashboard.setup.train, (train[2] != "6L") | (train[1] != 0)
    assert len(opener.notes) == 1 and "is a guess" in opener.notes[0]
    assert data.classes == tuple(NAMES) and dashboard.teacher.learner.class_names == data.classes
    assert data.users.tolist() == train[2][is_kept].tolist()
    assert data.targets[0].argmax(axis=1).tolist() == train[1][is_kept].tolist()
    np.testing.assert_array_equal(data.inputs[0][:, 0], om.quantize_input(model, train[0][is_kept]))
    opener.fields["train_x"].value = "*.bin"
    opener.open_button.click()
    assert "no file matches" in opener.error and Path("model.tflite").exists()
