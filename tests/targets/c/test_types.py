"""Kernels in the types that the toolkit has for them besides float32 and int8."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from tests.support import RECORDINGS, tflite_micro_outputs
from tests.targets.c.firmware import Firmware
from tests.targets.c.operator_tasks import side_by_side
from tests.targets.c.typed_tasks import TYPED_FAMILIES, padding_with, typed_cases


def family_case(folder, family):
    model, samples = side_by_side(typed_cases(family))
    return Firmware(folder, model), model, samples


@pytest.mark.filterwarnings("ignore:kernel .* is out of range")
@pytest.mark.parametrize("family", TYPED_FAMILIES)
def test_every_bit_equals_the_toolkits(built_together, family):
    firmware, model, samples = built_together(family_case)
    (expected,) = infer(compile_model(model, "tflite-micro"), [samples[:, None]])
    np.testing.assert_array_equal(firmware.predict(samples).results(), expected[:, 0])


def test_an_int16_border_holds_the_zero_point(tmp_path):
    (padded,) = Firmware(tmp_path, padding_with(-300)).outputs(np.int16([[[7, 8]]]))
    assert padded.tolist() == [[-300, 7, 8, -300, -300]]


def test_a_converted_int16_network_equals_tflite_micro(tmp_path):
    model = om.load(RECORDINGS / "converted" / "cnn_int16.tflite")
    x = np.random.default_rng(0).integers(-20000, 20000, (4, 1, 16, 16, 3), np.int16)
    (expected,) = tflite_micro_outputs(model, [x])
    np.testing.assert_array_equal(Firmware(tmp_path, model).outputs(x)[0], expected[:, 0])
