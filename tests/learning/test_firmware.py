"""A learner's export as users build it, and its figures against the emulator's."""

import os
import re
import subprocess
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.targets.hardware import emulator
from tests.support import needs_emulator, program_named
from tests.targets.c.operator_tasks import covering_learners
from tests.targets.c.sanitized import SANITIZED, STRICT, run

METHODS = {"prototypes": None, "replay": om.Replay(om.TrainPlan.last(3))}
SOURCES = ("net.c", "net_selftest.c", "net_main.c")


@pytest.fixture(scope="module", params=METHODS)
def learner(request, wearers):
    return om.Learner(wearers.model, wearers.old, METHODS[request.param], [*"abcdefgh"])


@pytest.fixture(scope="module")
def folder(learner, wearers, tmp_path_factory):
    place = tmp_path_factory.mktemp("firmware")
    om.export(learner, place, data=wearers.train)
    return place


def test_each_line_of_its_readme_passes(folder):
    program_named("cc")
    plain, with_store = re.findall(r"^cc .*", (folder / "README_net.md").read_text(), re.M)
    assert b"the self-test passed" in run("sh", "-c", plain, cwd=folder)
    assert b"the state is stored" in run("sh", "-c", with_store, cwd=folder)
    assert '"h", \\' in (folder / "net.h").read_text()
    run(program_named("c++"), *STRICT[1:], "-fsyntax-only", "-xc++", folder / "net.h")


@pytest.mark.parametrize(
    "build",
    ["gcc -O1", "gcc -O3 -flto", "gcc -Os -DNET_SMALL_CODE", "clang -O2 -ffinite-math-only"],
)
def test_on_the_host(folder, build):
    compiler, *flags = build.split()
    run(program_named(compiler), *STRICT, *flags, *SOURCES, "-lm", "-o", "net", cwd=folder)
    assert b"the self-test passed" in run(folder / "net")


@pytest.mark.parametrize("flags", ["-O1", "-O3", "-Os -ffreestanding"])
def test_on_a_cortex_m4(learner, folder, flags):
    needs_emulator()
    sources = {name: (folder / name).read_text() for name in ("net.h", *SOURCES[:2])}
    elf = emulator.build(sources, ["net_selftest"], "cortex-m4f", flags.split())
    machine = emulator.Machine(elf, "cortex-m4f", om.memory(learner).peak_bytes, [])
    machine.stop_counting()
    assert machine.call("net_selftest", machine.allocate(om.memory(learner).peak_bytes)) == 0


@pytest.mark.parametrize(
    ("check", "old", "new"),
    [
        (1, "#define LENGTH_WEIGHT 0.5f", "#define LENGTH_WEIGHT 0.4f"),
        (2, "label >= NET_CLASSES) return NET_ERROR_LABEL", "label >= NET_CLASSES) return 9"),
        (3, "    add_to_prototypes(state, label);", ""),
        (3, "state->first_rate = 0.01f", "state->first_rate = 0.0f"),
        (4, "state->saved.version = SAVED_VERSION", "state->saved.version = 9"),
    ],
)
def test_each_check_of_the_self_test_can_fail(wearers, tmp_path, check, old, new):
    om.export(om.Learner(wearers.model, wearers.old, METHODS["replay"]), tmp_path)
    source = (tmp_path / "net.c").read_text()
    assert old in source
    (tmp_path / "net.c").write_text(source.replace(old, new))
    run(program_named("cc"), *SOURCES, "-lm", "-o", "net", cwd=tmp_path)
    done = subprocess.run([tmp_path / "net"], capture_output=True, text=True, check=False)
    assert done.stdout == f"check {check} of the self-test failed\n"


@pytest.mark.parametrize("number", range(12))
def test_odd_shapes_and_heads_under_the_sanitizers(tmp_path, number):
    om.export(next(islice(covering_learners(), number, None)), tmp_path)
    exercise = Path(__file__).with_name("exercise.c")
    flags = (*STRICT, *SANITIZED, "-I.")
    run(program_named("cc"), *flags, *SOURCES[:2], exercise, "-lm", "-o", "net", cwd=tmp_path)
    run(tmp_path / "net", env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"})


def test_its_figures_are_the_emulators(learner, users):
    needs_emulator()
    saved, (x, y) = learner.saved(), users[0].first(2, [0, 4])
    expected, seen = om.footprint(learner), om.emulate(learner, (x, y))
    assert seen.equals_toolkit and seen.largest_difference < 0.01 and learner.saved() == saved
    assert seen.learner.counts.tolist() == [2, 0, 0, 0, 2, 0, 0, 0]
    assert (np.argmax(seen.outputs, axis=1) == y).all() and seen.ram_bytes <= expected.ram_bytes
    for name in ("flash_bytes", "instructions", "classify_instructions", "step_instructions"):
        assert getattr(expected, name) == pytest.approx(getattr(seen, name), rel=0.15)
    assert not om.footprint(learner, board=om.Board(ram_bytes=8000)).fits
    report = om.memory(learner)
    assert report.timeline["total_bytes"].max() <= report.peak_bytes and "a learner" in repr(report)


def test_prototypes_cost_little_more_than_an_inference(wearers):
    needs_emulator()
    learner, inference = (
        om.Learner(wearers.model, wearers.old, classes=10),
        om.emulate(wearers.model),
    )
    seen = om.emulate(learner, wearers.old[0][:3])
    assert (
        max(seen.learn_instructions, seen.classify_instructions) <= inference.instructions + 20_000
    )
    assert seen.ram_bytes <= inference.ram_bytes + 9_000


def test_the_emulator_refuses_too_much_work_at_once(wearers):
    learner = om.Learner(wearers.model, method=om.Replay(om.TrainPlan.last(0)))
    with pytest.raises(om.ToolkitError, match="more than the limit"):
        om.emulate(learner, wearers.train, max_instructions=10**8)
