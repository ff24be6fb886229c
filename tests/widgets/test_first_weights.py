"""Deploy starts generated C from a run or from a board's bytes, and says from which."""

from pathlib import Path

import pytest

import omtoolkit as om
from omtoolkit.widgets import Deployer
from omtoolkit.widgets.first_weights import BOARD, RUN
from tests.targets.c.firmware import Firmware
from tests.widgets.test_shared_state import finish, go_to
from tests.widgets.test_widgets import in_a_scratch_folder, shown  # noqa: F401

QUICK = om.TrainConfig(epochs=1, batch_size=4, learning_rate=0.01)


def exported_source(deployer, data, start):
    setup = deployer.setup
    om.export(setup.model, "expected", setup.plan, QUICK, target="c", data=data, start_from=start)
    return Path("expected/net.c").read_text()


@pytest.fixture
def dashboard(mlp, mlp_data):
    dashboard = om.explore(mlp, mlp_data, config=QUICK, target="c")
    finish(dashboard.trainer)
    go_to(dashboard, dashboard.deployer)
    dashboard.deployer.first_weights.source.value = RUN
    return dashboard


def test_firmware_starts_from_the_selected_run(dashboard, mlp_data):
    deployer, trainer = dashboard.deployer, dashboard.trainer
    finish(trainer)
    trainer.shelf.table.selected = 1
    deployer.build()
    assert "starts from the weights that run 1 trained" in shown(deployer)
    assert deployer.files["net.c"] == exported_source(deployer, mlp_data, trainer.runs[0])
    assert deployer.files["net.c"] != exported_source(deployer, mlp_data, None)
    trainer.shelf.table.selected = 2
    assert "Changed since: first weights." in shown(deployer) and not deployer.download.value


def test_a_run_of_another_plan_is_refused(dashboard):
    dashboard.trainer.plan = om.TrainPlan({0: "only_bias"})
    assert "run 1 is of another model, target or plan" in shown(dashboard.deployer)
    dashboard.deployer.build()
    assert "run 1 is of another" in dashboard.deployer.error and not dashboard.deployer.files


def test_firmware_that_does_not_train_says_that_it_has_the_models_weights(dashboard):
    dashboard.deployer.trains = False
    dashboard.deployer.build()
    assert dashboard.deployer.files and "as they were opened" in shown(dashboard.deployer)


def test_firmware_starts_from_what_a_board_saved(mlp, mlp_data):
    plan = om.TrainPlan.last(2)
    board = Firmware("board", mlp, plan, QUICK)
    saved = board.train(*(array[:4] for array in mlp_data)).save().results()[-1].tobytes()
    Path("saved.bin").write_bytes(saved)
    Path("damaged.bin").write_bytes(saved[:-1])
    deployer = Deployer(mlp, mlp_data, plan, QUICK, target="c")
    choice = deployer.first_weights
    choice.source.value = BOARD
    for path, problem in (("", "give or upload the file"), ("damaged.bin", "damaged.bin: ")):
        choice.path.value = path
        deployer.build()
        assert problem in deployer.error and not deployer.files
    choice.path.value = '"saved.bin"'
    deployer.build()
    assert "starts from the weights that a board saved in saved.bin" in shown(deployer)
    assert deployer.files["net.c"] == exported_source(deployer, mlp_data, saved)
