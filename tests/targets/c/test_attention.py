"""Keras's normalizations, attention and activations, as the converter leaves them."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from tests.support import RECORDINGS, assert_agrees, tflite_micro_outputs
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

FOLDER = RECORDINGS / "attention"
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))
IN_TFLITE_MICRO = ("layer_norm", "group_norm", "rms_norm", "dot_attention")
ONE_STEP = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.01, batch_size=4, epochs=1)


def recorded(name, form="f32"):
    return om.load(FOLDER / f"{name}_{form}.tflite"), np.load(FOLDER / f"{name}.npz")


def outputs(model, x):
    return infer(compile_model(model, "tflite-micro"), [x[:, None]])[0][:, 0]


@pytest.mark.parametrize("name", NAMES)
def test_the_toolkit_runs_and_trains_as_keras(name):
    model, keras = recorded(name)
    x, y = keras["x"], keras["y"]
    assert_agrees(outputs(model, x), y)
    run = om.train(model, (x, keras["t"]), om.TrainPlan({"stem": "all"}), ONE_STEP, target="c")
    moved = np.abs(keras["after"] - y).max()
    assert_agrees(outputs(run.model, x), keras["after"], tolerance=moved / 100)


@pytest.mark.parametrize("name", IN_TFLITE_MICRO)
def test_int8_equals_tflite_micro(name):
    model, keras = recorded(name, "int8")
    (expected,) = tflite_micro_outputs(model, [keras["x"][:, None]])
    assert_agrees(outputs(model, keras["x"]), expected, tolerance=0)


def inference_case(folder, name, form):
    return Firmware(folder, recorded(name, form)[0]), name


@pytest.mark.parametrize("form", ["f32", "int8"])
@pytest.mark.parametrize("name", NAMES)
def test_c_runs_them(built_together, name, form):
    firmware, _ = built_together(inference_case)
    model, keras = recorded(name, form)
    (found,) = firmware.outputs(keras["x"])
    if form == "f32":
        assert_agrees(found, keras["y"])
    else:
        assert_agrees(found, outputs(model, keras["x"]), tolerance=0)


def training_case(folder, name):
    model, keras = recorded(name)
    plan = om.TrainPlan(dict.fromkeys(compile_model(model).trainable, "all"))
    return Firmware(folder, model, plan, ONE_STEP), (keras["x"], keras["t"])


@pytest.mark.parametrize("name", NAMES)
def test_c_trains_all_their_layers(built_together, name):
    assert_trains_as_the_toolkit(*built_together(training_case))
