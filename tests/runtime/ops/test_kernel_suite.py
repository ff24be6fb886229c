"""onert-micro's own kernel tests."""

import numpy as np
import pytest

import omtoolkit as om
from tests.runtime.device_runs import recorded_inputs
from tests.support import CORPUS, assert_agrees, corpus

NAMES = sorted(path.stem for path in (CORPUS / "kernel-cases").glob("*.circle")) or ["absent"]


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("name", NAMES)
def test_outputs_equal_the_suites(name):
    model = om.load(corpus(f"kernel-cases/{name}.circle"))
    data = np.load(corpus(f"kernel-cases/{name}.npz"))
    outputs = om.predict(model, *recorded_inputs(model, data))
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    expected = [data[key] for key in sorted(data) if key.startswith("output")]
    for actual, values in zip(outputs, expected, strict=True):
        assert_agrees(actual.ravel(), values.ravel())
