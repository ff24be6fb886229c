"""`om.emulate`, and the estimates for generated C against it."""

import sys

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.jobs import resolve
from omtoolkit.jobs.emulate import Emulating
from omtoolkit.targets.c.emulated import EmulatedLibrary
from tests.converted import NAMES, converted, layer_indexes, samples
from tests.support import corpus, needs_emulator

PLAN = om.TrainPlan({2: "all", 7: "all"})


@pytest.fixture(autouse=True)
def _tools():
    needs_emulator()


def assert_estimated(model, data, plan=None, config=None, board=None):
    seen = om.emulate(model, data, plan, config, board=board)
    cost = om.footprint(model, plan, config, target="c", board=board)
    assert seen.equals_toolkit
    assert cost.instructions == pytest.approx(seen.instructions, rel=0.2)
    assert cost.flash_bytes == pytest.approx(seen.flash_bytes, rel=0.2)
    assert 0 <= cost.ram_bytes - seen.ram_bytes < 512
    return seen


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(("f32", "int8"))])
def test_the_converted_models(name):
    model, data = converted(name), samples(name, "train", 2)
    assert_estimated(model, data[0])
    layers = layer_indexes(model)
    plan = om.TrainPlan(dict.fromkeys(layers[-2:], "all"))
    loss = om.memory(model, plan, target="c").config.loss
    assert_estimated(model, data, plan, om.TrainConfig(loss=loss, batch_size=2, epochs=1))


@pytest.mark.parametrize("name", ["ad01_int8", "ad01_fp32", "kws_int8", "resnet8_int8", "vww_int8"])
def test_the_mlperf_models(name):
    assert_estimated(om.load(corpus(f"models/{name}.tflite")), None)


@pytest.mark.parametrize("core", ["cortex-m4f", "cortex-m3"])
def test_training_with_shuffling_and_a_short_last_batch(watch, core):
    data, config = (
        [x[:5] for x in watch.train],
        om.TrainConfig(batch_size=2, epochs=2, shuffle=True),
    )
    seen = assert_estimated(watch.model, data, PLAN, config, om.Board(core=core))
    expected = om.train(watch.model, data, PLAN, config, target="c").model
    after, before = (om.predict(model, data[0]) for model in (seen.model, watch.model))
    np.testing.assert_allclose(after, om.predict(expected, data[0]), atol=1e-4)
    assert np.abs(after - before).max() > 1e-3
    backward = seen.kernels.set_index("kernel_index")["backward"]
    assert backward[[0, 1]].sum() == 0 < backward[[2, 7]].min()
    assert 0 < seen.stack_bytes < 512
    assert set(seen.table["basis"][:-1]) == {"exact", "emulated"}
    assert seen.table["basis"].iloc[-1] == "estimate"


def test_int8_outputs_are_tflite_micros(int8_model, int8_input):
    seen = assert_estimated(int8_model, int8_input[:3], board=om.Board(core="cortex-m3"))
    expected = om.predict(int8_model, int8_input[:3], runtime="tflite-micro")
    np.testing.assert_array_equal(seen.outputs, expected)


def test_the_figures_are_for_one_sample(int8_model, int8_input):
    few, many = (om.emulate(int8_model, int8_input[:count]) for count in (2, 16))
    assert many.equals_toolkit
    assert many.instructions == pytest.approx(few.instructions, rel=0.02)
    assert (many.loads, many.stores) == pytest.approx((few.loads, few.stores), rel=0.02)
    weights = om.tables.kernels(int8_model)["weights"].to_numpy()
    assert (many.kernels["loads"] >= weights / 4).all()  # A load reads at most four of them.
    assert 0 < many.kernels["stores"].sum() <= many.stores < many.loads


def test_a_difference_is_reported(int8_model, monkeypatch):
    predict = EmulatedLibrary.predict
    monkeypatch.setattr(EmulatedLibrary, "predict", lambda *args: predict(*args) ^ 1)
    with pytest.warns(om.DeviceWarning, match="DIFFER"):
        assert om.emulate(int8_model).largest_difference == 1


def test_the_limit_and_a_stop(watch):
    with pytest.raises(om.ToolkitError, match="more than the limit"):
        om.emulate(watch.model, watch.train, PLAN, om.TrainConfig(epochs=10_000))
    needed = om.emulate(watch.model).instructions
    with pytest.raises(om.ToolkitError, match="more than the limit"):
        om.emulate(watch.model, max_instructions=needed - 1000)
    running = Emulating(resolve(watch.model, target="c"), watch.test[0])
    assert len([running.stop() for _ in running]) == 1
    assert running.result is None


def test_a_missing_tool_is_one_line(watch, monkeypatch):
    monkeypatch.setitem(sys.modules, "unicorn", None)
    with pytest.raises(om.ToolkitError, match=r"^[^\n]*pip install[^\n]*$"):
        om.emulate(watch.model)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(om.ToolkitError, match=r"^[^\n]*apt install gcc-arm-none-eabi[^\n]*$"):
        om.emulate(watch.model)
    assert om.footprint(watch.model, PLAN, target="c").instructions
