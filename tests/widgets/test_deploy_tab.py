"""Deploy offers only the firmware that the screen describes, and mixes none in a folder."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.widgets import Deployer
from tests.widgets.test_shared_state import finish, go_to
from tests.widgets.test_widgets import HOSTILE, in_a_scratch_folder, shown  # noqa: F401

LAST = om.TrainPlan.last(2)


@pytest.fixture
def deployer(mlp, mlp_data):
    deployer = Deployer(mlp, mlp_data, LAST, target="c")
    deployer.build()
    return deployer


def download_name(deployer):
    return "".join(re.findall(r'download="([^"]*)"', deployer.download.value))


def save(deployer):
    deployer.build()
    deployer.overwrite.value = True
    deployer.save_buttons["Save to a folder"].click()


def contents(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


@pytest.mark.parametrize(
    ("name", "entry"),
    [("plan", "99:all"), ("plan", "1:al"), ("plan", "1:all"), ("plan", ""), ("batch_size", 0)],
)
def test_no_old_firmware_is_offered_beside_a_new_entry(deployer, name, entry):
    field = (deployer._plan_field.fields | deployer.form.fields)[name]
    before, offered = field.value, download_name(deployer)
    assert field.continuous_update  # So the page sends each key, without Enter.
    field.value = entry
    assert not download_name(deployer)
    assert f"Changed since: {name.replace('_', ' ')}." in shown(deployer)
    deployer.save_buttons["Save to a folder"].click()
    assert not Path("firmware").exists()
    field.value = before
    assert not deployer.error and 'om-error"' not in shown(deployer)
    assert download_name(deployer) == offered


def test_a_plan_is_not_rewritten_while_it_is_typed(watch):
    deployer = Deployer(watch.model, plan=LAST)
    field = deployer._plan_field.fields["plan"]
    field.value = "fc4:all "
    assert (field.value, deployer.setup.plan.ranks) == ("fc4:all ", {4: "all"})


def test_a_refused_plan_does_not_block_inference(deployer):
    deployer._plan_field.fields["plan"].value = "nonsense"
    deployer.build()
    assert not deployer.files
    deployer.trains = False
    deployer.build()
    assert "-inference-" in download_name(deployer)


def test_builds_share_a_name_only_if_they_are_the_same(deployer):
    names = []
    for rate in (0.001, 0.01, 0.001):
        deployer.form.fields["learning_rate"].value = rate
        deployer.build()
        names.append(download_name(deployer))
    assert names[0] == names[2] != names[1]
    assert re.fullmatch(r"net-c-mlp_classifier-training-[0-9a-f]{6}\.zip", names[0])


def test_a_models_name_is_made_plain_for_the_download(mlp):
    deployer = Deployer(replace(mlp, name=f"../{HOSTILE}"), target="c")
    deployer.build()
    assert re.fullmatch(r"[\w-]+\.zip", download_name(deployer))


@pytest.mark.parametrize(("first", "second"), [("c", "onert-micro"), ("onert-micro", "c")])
def test_saving_for_another_target_leaves_one_firmware(deployer, first, second):
    for target in (first, second):
        deployer.workspace.change(target=target)
        save(deployer)
        Path("firmware/notes.txt").write_text("mine")
    assert contents("firmware") == deployer.files | {"notes.txt": "mine"}


@pytest.mark.parametrize("target", ["c", "onert-micro"])
def test_firmware_of_another_name_is_moved_aside_only_when_asked(deployer, target):
    deployer.workspace.change(target=target)
    save(deployer)
    old, own = deployer.files, {"board.h": "/* Mine. */", "board.c": "int mine;"}
    for name, text in own.items():
        Path("firmware", name).write_text(text)
    deployer.name.value = "gestures"
    save(deployer)
    assert "net.h" in deployer.error and contents("firmware") == old | own
    can_keep_both = deployer.folder.answers["Keep both"].layout.display is None
    assert can_keep_both == (target == "c")  # Two for onert-micro would share its kernel lists.
    deployer.folder.answers["Move them aside"].click()
    assert contents("firmware") == deployer.files | own
    assert contents("firmware-replaced-1") == old and "firmware-replaced-1" in shown(deployer)


def test_firmware_that_has_lost_its_readme_is_still_found(deployer):
    save(deployer)
    Path("firmware/README_net.md").unlink()
    deployer.workspace.change(target="onert-micro")
    save(deployer)
    assert "net.c" in deployer.error
    deployer.folder.answers["Move them aside"].click()
    assert contents("firmware") == deployer.files


def test_two_libraries_may_share_a_folder_on_request(deployer):
    save(deployer)
    old, deployer.name.value = deployer.files, "gestures"
    save(deployer)
    deployer.folder.answers["Keep both"].click()
    assert contents("firmware") == old | deployer.files and not deployer.error


def test_a_users_file_of_the_same_name_is_never_lost(deployer):
    own = {"net.h": "/* My network stack. */", "net.c": "int sockets;"}
    Path("firmware").mkdir()
    for name, text in own.items():
        Path("firmware", name).write_text(text)
    save(deployer)
    deployer.folder.answers["Keep both"].click()
    assert contents("firmware") == own
    deployer.folder.answers["Move them aside"].click()
    assert (contents("firmware"), contents("firmware-replaced-1")) == (deployer.files, own)


@pytest.mark.parametrize(("size", "word"), [("ram_bytes", "RAM"), ("flash_bytes", "flash")])
def test_firmware_that_does_not_fit_says_so_by_its_button(deployer, size, word):
    button = deployer.buttons["Build firmware"]
    (beside,) = (row for row in deployer.children if button in getattr(row, "children", ()))
    needed = getattr(om.footprint(deployer.model, LAST, target="c"), size)
    deployer.workspace.change(board=om.Board(**{size: needed - 100}))
    assert f"does not fit: it is about 100 bytes over the board's {word}" in shown(beside)
    save(deployer)
    assert "does not fit" in shown(deployer.folder)
    deployer.workspace.change(board=om.Board(**{size: needed}))
    assert "does not fit" not in shown(deployer)


def test_the_boards_line_does_not_cross_the_total(deployer):
    needed = om.footprint(deployer.model, LAST, target="c").ram_bytes
    deployer.workspace.change(board=om.Board(ram_bytes=int(needed * 1.03)))
    (*_, total), (line,) = deployer.ram.axes.texts, deployer.ram.axes.lines
    assert total.get_window_extent().x0 > line.get_window_extent().x1


def test_it_says_which_weights_the_firmware_starts_from(mlp, mlp_data):
    dashboard = om.explore(mlp, mlp_data, config=om.TrainConfig(epochs=1))
    finish(dashboard.trainer)
    go_to(dashboard, dashboard.deployer)
    assert "untrained" in shown(dashboard.deployer)
    dashboard.trainer.adopt_button.click()
    text = shown(dashboard.deployer)
    assert "the weights that run 1 trained" in text and "untrained" not in text


@pytest.mark.parametrize("target", ["c", "onert-micro"])
@pytest.mark.parametrize("part", ["train", "test", "keep"])
def test_class_names_reach_the_firmware(mlp, mlp_data, target, part):
    names = np.array(["bowing", "hopping", "jogging", "rowing", "waving"])
    data = (mlp_data[0], names[np.arange(len(mlp_data[0])) % 5])
    deployer = om.explore(mlp, target=target, **{part: data}).deployer
    deployer.build()
    code = "".join(text for name, text in deployer.files.items() if not name.endswith(".md"))
    assert re.search(".*".join(f'"{name}"' for name in names), code, re.DOTALL)


def test_class_names_may_come_from_the_test_data_alone(mlp, mlp_data):
    names = ["bowing", "hopping", "jogging", "rowing", "waving"]
    test = om.load_data(mlp, *mlp_data, classes=names)
    deployer = om.explore(mlp, mlp_data, test, target="c").deployer
    deployer.build()
    assert '"waving"' in deployer.files["net.h"]
