"""Files whose shapes cannot be worked out open and say so. Damaged ones are still refused."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.formats.circle_reader import parse_model
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.kernel import Unrunnable
from omtoolkit.runtime.program import compile_model
from tests.support import RECORDINGS

KERAS_FILE = RECORDINGS / "formats" / "dense_dynamic_batch.tflite"


def reloaded(model, folder):
    (folder / "model.circle").write_bytes(serialize_model(model))
    return om.load(folder / "model.circle")


def declared(*signature):
    """A tensor's fields as a converter writes them, with 1 for each open axis."""
    open_axes = tuple(axis for axis, length in enumerate(signature) if length == -1)
    return {"shape": tuple(map(abs, signature)), "open_axes": open_axes}


def as_converted():
    return parse_model(KERAS_FILE.read_bytes(), "model", om.Limits())


@pytest.fixture
def of_any_length(tmp_path):
    """The Keras file with its time axis open as well."""
    model = as_converted()
    entry = replace(model.tensors[model.inputs[0]], **declared(-1, -1, 4))
    return reloaded(model.with_tensors({entry.index: entry}), tmp_path)


def test_it_opens_with_the_kernels_that_do_not_fit_unrunnable(of_any_length):
    kernels = compile_model(of_any_length).kernels
    dense = [kernel for kernel in kernels if kernel.node.operator.opcode == "FULLY_CONNECTED"]
    assert [isinstance(kernel, Unrunnable) for kernel in dense] == [True, True, False]
    assert "a fixed length for axis 1" in dense[0].reason


@pytest.mark.parametrize("target", ["onert-micro", "any"])
@pytest.mark.parametrize("plan", [None, om.TrainPlan.last(2)])
def test_the_first_reason_says_how_to_convert(of_any_length, target, plan):
    report = om.check(of_any_length, plan, target=target)
    assert report.verdict == "unsupported"
    assert report.reasons[0].startswith("convert the model again with a fixed length for axis 1")
    assert "batch_size" not in report.reasons[0]


def test_running_and_training_say_the_same_also_after_saving(of_any_length, tmp_path):
    model, x = reloaded(of_any_length, tmp_path), np.zeros((2, 1, 4), np.float32)
    for use in (
        lambda: om.predict(model, x),
        lambda: om.train(model, (x, [0, 1]), om.TrainPlan.last(2)),
    ):
        with pytest.raises(om.ToolkitError) as caught:
            use()
        assert str(caught.value) == om.check(model).reasons[0]


def test_preparing_leaves_it_to_the_converter(of_any_length):
    with pytest.warns(om.DeviceWarning, match="a fixed length"):
        ready = om.prepare(of_any_length)
    assert ready.largest_difference is None and ready.changes.empty


@pytest.mark.parametrize(
    ("kernel_index", "slot", "shape"),
    [(8, 1, (2, 4, 4)), (27, 1, (40, 3)), (27, 0, (1, 20))],
    ids=["weights beside a placeholder", "weights of a sound kernel", "a fixed axis"],
)
def test_damage_in_such_a_file_is_refused(kernel_index, slot, shape, tmp_path):
    model = as_converted()
    tensor = model.tensors[model.operators[kernel_index].inputs[slot]]
    damaged = replace(tensor, shape=shape, open_axes=())
    with pytest.raises(om.ToolkitError, match=rf"kernel {kernel_index} \(FULLY_CONNECTED\)"):
        reloaded(model.with_tensors({tensor.index: damaged}), tmp_path)


def test_a_reshape_that_folds_time_into_the_open_batch(tmp_path):
    def folded(**output):
        graph = GraphBuilder()
        inputs = [graph.input(**declared(-1, 50, 4)), graph.constant(np.int32([-1, 4]))]
        return reloaded(graph.build(graph.add("RESHAPE", inputs, graph.tensor(**output))), tmp_path)

    fixed = folded(**declared(-1, 4))
    assert fixed.tensors[fixed.outputs[0]].shape == (50, 4)
    with pytest.raises(om.ToolkitError, match="cannot make"):
        folded(shape=(1, 4))


def test_a_conv_on_an_image_of_open_size(tmp_path):
    def conv(stride):
        graph = GraphBuilder()
        weights = graph.constant(np.ones((2, 5, 3, 1), np.float32))
        inputs, y = (
            [graph.input(**declared(-1, -1, -1, 1)), weights],
            graph.tensor(**declared(-1, -1, -1, 2)),
        )
        graph.add("CONV_2D", inputs, y, padding="VALID", stride_h=stride, stride_w=1)
        return reloaded(graph.build(y), tmp_path)

    assert "fixed length" in om.check(conv(1)).reasons[0]
    with pytest.raises(om.ToolkitError, match="stride_h is 0"):
        conv(0)
