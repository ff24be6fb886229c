"""Published models against TFLite Micro, LiteRT and the device's recordings."""

import json

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.formats.train_info import parse_train_info, serialize_train_info
from tests.support import CORPUS, assert_agrees, corpus, needs, random_inputs, tflite_micro_calls

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")

FILES = sorted(
    path.name for path in (CORPUS / "models").glob("*") if path.suffix in (".circle", ".tflite")
) or ["absent"]
RECORDED = [
    *("ad01_fp32", "ad01_int8", "hello_world_int8", "kws_int8", "micro_speech_int8"),
    *("person_detect_int8", "resnet8_fp32", "resnet8_int8", "speech_recognition_fp32", "vww_int8"),
]


def published(name):
    return om.load(corpus(f"models/{name}" if "." in name else f"models/{name}.tflite"))


@pytest.mark.parametrize("name", FILES)
def test_it_opens_and_survives_saving(name, tmp_path):
    model = published(name)
    assert len(om.tables.kernels(model)) == len(model.operators)
    assert om.memory(model).peak_bytes > 0
    om.save(model, tmp_path / "a.circle")
    om.save(om.load(tmp_path / "a.circle"), tmp_path / "b.tflite")
    again = om.load(tmp_path / "b.tflite")
    assert again.metadata == model.metadata
    assert [s.signatureKey for s in again.signatures] == [s.signatureKey for s in model.signatures]
    for ours, theirs in zip(again.graphs, model.graphs, strict=True):
        assert [(t.name, t.buffer, t.quantization) for t in ours.tensors] == [
            (t.name, t.buffer, t.quantization) for t in theirs.tensors
        ]
        assert [(op.name, op.options) for op in ours.operators] == [
            (op.name, op.options) for op in theirs.operators
        ]


@pytest.mark.parametrize("name", RECORDED)
def test_its_peak_and_every_tensor_match(name):
    model = published(name)
    rows = map(json.loads, corpus("models/inference.jsonl").read_text().splitlines())
    recorded = next(row for row in rows if row["model"] == model.name)
    assert om.memory(model).peak_bytes == recorded["peak_bytes"]
    inputs = random_inputs(np.random.default_rng(0), model, 4)
    ours = om.Interpreter(model, *inputs, runtime="tflite-micro")
    ours.run()
    for sample, theirs in enumerate(tflite_micro_calls(model, inputs, keep_tensors=True)):
        for index in model.graphs[0].producers:
            assert_agrees(ours.tensor(index)[sample], theirs.GetTensor(index, 0)["tensor_data"])


def test_by_default_outputs_equal_the_devices():
    recorded = np.load(corpus("models/device_outputs.npz"))
    differs_from_tflite_micro = False
    for name in {key.split("/")[0] for key in recorded}:
        model, x, expected = published(name), recorded[f"{name}/input"], recorded[f"{name}/output"]
        assert_agrees(om.predict(model, x), expected)
        other = om.predict(model, x, runtime="tflite-micro")
        differs_from_tflite_micro |= not np.array_equal(other.ravel(), expected.ravel())
    assert differs_from_tflite_micro


@pytest.mark.parametrize("name", ["person_detect_int8", "resnet8_fp32", "hello_world_int8"])
def test_litert_runs_what_we_save(name, tmp_path):
    model = published(name)
    om.save(model, tmp_path / "saved.tflite")
    litert = needs("ai_edge_litert.interpreter")
    peer = litert.Interpreter(
        str(tmp_path / "saved.tflite"),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
    )
    peer.allocate_tensors()
    ((x,),) = random_inputs(np.random.default_rng(1), model, 1)
    peer.set_tensor(model.inputs[0], x)
    peer.invoke()
    assert_agrees(peer.get_tensor(model.outputs[0]), om.predict(model, x, runtime="tflite-micro"))


def test_check_lists_every_kernel_that_the_device_gets_wrong(tmp_path):
    old = published("ad01_int8")
    assert [finding.kernel_index for finding in om.check(old).findings] == list(range(10))
    assert "as ADD" in om.check(old).reasons[0]
    om.save(old, tmp_path / "mended.circle")
    assert om.check(om.load(tmp_path / "mended.circle")).verdict == "ok"
    hybrid = published("kws_hybrid")
    flagged = {item.kernel_index for item in om.check(hybrid).findings if "hybrid" in item.reason}
    assert (
        flagged
        == {
            op.index
            for op in hybrid.operators
            if "CONV" in op.opcode and hybrid.tensors[op.inputs[1]].type_name == "int8"
        }
        != set()
    )
    for name in ("mnist_lstm_fp32", "person_detect_vela", "while_loop.circle"):
        report = om.check(published(name))
        assert report.verdict == "unsupported"
        assert report.findings[0].kernel_index == 0
        assert "lacks this operator" in report.reasons[0]


def test_training_metadata_is_read():
    model = published("with_train_info.circle")
    info = om.train_info(model)
    assert (info.optimizer, info.learning_rate) == ("sgd", 0.001)
    assert (info.loss, info.from_logits) == ("sparse_cross_entropy", True)
    assert (info.batch_size, info.epochs) == (64, 2)
    ours = parse_train_info(serialize_train_info(info))
    assert ours == info


def test_litert_is_one_step_off_on_ad01_and_tflite_micro_is_not():
    needs("ai_edge_litert"), needs("tflite_micro")
    model = published("ad01_int8")
    (x,) = random_inputs(np.random.default_rng(2), model, 16)
    found = om.compare(model, x, "litert")
    assert found.first_divergence == 0
    assert found.table["own_max_error"].max() == 1
    assert "single rounding" in found.causes
    assert om.compare(model, x, "tflite-micro").table["mismatches"].sum() == 0


def test_the_float_twin_agrees_with_the_published_one():
    quantized, real = published("resnet8_int8"), published("resnet8_fp32")
    twin = om.dequantize(quantized)
    for ours, theirs in zip(twin.operators, real.operators, strict=True):
        assert ours.options.get("fused_activation_function") == theirs.options.get(
            "fused_activation_function"
        )
    x = np.random.default_rng(3).uniform(0, 255, (4, 32, 32, 3))
    assert om.compare(quantized, x, twin).table["cosine"].min() > 0.99
