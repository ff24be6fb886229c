"""Generated C runs all that the toolkit does, or the operators' page says why not."""

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets.c.analysis import analysis
from tests.runtime.ops.test_operators import RECIPES
from tests.targets.c.firmware import Firmware


def test_all_that_the_page_promises_has_c():
    """Writing the page fails for what it neither promises nor explains."""
    runs = set()
    for recipe in RECIPES:
        if not analysis(compile_model(recipe.case(recipe.rng(0)).model, "tflite-micro")).problems:
            runs.add((recipe.opcode, recipe.dtype.name))
    rows = om.tables.operators().itertuples()
    promised = {(row.operator, name) for row in rows for name in row.c_types.split(", ") if name}
    assert ("CONV_2D", "int16") in promised
    assert promised <= runs


def one_kernel(opcode, dtype):
    graph = GraphBuilder()
    x = graph.add("CAST", [graph.input((1, 4))], graph.tensor((1, 4), dtype))
    y = graph.add(opcode, [x, x], graph.tensor((1, 4), dtype))
    return graph.build(graph.add("CAST", [y], graph.tensor((1, 4))))


def test_arithmetic_in_int64_is_told_to_use_int32():
    (reason,) = om.check(one_kernel("MUL", np.int64), target="c").reasons
    assert "kernel 1 (MUL)" in reason and "int32" in reason
    assert om.check(one_kernel("MUL", np.int32), target="c").verdict == "ok"


def test_activations_in_float16_are_told_to_dequantize():
    (recipe,) = (r for r in RECIPES if (r.opcode, r.dtype.name) == ("CONV_2D", "float16"))
    model = recipe.case(recipe.rng(0)).model
    assert all("om.dequantize(model)" in text for text in om.check(model, target="c").reasons)
    assert om.check(om.dequantize(model), target="c").verdict == "ok"


def test_arg_max_gives_the_int64_that_tensorflow_and_pytorch_ask_for(tmp_path):
    graph, x = GraphBuilder(), np.random.default_rng(0).normal(size=(4, 3, 5)).astype("f")
    inputs = [graph.input((1, 3, 5)), graph.constant(np.int32(2))]
    model = graph.build(graph.add("ARG_MAX", inputs, graph.tensor((1, 3), np.int64), output_type=4))
    np.testing.assert_array_equal(Firmware(tmp_path, model).predict(x).results(), x.argmax(axis=2))
