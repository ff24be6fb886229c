"""Each operator's own cases, run through generated C."""

import numpy as np
import pytest

from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from tests.support import assert_agrees
from tests.targets.c.arithmetic_tasks import FAMILIES, arithmetic_cases
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit
from tests.targets.c.operator_tasks import (
    SUPPORTED,
    TRAINED,
    gradient_task,
    side_by_side,
    usable_cases,
)

PROMISED = """
    CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED MAX_POOL_2D AVERAGE_POOL_2D MEAN SUM
    REDUCE_MAX ADD SUB MUL RELU RELU6 RELU_N1_TO_1 LEAKY_RELU PRELU HARD_SWISH LOGISTIC TANH SOFTMAX
    PAD PADV2 CONCATENATION SPLIT SPLIT_V UNPACK SLICE STRIDED_SLICE TRANSPOSE TILE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR RESHAPE EXPAND_DIMS SQUEEZE
"""


def test_no_released_operator_is_lost():
    assert {*PROMISED.split()} <= {*TRAINED}
    assert {(op, "int8") for op in (*PROMISED.split(), "QUANTIZE", "DEQUANTIZE")} <= {*SUPPORTED}
    assert {("QUANTIZE", "float32"), ("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32")} <= {*SUPPORTED}


def forward_case(folder, opcode, type_name):
    cases = list(usable_cases(opcode, type_name))
    assert cases
    model, samples = side_by_side(cases)
    # TFLite Micro refuses the negative values that the self-test's own noise would have.
    options = {"data": samples} if (opcode, type_name) == ("RSQRT", "int8") else {}
    return Firmware(folder, model, **options), model, samples


@pytest.mark.parametrize(("opcode", "type_name"), SUPPORTED)
def test_outputs_equal_the_toolkits(built_together, opcode, type_name):
    firmware, model, samples = built_together(forward_case)
    (expected,) = infer(compile_model(model, "tflite-micro"), [samples[:, None]])
    assert_agrees(np.stack(firmware.predict(samples).results()), expected)


def arithmetic_case(folder, family):
    model, samples = side_by_side(arithmetic_cases(family))
    return Firmware(folder, model), model, samples


@pytest.mark.parametrize("family", FAMILIES)
def test_integers_and_truth_values_equal_the_toolkits(built_together, family):
    firmware, model, samples = built_together(arithmetic_case)
    (expected,) = infer(compile_model(model, "tflite-micro"), [samples[:, None]])
    assert_agrees(np.stack(firmware.predict(samples).results()), expected, tolerance=0)


def gradient_case(folder, opcode):
    model, data, plan, config = gradient_task(opcode)
    return Firmware(folder, model, plan, config), data


@pytest.mark.filterwarnings("ignore:kernel .* learns")
@pytest.mark.parametrize("opcode", TRAINED)
def test_gradients_equal_the_toolkits(built_together, opcode):
    assert_trains_as_the_toolkit(*built_together(gradient_case))
