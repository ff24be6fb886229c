"""Each operator's own cases, which outside oracles have checked, run through generated C."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.kernel import REGISTRY
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets.c.emitters.base import EMITTERS, Emitter
from tests.runtime.ops.test_operators import RECIPES, seeded_cases
from tests.support import assert_agrees
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

PROMISED = [
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "MAX_POOL_2D",
    "AVERAGE_POOL_2D",
    "MEAN",
    "SUM",
    "REDUCE_MAX",
    "ADD",
    "SUB",
    "MUL",
    "RELU",
    "RELU6",
    "RELU_N1_TO_1",
    "LEAKY_RELU",
    "PRELU",
    "HARD_SWISH",
    "LOGISTIC",
    "TANH",
    "SOFTMAX",
    "PAD",
    "PADV2",
    "CONCATENATION",
    "SPLIT",
    "SPLIT_V",
    "UNPACK",
    "SLICE",
    "STRIDED_SLICE",
    "TRANSPOSE",
    "TILE",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "RESHAPE",
    "EXPAND_DIMS",
    "SQUEEZE",
]
FORWARD_ONLY = [
    *(("QUANTIZE", "float32"), ("QUANTIZE", "int8"), ("DEQUANTIZE", "int8")),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32"),
]
IN_LOOPS = (
    "WHILE GATHER LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR"
)
SUPPORTED = [*((op, name) for op in PROMISED for name in ("float32", "int8")), *FORWARD_ONLY]
UNIT = quantization(1.0)


def test_every_operator_that_has_an_emitter_has_cases():
    emitted = {
        (opcode, name)
        for opcode, types in REGISTRY.items()
        for name, kernel in types.items()
        if kernel in EMITTERS and name in ("float32", "int8", "bool")
    }
    tested = {*SUPPORTED, *((op, "bool") for op in ("RESHAPE", "EXPAND_DIMS"))}
    assert {opcode for opcode, _ in emitted - tested} <= {
        *IN_LOOPS.split(),
        "CONCATENATION",
        "SLICE",
        "STRIDED_SLICE",
    }
    assert {pair for pair in emitted if pair[1] != "bool" and pair[0] not in IN_LOOPS} == set(
        SUPPORTED
    )


def usable_cases(opcode, type_name):
    """Those with one type at their inputs, one at their outputs, and constants for settings."""
    for recipe in RECIPES:
        if (recipe.opcode, recipe.dtype.name) == (opcode, type_name):
            for _, case in seeded_cases(recipe):
                program = compile_model(case.model, "tflite-micro")
                layers = [k for k in program.kernels if k.trainable]
                if (
                    {tensor.type_name for tensor in program.inputs} == {type_name}
                    and {tensor.type_name for tensor in program.outputs} < {"float32", "int8"}
                    and all(tensor.size for tensor in (*program.inputs, *program.outputs))
                    and len(layers) == len(program.trainable)
                ):
                    yield case


def side_by_side(cases, behind_a_layer=False):
    """One model of all cases: its input is cut into theirs, and their outputs are joined."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)

    def flat(size, dtype):
        return graph.tensor((1, size), dtype, UNIT if dtype == np.int8 else None)

    samples = np.hstack([np.resize(x, (3, x[0].size)) for case in cases for x in case.inputs])
    if behind_a_layer:
        weights = graph.constant(rng.normal(size=(samples.shape[1], 2)).astype("f"))
        inputs = [graph.input((1, 2)), weights, None]
        source = graph.add("FULLY_CONNECTED", inputs, flat(samples.shape[1], np.float32))
        samples = rng.normal(size=(3, 2)).astype("f")
    else:
        source = graph.input((1, samples.shape[1]), samples.dtype, UNIT)
    start, results = 0, []
    for model in (case.model for case in cases):
        shift = len(graph.tensors)
        graph.tensors += [replace(tensor, index=tensor.index + shift) for tensor in model.tensors]
        for index in model.inputs:
            size = model.tensors[index].size
            box = [graph.constant(np.int32(item)) for item in ([0, start], [1, size])]
            graph.add(
                "RESHAPE",
                [graph.add("SLICE", [source, *box], flat(size, samples.dtype))],
                index + shift,
            )
            start += size
        for op in model.operators:
            inputs = [None if index < 0 else index + shift for index in op.inputs]
            outputs = (index + shift for index in op.outputs)
            graph.add(op.opcode, inputs, *outputs, table=op.options_table, **op.options)
        for tensor in (model.tensors[index] for index in model.outputs):
            results.append(
                graph.add("RESHAPE", [tensor.index + shift], flat(tensor.size, tensor.dtype))
            )
    total = flat(
        sum(graph.tensors[index].size for index in results), graph.tensors[results[0]].dtype
    )
    return graph.build(graph.add("CONCATENATION", results, total, axis=1)), samples


def forward_case(folder, opcode, type_name):
    cases = list(usable_cases(opcode, type_name))
    assert cases
    model, samples = side_by_side(cases)
    return Firmware(folder, model), model, samples


@pytest.mark.parametrize(("opcode", "type_name"), SUPPORTED)
def test_outputs_equal_the_toolkits(built_together, opcode, type_name):
    firmware, model, samples = built_together(forward_case)
    (expected,) = infer(compile_model(model, "tflite-micro"), [samples[:, None]])
    assert_agrees(np.stack(firmware.predict(samples).results()), expected)


def gradient_case(folder, opcode):
    cases = [case for case in usable_cases(opcode, "float32") if is_finite(case)]
    if opcode == "PRELU":  # Its slopes are not trained.
        cases = [with_constant_slopes(case) for case in cases if not stretches_its_input(case)]
    model, x = side_by_side(cases, behind_a_layer=True)
    ranks, layers = ["all", "up_half", "only_bias", "lower_half"], compile_model(model).trainable
    plan = om.TrainPlan({index: ranks[n % 4] for n, index in enumerate(layers)})
    size = model.tensors[model.outputs[0]].size
    y = np.random.default_rng(1).normal(size=(3, size))
    # The rate undoes the loss's mean, so that a wrong gradient shows far above the tolerance.
    config = om.TrainConfig(
        optimizer="sgd", loss="mse", learning_rate=size / 200, batch_size=3, epochs=1
    )
    return Firmware(folder, model, plan, config), (x, y)


@pytest.mark.filterwarnings("ignore:kernel .* learns")
@pytest.mark.parametrize("opcode", PROMISED)
def test_gradients_equal_the_toolkits(built_together, opcode):
    assert EMITTERS[REGISTRY[opcode]["float32"]].backward is not Emitter.backward
    assert_trains_as_the_toolkit(*built_together(gradient_case))


def is_finite(case):
    return all(np.isfinite(y).all() for y in infer(compile_model(case.model), case.inputs))


def stretches_its_input(case):
    node = compile_model(case.model).kernels[0].node
    return node.input().size != node.output.size


def with_constant_slopes(case):
    model = case.model
    if len(model.inputs) > 1:
        slopes = replace(model.tensors[model.inputs[1]], buffer=case.inputs[1][0].tobytes())
        model = model.with_tensors({slopes.index: slopes})
        model = replace(model, graphs=(replace(model.graphs[0], inputs=model.inputs[:1]),))
    return replace(case, model=model, inputs=case.inputs[:1])
