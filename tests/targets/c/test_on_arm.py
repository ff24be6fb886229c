"""What the host's compiler cannot show: Arm's DSP path, fused multiply-adds and software floats."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.hardware.cores import PRICED_CORES
from omtoolkit.targets.protocol import Order
from tests.support import assert_agrees, needs_emulator
from tests.targets.c.operator_tasks import side_by_side, usable_cases


@pytest.mark.filterwarnings("ignore:.*TFLite Micro joins at most")
@pytest.mark.parametrize("core", PRICED_CORES)
@pytest.mark.parametrize("opcode", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SOFTMAX"])
def test_int8_kernels_give_the_same_bits(opcode, core):
    needs_emulator(core)
    model, samples = side_by_side(list(usable_cases(opcode, "int8")))
    firmware = EmulatedLibrary(Library(lowered(GENERATED_C.job(model)), Order()), core)
    outputs = np.stack([firmware.predict(sample) for sample in samples])
    assert_agrees(outputs, om.predict(model, samples, runtime="tflite-micro"))
