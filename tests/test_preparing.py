"""Each rewrite keeps the result, is made only where needed, and is promised only where it works."""

import json
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets import ONERT_MICRO
from omtoolkit.targets.workarounds import WORKAROUNDS
from omtoolkit.targets.workarounds.mending import Mending
from scripts.networks import Network
from tests.converted import converted, model_path
from tests.runtime.device_runs import parse, recorded, recorded_inputs
from tests.runtime.ops.test_operators import RECIPES, seeded_cases
from tests.support import RECORDINGS, assert_agrees, random_inputs

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
ON_DEVICE = recorded("prepared.npz")


def many_joined(opcode, count):
    graph = GraphBuilder()
    x = graph.input((1, 2))
    factors = (graph.constant(np.float32([n])) for n in range(count))
    parts = [graph.add("MUL", [x, factor], graph.tensor((1, 2))) for factor in factors]
    if opcode == "PACK":
        output = graph.tensor((1, count, 2))
        return graph.build(graph.add(opcode, parts, output, axis=1, values_count=count))
    return graph.build(graph.add(opcode, parts, graph.tensor((1, 2 * count)), axis=1))


def upsampling(size):
    graph, shape = GraphBuilder(), (1, 6, 6, 2)
    weights = graph.constant(np.random.default_rng(0).normal(size=(2, size, size, 1)).astype("f"))
    inputs = [graph.constant(np.int32(shape)), weights, graph.input((1, 3, 3, 1))]
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2}
    return graph.build(graph.add("TRANSPOSE_CONV", inputs, graph.tensor(shape), **options))


def faulty_models():
    """By name: a model that the device gets wrong, and inputs for it."""
    built = {f"{op}-{n}": many_joined(op, n) for op, n in (("PACK", 7), ("CONCATENATION", 43))}
    built |= {f"TRANSPOSE_CONV-same_{size}": upsampling(size) for size in (3, 5)}
    found = {name: (m, random_inputs(np.random.default_rng(0), m)) for name, m in built.items()}
    for name, case in recorded("inference_faults.npz").items():
        model = parse(case["model"])
        found[name] = (model, recorded_inputs(model, case))
    return found


FAULTY = faulty_models()


def assert_same_function(original, ready, inputs):
    """A kernel that now runs in float rounds otherwise, by up to two steps for a bilinear one."""
    pairs = zip(*(infer(compile_model(model), inputs) for model in (ready, original)), strict=True)
    is_in_float = "DEQUANTIZE" in {op.opcode for op in ready.operators}
    for (after, before), tensor in zip(pairs, compile_model(original).outputs, strict=True):
        if quant.is_quantized(tensor):
            assert np.abs(after.astype(int) - before).max() <= 2 * is_in_float
        elif not (is_in_float and tensor.dtype == bool):  # The int8 comparisons are inexact.
            assert_agrees(after, before)


@pytest.mark.parametrize(
    "recipe", [item for item in RECIPES if item.dtype.name in ("float32", "int8")], ids=str
)
def test_any_kernel_keeps_its_function_and_is_mended_if_that_was_promised(recipe):
    for _, case in list(seeded_cases(recipe))[:6]:
        report, ready = om.check(case.model), om.prepare(case.model)
        assert_same_function(case.model, ready.model, case.inputs)
        is_promised = all("om.prepare" in finding.remedy for finding in report.findings)
        assert (ready.verdict == "ok") == is_promised


@pytest.mark.parametrize("name", sorted(FAULTY.keys() & ON_DEVICE.keys()))
def test_the_device_ran_each_mended_fault_correctly(name):
    model, inputs = FAULTY[name]
    ready = om.prepare(model)
    assert_same_function(model, ready.model, inputs)
    assert om.check(model).verdict != "ok" == ready.verdict and len(ready.changes)
    for position, output in enumerate(infer(compile_model(ready.model), inputs)):
        theirs = ON_DEVICE[name][f"output{position}"]
        if output.dtype == np.int8 and ready.model.operators[-1].opcode == "QUANTIZE":
            # A float sum in another order may fall on the other side of a step.
            assert np.abs(output.astype(int) - theirs).max() <= 1
        else:
            assert_agrees(output, theirs)


def test_every_workaround_is_among_those_cases(monkeypatch):
    used = set()

    def watched(workaround):
        def call(kernel, draft):
            change = workaround(kernel, draft)
            used.update([workaround] * bool(change))
            return change

        return call

    mending = Mending(ONERT_MICRO.mendings[0].problem, [*map(watched, WORKAROUNDS)])
    monkeypatch.setattr(ONERT_MICRO, "mendings", [mending])
    models = [next(seeded_cases(recipe))[1].model for recipe in RECIPES]
    for model in (*models, *(model for model, _ in FAULTY.values())):
        om.check(model)
    for name in ("har_dyn", "har_int8"):
        om.check(converted(name))
    assert [item.__name__ for item in WORKAROUNDS if item not in used] == []


