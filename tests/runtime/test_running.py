"""predict, params and the interpreter."""

import dataclasses

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import GraphBuilder, quantization
from scripts.networks import Network
from tests.runtime.ops.cases.recurrent import svdf
from tests.support import assert_agrees, random_inputs, tflite_micro_outputs


def test_one_sample_keeps_the_tensors_shape_and_many_replace_its_leading_one(watch):
    x = watch.test[0]
    many = om.predict(watch.model, x)
    assert many.shape == (512, 7)
    assert_agrees(many[:4], tflite_micro_outputs(watch.model, [x[:4, None]])[0])
    for one in (x[:1], x[0], x[0].ravel(), x[:1].astype(float).tolist()):
        np.testing.assert_allclose(om.predict(watch.model, one), many[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((1, 50, 6, 1)), "om.quantize_input"),
        (np.full((1, 50, 6, 1), 200), "do not fit int8"),
        (np.zeros((2, 6, 50), np.int8), "each sample should be 50x6x1"),
        (np.zeros((0, 50, 6, 1), np.int8), "no samples"),
        ("x.npy", "expected numbers"),
    ],
)
def test_an_input_is_never_cast_or_reshaped_in_silence(int8_model, x, message):
    with pytest.raises(om.ToolkitError, match=message):
        om.predict(int8_model, x)


