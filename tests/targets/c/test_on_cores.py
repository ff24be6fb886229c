"""On every core: the self-tests, the footprint, and what is said when a tool is missing."""

import re
import shutil

import pytest

import omtoolkit as om
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.targets.hardware import emulator
from omtoolkit.targets.hardware.cores import CORES
from tests.converted import converted, layer_indexes, samples
from tests.support import needs_emulator
from tests.targets.c.operator_tasks import covering_learners

FAR_FROM_THE_M4F = ("cortex-m0plus", "cortex-m55", "rv32imc")
RECORDED = ("cortex-m3", "cortex-m4f")


def self_test(folder, core):
    needs_emulator(core)
    sources = {name: (folder / name).read_text() for name in ("net.h", "net.c", "net_selftest.c")}
    ram_bytes = int(re.search(r"NET_RAM_BYTES (\d+)", sources["net.h"])[1])
    machine = emulator.Machine(emulator.build(sources, ["net_selftest"], core), core, ram_bytes, [])
    return machine.call("net_selftest", machine.allocate(ram_bytes))


@pytest.fixture(scope="module")
def tuning():
    """It runs int8 layers, and trains in floats."""
    model = converted("har_int8")
    plan = om.TrainPlan(dict.fromkeys(layer_indexes(model)[-3:], "all"))
    return model, plan, om.TrainConfig(batch_size=2, epochs=1)


@pytest.mark.parametrize("core", CORES)
def test_the_self_test_passes(tuning, tmp_path, core):
    model, plan, config = tuning
    om.export(model, tmp_path, plan, config, target="c")
    assert self_test(tmp_path, core) == 0


@pytest.mark.parametrize("core", FAR_FROM_THE_M4F)
def test_a_learners_self_test_passes(tmp_path, core):
    om.export(next(item for item in covering_learners() if item.design.network), tmp_path)
    assert self_test(tmp_path, core) == 0


@pytest.mark.parametrize("core", FAR_FROM_THE_M4F)
def test_a_learner_is_emulated(core):
    needs_emulator(core)
    learner = next(item for item in covering_learners() if not item.design.network)
    (x,) = random_inputs(learner.design.source, 4)
    seen = om.emulate(learner, (x, [0, 1, 0, 1]), board=om.Board(core=core))
    assert seen.equals_toolkit and seen.learner.counts.tolist() == [2, 2]


@pytest.mark.parametrize("core", FAR_FROM_THE_M4F)
def test_the_footprint_is_near_the_emulators(tuning, core):
    needs_emulator(core)
    (model, plan, config), board = tuning, om.Board(core=core)
    seen = om.emulate(model, samples("har_int8", "train", 2), plan, config, board=board)
    cost = om.footprint(model, plan, config, target="c", board=board)
    assert seen.equals_toolkit and cost.ram_bytes >= seen.ram_bytes
    for name in ("instructions", "flash_bytes", "ram_bytes"):
        assert getattr(cost, name) == pytest.approx(getattr(seen, name), rel=0.15)


@pytest.mark.parametrize(
    ("core", "program", "package"),
    [
        ("cortex-m55", "qemu-system-arm", "qemu-system-arm"),
        ("cortex-m55", "cc", "gcc"),
        ("rv32imc", "riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"),
    ],
)
def test_a_missing_tool_is_named_with_its_package(watch, monkeypatch, core, program, package):
    needs_emulator()
    monkeypatch.setattr(shutil, "which", lambda name: None if name == program else name)
    with pytest.raises(om.ToolkitError, match=f"needs {program} on .* apt install {package}"):
        om.emulate(watch.model, board=om.Board(core=core))


@pytest.mark.parametrize("core", CORES)
def test_onert_micros_figures_say_where_they_are_scaled(watch, core):
    cost, is_recorded = om.footprint(watch.model, board=om.Board(core=core)), core in RECORDED
    assert cost.basis == ("estimate" if is_recorded else "scaled")
    assert ("never measured on a" in cost.summary()) != is_recorded
    assert (cost.instructions > 2 * om.footprint(watch.model).instructions) != CORES[core].has_fpu
