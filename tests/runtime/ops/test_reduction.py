"""Where onert-micro's reductions part from TFLite Micro's."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import quantization
from tests.runtime.ops.cases.reduction import reduction

SCALE = quantization(0.5, 3)


def model_of(opcode, shape, axes, source=None, result=None):
    dtype = np.int8 if source else np.float32
    return reduction(np.random.default_rng(0), opcode, dtype, shape, axes, source, result)


def reasons(model):
    return " ".join(finding.reason for finding in om.check(model).findings)


def test_the_device_cuts_off_the_fraction_of_an_images_mean():
    model = model_of("MEAN", (1, 2, 2, 2), [1, 2], SCALE, SCALE)
    x = np.int8([[10, -10], [11, -11], [11, -11], [11, -11]]).reshape(1, 2, 2, 2)
    assert om.predict(model, x).ravel().tolist() == [10, -10]  # As recorded.
    assert om.predict(model, x, runtime="tflite-micro").ravel().tolist() == [11, -11]


def test_an_images_mean_is_rescaled_although_the_device_forgets_to():
    model = model_of("MEAN", (1, 2, 2, 1), [1, 2], SCALE, quantization(0.25, -5))
    with pytest.warns(om.DeviceWarning, match="ignores the scales"):
        assert om.predict(model, np.full((1, 2, 2, 1), 13, np.int8)).item() == 15


@pytest.mark.parametrize(
    ("axes", "reason"),
    [([-1], "list them as [2]"), ([1, 0], "list them as [0, 1]"), ([0, 1, 2], "at most two")],
)
def test_axes_that_the_device_mishandles(axes, reason):
    model = model_of("SUM", (2, 3, 4), axes)
    assert reason in reasons(model)
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    total = om.predict(model, x, runtime="tflite-micro")
    np.testing.assert_array_equal(total.ravel(), x.sum(tuple(axes)).ravel())
