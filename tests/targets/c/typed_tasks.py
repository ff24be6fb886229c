"""Operators' cases in any type, between CASTs, so that many fit into one model of floats."""

from dataclasses import replace
from itertools import islice

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.runtime.ops.harness import Case
from tests.runtime.ops.test_operators import RECIPES, seeded_cases

# Generated C runs each of these in every type that the toolkit does, except for float16.
IN_EVERY_TYPE = {
    "reshapes": "RESHAPE EXPAND_DIMS SQUEEZE",
    "cuts": "SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK",
    "joins": "CONCATENATION PACK",
    "layout": "TRANSPOSE TILE PAD PADV2",
    "repeats": "REVERSE_V2 MIRROR_PAD BROADCAST_TO",
    "gathers": "GATHER GATHER_ND EMBEDDING_LOOKUP ONE_HOT",
    "casts": "CAST",
    "conversions": "QUANTIZE DEQUANTIZE",
}
# And these in uint8 and int16, where the toolkit has them.
IN_OTHER_INTEGERS = {
    "convolutions": "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV",
    "products": "FULLY_CONNECTED BATCH_MATMUL",
    "windows_and_rows": "MAX_POOL_2D AVERAGE_POOL_2D SOFTMAX MEAN SUM",
    "int16_formulas": "ADD SUB MUL SQUARED_DIFFERENCE RELU RELU6 LEAKY_RELU ABS",
}
TYPED_FAMILIES = IN_EVERY_TYPE | IN_OTHER_INTEGERS
_SEEDS = dict.fromkeys(IN_OTHER_INTEGERS, 4) | {"casts": 6, "conversions": 8}


def between_casts(case):
    """All values in the cases are small enough for a float32 to hold them exactly."""
    graph, model = GraphBuilder(), case.model
    graph.tensors += model.tensors
    for index in model.inputs:
        graph.add("CAST", [graph.input(model.tensors[index].shape)], index)
    for op in model.operators:
        inputs = [None if index < 0 else index for index in op.inputs]
        graph.add(op.opcode, inputs, *op.outputs, table=op.options_table, **op.options)
    outputs = [graph.add("CAST", [i], graph.tensor(model.tensors[i].shape)) for i in model.outputs]
    return replace(case, model=graph.build(*outputs), inputs=[x.astype("f") for x in case.inputs])


def padding_with(zero_point):
    """Only a zero point fills an int16 border with two bytes that differ."""
    graph, scale = GraphBuilder(), quantization(1.0, zero_point)
    inputs = [graph.input((1, 2), np.int16, scale), graph.constant(np.int32([[0, 0], [1, 2]]))]
    return graph.build(graph.add("PAD", inputs, graph.tensor((1, 5), np.int16, scale)))


def typed_cases(family) -> list[Case]:
    recipes = [
        recipe
        for recipe in RECIPES
        if recipe.opcode in TYPED_FAMILIES[family].split()
        and (family in IN_EVERY_TYPE or recipe.dtype in (np.uint8, np.int16))
        and recipe.dtype != np.float16
        and recipe.make.__name__ != "each_sample_its_own_begin"
    ]
    return [
        between_casts(case)
        for recipe in recipes
        for _, case in islice(seeded_cases(recipe), _SEEDS.get(family, 1))
        if all(tensor.size for tensor in case.model.tensors if not tensor.is_constant)
    ]


# The table's quantization, its rank, and the size of a batch. With 1, SGD works in place.
EMBEDDING_PLANS = {
    "whole": (None, "all", 3),
    "in_place": (None, "lower_half", 1),
    "int8": (quantization(0.02, 7), "up_half", 3),
}


def embedding_model(scale=None):
    """Kernel 1 picks five of nine rows, for a dense layer."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)
    table = rng.integers(-99, 99, (9, 3), np.int8) if scale else rng.normal(size=(9, 3)).astype("f")
    ids = graph.add("CAST", [graph.input((1, 5))], graph.tensor((1, 5), np.int32))
    rows = graph.tensor((1, 5, 3), table.dtype, scale)
    graph.add("GATHER", [graph.constant(table, scale), ids], rows)
    rows = graph.add("DEQUANTIZE", [rows], graph.tensor((1, 5, 3))) if scale else rows
    weights = graph.constant(rng.normal(size=(2, 15)).astype("f"))
    return graph.build(graph.add("FULLY_CONNECTED", [rows, weights, None], graph.tensor((1, 2))))


def embedding_task(name):
    (scale, rank, batch_size), rng = EMBEDDING_PLANS[name], np.random.default_rng(1)
    data = rng.integers(9, size=(6, 5)).astype("f"), rng.normal(size=(6, 2))
    config = om.TrainConfig(
        optimizer="sgd", loss="mse", learning_rate=0.02, batch_size=batch_size, epochs=1
    )
    return embedding_model(scale), data, om.TrainPlan({1: rank}), config
