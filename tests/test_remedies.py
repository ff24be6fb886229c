"""Each remedy that `om.check` offers is carried out here, and must work."""

import re

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.converted import converted
from tests.support import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
MSE = om.TrainConfig(loss="mse")
TARGETS = ("c", "onert-micro")


def with_dense(opcode, dtype, dense_first):
    """Every quantized value is 0.1 a step, and the dense layer changes nothing."""
    graph, is_float = GraphBuilder(), dtype == "float32"
    pairs = None if is_float else quantization(0.1, 128 * (dtype == "uint8"))
    identity = np.eye(4, dtype="int8" if dtype == "int16" else dtype)
    x = graph.input((1, 4), dtype, pairs)
    for name in ("FULLY_CONNECTED", opcode)[:: 1 if dense_first else -1]:
        inputs = [x, x] if name in ("ADD", "MAXIMUM", "MUL") else [x]
        if name == "FULLY_CONNECTED":
            inputs += [graph.constant(identity, None if is_float else quantization(1)), None]
        x = graph.add(name, inputs, graph.tensor((1, 4), dtype, pairs))
    return graph.build(x)


def trained_layers(model, target):
    layers = om.tables.kernels(model, target=target).query("trainable").kernel_index
    plans = {index: om.TrainPlan({index: "all"}) for index in layers}
    return [i for i, plan in plans.items() if not om.check(model, plan, MSE, target=target).reasons]


def assert_works(finding, model, plan, target):
    remedy, rewritten = finding.remedy, model
    assert remedy
    if "om.dequantize" in remedy:
        rewritten = om.dequantize(rewritten)
    if "om.prepare" in remedy:
        rewritten = om.prepare(rewritten, target, for_training="for_training" in remedy).model
    if "mends this" in remedy or (plan is None and rewritten is not model):
        assert om.check(rewritten, target=target).verdict == "ok", finding
    elif rewritten is not model or "another plan" in remedy:
        assert trained_layers(rewritten, target), finding
    if "behind it" in remedy:
        assert max(trained_layers(model, target), default=-1) > finding.kernel_index, finding
    for other in re.findall(r"target='([\w-]+)' (?:runs|trains) it", remedy):
        assert om.check(model, plan, MSE, target=other).verdict == "ok", finding


@pytest.mark.parametrize("dense_first", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("opcode", ["ADD", "MAXIMUM", "ABS", "FLOOR", "HARD_SWISH"])
def test_every_remedy_that_is_offered_works(opcode, dtype, dense_first):
    model = with_dense(opcode, dtype, dense_first)
    for target in TARGETS:
        for plan in (None, om.TrainPlan.last(0)):
            for finding in om.check(model, plan, MSE, target=target).findings:
                assert_works(finding, model, plan, target)


@pytest.mark.parametrize("opcode, expected", [("ADD", lambda x: 2 * x), ("MUL", np.square)])
def test_a_uint8_kernel_that_the_toolkit_lacks_has_a_float_twin(opcode, expected):
    model, x = with_dense(opcode, "uint8", True), np.array([[-1, 0.5, 2, 3]], np.float32)
    assert "om.dequantize" in om.check(model, target="c").reasons[0]
    assert_agrees(om.predict(om.dequantize(model), x), expected(x))


@pytest.mark.parametrize("name", ["har_f16", "har_dyn", "har_int8"])
def test_the_table_marks_the_layers_that_generated_c_trains(name):
    model = converted(name)
    table = om.tables.kernels(model, target="c")
    assert table.trainable.equals(table.operator.str.contains("CONV_2D|FULLY_CONNECTED"))
    assert trained_layers(model, "c") == list(table.query("trainable").kernel_index)


def test_float16_layers_are_not_marked_for_onert_micro():
    assert not om.tables.kernels(converted("har_f16")).trainable.any()


def test_a_hybrid_model_is_said_to_differ_from_litert(tmp_path):
    hybrid = converted("har_dyn")
    for plan in (None, om.TrainPlan.last(2)):
        report = om.check(hybrid, plan, target="c")
        assert report.verdict == "ok" and any("LiteRT" in text for text in report.warnings)
    assert "LiteRT" in repr(om.prepare(hybrid))
    with pytest.warns(om.DeviceWarning, match="LiteRT"):
        om.export(hybrid, tmp_path, target="c")
    assert not om.check(converted("har_f16"), target="c").warnings
