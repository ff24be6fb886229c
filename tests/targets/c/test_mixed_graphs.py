"""Generated C against the host, on random graphs of many operators, inputs and outputs."""

import pytest

from omtoolkit.runtime.host.loop import infer
from tests.support import assert_agrees, one_or_several
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit
from tests.targets.c.mixed_graphs import mixed_task

pytestmark = pytest.mark.filterwarnings("ignore:the training data is sorted by class")


def inferring(folder, seed):
    model, (x, _), _, _ = mixed_task(seed)
    return Firmware(folder, model), x


def training(folder, seed):
    model, data, plan, config = mixed_task(seed)
    return Firmware(folder, model, plan, config), [*map(one_or_several, data)]


@pytest.mark.parametrize("seed", range(12))
def test_inference(built_together, seed):
    firmware, x = built_together(inferring)
    for ours, theirs in zip(firmware.outputs(x), infer(firmware.job.source, x), strict=True):
        assert_agrees(ours, theirs.reshape(ours.shape))


@pytest.mark.parametrize("seed", range(12, 24))
def test_training(built_together, seed):
    assert_trains_as_the_toolkit(*built_together(training))
