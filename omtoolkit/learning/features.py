"""A model as a source of features: which kernel gives them, and how they are made small."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omtoolkit.data import load_data, load_or_invent
from omtoolkit.data.sources import is_frame
from omtoolkit.runtime import quant
from omtoolkit.runtime.heads import Head
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.host.loop import infer, infer_apart
from omtoolkit.runtime.layers import is_plain
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.ops.softmax import softmax
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.layer_names import output_kernel_named
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.learner_design import (
    LEAST_SQUARES,
    LENGTH_WEIGHT,
    MOST_FEATURES,
    FeatureMap,
)

_SUMMARIES = ("MEAN", "REDUCE_MAX", "SUM", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_RECURRENT = ("WHILE", "UNIDIRECTIONAL_SEQUENCE_LSTM")


def features(model: Model, x: Any, at: int | str | None = None) -> Array:
    """A row of real values for each sample: the output of the kernel or layer `at`.

    One with axes of space or time is averaged over them, and an image of at least 4 x 4 over each
    of its quarters. By default `at` is what a learner takes: see `om.Prototypes`.
    """
    source = GENERATED_C.program(model)
    found = feature_map(source, at)
    (values,) = Tapped(source, [found.tensor])(inputs_of(model, x))
    return pooled(found, values)


def inputs_of(model: Model, x: Any) -> Sequence[Array]:
    is_series = is_frame(x) and x.ndim == 1
    if is_series and len(x) == sum(model.tensors[i].size for i in model.inputs):
        x = x.to_frame().T  # One row of a table. The loader would take it for a column.
    data = x if isinstance(x, Dataset) else load_data(model, x, quantize="floats")
    return load_or_invent(model, data).inputs


def feature_map(program: Program, at: int | str | None) -> FeatureMap:
    program.require_data()
    program.require_fixed_shapes()
    if at is None:
        index = default_kernel(program)
    elif isinstance(at, str):
        index = output_kernel_named(program, at)
    else:
        index = require_int("at", at, 0, len(program.kernels) - 1)
    if not (tensor := _result(program, index)):
        operator = program.graph.operators[index]
        raise ToolkitError(f"{operator} gives no features, since it computes no values of a sample")
    shape = list(tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape)
    while shape[-1:] == [1]:
        shape.pop()
    *places, channels = shape or [1]
    height, width = places if len(places) == 2 else (math.prod(places), 1)
    return FeatureMap(index, tensor, height, width, channels)


def _result(program: Program, index: int) -> Tensor | None:
    """Its first output with real values that depend on the sample and that something reads."""
    graph, known = program.graph, known_values(program)
    useful = (
        tensor
        for tensor in program.kernels[index].node.outputs
        if tensor.type_name in ("float32", "int8") and tensor.index not in known
        if tensor.index in graph.readers or tensor.index in graph.outputs
    )
    return next(useful, None)


def main_path(program: Program) -> list[int]:
    """The kernels from the input to the output, by each one's first input that varies."""
    graph, known, path = program.graph, known_values(program), []
    tensor = signature(program).main_output.index
    while tensor in graph.producers:
        path.append(graph.producers[tensor])
        kernel = program.kernels[path[-1]]
        real = (t for t in kernel.node.inputs if t and t.type_name in ("float32", "int8"))
        tensor = next((t.index for t in real if t.index not in known), -1)
    return path[::-1]


def default_kernel(program: Program) -> int:
    """The last summary over space or time or, behind a Flatten, the first dense layer.

    It is never one from before the place where the model joins its inputs.
    """
    path = main_path(program)
    layers = [n for n, index in enumerate(path) if is_plain(program, index)]
    before_head = path[: layers[-1]] if layers else []
    if not before_head:
        if not path:
            raise ToolkitError("the model computes nothing from its input, so it has no features")
        return path[layers[-1] if layers else -1]
    chosen, origins = before_head[-1], _origins(program)
    for position, index in reversed([*enumerate(before_head)]):
        if origins[index] != origins[before_head[-1]]:
            break
        node = program.kernels[index].node
        opcode, output = node.operator.opcode, node.outputs[0]
        is_flat = output.size == max(output.shape, default=1)
        if opcode in _RECURRENT or (opcode in _SUMMARIES and is_flat):
            return index
        if not is_flat:
            break
        if position in layers:  # With any activation that follows it as a kernel of its own.
            chosen = path[next(n for n in layers if n > position) - 1]
    return chosen


