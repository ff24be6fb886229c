"""Models whose files hold only the weights that are not zero."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import as_saved
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.program import compile_model
from tests.support import RECORDINGS, assert_agrees, needs
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

NAMES = ["pruned_dense", "pruned_f32", "pruned_f16", "pruned_int8"]
pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")


def path_of(name):
    return RECORDINGS / "pruned" / f"{name}.tflite"


def layers_of(program):
    return [n for n, kernel in enumerate(program.kernels) if kernel.trainable]


def samples_for(model):
    return random_samples(model.tensors[model.inputs[0]], 4)[:, 0]


def litert(path, samples):
    """Without XNNPACK, which refuses or misreads some sparse layers."""
    runtime = needs("ai_edge_litert.interpreter")
    plain = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    reference = runtime.Interpreter(str(path), experimental_op_resolver_type=plain)
    reference.allocate_tensors()
    (entry,), (result,) = reference.get_input_details(), reference.get_output_details()
    for sample in samples:
        reference.set_tensor(entry["index"], sample[None])
        reference.invoke()
        yield reference.get_tensor(result["index"])[0]


def assert_as_litert(path, model):
    x, last = samples_for(model), model.tensors[model.operators[-1].inputs[0]]
    step = last.scale if last.quantization else 0  # LiteRT's fast int8 kernels round otherwise.
    actual = om.predict(model, x, runtime="tflite-micro")
    np.testing.assert_allclose(actual, [*litert(path, x)], atol=1e-4 + step)


def test_float16_weights_are_those_of_the_float32_file_rounded():
    """LiteRT misreads this file, where a DEQUANTIZE takes sparse weights without a DENSIFY."""
    half, whole = (
        [known_values(program)[program.kernels[n].node.input(1).index] for n in layers_of(program)]
        for program in (compile_model(om.load(path_of(n))) for n in ("pruned_f16", "pruned_f32"))
    )
    assert len(half) == 4
    for ours, theirs in zip(half, whole, strict=True):
        np.testing.assert_array_equal(ours, theirs.astype(np.float16))


@pytest.mark.parametrize("name", ["pruned_dense", "pruned_f32", "pruned_int8"])
def test_it_runs_as_in_litert_and_is_saved_as_it_was(tmp_path, name):
    model = om.load(path_of(name))
    assert_as_litert(path_of(name), model)
    om.save(model, tmp_path / "again.tflite")
    assert_as_litert(tmp_path / "again.tflite", model)
    sparse = [t.index for t in om.load(tmp_path / "again.tflite").tensors if t.is_sparse]
    assert sparse and sparse == [t.index for t in model.tensors if t.is_sparse]


@pytest.mark.parametrize("name", ["pruned_dense", "pruned_f32"])
def test_onert_micro_needs_it_prepared(name):
    model = om.load(path_of(name))
    report = om.check(model)
    assert report.verdict == "unsupported"
    assert len(report.reasons) == sum(tensor.is_sparse for tensor in model.tensors)
    assert all("om.prepare" in reason for reason in report.reasons)
    ready = om.prepare(model).model
    assert om.check(ready).verdict == "ok"
    assert_as_litert(path_of(name), ready)


def training_case(folder, name):
    model = om.load(path_of(name))
    plan = om.TrainPlan(dict.fromkeys(layers_of(compile_model(model)), "all"))
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.01, batch_size=2, epochs=1)
    return Firmware(folder, model, plan, config), model


@pytest.mark.parametrize("name", NAMES)
def test_its_layers_train_in_c_and_give_a_valid_file(built_together, tmp_path, name):
    firmware, model = built_together(training_case)
    x = samples_for(model)
    run = assert_trains_as_the_toolkit(firmware, (x, np.ones_like(om.predict(model, x))))
    om.save(run.model, tmp_path / "trained.tflite")
    assert_agrees([*litert(tmp_path / "trained.tflite", x)], om.predict(run.model, x))


@pytest.mark.parametrize("damage", ["order", "values", "size", "index"])
def test_a_damaged_layout_still_opens_and_is_refused(damage):
    model = om.load(path_of("pruned_dense"))
    (tensor,) = (tensor for tensor in model.tensors if tensor.is_sparse)
    layout, packed = tensor.sparse.layout, tensor.sparse.packed
    if damage == "order":
        layout.traversalOrder = [0, 0]
    elif damage == "size":
        layout.dimMetadata[0].denseSize = 2**30
    elif damage == "index":
        layout.dimMetadata[1].arrayIndices.values = layout.dimMetadata[1].arrayIndices.values + 99
    form = tensor.sparse._replace(packed=packed[:-4] if damage == "values" else packed)
    damaged = as_saved(model.with_tensors({tensor.index: replace(tensor, sparse=form)}))
    assert damaged.tensors[tensor.index].type_name == "packed float32"
    assert om.check(damaged, target="c").verdict == "unsupported"
