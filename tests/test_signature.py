"""The record of a model's inputs, outputs and state."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.signature import signature


@pytest.fixture
def two_by_two():
    graph = GraphBuilder()
    a, b = graph.input((1, 3), name="a"), graph.input((1, 3), name="b")
    total = graph.add("ADD", [a, b], graph.tensor((1, 3)))
    weights = graph.constant(np.ones((5, 3), np.float32))
    scores = graph.add("FULLY_CONNECTED", [total, weights, None], graph.tensor((1, 5)))
    classes = graph.add("SOFTMAX", [scores], graph.tensor((1, 5), name="classes"), beta=1.0)
    return graph.build(classes, graph.add("LOGISTIC", [total], graph.tensor((1, 3), name="tags")))


def test_it_lists_every_input_and_output_in_the_files_order(two_by_two):
    ends = signature(compile_model(two_by_two))
    assert [tensor.name for tensor in (*ends.inputs, *ends.outputs)] == [
        "a",
        "b",
        "classes",
        "tags",
    ]
    assert [(head.ending, head.size) for head in ends.heads] == [("SOFTMAX", 5), ("LOGISTIC", 3)]
    assert (ends.input_bytes, ends.output_bytes, ends.main_head.classes) == (24, 32, 5)
    assert (ends.state, ends.variable_bytes) == ((), 0)


def test_it_lists_what_a_model_keeps_between_calls():
    graph = GraphBuilder()
    x = graph.input((1, 3))
    features, times = (graph.constant(np.ones((2, size), np.float32)) for size in (3, 4))
    memory = graph.tensor((1, 8), name="memory", is_variable=True)
    y = graph.add("SVDF", [x, features, times, None, memory], graph.tensor((1, 2)), rank=1)
    assert [tensor.name for tensor in signature(compile_model(graph.build(y))).state] == ["memory"]


def test_firmware_that_needs_one_input_and_output_says_how_many_there_are(two_by_two, tmp_path):
    with pytest.warns(om.DeviceWarning), pytest.raises(om.ToolkitError, match="2 inputs and 2 out"):
        om.export(
            two_by_two, tmp_path, om.TrainPlan({1: "all"}), om.TrainConfig(loss="mse"), force=True
        )
