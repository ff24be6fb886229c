"""The LSTM on a published model, and the variants that it refuses."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.host.chunks import chunk_samples
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import UnsupportedError
from tests.runtime.ops.cases.lstm import lstm
from tests.support import assert_agrees, corpus, random_inputs, tflite_micro_outputs


def test_the_published_model_equals_tflite_micro_over_consecutive_calls():
    model = om.load(corpus("models/mnist_lstm_fp32.tflite"))
    x = np.random.default_rng(0).random((6, 1, 28, 28), np.float32)
    x[1] = x[0]
    actual = om.predict(model, x, runtime="tflite-micro")
    assert_agrees(actual, tflite_micro_outputs(model, [x])[0])
    assert not np.array_equal(actual[0], actual[1]), "the state must matter"


def test_the_states_outlast_a_chunk_of_samples():
    rng = np.random.default_rng(0)
    model = lstm(rng, (2, 1, 3), 4)
    program = compile_model(model)
    inputs = random_inputs(rng, model, chunk_samples(program) + 2)
    assert_agrees(infer(program, inputs)[0], tflite_micro_outputs(model, inputs)[0])


def test_each_weight_counts_as_one_mac_in_every_step_of_every_sequence():
    model = lstm(np.random.default_rng(0), (2, 5, 3), 7)
    weights = sum(t.size for t in model.tensors if t.is_constant and len(t.shape) == 2)
    assert compile_model(model).kernels[0].macs == 2 * 5 * weights


@pytest.mark.parametrize(
    ("reason", "arguments"),
    [
        ("CIFG", {"changes": dict.fromkeys((1, 5, 12))}),
        ("peephole", {"changes": dict.fromkeys((9, 10, 11), (4,))}),
        ("projection", {"changes": {16: (4, 4)}}),
        ("layer normalization", {"changes": dict.fromkeys(range(20, 24), (4,))}),
        ("activation RELU", {"fused_activation_function": "RELU"}),
        ("not a variable", {"changes": {19: (1, 4)}}),
    ],
)
def test_what_tflite_micro_lacks_is_refused(reason, arguments):
    model = lstm(np.random.default_rng(0), (1, 3, 2), 4, **arguments)
    with pytest.raises(UnsupportedError, match=reason):
        infer(compile_model(model), [np.ones((1, 1, 3, 2), np.float32)])
