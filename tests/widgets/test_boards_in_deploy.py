"""Packages, cores and a board at the other end of the link."""

from pathlib import Path

import pytest

import omtoolkit as om
from omtoolkit.widgets import Deployer
from omtoolkit.widgets.board_link import ON_HOST, SERIAL
from tests.link.conftest import plugged_in
from tests.link.test_faulty_lines import built
from tests.support import program_named
from tests.widgets.test_deploy_tab import contents, save
from tests.widgets.test_widgets import in_a_scratch_folder, shown  # noqa: F401


def press(link, name):
    link.buttons[name].click()
    link.wait()


def test_a_package_is_built_and_takes_the_last_ones_place(mlp):
    deployer = Deployer(mlp, target="c")
    for package in (None, "arduino", "zephyr"):
        deployer.package = package
        assert deployer.firmware.is_stale == bool(package)
        save(deployer)
        om.export(mlp, f"as {package}", target="c", package=package)
        assert contents("firmware") == contents(f"as {package}")


def test_the_cores_are_compared_and_a_click_chooses_one(int8_model):
    deployer = Deployer(int8_model, target="c")
    table = om.tables.cores(int8_model).set_index("core")
    for core, row in table.iterrows():
        assert (
            row["seconds"]
            == om.footprint(int8_model, target="c", board=om.Board(core=core)).seconds
        )
    deployer.cores.selected = deployer.cores.column("core").index("cortex-m55")
    assert f"{table['instructions']['cortex-m55']:,} instructions" in deployer.costs.verdict.value


def test_a_boards_run_reaches_compare_and_step(watch, int8_model):
    program_named("cc")
    dashboard = om.explore(int8_model, watch.train, watch.test, target="c")
    link, dashboard.deployer.trains = dashboard.deployer.board_link, False
    link.place.value = ON_HOST
    for name in ("Connect", "Time it", "Send its run to Compare"):
        press(link, name)
    assert "the self-test passed" in shown(link) and len(link.table.column("estimate")) == 10
    assert link._calibration.layout.display == "none"  # The host says nothing of a board.
    assert dashboard.tabs.children[dashboard.tabs.selected_index] is dashboard.comparer
    assert "no kernel diverges" in shown(dashboard.comparer)
    press(link, "Send its run to Step")
    stepper, trace = dashboard.stepper, dashboard.workspace.board_trace
    assert "Changed since: the board's run." in shown(dashboard.comparer)
    stepper.seek(2)
    assert "this output is the same" in shown(stepper)
    trace.run[f"tensor_{int8_model.operators[3].outputs[0]}"][0].flat[:2] ^= 1
    stepper.seek(3)
    assert "differs in 2 values, by up to 1." in shown(stepper)
    stepper.sample = 9
    assert "has nothing for this step" in shown(stepper)

    device, dashboard.deployer.trains = link.device, True
    assert link.buttons["Self-test"].disabled and "older firmware" in shown(link)
    dashboard.show_model(*watch)
    assert not device.is_open and dashboard.workspace.board_trace is None


def test_a_serial_port(mlp, watch):
    om.export(mlp, "flashed", target="c")
    link, other = (Deployer(model, target="c").board_link for model in (mlp, watch.model))
    with plugged_in(built(Path("flashed"))) as port:
        for each in (other, link):
            each.place.value, each.address.value = SERIAL, port
            press(each, "Connect")
        assert "another model" in other.error and "the self-test passed" in shown(link)
        press(link, "Time it")
        assert "no clock" in link.error
    press(link, "Self-test")
    assert "unplugged" in link.error and link.device is None
    assert "the self-test passed" not in shown(link)


@pytest.mark.parametrize(
    ("target", "problem"), [("c", "give the board's port"), ("any", "only generated C")]
)
def test_what_cannot_connect_says_why(mlp, target, problem):
    link = Deployer(mlp, target=target).board_link
    link.place.value = SERIAL
    press(link, "Connect")
    assert problem in link.error
