"""Checks that a model's indexes, sizes and order make sense, before anything is allocated."""

import math
from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np

from omtoolkit.runtime.model.graph import ABSENT, Graph, Model, Tensor
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.limits import Limits
from omtoolkit.runtime.support.markup import shape_text

_MAX_AXES = 16


def verify(model: Model) -> None:
    # Another subgraph may run only for its effect on variables.
    if not model.outputs:
        raise ToolkitError("the graph has no outputs")
    for position, graph in enumerate(model.graphs):
        with concerning(f"subgraph {position}") if position else nullcontext():
            for tensor in graph.tensors:
                _verify_tensor(tensor, model.limits)
            _verify_indexes(graph)
            _verify_order(graph)
    model.limits.enforce("total_elements", model.total_elements, "elements in all tensors")


def missing_constants(graph: Graph) -> list[int]:
    """Tensors that are read but have no source. A weight-only file has to supply them."""
    return sorted(
        index
        for index in {*graph.readers, *graph.outputs}
        if index not in graph.producers
        and index not in graph.inputs
        and not (graph.tensors[index].is_constant or graph.tensors[index].is_variable)
        and graph.tensors[index].size
    )


def verify_shape(tensor: Tensor, limits: Limits) -> None:
    if len(tensor.shape) > _MAX_AXES or any(length < 0 for length in tensor.shape):
        raise ToolkitError(f"{tensor} has the impossible shape {shape_text(tensor.shape[:20])}")
    elements = math.prod(max(length, 1) for length in tensor.shape)
    limits.enforce("tensor_elements", elements, f"elements in {tensor}")


def _verify_tensor(tensor: Tensor, limits: Limits) -> None:
    verify_shape(tensor, limits)
    if tensor.buffer and tensor.has_numpy_type and len(tensor.buffer) != tensor.size_bytes:
        raise ToolkitError(
            f"{tensor} has {len(tensor.buffer):,} bytes of data, but {tensor.type_name} "
            f"{shape_text(tensor.shape)} takes {tensor.size_bytes:,}"
        )
    if tensor.quantization is None or tensor.dtype.kind not in "iu":
        return
    scales = tensor.quantization.scales
    # Converters give a constant's dead channel the scale 0; an activation is divided by its scale.
    if not all(0 <= scale < math.inf for scale in scales) or not (tensor.is_constant or scales[0]):
        raise ToolkitError(f"{tensor} has a scale that is not a positive number")
    if len(scales) > 1 and len(scales) not in tensor.shape:
        raise ToolkitError(f"{tensor} has {len(scales)} scales, but no axis of that length")
    if max(map(abs, tensor.quantization.zero_points)) > np.iinfo(np.uint16).max:
        raise ToolkitError(f"{tensor} has a zero point that is out of range")


def _verify_indexes(graph: Graph) -> None:
    def verify_each(indexes: Iterable[int], owner: object) -> None:
        for index in indexes:
            if not 0 <= index < len(graph.tensors):
                raise ToolkitError(
                    f"{owner} refers to tensor {index}, but the graph has {len(graph.tensors)}"
                )

    verify_each((*graph.inputs, *graph.outputs), "the list of inputs and outputs")
    for op in graph.operators:
        verify_each((*(index for index in op.inputs if index != ABSENT), *op.outputs), op)


def _verify_order(graph: Graph) -> None:
    written = set(graph.inputs)
    if len(written) != len(graph.inputs):
        raise ToolkitError("a tensor is listed twice as an input")
    for op in graph.operators:
        for index in op.inputs:
            if index in graph.producers and index not in written:
                raise ToolkitError(f"{op} reads {graph.tensors[index]} before it is written")
        for index in op.outputs:
            if index in written or graph.tensors[index].is_constant:
                raise ToolkitError(f"{op} writes {graph.tensors[index]}, which has a value already")
            written.add(index)
