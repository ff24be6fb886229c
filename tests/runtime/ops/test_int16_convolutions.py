"""Where int16 convolutions differ from the int8 ones."""

import numpy as np
import pytest

from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from tests.runtime.ops.cases.linear import layer
from tests.runtime.ops.test_tflite_micro_refusals import real_runtime_agrees, warnings_of
from tests.support import assert_agrees, random_inputs, tflite_micro_outputs


@pytest.mark.parametrize("opcode", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_the_default_preset_follows_tflite_micro(opcode):
    rng = np.random.default_rng(0)
    for _ in range(6):
        model = layer(rng, opcode, np.int16, bias=np.int32 if opcode == "CONV_2D" else np.int64)
        inputs = random_inputs(rng, model, 50)
        assert_agrees(infer(compile_model(model), inputs), tflite_micro_outputs(model, inputs))


@pytest.mark.parametrize(
    ("opcode", "fields", "reason"),
    [
        ("DEPTHWISE_CONV_2D", {"bias": np.int32}, "to be int64"),
        ("CONV_2D", {"source": quantization(1e-4, 900)}, "zero point 0"),
    ],
)
def test_what_tflite_micro_gets_wrong_is_warned_of(opcode, fields, reason):
    rng = np.random.default_rng(1)
    model = layer(rng, opcode, np.int16, **fields)
    inputs = random_inputs(rng, model)
    assert reason in warnings_of(model, inputs)[0]
    assert not real_runtime_agrees(model, inputs)
