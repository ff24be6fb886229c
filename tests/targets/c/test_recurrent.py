"""The fused LSTM, SVDF and GRU in whole models: against Keras, TFLite Micro and the emulator."""

import re
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.quant import quantize
from tests.runtime.ops.cases.elementwise import unary
from tests.support import (
    RECORDINGS,
    assert_agrees,
    corpus,
    needs,
    needs_emulator,
    program_named,
    random_inputs,
    tflite_micro_outputs,
)
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit
from tests.targets.c.recurrent_tasks import gru_stack, lstm_stack, svdf_stack
from tests.targets.c.sanitized import STRICT, run

FOLDER = RECORDINGS / "stateful"
KERAS_STEP = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.5, batch_size=4, epochs=1)
EVERYTHING = om.TrainPlan.last(0)


def recorded(name):
    return om.load(FOLDER / f"{name}.tflite")


def each_from_a_reset(model, x):
    return np.stack([om.predict(model, sample[None], runtime="tflite-micro") for sample in x])


def learning(folder, name):
    return (Firmware(folder, recorded(name), EVERYTHING, KERAS_STEP),)


@pytest.mark.parametrize("name", ["fused_f32", "two_way_f32"])
def test_the_toolkit_and_the_c_take_the_step_that_keras_took(built_together, name):
    (firmware,), keras = built_together(learning), np.load(FOLDER / f"{name}.npz")
    assert_agrees(each_from_a_reset(firmware.task[0], keras["x"]), keras["before"])
    run = assert_trains_as_the_toolkit(firmware, (keras["x"], keras["y"]))
    assert_agrees(run.history["loss"].iloc[-1], keras["loss"])
    assert_agrees(each_from_a_reset(run.model, keras["x"]), keras["after"])


def test_an_int8_lstm_learns_in_float_behind_one_that_stays_int8(tmp_path):
    model, keras = recorded("fused_int8"), np.load(FOLDER / "fused_f32.npz")
    _, upper = (op.index for op in model.operators if "LSTM" in op.opcode)
    firmware = Firmware(tmp_path, model, om.TrainPlan({upper: "all"}), KERAS_STEP)
    x = quantize(keras["x"], model.tensors[model.inputs[0]])
    run = assert_trains_as_the_toolkit(firmware, (x, keras["y"]))
    assert run.history["loss"].iloc[-1] == pytest.approx(keras["loss"], rel=0.03)
    lstms = [op for op in run.model.operators if "LSTM" in op.opcode]
    assert [run.model.tensors[op.outputs[0]].type_name for op in lstms] == ["int8", "float32"]


def test_training_neither_reads_nor_leaves_a_state(tmp_path):
    keras = np.load(FOLDER / "fused_f32.npz")
    firmware = Firmware(tmp_path, recorded("fused_f32"), EVERYTHING, KERAS_STEP)
    x, y = keras["x"][:1], keras["y"][:1]
    first, second, loss, third = firmware.predict(x).predict(x).train(x, y).predict(x).results()
    assert np.abs(first - second).max() > 1e-3
    assert_agrees(loss, np.mean((keras["before"][0] - y) ** 2))
    np.testing.assert_array_equal(third, first)


REMEMBERING = {
    "stacked LSTMs in float32": lambda: recorded("fused_f32"),
    "stacked LSTMs in int8": lambda: recorded("fused_int8"),
    "SVDF in float32": lambda: svdf_stack((5, 7, 3), np.float32, np.float32),
    "SVDF with an int8 memory": lambda: svdf_stack((5, 7, 3), np.int8, np.int8),
}


@pytest.mark.parametrize("name", REMEMBERING)
def test_consecutive_calls_equal_tflite_micros_until_a_reset(tmp_path, name):
    model = REMEMBERING[name]()
    (x,) = random_inputs(np.random.default_rng(0), model, 40)
    (expected,) = tflite_micro_outputs(model, [x])
    found = np.stack(Firmware(tmp_path, model).predict(x).reset().predict(x).results())
    assert len(np.unique(expected)) > 10
    assert_agrees(found, np.concatenate([expected, expected]).reshape(found.shape))


def test_the_published_keyword_model_equals_tflite_micro(tmp_path):
    model = om.load(corpus("models/keyword_svdf_int8.tflite"))
    # Noise saturates its output, so each SVDF's is compared too.
    filtered = [op.outputs[0] for op in model.operators if op.opcode == "SVDF"]
    model = replace(model, graphs=(replace(model.graphs[0], outputs=(*model.outputs, *filtered)),))
    (x,) = random_inputs(np.random.default_rng(0), model, 40)
    outputs = Firmware(tmp_path, model).outputs(x)
    for found, expected in zip(outputs, tflite_micro_outputs(model, [x]), strict=True):
        assert_agrees(found, expected)