def _origins(program: Program) -> list[set[int]]:
    """For each kernel, the inputs of the model that its results depend on."""
    found, graph = list[set[int]](), program.graph
    for operator in graph.operators:
        earlier = (found[graph.producers[i]] for i in operator.inputs if i in graph.producers)
        found.append({*graph.inputs}.intersection(operator.inputs).union(*earlier))
    return found


def main_kernels(program: Program) -> set[int]:
    """Those that the main output depends on."""
    found, read = set(), {signature(program).main_output.index}
    for operator in reversed(program.graph.operators):
        if read.intersection(operator.outputs):
            found.add(operator.index)
            read.update(operator.inputs)
    return found


class Tapped:
    """Runs a model for some of its tensors. Each sample starts from a reset."""

    def __init__(self, source: Program, tensors: Sequence[Tensor]) -> None:
        model, indexes = source.model, tuple(tensor.index for tensor in tensors)
        last = max(source.graph.producers.get(index, -1) for index in indexes)
        graph = replace(source.graph, outputs=indexes, operators=source.graph.operators[: last + 1])
        cut = replace(model, graphs=(graph, *model.graphs[1:]))
        self._program = compile_model(cut, source.arithmetic)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        has_state = self._program.state_tensors or self._program.uses_variables
        return (infer_apart if has_state else infer)(self._program, inputs)


def pooled(found: FeatureMap, values: Array) -> Array:
    shape = (len(values), found.height, found.width, found.channels)
    images = quant.real_values(values, found.tensor).reshape(shape)
    rows, columns = (
        [
            slice(n * cell // found.cells, n * (cell + 1) // found.cells)
            for cell in range(found.cells)
        ]
        for n in (found.height, found.width)
    )
    with np.errstate(all="ignore"):
        return np.hstack([images[:, r, c].mean(axis=(1, 2)) for r in rows for c in columns])


def _mixed(numbers: Array) -> Array:
    """MurmurHash3's last step, which spreads each bit of a uint32 over all of them."""
    numbers = (numbers ^ numbers >> 16) * np.uint32(0x85EBCA6B)
    numbers = (numbers ^ numbers >> 13) * np.uint32(0xC2B2AE35)
    return numbers ^ numbers >> 16


def _folded(values: Array) -> Array:
    """Each block of values is added to the result, with hashed signs and a hashed rotation."""
    if values.shape[1] <= MOST_FEATURES:
        return values
    blocks, places = np.divmod(np.arange(values.shape[1], dtype=np.uint32), MOST_FEATURES)
    signs, turns = _mixed(2 * blocks + 1), _mixed(2 * blocks + 2)
    projection = np.zeros((values.shape[1], MOST_FEATURES), np.float32)
    ends = (np.arange(len(places)), (places + turns) % MOST_FEATURES)
    projection[ends] = np.where(signs >> places & 1, -1, 1)
    return values @ projection


def described(found: FeatureMap, values: Array) -> Array:
    """The direction of the features, and the log of their length. That gives them a known scale."""
    with np.errstate(all="ignore"):
        folded = _folded(pooled(found, values))
        squares = np.vecdot(folded, folded)[:, None]
        length = np.sqrt(np.where(squares < LEAST_SQUARES, 1, squares))
        return np.hstack([folded / length, LENGTH_WEIGHT * np.log(length)])


def probabilities(real: Array, head: Head) -> Array:
    """A column for each class, from a model's real outputs."""
    rows = real.reshape(len(real), -1)
    with np.errstate(all="ignore"):
        if head.size > 1:
            return rows if head.ending else softmax(rows)
        yes = rows if head.ending else 1 / (1 + np.exp(-rows))
    return np.hstack([1 - yes, yes])
