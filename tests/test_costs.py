"""Weights and MACs, against counts worked out by hand."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.program import compile_model
from tests.runtime.ops.cases.linear import layer
from tests.support import corpus


def counts(model, opcode):
    rows = om.tables.kernels(model).query("operator == @opcode")[["weights", "macs"]]
    return [None if value is pd.NA else value for value in rows.iloc[0]]


def loop(start=2, step=3, limit=12, opcode="FULLY_CONNECTED"):
    """Applies the 4x4 weights that it is handed while a counter climbs. None makes an input."""

    def begin():
        graph = GraphBuilder()
        scalars = [graph.input((1,), np.int32) for _ in range(2)]
        return graph, *scalars, graph.input((1, 4)), graph.input((4, 4))

    condition, counter, *_ = begin()
    goes_on = condition.tensor((1,), bool)
    condition.add("LESS", [counter, condition.constant(np.int32([limit]))], goes_on)
    body, counter, stride, x, weights = begin()
    raised = body.add("ADD", [counter, stride], body.tensor((1,), np.int32))
    y = body.add(opcode, [x, weights], body.tensor((1, 4)))
    graph = GraphBuilder()
    inputs = [
        graph.input((1,), np.int32) if value is None else graph.constant(np.int32([value]))
        for value in (start, step)
    ]
    inputs += [graph.input((1, 4)), graph.constant(np.eye(4, dtype=np.float32))]
    outputs = [graph.tensor(graph.tensors[i].shape, graph.tensors[i].dtype) for i in inputs]
    graph.add("WHILE", inputs, *outputs, cond_subgraph_index=1, body_subgraph_index=2)
    parts = [condition.graph(goes_on), body.graph(raised, stride, y, weights)]
    return replace(graph.build(outputs[2], subgraphs=parts), limits=om.Limits(while_iterations=50))


@pytest.mark.parametrize(
    ("fields", "iterations"),
    [
        ({}, 4),
        ({"start": 12}, 0),
        ({"start": 0, "step": 1, "limit": 50}, 50),
        ({"step": 0}, None),
        ({"start": None}, None),
        ({"step": None}, None),
    ],
    ids=str,
)
def test_a_loop(fields, iterations):
    model = loop(**fields)
    assert compile_model(model).kernels[0].iterations == iterations
    assert counts(model, "WHILE") == [16, None if iterations is None else 16 * iterations]


def test_a_loop_around_an_unknown_operator_has_only_its_iterations():
    model = loop(opcode="CUSTOM")
    assert compile_model(model).kernels[0].iterations == 4
    assert counts(model, "WHILE") == [None, None]


@pytest.mark.parametrize("kind", ["f32", "f16", "dyn"])
@pytest.mark.parametrize(("name", "gates", "biases"), [("lstm", 4, 0), ("gru", 3, 2)])
def test_keras_recurrent_layers(name, gates, biases, kind):
    """16 units on 64 steps of 6 features. The LSTM's bias is in an ADD, which has no weights."""
    model = om.load(corpus(f"converted/{name}_{kind}.tflite"))
    products = gates * 16 * (6 + 16)
    assert counts(model, "WHILE") == [products + biases * gates * 16, 64 * products]
    assert counts(model, "FULLY_CONNECTED") == [7 * 16 + 7, 7 * 16]


def test_weights_behind_a_dequantize_count_once_and_are_not_trainable():
    graph = GraphBuilder()
    stored = graph.constant(np.ones((3, 5), np.float16))
    weights = graph.add("DEQUANTIZE", [stored], graph.tensor((3, 5)))
    y = graph.add("FULLY_CONNECTED", [graph.input((1, 5)), weights], graph.tensor((1, 3)))
    y = graph.add(
        "FULLY_CONNECTED", [y, graph.constant(np.ones((2, 3), np.float32))], graph.tensor((1, 2))
    )
    table = om.tables.kernels(graph.build(y))
    assert table["weights"].tolist() == [0, 15, 6]
    assert table["trainable"].tolist() == [False, False, True]


def test_memory_and_shapes_are_not_weights():
    graph = GraphBuilder()
    constants = [
        graph.constant(np.ones(shape, np.float32)) for shape in ((6, 5), (6, 4), 3, (1, 24))
    ]
    y = graph.add("SVDF", [graph.input((1, 5)), *constants], graph.tensor((1, 3)), rank=2)
    assert counts(graph.build(y), "SVDF") == [30 + 24 + 3, 30 + 24]
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    shapes = (1, 2, 2, 3), (5, 1, 1, 3), (1, 2, 2, 5), options
    model = layer(np.random.default_rng(0), "TRANSPOSE_CONV", np.int8, shapes)
    assert counts(model, "TRANSPOSE_CONV") == [15 + 5, 4 * 15]


def test_every_display_says_unknown(tmp_path, capsys):
    graph = GraphBuilder()
    y = graph.add("CUSTOM", [graph.input((1, 3))], graph.tensor((1, 3)))
    weights = graph.constant(np.ones((400, 3), np.float32))
    model = graph.build(graph.add("FULLY_CONNECTED", [y, weights], graph.tensor((1, 400))))
    assert om.tables.kernels(model).query("weights > 0")["kernel_index"].tolist() == [1]
    om.save(model, path := tmp_path / "model.circle")
    main(["inspect", str(path)])
    assert capsys.readouterr().out.splitlines()[-2].split().count("unknown") == 2
    main(["inspect", str(path), "--json"])
    assert [row["macs"] for row in json.loads(capsys.readouterr().out)] == [None, 1200]
    inspector = om.widgets.Inspector(model)
    assert inspector.list.column("MACs") == ["unknown", "1,200"]
    assert "unknown MACs · unknown weights" in inspector.heading.value