def test_constants_and_models_are_immutable(watch):
    assert watch.model.tensors[0].data is None
    with pytest.raises(ValueError, match="read-only"):
        watch.model.tensors[1].data[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        watch.model.name = "other"


def test_conv_params_by_hand():
    graph = GraphBuilder()
    inputs = [
        graph.input((1, 6, 7, 1), np.int8, quantization(0.5, -3)),
        graph.constant(np.ones((2, 3, 2, 1), np.int8), quantization([0.25, 0.375])),
    ]
    output = graph.tensor((1, 3, 7, 2), np.int8, quantization(0.25, 10))
    options = {"stride_h": 2, "stride_w": 1, "dilation_w_factor": 3, "padding": "SAME"}
    model = graph.build(
        graph.add("CONV_2D", inputs, output, fused_activation_function="RELU6", **options)
    )
    assert dataclasses.asdict(om.params(model, 0)) == {
        "padding_type": "same",
        "padding_values": {"width": 1, "height": 0, "width_offset": 1, "height_offset": 1},
        **{"stride_width": 1, "stride_height": 2},
        **{"dilation_width_factor": 3, "dilation_height_factor": 1, "depth_multiplier": None},
        **{"input_offset": 3, "weights_offset": 0, "output_offset": 10},
        **{"output_multiplier": None, "output_shift": None},
        **{"per_channel_output_multiplier": (2**30, 3 * 2**29), "per_channel_output_shift": (0, 0)},
        **{"quantized_activation_min": 10, "quantized_activation_max": 34},
        **{"float_activation_min": None, "float_activation_max": None},
    }
    assert om.tables.channels(model, 0)["real_multiplier"].tolist() == [0.5, 0.75]
    with pytest.warns(om.DeviceWarning, match="kernel 0 .*height's dilation"):
        om.predict(model, np.zeros((1, 6, 7, 1), np.int8))


def test_pool_params(watch):
    params = om.params(watch.model, 1)
    assert isinstance(params, om.Pool2DParams)
    assert (params.filter_h, params.filter_w, params.stride_h, params.pad_h) == (2, 2, 2, 0)
    assert params.quantized_activation_min is None
    with pytest.raises(om.ToolkitError, match="from 0 to 8"):
        om.params(watch.model, 9)


def test_the_one_pass_requantization_equals_the_plain_one():
    rng, arithmetic = np.random.default_rng(0), quant.Arithmetic()
    shifts = np.arange(-31, 9)
    sums = rng.integers(-(2**31), 2**31, (4000, 40)) >> rng.integers(0, 31, (4000, 40))
    multipliers, bias = rng.integers(2**30, 2**31, 40), rng.integers(-99, 99, 40)
    multipliers[::2] = 2**30  # Exact halves, where the rounding rules show.
    terms = (multipliers, shifts, 5, (-(2**15), 2**15 - 1), np.dtype(np.int16))
    assert_agrees(
        arithmetic.requantize(sums, *terms, bias), arithmetic.requantize(sums + bias, *terms)
    )


def test_the_float_twin_and_the_helpers(watch, int8_model, int8_input):
    real = om.predict(om.dequantize(int8_model), watch.test[0][:64])
    stored = om.dequantize_output(int8_model, om.predict(int8_model, int8_input))
    assert np.abs(real - stored).mean() < 0.01
    assert np.mean(stored.argmax(axis=1) == watch.test[1][:64].argmax(axis=1)) > 0.9


def test_stepping_follows_the_devices_heap(watch):
    x = watch.test[0][:1].copy()
    expected = om.predict(watch.model, x)
    run = om.Interpreter(watch.model, x)
    x[...] = 0
    assert (run.kernel_index, list(run.storage), run.is_train_mode) == (0, [0], False)
    with pytest.raises(om.ToolkitError, match="not been computed"):
        run.tensor(3)
    run.step()
    assert (run.kernel_index, list(run.storage)) == (1, [3])
    first = run.tensor(3)
    np.testing.assert_array_equal(run.run(), expected)
    assert list(run.storage) == list(watch.model.outputs)
    np.testing.assert_array_equal(run.tensor(3), first)
    run.seek(0)
    with pytest.raises(om.ToolkitError, match="not been computed"):
        run.tensor(3)


def test_an_overwritten_tensor_is_never_stale(int8_model, int8_input):
    run = om.Interpreter(int8_model, int8_input[:1])
    run.seek(4)
    overwritten = int8_model.operators[4].inputs[0]
    before = run.tensor(overwritten).copy()
    run.step()
    assert overwritten not in run.storage
    np.testing.assert_array_equal(run.tensor(overwritten), before)


def test_a_model_runs_up_to_an_unknown_operator():
    graph = GraphBuilder()
    middle = graph.add("NEG", [graph.input((1, 2))], graph.tensor((1, 2)))
    run = om.Interpreter(
        graph.build(graph.add("MATRIX_DIAG", [middle], graph.tensor((1, 2)))), [1, 2]
    )
    with pytest.raises(om.ToolkitError, match=r"kernel 1 \(MATRIX_DIAG\)"):
        run.run()
    assert (run.kernel_index, run.tensor(middle).tolist()) == (1, [[-1, -2]])


def test_state_lasts_from_feed_to_feed_until_a_reset():
    rng = np.random.default_rng(1)
    model = svdf(rng, np.float32, np.float32, memory=4)
    (x,) = random_inputs(rng, model, 2)
    run = om.Interpreter(model, x[0], runtime="tflite-micro")
    run.run()
    run.feed(x[1])
    assert_agrees(run.run(), tflite_micro_outputs(model, [x])[0][1])
    run.reset()
    assert_agrees(run.run(), tflite_micro_outputs(model, [x[1:]])[0][0])


@pytest.mark.parametrize("rank", ["all", "only_bias", "up_half", "lower_half"])
@pytest.mark.parametrize(
    ("loss", "from_logits"),
    [
        *((name, False) for name in ("mse", "mae", "cross_entropy", "sparse_cross_entropy")),
        *(("binary_cross_entropy", False), ("cross_entropy", True), ("binary_cross_entropy", True)),
    ],
)
def test_gradients_through_a_residual_network_equal_finite_differences(rank, loss, from_logits):
    rng = np.random.default_rng(5)
    network = Network(5, 4, 2).conv(5, (2, 2), activation="NONE")
    shortcut = network.tip
    network.depthwise((3, 3)).add(shortcut).pool(2, 1, "AVERAGE_POOL_2D")
    model = network.dense(3, "NONE").build() if from_logits else network.classify(3)
    x, labels = rng.normal(size=(2, 5, 4, 2)), [2, 0]
    config = om.TrainConfig(loss=loss, from_logits=from_logits)

    def run(subject):
        plan = om.TrainPlan({0: rank})
        interpreter = om.Interpreter(subject, x, target=labels, plan=plan, config=config)
        interpreter.run()
        return interpreter

    index = 2 if rank == "only_bias" else 1
    values, gradient = model.tensors[index].data, run(model).gradient(index)
    rows = {"up_half": [0, 1], "lower_half": [2, 3]}.get(rank, range(5))
    assert np.flatnonzero(gradient.reshape(5, -1).any(axis=1)).tolist() == list(rows)
    direction = gradient / np.linalg.norm(gradient)
    above, below = (
        run(model.with_constants({index: values + h * direction})).loss for h in (1e-3, -1e-3)
    )
    assert len(x) * (above - below) / 2e-3 == pytest.approx(np.linalg.norm(gradient), rel=0.01)