def test_a_model_that_needs_nothing_comes_back_as_it_is(watch):
    for target in ("onert-micro", "c", "any"):
        ready = om.prepare(watch.model, target, for_training=True)
        assert ready.model is watch.model and ready.changes.empty
        assert ready.largest_difference < 1e-6 and repr(ready).startswith("no changes; verdict: ok")


def test_the_changes_name_the_originals_kernels_and_say_why():
    rows = om.prepare(converted("gru_f16")).changes
    split = rows.query("operator == 'SPLIT'").iloc[0]
    assert (split.kernel_index, split.subgraph) == (13, 2) and "axis -1" in split.reason
    assert rows.query("subgraph == 0").kernel_index.tolist() == [0, 1, 2, 3]
    assert set(rows.query("operator == 'DEQUANTIZE'").change) == {"folded into a constant"}


def test_reshapes_merge_and_what_nothing_reads_goes():
    graph = GraphBuilder()
    tip = graph.add("TANH", [graph.input((1, 6))], graph.tensor((1, 6)))
    graph.add("SIN", [tip], graph.tensor((1, 6)))
    for shape in ((2, 3), (3, 2), (1, 6)):
        tip = graph.add("RESHAPE", [tip, graph.constant(np.int32(shape))], graph.tensor(shape))
    model = graph.build(tip)
    ready = om.prepare(model).model
    assert [op.opcode for op in ready.operators] == ["TANH"] and len(ready.tensors) == 2
    assert ready.tensors[ready.outputs[0]].name == model.tensors[tip].name


def test_layers_that_share_a_bias_get_their_own_for_training():
    graph, rng = GraphBuilder(), np.random.default_rng(0)
    tip, bias = graph.input((1, 1, 3)), graph.constant(np.ones(3, "f"))
    for _ in range(2):
        weights = graph.constant(rng.normal(size=(3, 3)).astype("f"))
        output = graph.tensor((1, 1, 3))
        tip = graph.add("FULLY_CONNECTED", [tip, weights, bias], output, keep_num_dims=True)
    model = graph.build(tip)
    assert om.check(model, om.TrainPlan.last(0)).verdict != "ok"
    ready = om.prepare(model, for_training=True)
    assert len(ready.trainable_kernels) == 2 and ready.largest_difference < 1e-6
    assert om.check(ready.model, om.TrainPlan.last(0)).verdict == "ok"


def test_an_int8_model_whose_first_kernel_trains_becomes_float():
    graph, scale = GraphBuilder(), quantization(0.1)
    inputs = [graph.input((1, 2), np.int8, scale), graph.constant(np.int8([[1, 2]]), scale), None]
    model = graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 1), np.int8, scale)))
    ready = om.prepare(model, for_training=True)
    assert {tensor.type_name for tensor in ready.model.tensors} == {"float32"}
    assert ready.trainable_kernels == (0,) and "input 0 takes float32" in set(ready.changes.change)


def test_metadata_that_lists_kernels_does_not_outlive_their_indexes():
    model = converted("har_f32")
    model = om.with_train_info(model, om.TrainPlan.last(2), om.TrainConfig())
    ready = om.prepare(replace(model, metadata={**model.metadata, "labels": b"a"}))
    assert om.train_info(ready.model) is None and ready.model.metadata["labels"] == b"a"
    assert "CIRCLE_TRAINING" in ready.changes.change.iloc[-1]


def test_a_file_that_the_device_misreads_is_written_again():
    ready = om.prepare(om.load(RECORDINGS / "verdicts" / "old_operator_codes.circle"))
    assert ready.verdict == "ok" and ready.changes.change.tolist() == ["written again"]


def test_names_stay_text_in_the_notebook():
    model = replace(Network(4).classify(3), name="<img src=x>")
    assert "<img" not in om.prepare(model)._repr_html_()


def test_the_command_writes_the_model_and_exits_by_the_verdict(tmp_path, capsys):
    output = tmp_path / "ready.h"
    assert main(["prepare", str(model_path("har_int8")), str(output), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["verdict"] == om.check(om.load(output)).verdict == "ok"
    assert "made a 1x1 CONV_2D" in {row["change"] for row in printed["changes"]}
    assert main(["prepare", str(model_path("lstm_f32"))]) == 1
    assert "not mended" in capsys.readouterr().out
