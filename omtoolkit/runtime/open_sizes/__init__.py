"""Fixes an open batch size at 1 as a model is opened.

Such a file has placeholders for the shapes that follow from the batch size, and Keras's loops keep
their results in TensorLists. `tracing.py` works out the real shapes, and they are written in here.
"""

import copy
from dataclasses import replace

from omtoolkit.runtime import placeholders
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.model import Graph, Model, Operator, Tensor
from omtoolkit.runtime.model.integrity import verify
from omtoolkit.runtime.open_sizes import tensor_lists
from omtoolkit.runtime.open_sizes.tracing import Trace, traces
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text


def at_batch_of_one(model: Model) -> Model:
    """The model with its real shapes. One whose placeholders are all right stays as it is."""
    tensors = [tensor for graph in model.graphs for tensor in graph.tensors]
    is_open = any(tensor.open_axes for tensor in tensors) or placeholders.has_lists(model)
    if not is_open or placeholders.inputs_of_open_size(model):
        return model
    try:
        found = traces(model)
        flaws = (flaw for index in sorted(found) if (flaw := _first_flaw(found[index], index)))
        if not (flaw := next(flaws, None)):
            return model
        graphs = (_fixed(found[i]) if i in found else old for i, old in enumerate(model.graphs))
        fixed = replace(model, graphs=tuple(graphs), fixed_on_load=flaw)
        verify(fixed)
        compile_model(fixed)
    except ToolkitError as error:
        # It still opens for inspection, unless its own kernels show that it is damaged.
        return replace(model, why_not_fixed=str(error))
    return fixed


def _first_flaw(trace: Trace, subgraph: int) -> str | None:
    """What keeps a runtime that goes by the file from running this graph."""
    for op in trace.graph.operators:
        place = f"{op} of subgraph {subgraph}" if subgraph else str(op)
        if placeholders.list_operation(op):
            return f"{place} works on a TensorList"
        for index in op.outputs:
            declared, real = trace.graph.tensors[index], trace.tensors[index]
            if declared.size != real.size:
                return (
                    f"{place} computes {shape_text(real.shape)}, where the file has the "
                    f"placeholder {shape_text(declared.shape)}"
                )
    return None


def _fixed(trace: Trace) -> Graph:
    """The file's kernels keep their indexes, also those whose results nothing reads any more."""
    builder = GraphBuilder()
    for tensor in trace.tensors:
        if tensor.index in trace.lists:
            tensor = trace.lists[tensor.index].in_place_of(tensor)
        builder.tensors.append(tensor if tensor.index in trace.unsure else _closed(tensor))
    operators: list[Operator] = []
    at_end: list[Operator] = []
    needed = _needed_values(trace.graph)
    for op in trace.graph.operators:
        if _is_idle(op, trace, needed):
            op = tensor_lists.zeros(builder.tensors[op.outputs[0]], builder)
        op = _with_constant_settings(op, trace, builder)
        first, *others = tensor_lists.lowered(op, builder)
        operators.append(first)
        is_read = any(index in trace.graph.readers for index in op.outputs)
        (operators if is_read else at_end).extend(others)
    numbered = (replace(op, index=index) for index, op in enumerate((*operators, *at_end)))
    return replace(trace.graph, tensors=tuple(builder.tensors), operators=tuple(numbered))


def _needed_values(graph: Graph) -> set[int]:
    """The tensors of which more than the shape matters."""
    needed = set(graph.outputs)
    for op in reversed(graph.operators):
        is_used = needed.intersection(op.outputs) or not op.outputs or op.opcode == "WHILE"
        if is_used and op.opcode not in ("SHAPE", "ZEROS_LIKE"):
            needed.update(op.inputs)
    return needed


def _is_idle(op: Operator, trace: Trace, needed: set[int]) -> bool:
    """A masked recurrent layer runs its cell once before the loop, only to see the result's shape.

    Those kernels would cost time, and a plan would train a second copy of the layer's weights.
    """
    if len(op.outputs) != 1 or op.outputs[0] in needed or op.outputs[0] in trace.unsure:
        return False
    return trace.tensors[op.outputs[0]].type_name == "float32"


def _closed(tensor: Tensor) -> Tensor:
    record = copy.copy(tensor.stored)
    if record:
        record.shapeSignature = None
    return replace(tensor, stored=record, open_axes=())


def _with_constant_settings(op: Operator, trace: Trace, builder: GraphBuilder) -> Operator:
    """Integers that were computed from shapes become constants, which gradients and C need."""
    if op.opcode == "SHAPE" or all(index in trace.values for index in op.outputs):
        return op
    inputs = list(op.inputs)
    for slot, index in enumerate(inputs):
        value = trace.values.get(index) if index in trace.graph.producers else None
        if value is not None and value.size and value.dtype.name in ("int32", "int64"):
            inputs[slot] = builder.constant(value, name=f"{trace.tensors[index].name}_fixed")
    return replace(op, inputs=tuple(inputs))
