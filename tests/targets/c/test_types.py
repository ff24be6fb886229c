"""Kernels in the types that the toolkit has for them besides float32 and int8."""

import numpy as np
import pytest

from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from tests.targets.c.firmware import Firmware
from tests.targets.c.operator_tasks import side_by_side
from tests.targets.c.typed_tasks import TYPED_FAMILIES, typed_cases


def family_case(folder, family):
    model, samples = side_by_side(typed_cases(family))
    return Firmware(folder, model), model, samples


@pytest.mark.filterwarnings("ignore:kernel .* is out of range")
@pytest.mark.parametrize("family", TYPED_FAMILIES)
def test_every_bit_equals_the_toolkits(built_together, family):
    firmware, model, samples = built_together(family_case)
    (expected,) = infer(compile_model(model, "tflite-micro"), [samples[:, None]])
    np.testing.assert_array_equal(firmware.predict(samples).results(), expected[:, 0])
