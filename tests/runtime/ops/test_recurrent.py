"""State across calls, and what training a GRU costs on the device."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.chunks import chunk_samples
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.model import ABSENT
from omtoolkit.runtime.program import compile_model
from tests.runtime.ops.cases.recurrent import add_gru, gru_constants, svdf
from tests.support import assert_agrees, corpus, random_inputs, random_values, tflite_micro_outputs


def test_int8_svdf_which_the_device_lacks_remembers_by_default():
    rng = np.random.default_rng(1)
    model = svdf(rng, np.int8, np.int8, memory=4)
    inputs = random_inputs(rng, model, 5)
    assert_agrees(infer(compile_model(model), inputs), tflite_micro_outputs(model, inputs))


def test_under_onert_micro_every_svdf_call_is_a_first_call():
    rng = np.random.default_rng(1)
    model = svdf(rng, np.float32, np.float32, memory=4)
    (x,) = random_inputs(rng, model, 5)
    first_calls = [tflite_micro_outputs(model, [sample[None]])[0][0] for sample in x]
    assert_agrees(infer(compile_model(model), [x])[0], first_calls)
    assert om.check(model).findings


def test_an_svdf_without_a_bias_has_a_bias_of_zero():
    """TFLite Micro crashes without one."""
    rng = np.random.default_rng(5)
    model = svdf(rng, np.float32, np.float32, memory=3)
    (graph,), (kernel,) = model.graphs, model.operators
    bias = kernel.inputs[3]
    zeroed = model.with_constants({bias: np.zeros_like(model.tensors[bias].data)})
    kernel = replace(kernel, inputs=(*kernel.inputs[:3], ABSENT, kernel.inputs[4]))
    without = replace(model, graphs=(replace(graph, operators=(kernel,)),))
    inputs = random_inputs(rng, model, 5)
    expected = tflite_micro_outputs(zeroed, inputs)
    assert_agrees(infer(compile_model(without, "tflite-micro"), inputs), expected)


def test_svdf_forms_its_multiplier_in_double():
    """Each bias cancels its filter's int16 feature, so that one lost step shows in the output."""
    rng, filters = np.random.default_rng(6), 20_000
    source, weight, state = (quantization(scale) for scale in (0.0371, 0.0613, 0.00293))
    weights, x = random_values(rng, (filters, 16), np.int8), random_values(rng, (1, 1, 16), np.int8)
    features = weights @ x.ravel().astype(float) * (0.0371 * 0.0613 / 0.00293)
    graph = GraphBuilder()
    inputs = [
        graph.input((1, 16), np.int8, source),
        graph.constant(weights, weight),
        graph.constant(np.ones((filters, 1), np.int16), quantization(1)),
        graph.constant(-features.astype(np.int32), state),
        graph.tensor((1, filters), np.int16, state, is_variable=True),
    ]
    model = graph.build(
        graph.add("SVDF", inputs, graph.tensor((1, filters), np.int8, state), rank=1)
    )
    assert_agrees(
        infer(compile_model(model, "tflite-micro"), [x]), tflite_micro_outputs(model, [x])
    )


def test_svdf_memory_lasts_across_chunks():
    rng = np.random.default_rng(2)
    model = svdf(rng, np.int8, np.int16, memory=6)
    program = compile_model(model, "tflite-micro")
    inputs = random_inputs(rng, model, chunk_samples(program) + 9)
    assert_agrees(infer(program, inputs)[0], tflite_micro_outputs(model, inputs)[0])


def test_the_keyword_model_follows_tflite_micro_from_call_to_call():
    model = om.load(corpus("models/keyword_svdf_int8.tflite"))
    # Noise saturates every layer of it, so the random cases are the sharper test.
    filtered = [op.outputs[0] for op in model.operators if op.opcode == "SVDF"]
    model = replace(model, graphs=(replace(model.graphs[0], outputs=(*model.outputs, *filtered)),))
    inputs = random_inputs(np.random.default_rng(3), model, 100)
    outputs = infer(compile_model(model, "tflite-micro"), inputs)
    for actual, expected in zip(outputs, tflite_micro_outputs(model, inputs), strict=True):
        assert_agrees(actual, expected)


def gru_classifier():
    rng, graph = np.random.default_rng(4), GraphBuilder()
    state = add_gru(graph, graph.input((4, 1, 3)), gru_constants(rng, 3, 5))
    bounds = map(graph.constant, np.int32([[-1, 0, 0], [0, 1, 5], [1, 1, 1]]))
    last = graph.add("STRIDED_SLICE", [state, *bounds], graph.tensor((1, 5)), shrink_axis_mask=1)
    dense = [graph.constant(np.ones(shape, np.float32)) for shape in ((2, 5), 2)]
    return graph.build(graph.add("FULLY_CONNECTED", [last, *dense], graph.tensor((1, 2))))


@pytest.mark.parametrize(
    ("plan", "recorded_bytes", "verdict"),
    [
        (om.TrainPlan.last(1), 548, None),
        (om.TrainPlan.last(2), 548, "unverified"),
        (om.TrainPlan.last(3), 1596, "wrong_update"),
        (om.TrainPlan({0: "all"}), 1548, "wrong_update"),
        (om.TrainPlan({2: "all"}), 1268, None),
    ],
    ids=str,
)
def test_gru_training_peaks_and_verdicts(plan, recorded_bytes, verdict):
    one_sample = om.TrainConfig(optimizer="sgd", batch_size=1)
    assert om.memory(gru_classifier(), plan, one_sample).peak_bytes == recorded_bytes
    assert om.check(gru_classifier(), plan).verdict == (verdict or "ok")


def test_the_device_crashes_at_a_gru_whose_weights_are_not_trained():
    assert om.check(gru_classifier(), om.TrainPlan({0: "only_bias"})).verdict == "unsupported"
