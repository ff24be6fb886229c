"""Today's kinds of model, against LiteRT's outputs and Keras's steps, on the host and in C."""

import numpy as np
import pytest

import omtoolkit as om
from tests.support import RECORDINGS, assert_agrees, needs_emulator, one_or_several
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit, build_together

FOLDER = RECORDINGS / "modern"
MODELS = sorted(path.stem for path in FOLDER.glob("*.tflite"))


def recorded(name, prefix):
    """The arrays `prefix`0, `prefix`1 and so on."""
    with np.load(FOLDER / f"{name}.npz") as arrays:
        return tuple(arrays[key] for n in range(9) if (key := f"{prefix}{n}") in arrays)


STEPS = [
    (name, layer) for name in MODELS for layer in ("stem", "rnn") if recorded(name, f"{layer}/y")
]


def job(name, layer=None):
    model = om.load(FOLDER / f"{name}.tflite")
    if layer is None:
        return (model,)
    with np.load(FOLDER / f"{name}.npz") as arrays:
        rate = float(arrays["rate"])
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=rate, batch_size=4, epochs=1)
    return model, om.TrainPlan({layer: "all"}), config


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    """Every library, from one compiler run."""
    cases = [*((name, None) for name in MODELS), *STEPS]
    built = {case: Firmware(tmp_path_factory.mktemp(case[0]), *job(*case)) for case in cases}
    build_together(built.values())
    return built


def on_the_host(model, name):
    outputs = om.predict(model, *recorded(name, "x"), runtime="tflite-micro")
    return outputs if isinstance(outputs, tuple) else (outputs,)


def assert_equals_litert(name, outputs):
    for ours, theirs in zip(outputs, recorded(name, "y"), strict=True):
        allowed = 0.04 * np.abs(theirs).max() if name.endswith("int8") else 1e-4
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=0, atol=allowed)


def assert_moved_as_in_keras(name, layer, outputs):
    for ours, before, after in zip(
        outputs, recorded(name, "y"), recorded(name, f"{layer}/y"), strict=True
    ):
        allowed = 0.02 * np.abs(after - before).max()
        np.testing.assert_allclose(ours.reshape(after.shape), after, rtol=0, atol=allowed)


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_the_host_computes_what_litert_does(name):
    assert_equals_litert(name, on_the_host(*job(name), name))


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_c_computes_what_litert_and_the_host_do(firmware, name):
    outputs = firmware[name, None].outputs(recorded(name, "x"))
    assert_equals_litert(name, outputs)
    for ours, theirs in zip(outputs, on_the_host(*job(name), name), strict=True):
        assert_agrees(ours, theirs.reshape(ours.shape))


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize(("name", "layer"), STEPS)
def test_the_host_takes_the_step_that_keras_does(name, layer):
    model, plan, config = job(name, layer)
    data = [one_or_several(recorded(name, prefix)) for prefix in "xt"]
    trained = om.train(model, data, plan, config, target="c").model
    assert_moved_as_in_keras(name, layer, on_the_host(trained, name))


@pytest.mark.parametrize(("name", "layer"), STEPS)
def test_c_takes_the_step_that_keras_does(firmware, name, layer):
    library, x = firmware[name, layer], recorded(name, "x")
    results = library.train(x, recorded(name, "t")).predict(x).results()[len(x[0]) :]
    count = len(library.job.signature.outputs)
    assert_moved_as_in_keras(name, layer, [np.stack(results[n::count]) for n in range(count)])


def test_adam_moves_weights_behind_a_folded_rescaling_in_proportion(tmp_path):
    """Its first step is the rate for every weight, and the converter divided these by 255."""
    model, plan, _ = job("camera_f32", "stem")
    data = (recorded("camera_f32", "x")[0], np.arange(4))
    config = om.TrainConfig(batch_size=4, epochs=1, epsilon=1e-15)
    trained = assert_trains_as_the_toolkit(Firmware(tmp_path, model, plan, config), data).model
    steps = [
        np.abs(trained.tensors[index].data - model.tensors[index].data).max()
        for index in model.operators[1].inputs[1:]
    ]
    assert steps == pytest.approx([0.001 / 255, 0.001], rel=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_the_footprint_is_within_15_percent_of_the_emulators(name):
    needs_emulator()
    (model,) = job(name)
    seen, cost = om.emulate(model, None), om.footprint(model, target="c")
    assert cost.ram_bytes >= seen.ram_bytes
    for figure in ("instructions", "flash_bytes", "ram_bytes"):
        assert getattr(cost, figure) == pytest.approx(getattr(seen, figure), rel=0.15), figure