def test_a_softmax_with_an_int16_output_equals_tflite_micros(tmp_path):
    source, result = quantization(0.05, 7), quantization(1 / 65536, -32768)
    model = unary("SOFTMAX", (1, 3, 5), np.int8, source, result, np.int16, beta=1.0)
    (x,) = random_inputs(np.random.default_rng(0), model, 40)
    (found,), (expected,) = Firmware(tmp_path, model).outputs(x), tflite_micro_outputs(model, [x])
    assert_agrees(found, expected.reshape(found.shape))


@pytest.mark.parametrize(
    ("name", "plan"), [("wake_int8", None), ("fused_int8", None), ("fused_f32", EVERYTHING)]
)
def test_the_self_test_passes(tmp_path, name, plan):
    om.export(recorded(name), tmp_path, plan, plan and KERAS_STEP, target="c")
    run(program_named("cc"), *STRICT, "-O2", *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "a")
    assert b"the self-test passed" in run(tmp_path / "a")


def test_the_self_test_fails_if_the_state_is_lost(tmp_path):
    om.export(recorded("fused_int8"), tmp_path, target="c")
    source = tmp_path / "net_selftest.c"
    source.write_text(source.read_text().replace("net_predict(", "net_reset(state); net_predict("))
    run(program_named("cc"), *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "a")
    assert b"check 1 of the self-test failed" in run("sh", "-c", "./a; true", cwd=tmp_path)


@pytest.mark.parametrize("stack", [lstm_stack, gru_stack])
def test_the_source_does_not_grow_with_the_sequence(tmp_path, stack):
    def lines(steps):
        om.export(
            stack((3, 6, 4), steps), tmp_path / str(steps), EVERYTHING, KERAS_STEP, target="c"
        )
        return len((tmp_path / str(steps) / "net.c").read_text().splitlines())

    assert lines(100) == lines(5)


def test_training_an_lstm_takes_three_floats_for_each_unit_and_step():
    def peak_bytes(steps):
        return om.memory(lstm_stack((3, 16), steps), EVERYTHING, KERAS_STEP, target="c").peak_bytes

    # The output, the cell state, and the output's gradient.
    assert peak_bytes(50) - peak_bytes(20) == 30 * 16 * 3 * 4


@pytest.mark.parametrize(
    ("name", "plan"), [("wake_int8", None), ("fused_int8", None), ("fused_f32", EVERYTHING)]
)
def test_the_footprint_is_near_the_emulator(name, plan):
    needs_emulator()
    model, config = recorded(name), plan and KERAS_STEP
    (x,) = random_inputs(np.random.default_rng(0), model, 4)
    seen = om.emulate(model, (x, np.ones((4, 3))) if plan else x, plan, config)
    cost = om.footprint(model, plan, config, target="c")
    assert seen.equals_toolkit
    assert cost.instructions == pytest.approx(seen.instructions, rel=0.15)
    assert cost.flash_bytes == pytest.approx(seen.flash_bytes, rel=0.15)


def test_a_float16_lstm_keeps_the_state_that_a_dequantize_starts(tmp_path):
    model, keras = recorded("fused_f16"), np.load(FOLDER / "fused_f32.npz")
    x = keras["x"][:, None]
    litert = needs("ai_edge_litert.interpreter").Interpreter(str(FOLDER / "fused_f16.tflite"))
    litert.allocate_tensors()
    expected = []
    for sample in x:
        litert.set_tensor(model.inputs[0], sample)
        litert.invoke()
        expected.append(litert.get_tensor(model.outputs[0]))
    firmware = Firmware(tmp_path, model, EVERYTHING, KERAS_STEP)
    assert_agrees(firmware.outputs(x)[0], expected)
    with pytest.warns(om.DeviceWarning, match="float16"):
        assert_agrees(om.predict(model, x, runtime="tflite-micro"), expected)
    assert re.fullmatch(
        r"no kernel diverges, of \d+ compared", str(om.compare(model, x[:1], "litert"))
    )
    assert_agrees(tflite_micro_outputs(om.dequantize(model), [x])[0], expected)
    run = assert_trains_as_the_toolkit(firmware, (keras["x"], keras["y"]))
    assert_agrees(each_from_a_reset(run.model, keras["x"]), keras["after"], tolerance=2e-3)
