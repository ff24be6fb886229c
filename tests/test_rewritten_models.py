"""What a rewritten or saved model keeps of its original, and what it must not keep or gain."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.support import assert_agrees, tflite_micro_outputs

MEMORY_PLAN = "OfflineMemoryAllocation"
LABELS = {"labels.txt": b"walk\nrun\n", "de.txt": b"gehen\nlaufen\n"}
REWRITES = {
    "dequantize": om.dequantize,
    "cut": lambda model: om.dequantize(model, start=2),
    "with_classes": lambda model: om.with_classes(model, 40),
    "prepare": lambda model: om.prepare(model, for_training=True).model,
}


def linear_int8(description, highest):
    """y = x, with an output that holds 0 to `highest`."""
    graph = GraphBuilder()
    x = graph.input((1, 1), np.int8, quantization(0.1))
    weights = graph.constant(np.ones((1, 1), np.int8), quantization(1))
    y = graph.tensor((1, 1), np.int8, quantization(highest / 255, -128))
    graph.add("FULLY_CONNECTED", [x, weights, None], y, fused_activation_function="NONE")
    return replace(graph.build(y), description=description)


@pytest.mark.filterwarnings("ignore:not mended.*RELU6")
@pytest.mark.parametrize(
    "description, highest, expected, restored",
    [
        ("MLIR Converted.", 4, [-2, 1, 9], []),
        ("", 6, [-2, 1, 9], []),
        ("TOCO Converted.", 4, [0, 1, 9], ["given back its RELU"]),
        ("TOCO Converted.", 6, [0, 1, 6], ["given back its RELU6"]),
    ],
)
def test_only_tocos_files_get_their_clamps_back(description, highest, expected, restored):
    model, x = linear_int8(description, highest), np.array([[-2], [1], [9]], np.float32)
    assert_agrees(om.predict(om.dequantize(model), x), expected)
    for target in ("c", "onert-micro"):
        ready = om.prepare(model, target, for_training=True)
        assert [text for text in ready.changes.change if "RELU" in text] == restored
        assert_agrees(om.predict(om.dequantize(ready.model), x), expected)
    report = om.check(model, om.TrainPlan({0: "all"}), om.TrainConfig(loss="mse"), target="c")
    assert sum("TOCO" in text for text in report.warnings) == len(restored)


def with_memory_plan(model):
    """The activations lie one behind the other."""
    sizes = [0 if t.is_constant else -(-t.size_bytes // 16) * 16 for t in model.tensors]
    offsets = np.where(sizes, np.cumsum(sizes) - sizes, -1)
    plan = np.array([0, 0, len(sizes), *offsets], "<i4").tobytes()
    return replace(model, metadata={MEMORY_PLAN: plan, "author": b"me"})


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_drops_the_offline_memory_plan(rewrite):
    model = REWRITES[rewrite](with_memory_plan(om.examples.watch_int8()))
    assert model.metadata == {"author": b"me"}


def test_tflite_micro_runs_the_twin_of_a_model_with_a_memory_plan():
    twin = om.dequantize(with_memory_plan(om.examples.watch_int8()))
    x = np.random.default_rng(0).normal(size=(2, *twin.tensors[twin.inputs[0]].shape))
    x = x.astype(np.float32)
    assert_agrees(om.predict(twin, x), tflite_micro_outputs(twin, [x])[0])


def test_a_memory_plan_that_is_still_true_stays():
    model = with_memory_plan(om.examples.watch().model)
    assert om.dequantize(model).metadata == model.metadata


def test_a_cut_drops_training_settings_whose_kernel_indexes_shift():
    model = replace(om.examples.watch_int8(), metadata={"CIRCLE_TRAINING": b"kernels"})
    assert om.dequantize(model).metadata and not om.dequantize(model, start=2).metadata


@pytest.fixture
def labelled(tmp_path):
    """As TensorFlow's metadata writer leaves a file."""
    om.save(om.examples.watch_int8(), path := tmp_path / "labelled.tflite")
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in LABELS.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("rewrite", [None, *REWRITES])
def test_saving_keeps_the_label_files(labelled, rewrite, tmp_path):
    model = om.load(labelled)
    om.save(REWRITES[rewrite](model) if rewrite else model, tmp_path / "saved.tflite")
    content = (tmp_path / "saved.tflite").read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == LABELS
    # Python forgives a directory whose offsets are off, and other readers do not.
    directory = int.from_bytes(content[-6:-2], "little")
    assert content[directory : directory + 4] == b"PK\1\2"


def test_saving_again_changes_nothing(labelled, tmp_path):
    om.save(om.load(labelled), tmp_path / "again.tflite")
    assert (tmp_path / "again.tflite").read_bytes() == labelled.read_bytes()


def test_a_model_opens_although_its_archive_is_cut_short(labelled):
    labelled.write_bytes(labelled.read_bytes()[:-30])
    assert len(om.load(labelled).operators) == len(om.examples.watch_int8().operators)


def test_firmware_has_no_label_files(labelled):
    sizes = (om.footprint(m).flash_bytes for m in (om.load(labelled), om.examples.watch_int8()))
    assert len(set(sizes)) == 1
