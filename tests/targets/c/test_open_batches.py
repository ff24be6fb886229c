"""Models that were converted with an open batch size, in generated C, against Keras."""

import pytest

import omtoolkit as om
from tests.open_batches import LABELS, ONE_STEP, all_weights, recorded
from tests.support import assert_agrees
from tests.targets.c.firmware import Firmware

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")


def exported(folder, name):
    keras = recorded(name)
    return Firmware(folder, keras.model, all_weights(keras.model), ONE_STEP), keras


@pytest.mark.parametrize("name", ["stacked_lstm", "two_way_gru", "masked_gru", "attention"])
def test_it_runs_and_takes_the_step_that_keras_takes(built_together, name):
    firmware, keras = built_together(exported)
    assert_agrees(firmware.outputs(keras.x)[0], keras.y)
    trained, _ = firmware.trained((keras.x, LABELS))
    assert_agrees(om.predict(trained, keras.x, runtime="tflite-micro"), keras.y_after_step)
