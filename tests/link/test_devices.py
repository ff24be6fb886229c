"""What a notebook does with a board, on virtual ones."""

import gc
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.program import compile_model
from tests.link.conftest import CONFIG, PLAN
from tests.support import RECORDINGS, cross_tool, program_named, tflite_micro_outputs


def in_qemu(subject, *task, core="cortex-m4f", **options):
    cross_tool(core), program_named("qemu-system-arm")
    return om.virtual_board(subject, *task, board=om.Board(core=core), timeout=120, **options)


def on_host(subject, *task, **options):
    program_named("cc")
    return om.virtual_board(subject, *task, on="host", timeout=120, **options)


def test_a_learner_is_taught_and_restarted_and_answers_the_same_from_its_store():
    model, train, test, old = om.examples.wearers(int8=True)
    (x, y), (test_x, test_y) = (
        (p[0][p[2] == p[2][0]], p[1][p[2] == p[2][0]]) for p in (train, test)
    )
    x, y, test_x, test_y, learner = x[::3], y[::3], test_x[::6], test_y[::6], om.Learner(model, old)
    with in_qemu(learner) as device:
        fresh = device.scores(test_x)
        device.learn(x, y)
        assert device.practice() == 0 and device.selftest()
        taught = device.scores(test_x)
        assert np.mean(taught.argmax(1) == test_y) > np.mean(fresh.argmax(1) == test_y) + 0.1
        device.store()
        device.forget()
        np.testing.assert_array_equal(device.scores(test_x), fresh)
        device.restart()
        np.testing.assert_array_equal(device.scores(test_x), taught)
        learner.learn(x, y)
        for twin in (learner, device.learner()):
            np.testing.assert_allclose(twin.scores(test_x), taught, atol=1e-3)
            np.testing.assert_allclose(twin.novelty(test_x), device.novelty(test_x), rtol=1e-2)


def test_a_restart_loses_what_was_not_stored_and_practice_comes_in_slices(small):
    model, (x, y) = small
    with on_host(om.Learner(model, method=om.Replay(PLAN))) as device:
        fresh = device.saved()
        device.learn(x, y)
        assert device.practice(1) > device.practice(2) > device.practice() == 0
        taught = device.saved()
        device.restart()
        assert device.saved() == fresh != taught
        device.load(taught)
        assert device.saved() == taught
        assert om.compare(model, x, device.trace(x)).first_divergence is None


def test_a_fault_planted_in_one_kernels_weights_is_found(int8_model, int8_input, tmp_path):
    kernel = [op.index for op in int8_model.operators if op.opcode == "CONV_2D"][1]
    om.export(int8_model, tmp_path, target="c")
    source = (tmp_path / "net.c").read_text()
    table = re.search(rf"int8_t weights_{kernel}\[\d+\] = \{{\s*(-?\d+)", source)
    wrong = -100 if int(table[1]) > 0 else 100
    (tmp_path / "net.c").write_text(f"{source[: table.start(1)]}{wrong}{source[table.end(1) :]}")
    with in_qemu(int8_model, folder=tmp_path) as device:
        comparison = om.compare(int8_model, int8_input[:4], device.trace(int8_input[:4]))
    assert (comparison.first_divergence, comparison.suspects) == (kernel, (kernel,))


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4f", "cortex-m33", "cortex-m55"])
def test_each_board_predicts_and_its_clock_counts_its_instructions(small, core):
    model, (x, _) = small
    with in_qemu(model, core=core) as device:
        np.testing.assert_allclose(
            device.predict(x), tflite_micro_outputs(model, [x[:, None]])[0][:, 0], atol=1e-5
        )
        timing = device.time(x)
        device.restart()
        assert device.selftest()
    counted = om.emulate(model, x[:1], board=device.board).instructions
    assert timing.seconds * device.board.clock_mhz * 1e6 == pytest.approx(
        counted, abs=200, rel=0.02
    )
    assert om.footprint(model, target="c", board=timing.board).seconds == pytest.approx(
        timing.seconds, rel=1e-3
    )
    assert timing.kernels["seconds"].idxmax() == timing.kernels["estimated_seconds"].idxmax()
    assert "An emulator is not a board" in repr(timing)


def test_a_board_trains_as_the_toolkit_does(small):
    model, (x, y) = small
    run = om.train(model, (x, y), PLAN, CONFIG, target="c")
    with on_host(model, PLAN, CONFIG) as device:
        losses = device.train((x, y))
        assert len(losses) == 2 and losses[1] < losses[0]
        saved, expected = device.saved(), om.predict(run.model, x)
        assert device.selftest()
        for outputs in (device.predict(x), om.predict(device.trained_model(), x)):
            np.testing.assert_allclose(outputs, expected, atol=1e-4)
        with pytest.raises(om.ToolkitError, match="damaged"):
            device.load(saved[:-1] + bytes([saved[-1] ^ 1]))
        assert device.saved() == saved
        device.init()
        np.testing.assert_allclose(device.predict(x), om.predict(model, x), atol=1e-5)
        device.load(saved)
        np.testing.assert_allclose(device.predict(x), expected, atol=1e-4)


def test_stepping_by_kernel_index(int8_model, int8_input):
    x, interpreter = (
        int8_input[:1],
        om.Interpreter(int8_model, int8_input[:1], runtime="tflite-micro"),
    )
    with on_host(int8_model) as device:
        stepper = device.stepper(x)
        assert (stepper.kernel_index, stepper.step(), stepper.is_done) == (0, 0, False)
        interpreter.seek(3)
        np.testing.assert_array_equal(
            stepper.output(2), interpreter.tensor(int8_model.operators[2].outputs[0])
        )
        np.testing.assert_array_equal(
            device.predict(x), tflite_micro_outputs(int8_model, [x[:, None]])[0][0]
        )
        with pytest.raises(om.ToolkitError, match="has ended this run"):
            stepper.step()
        for call in (device.saved, lambda: device.train((x, [0]))):
            with pytest.raises(om.ToolkitError, match=r"learns nothing|does not train"):
                call()


@pytest.mark.parametrize(
    ("path", "plan"),
    [
        ("modern/transformer_f32", None),
        ("modern/fusion_int8", om.TrainPlan.last(3)),
        ("modern/tokens_int8", None),
        ("modern/gru_f32", om.TrainPlan({"rnn": "all"})),
        ("stateful/wake_int8", None),
    ],
)
def test_a_sound_board_differs_nowhere(path, plan):
    model = om.load(RECORDINGS / f"{path}.tflite")
    inputs = tuple(random_inputs(compile_model(model), 3))
    x = inputs if inputs[1:] else inputs[0]
    with on_host(model, plan) as device:
        comparison = om.compare(model, x, device.trace(x))
    assert comparison.first_divergence is None and len(comparison.table) > 3


def test_a_virtual_board_leaves_nothing_behind(small, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def running():
        return [p for p in Path("/proc").glob("[0-9]*/cwd") if str(tmp_path) in str(working(p))]

    def working(link):
        try:
            return link.readlink()
        except OSError:
            return ""

    for ending in ("closed", "dropped"):
        device = on_host(small[0])
        assert [*tmp_path.iterdir()] and (running() or not Path("/proc").exists())
        if ending == "closed":
            device.close()
            with pytest.raises(om.ToolkitError, match="closed"):
                device.selftest()
        del device
        gc.collect()
        assert not [*tmp_path.iterdir()] and not running()
