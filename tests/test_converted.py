"""Keras's default conversions: they run, they can be prepared, and they get a plan."""

import numpy as np
import pytest

import omtoolkit as om
from tests.converted import NAMES, as_input, converted, model_path, samples
from tests.runtime.device_runs import recorded
from tests.support import assert_agrees, needs, tflite_micro_outputs

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
ON_DEVICE = recorded("prepared.npz")
QUICK = om.TrainConfig(learning_rate=0.01, batch_size=8, epochs=2)


def litert_outputs(path, x):
    interpreter = needs("ai_edge_litert.interpreter").Interpreter(str(path))
    interpreter.allocate_tensors()
    outputs = []
    for sample in x:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.stack(outputs)


@pytest.mark.parametrize("name", NAMES)
def test_it_runs_as_in_googles_runtimes(name):
    model = converted(name)
    x = as_input(model, samples(name, "test", 24)[0])
    ours = om.predict(model, x, runtime="tflite-micro")
    if name.endswith("int8"):
        assert_agrees(ours, tflite_micro_outputs(model, [x])[0])
    else:
        # LiteRT rounds a hybrid layer's input to int8 too, which the devices do not.
        assert_agrees(ours, litert_outputs(model_path(name), x), 0.05 if "dyn" in name else 1e-4)


@pytest.mark.parametrize("name", [name for name in NAMES if "lstm" not in name])
def test_once_prepared_the_device_runs_it_as_the_original(name):
    model, (x, _) = converted(name), samples(name, "test")
    ready = om.prepare(model, data=x)
    assert ready.verdict == om.check(ready.model).verdict == "ok" and not ready.problems
    stored = as_input(model, x)
    before, after = (
        om.predict(model, stored, runtime="tflite-micro"),
        om.predict(ready.model, stored),
    )
    if name.endswith("int8"):
        same = np.mean(before.argmax(axis=1) == after.argmax(axis=1))
        assert same >= 0.98 and ("binary" in name or ready.same_top_class == same)
        before, after = (om.dequantize_output(model, y) for y in (before, after))
    else:
        assert_agrees(after, before)
    assert ready.largest_difference == pytest.approx(np.abs(after - before).max(), abs=1e-6)
    assert_agrees(om.predict(ready.model, stored[:4]), ON_DEVICE[name]["output0"])
    assert om.memory(ready.model).peak_bytes == ON_DEVICE[name]["peak_bytes"]
    assert om.prepare(ready.model).changes.empty


@pytest.mark.parametrize("name", ["har_f16", "har_int8", "gru_f16"])
def test_litert_opens_a_prepared_model_by_its_signature(name, tmp_path):
    ready = om.prepare(converted(name), for_training=True).model
    om.save(ready, tmp_path / "ready.tflite")
    x = as_input(ready, samples(name, "test", 1)[0])[0]
    module = needs("ai_edge_litert.interpreter")
    runner = module.Interpreter(str(tmp_path / "ready.tflite")).get_signature_runner()
    (output,) = runner(**dict.fromkeys(runner.get_input_details(), x)).values()
    assert_agrees(output, om.predict(ready, x), 0.05 if "int8" in name else 1e-4)


def test_what_cannot_be_mended_is_said_with_the_way_out():
    with pytest.warns(om.DeviceWarning, match="not mended: .*WHILE.*target='c' runs it"):
        ready = om.prepare(converted("lstm_f16"))
    assert ready.verdict == "unsupported" and "not mended: kernel 1 (WHILE)" in repr(ready)
    with pytest.warns(om.DeviceWarning, match="3 subgraphs.*target='c' trains it"):
        assert om.prepare(converted("gru_f32"), for_training=True).trainable_kernels == ()


@pytest.mark.parametrize("name", NAMES)
def test_generated_c_gets_a_plan_that_beats_the_untrained_model(name):
    model = converted(name)
    assert om.prepare(model, "c").changes.empty
    task = (samples(name, "train", 48), samples(name, "test", 48))
    loss = "mse" if "ae" in name else "binary_cross_entropy" if "bin" in name else "cross_entropy"
    config = om.TrainConfig(loss=loss, learning_rate=0.003, batch_size=8, epochs=2)
    result = om.sweep(model, *task, config, target="c", search="last", metric=loss)
    assert result.best.score < result.untrained[loss]
    assert om.check(model, result.best.plan, config, target="c").verdict == "ok"


@pytest.mark.parametrize(
    ("name", "trained"),
    [("har_int8", ["FULLY_CONNECTED"] * 2), ("cnn_int8", ["CONV_2D", *["FULLY_CONNECTED"] * 2])],
)
def test_an_int8_model_gets_as_deep_a_float_tail_as_onert_micro_trains(name, trained):
    ready = om.prepare(converted(name), for_training=True)
    layers = [op for op in ready.model.operators if op.opcode in ("CONV_2D", "FULLY_CONNECTED")]
    types = {op.index: ready.model.tensors[op.inputs[1]].type_name for op in layers}
    assert [ready.model.operators[index].opcode for index in ready.trainable_kernels] == trained
    assert types == {i: "float32" if i in ready.trainable_kernels else "int8" for i in types}
    assert "int8" in types.values()
    result = om.sweep(ready.model, samples(name, "train", 128), samples(name, "test", 128), QUICK)
    assert result.best.verdict == "ok" and result.best.score < result.untrained["cross_entropy"]


def test_a_cut_by_hand_keeps_the_front_and_is_told_of_its_int8_input():
    model = converted("har_int8")
    cut = om.dequantize(model, start=10)
    assert [op.opcode for op in cut.operators[9:12]] == ["MEAN", "DEQUANTIZE", "FULLY_CONNECTED"]
    assert [cut.tensors[op.outputs[0]].type_name for op in cut.operators] == [
        *["int8"] * 10,
        *["float32"] * 4,
    ]
    x = as_input(model, samples("har", "test", 32)[0])
    assert_agrees(om.predict(cut, x), om.dequantize_output(model, om.predict(model, x)), 0.05)
    report = om.check(cut, om.TrainPlan({12: "all"}))
    assert report.verdict == "unsafe" and "gives the model a float32 input" in report.reasons[0]
    assert om.prepare(cut, for_training=True).trainable_kernels == (8, 9)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("plan", [None, om.TrainPlan.last(0)], ids=str)
def test_every_reason_has_a_remedy(name, plan):
    for finding in om.check(converted(name), plan).findings:
        assert finding.reason.endswith(finding.remedy)
        assert "om.prepare" in finding.remedy or "target='c'" in finding.remedy


def test_a_float_model_with_flatten_is_sent_to_prepare():
    model, plan = converted("cnn_f32"), om.TrainPlan({2: "all"})
    reasons = om.check(model, plan).reasons
    assert "for_training=True) folds" in reasons[0]
    assert not any("only float32" in reason for reason in reasons)
    assert om.check(om.prepare(model, for_training=True).model, plan).verdict == "ok"
