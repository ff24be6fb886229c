"""Each operator's own cases, which outside oracles have checked, as models for generated C."""

from dataclasses import replace

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.kernel import REGISTRY
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets.c.emitters import emitter_class
from scripts.networks import Network
from scripts.quantizing import quantized
from tests.runtime.ops.test_operators import RECIPES, seeded_cases
from tests.support import RECORDINGS
from tests.targets.c.arithmetic_tasks import COMPARISONS, FAMILIES, arithmetic_cases
from tests.targets.c.int8_tasks import int8_cases
from tests.targets.c.random_graphs import random_task
from tests.targets.c.recurrent_tasks import recurrent_tasks
from tests.targets.c.typed_tasks import (
    EMBEDDING_PLANS,
    TYPED_FAMILIES,
    embedding_task,
    padding_with,
    typed_cases,
)

# The recorded loops, the typed cases and the arithmetic cases run these.
ELSEWHERE = f"WHILE EMBEDDING_LOOKUP ONE_HOT {COMPARISONS} SELECT SELECT_V2 ARG_MAX ARG_MIN"
SUPPORTED = [
    (opcode, name)
    for opcode, types in sorted(REGISTRY.items())
    for name, kernel in types.items()
    if name in ("float32", "int8") and emitter_class(kernel) and opcode not in ELSEWHERE.split()
    if (opcode, name) != ("REDUCE_PROD", "int8")
    if not kernel.uses_variables  # test_streaming.py has these.
    if opcode != "CAST"  # The typed cases are full of it.
]
FORWARD_ONLY = ("QUANTIZE", "SVDF")
WITHOUT_HALVES = ("GRU", "UNIDIRECTIONAL_SEQUENCE_LSTM")
FLAT = ("CEIL", "FLOOR", "FLOOR_DIV", "ROUND", "SIGN", "ZEROS_LIKE")  # No weight would change.
TRAINED = [op for op, name in SUPPORTED if name == "float32" and op not in FORWARD_ONLY + FLAT]
NEED_POSITIVE = {"DIV", "FLOOR_MOD", "LOG", "POW", "RSQRT", "SQRT"}
UNIT = quantization(1.0)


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
        if any(op.opcode in NEED_POSITIVE for op in cases[0].model.operators):
            for opcode in ("TANH", "EXP"):
                source = graph.add(opcode, [source], flat(samples.shape[1], np.float32))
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


def gradient_task(opcode):
    """A model with all of the operator's cases behind a layer, its data, a plan and a config."""
    cases = [case for case in usable_cases(opcode, "float32") if is_finite(case)]
    model, x = side_by_side(cases, behind_a_layer=True)
    ranks, layers = ["all", "up_half", "only_bias", "lower_half"], compile_model(model).trainable
    ranks = ["all", "only_bias"] * 2 if opcode in WITHOUT_HALVES else ranks
    plan = om.TrainPlan({index: ranks[n % 4] for n, index in enumerate(layers)})
    size = model.tensors[model.outputs[0]].size
    y = np.random.default_rng(1).normal(size=(3, size))
    # The rate undoes the loss's mean, so that a wrong gradient shows far above the tolerance.
    config = om.TrainConfig(
        optimizer="sgd", loss="mse", learning_rate=size / 200, batch_size=3, epochs=1
    )
    return model, (x, y), plan, config


def is_finite(case):
    return all(np.isfinite(y).all() for y in infer(compile_model(case.model), case.inputs))


def passing_through(*kinds):
    """A model whose outputs are its inputs, each of a (type, quantization)."""
    graph = GraphBuilder()
    return graph.build(*(graph.input((1, 8), *kind) for kind in kinds))


def covering_tasks():
    """(model, plan, config) for each of some jobs that between them call every routine."""
    for opcode, type_name in SUPPORTED:
        yield side_by_side(list(usable_cases(opcode, type_name)))[0], None, om.TrainConfig()
    yield side_by_side(list(int8_cases()))[0], None, om.TrainConfig()
    for family in TYPED_FAMILIES:
        yield side_by_side(typed_cases(family))[0], None, om.TrainConfig()
    yield padding_with(-300), None, om.TrainConfig()
    for family in FAMILIES:
        yield side_by_side(arithmetic_cases(family))[0], None, om.TrainConfig()
    yield from recurrent_tasks()
    for model, _, plan, config in (*map(gradient_task, TRAINED), *map(random_task, range(10))):
        yield model, plan, config
    for model, _, plan, config in map(embedding_task, EMBEDDING_PLANS):
        yield model, plan, config
    yield om.load(RECORDINGS / "converted" / "gru_f32.tflite"), None, om.TrainConfig()
    looping = om.load(RECORDINGS / "modern" / "gru_f32.tflite")
    yield looping, om.TrainPlan({"rnn": "all"}), om.TrainConfig()


def covering_learners():
    """Between them they call every routine that only learners have, at many sizes."""
    rng, replay = np.random.default_rng(0), om.Replay(om.TrainPlan.last(0))
    shapes = [(1, 1, 6), (5, 4, 3), (9, 1, 20), (6, 6, 24), (1, 1, 32), (12, 1, 70)]
    for number, shape in enumerate(shapes * 2):
        classes, x = 2 + 3 * (number % 5), rng.normal(size=(40, *shape)).astype("f")
        network = Network(*shape).conv(shape[2], (1, 1))
        model = network.dense(1, "NONE").build() if classes == 2 else network.classify(classes)
        model = quantized(model, x[:, None]) if number % 2 != number // 6 else model
        old = (x, np.arange(40) % classes) if number % 3 else None
        method = replace(replay, at=0) if number % 4 in (1, 2) else om.Prototypes(0)
        yield om.Learner(model, old, method)
