"""Models whose weights are not finite, or that no machine could hold."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, as_saved, quantization
from omtoolkit.runtime.model import Model
from tests.converted import converted

MSE = om.TrainConfig(loss="mse")


def dense(kind, value):
    graph = GraphBuilder()
    x, weights, bias = graph.input((1, 2)), np.ones((2, 2), np.float32), np.zeros(2, np.float32)
    (bias if kind == "bias" else weights).flat[0] = 1 if kind == "scale" else value
    if kind == "float16":
        half = graph.constant(weights.astype(np.float16))
        stored = graph.add("DEQUANTIZE", [half], graph.tensor((2, 2)))
    elif kind == "scale":
        stored = graph.constant(np.full((2, 2), 127, np.int8), quantization([1, value]))
    else:
        stored = graph.constant(weights)
    inputs = [x, stored, graph.constant(bias)]
    return graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 2))))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "kind, value",
    [
        *((k, v) for k in ("weights", "bias", "float16") for v in (np.nan, np.inf, -np.inf)),
        ("scale", 1e38),
    ],
)
def test_a_weight_that_is_not_finite_is_never_ok(kind, value, tmp_path):
    model = dense(kind, value)
    plan = om.TrainPlan({len(model.operators) - 1: "all"})
    for target in ("c", "onert-micro", "any"):
        report = om.check(model, target=target)
        word = "NaN" if np.isnan(value) else "infinite"
        assert [item.verdict for item in report.findings if word in item.cause] == ["wrong_result"]
    for arguments in ((), (plan, MSE)):
        with pytest.raises(om.ToolkitError, match=r"FULLY_CONNECTED.*holds"):
            om.export(model, tmp_path / "firmware", *arguments, target="c")
    assert not (tmp_path / "firmware").exists()
    with pytest.raises(om.ToolkitError, match=r"FULLY_CONNECTED.*holds"):
        om.train(model, (np.ones((4, 2), np.float32),) * 2, plan, MSE, target="c")


@pytest.mark.parametrize("scale", [np.nan, np.inf])
def test_a_scale_that_is_not_finite_is_refused_on_opening(scale):
    with pytest.raises(om.ToolkitError, match="scale that is not a positive number"):
        dense("scale", scale)


def test_a_nan_inside_a_loop_is_found():
    model = converted("lstm_f16")
    half = max(
        (t for graph in model.graphs for t in graph.tensors if t.dtype == np.float16),
        key=lambda tensor: tensor.size,
    )
    broken = replace(half, buffer=np.full(half.size, np.nan, np.float16).tobytes())
    graphs = tuple(
        replace(graph, tensors=tuple(broken if t is half else t for t in graph.tensors))
        for graph in model.graphs
    )
    report = om.check(replace(model, graphs=graphs), target="c")
    assert report.verdict == "wrong_result" and "(WHILE)" in report.reasons[0]


@pytest.mark.parametrize(
    "opcode, then, verdict",
    [
        ("ADD", "SOFTMAX", "ok"),
        ("MAXIMUM", "TANH", "ok"),
        ("ADD", "TANH", "wrong_result"),
        ("MUL", "SOFTMAX", "wrong_result"),
    ],
)
def test_minus_infinity_may_be_a_mask_or_a_bound(opcode, then, verdict):
    graph = GraphBuilder()
    inputs = [graph.input((1, 2)), graph.constant(np.array([[0, -np.inf]], np.float32))]
    y = graph.add(opcode, inputs, graph.tensor((1, 2)))
    options = {"beta": 1.0} if then == "SOFTMAX" else {}
    model = graph.build(graph.add(then, [y], graph.tensor((1, 2)), **options))
    assert om.check(model, target="any").verdict == verdict


def wide(branches):
    """Each branch is 128 MiB, and all are live at once. Its file has a few kilobytes."""
    graph, shape = GraphBuilder(), (1, 2**25)
    x = graph.input(shape)
    for branch in [graph.add("TANH", [x], graph.tensor(shape)) for _ in range(branches)]:
        x = graph.add("ADD", [x, branch], graph.tensor(shape))
    return Model((graph.graph(x),))


def test_all_tensors_together_have_a_limit(tmp_path):
    om.save(wide(2), path := tmp_path / "wide.tflite")
    with pytest.raises(om.ToolkitError, match=r"167,772,160 elements in all.*total_elements"):
        om.load(path)
    model = om.load(path, limits=om.Limits(total_elements=2**28))
    assert om.check(model, target="c").verdict == "ok"


@pytest.mark.parametrize("target", ["c", "onert-micro"])
def test_more_ram_than_32_bits_can_address_is_unsupported(target):
    model = as_saved(replace(wide(40), limits=om.Limits(total_elements=2**40)))
    report = om.check(model, target=target)
    assert report.verdict == "unsupported" and "limit of 2,147,483,647" in report.reasons[0]
