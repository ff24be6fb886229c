"""The two functions that every library has, whatever it does."""

import ctypes

import numpy as np
import pytest

import omtoolkit as om
from scripts.networks import Network
from tests.support import program_named
from tests.targets.c.sanitized import STRICT, run


def loaded(folder, *task):
    om.export(task[0], folder, *task[1:], target="c")
    run(
        program_named("cc"), *STRICT, "-shared", "-fPIC", "net.c", "-lm", "-o", "net.so", cwd=folder
    )
    library = ctypes.CDLL(str(folder / "net.so"))
    state = ctypes.create_string_buffer(om.memory(*task, target="c").peak_bytes)
    library.net_init(state)
    return library, state


def address(array):
    return array.ctypes.data_as(ctypes.c_void_p)


@pytest.mark.filterwarnings("ignore:.*clip")
def test_net_quantize_stores_what_the_toolkit_does(tmp_path, watch, int8_model):
    tensor, x = int8_model.tensors[int8_model.inputs[0]], watch.test[0][0].copy()
    x.flat[:6] = np.float32([0.5, -0.5, 1.5, -2.5, 1e9, -1e9]) * np.float32(tensor.scale)
    for model, expected in ((int8_model, om.quantize_input(int8_model, x)), (watch.model, x)):
        library, state = loaded(tmp_path / expected.dtype.name, model)
        library.net_set_rate(state, ctypes.c_float(1))
        library.net_quantize(address(x), address(stored := np.zeros_like(expected)))
        np.testing.assert_array_equal(stored, expected)


@pytest.mark.parametrize("settings", [{"batch_size": 1}, {"optimizer": "sgd", "batch_size": 1}])
def test_net_set_rate_trains_as_firmware_built_with_that_rate(tmp_path, settings):
    model, x, y, states = Network(4).classify(3), np.ones(4, "f"), np.float32([0, 1, 0]), []
    for built, later in ((0.5, (0.02, -1, np.inf)), (0.02, ()), (0.5, ())):
        config = om.TrainConfig(learning_rate=built, **settings)
        library, state = loaded(tmp_path / str(len(states)), model, om.TrainPlan.last(0), config)
        for rate in later:
            library.net_set_rate(state, ctypes.c_float(rate))
        library.net_train(state, address(x), address(y))
        states.append(state.raw)
    assert states[0] == states[1] != states[2]
