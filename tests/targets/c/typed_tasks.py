"""Operators' cases in any type, between CASTs, so that many fit into one model of floats."""

from dataclasses import replace
from itertools import islice

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.harness import Case
from tests.runtime.ops.test_operators import RECIPES, seeded_cases

# Generated C runs each of these in every type that the toolkit does, except for float16.
IN_EVERY_TYPE = {
    "reshapes": "RESHAPE EXPAND_DIMS SQUEEZE",
    "cuts": "SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK",
    "joins": "CONCATENATION PACK",
    "layout": "TRANSPOSE TILE PAD PADV2",
    "gathers": "GATHER GATHER_ND EMBEDDING_LOOKUP",
    "casts": "CAST",
    "conversions": "QUANTIZE DEQUANTIZE",
}
_SEEDS = {"casts": 6, "conversions": 8}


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


def typed_cases(family) -> list[Case]:
    recipes = [
        recipe
        for recipe in RECIPES
        if recipe.opcode in IN_EVERY_TYPE[family].split()
        and recipe.dtype != np.float16
        and recipe.make.__name__ != "each_sample_its_own_begin"
    ]
    return [
        between_casts(case)
        for recipe in recipes
        for _, case in islice(seeded_cases(recipe), _SEEDS.get(family, 1))
        if all(tensor.size for tensor in case.model.tensors if not tensor.is_constant)
    ]
