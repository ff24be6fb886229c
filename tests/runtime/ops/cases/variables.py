"""Kernels that keep values from one call to the next."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.harness import Case, case, random_quantization
from tests.support import random_values

VALUE_TYPES = (np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool)


def resource(graph):
    index = graph.tensor(())
    graph.tensors[index] = replace(graph.tensors[index], type_name="resource")
    return index


def handle(graph, name, container=""):
    return graph.add("VAR_HANDLE", [], resource(graph), container=container, shared_name=name)


def delay_line(rng, dtype, is_initialized):
    """Its outputs are the inputs of one and of two calls ago."""
    shape, scale = rng.integers(1, 4, rng.integers(1, 4)), random_quantization(rng, dtype)
    main, start = GraphBuilder(), GraphBuilder()
    if is_initialized:
        main.add("CALL_ONCE", [], init_subgraph_index=1)
        for name in ("older", "newer"):  # The other order, since only the names may match them.
            first = start.constant(random_values(rng, shape, dtype), scale)
            start.add("ASSIGN_VARIABLE", [handle(start, name), first])
    value, outputs = main.input(shape, dtype, scale), []
    for name in ("newer", "older"):
        variable = handle(main, name)
        outputs.append(main.add("READ_VARIABLE", [variable], main.tensor(shape, dtype, scale)))
        main.add("ASSIGN_VARIABLE", [variable, value])
        value = outputs[-1]
    return main.build(*outputs, subgraphs=[start.graph()] * is_initialized)


@case("READ_VARIABLE ASSIGN_VARIABLE", *VALUE_TYPES)
def with_first_values(rng, opcode, dtype):
    return Case(delay_line(rng, dtype, is_initialized=True))


@case("READ_VARIABLE", *VALUE_TYPES)
def read_before_any_assignment(rng, opcode, dtype):
    return Case(delay_line(rng, dtype, is_initialized=False))


@case("VAR_HANDLE CALL_ONCE", np.void)
def matched_by_name(rng, opcode, dtype):
    return Case(delay_line(rng, np.float32, is_initialized=True))
