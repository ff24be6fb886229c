"""Follows a batch of 1 through a model: each tensor's shape, and what is computed from shapes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from omtoolkit.runtime import placeholders
from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Array, Graph, Model, Operator, Shape, Tensor
from omtoolkit.runtime.model.integrity import verify_shape
from omtoolkit.runtime.model.variables import variables_by_handle
from omtoolkit.runtime.open_sizes.shape_rules import MOST_KNOWN_VALUES, output_shapes, setting
from omtoolkit.runtime.open_sizes.tensor_lists import TensorList
from omtoolkit.runtime.program import Program, construct
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError, concerning
from omtoolkit.runtime.support.markup import shape_text


class Trace:
    """What is known of one graph's tensors, by their indexes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tensors = list(graph.tensors)  # With their real shapes.
        self.lists: dict[int, TensorList] = {}
        # Those that keep their placeholders, since their shapes depend on values.
        self.unsure: set[int] = set()
        self.values: dict[int, Array] = {
            tensor.index: data
            for tensor in graph.tensors
            if tensor.size <= MOST_KNOWN_VALUES and (data := tensor.data) is not None
        }

    def with_known_inputs(self, node: Node) -> Node:
        """The node with a constant for each computed input whose values are known."""
        inputs = (
            replace(tensor, buffer=self.values[tensor.index].tobytes())
            if tensor and tensor.index in self.values and not tensor.is_constant
            else tensor
            for tensor in node.inputs
        )
        return replace(node, inputs=tuple(inputs))

    def list_at(self, index: int) -> TensorList:
        if index not in self.lists:
            raise ToolkitError(f"{self.tensors[index]} is no TensorList of a known length")
        return self.lists[index]


def traces(model: Model) -> dict[int, Trace]:
    """Of the main graph and of its loops' subgraphs, by index. It raises if shapes do not fit."""
    tracer = _Tracer(model)
    tracer.follow(Trace(model.graphs[0]), (0,))
    return tracer.traces


class _Tracer:
    def __init__(self, model: Model) -> None:
        self.traces: dict[int, Trace] = {}
        self._model, self._variables = model, variables_by_handle(model)
        self._without_kernels = replace(
            model, graphs=tuple(replace(graph, operators=()) for graph in model.graphs)
        )
        self._kernels_followed = 0

    def follow(self, trace: Trace, path: tuple[int, ...]) -> None:
        """`path` lists the subgraphs that call this one, and ends with its own index."""
        self._kernels_followed += len(trace.graph.operators)
        self._model.limits.enforce("kernels", self._kernels_followed, "kernels in all calls")
        program = Program(self._without_kernels, Arithmetic(), path, {}, self._variables)
        for op in trace.graph.operators:
            with concerning(op):
                node = trace.with_known_inputs(program.node_for(op, trace.tensors))
                if op.opcode == "WHILE":
                    self._loop(node, trace, path)
                elif operation := placeholders.list_operation(op):
                    self._list_operation(operation, node, trace)
                elif trace.lists.keys() & op.inputs:
                    raise ToolkitError("it cannot take a TensorList")
                elif op.outputs:
                    self._shapes(node, trace)
                    outputs = tuple(trace.tensors[index] for index in op.outputs)
                    _evaluate(replace(node, outputs=outputs), trace)
        if _layout(self.traces.setdefault(path[-1], trace)) != _layout(trace):
            raise ToolkitError("two loops call it with different shapes")

    def _set_shape(self, trace: Trace, index: int, shape: Shape) -> None:
        tensor = trace.tensors[index]
        if shape != tensor.shape:
            trace.tensors[index] = replace(tensor, shape=_as_declared(tensor, shape))
            verify_shape(trace.tensors[index], self._model.limits)

    def _shapes(self, node: Node, trace: Trace) -> None:
        op = node.operator
        if all(tensor.shape and not tensor.open_axes for tensor in node.outputs):
            return
        if whole := _list_with_one_row_replaced(op, trace):
            self._set_shape(trace, node.output.index, whole.shape)
            return
        shapes = output_shapes(node)
        for index, shape in zip(op.outputs, shapes or (), strict=False):
            self._set_shape(trace, index, shape)
        if shapes is None or trace.unsure.intersection(op.inputs):
            trace.unsure.update(tensor.index for tensor in node.outputs if tensor.open_axes)

    def _loop(self, node: Node, trace: Trace, path: tuple[int, ...]) -> None:
        carried = [node.input(slot).index for slot in range(len(node.inputs))]
        self._model.limits.enforce("subgraph_depth", len(path), "nested subgraphs")
        for part in ("body", "cond"):
            index = node.option(f"{part}_subgraph_index")
            if not 0 <= index < len(self._model.graphs) or index in path:
                raise ToolkitError(f"it cannot call subgraph {index}")
            inner = Trace(self._model.graphs[index])
            with concerning(f"subgraph {index}"):
                self._hand_over(trace, carried, inner, inner.graph.inputs)
                self.follow(inner, (*path, index))
            if part == "body":
                _expect_same_after_a_round(inner)
        self._hand_over(trace, carried, trace, node.operator.outputs)

    def _hand_over(
        self, giver: Trace, given: Sequence[int], taker: Trace, taken: Sequence[int]
    ) -> None:
        if len(given) != len(taken):
            raise ToolkitError(f"it carries {len(given)} values, not {len(taken)}")
        for source, index in zip(given, taken, strict=True):
            if source in giver.lists:
                taker.lists[index] = giver.lists[source]
                continue
            self._set_shape(taker, index, giver.tensors[source].shape)
            if source in giver.unsure:
                taker.unsure.add(index)

    def _list_operation(self, operation: str, node: Node, trace: Trace) -> None:
        source, output = node.input(), node.output.index
        if operation == "Reserve":
            lengths = setting(node, 1)
            if len(lengths) != 1 or lengths[0] < 1:
                raise ToolkitError(f"its list cannot have a length of {lengths}")
            trace.lists[output] = TensorList(lengths[0])
        elif operation == "FromTensor" and source.shape:
            trace.lists[output] = TensorList(source.shape[0], (source.type_name, source.shape[1:]))
        elif operation == "SetItem":
            held, item = trace.list_at(source.index), node.input(2)
            _expect_position(node, held)
            held.hold(item.type_name, item.shape)
            trace.lists[output] = held
        elif operation == "GetItem":
            _expect_position(node, held := trace.list_at(source.index))
            self._set_shape(trace, output, held.shape[1:])
        elif operation == "Stack":
            self._set_shape(trace, output, trace.list_at(source.index).shape)
        elif operation == "Length":
            trace.values[output] = np.array(trace.list_at(source.index).length, np.int32)
        else:
            raise ToolkitError("the toolkit does not have this operation on a TensorList")


def _as_declared(tensor: Tensor, shape: Shape) -> Shape:
    """The real shape, which must agree with all that the file does say of the tensor."""
    declared = tensor.shape
    masked = tuple(1 if axis in tensor.open_axes else n for axis, n in enumerate(shape))
    # A tensor whose number of axes the converter did not know is declared as a scalar.
    if masked == declared or not declared:
        return shape
    if [n for n in shape if n != 1] == [n for n in declared if n != 1]:
        return declared
    raise ToolkitError(
        f"it computes {shape_text(shape)}, but {tensor} is declared as {shape_text(declared)}"
    )


def _evaluate(node: Node, trace: Trace) -> None:
    """Note the kernel's results, if they are few and follow from shapes and constants."""
    op = node.operator
    if op.opcode == "SHAPE" and node.input().index not in trace.unsure:
        inputs = [np.empty(1)]
    elif op.inputs and trace.values.keys() >= {*op.inputs}:
        inputs = [trace.values[index][None] for index in op.inputs]
    else:
        return
    if any(tensor.size > MOST_KNOWN_VALUES for tensor in node.outputs):
        return
    with suppress(UnsupportedError), np.errstate(all="ignore"):
        kernel = construct(node)
        if not (kernel.trainable or kernel.state_slots or kernel.uses_variables):
            results = kernel.forward(*inputs)
            arrays = [results] if isinstance(results, np.ndarray) else results
            for tensor, array in zip(node.outputs, arrays, strict=True):
                trace.values[tensor.index] = array.reshape(tensor.shape).astype(tensor.dtype)


def _list_with_one_row_replaced(op: Operator, trace: Trace) -> Tensor | None:
    """The converter's own write to a list joins the rows before, the new one and those after."""
    if op.opcode != "CONCATENATION" or len(op.inputs) != 3:
        return None
    graph, ends = trace.graph, op.inputs[::2]
    if not trace.unsure.issuperset(ends) or not graph.producers.keys() >= {*ends}:
        return None
    before, after = (graph.operators[graph.producers[index]] for index in ends)
    is_cut = before.opcode == after.opcode == "SLICE" and before.inputs[0] == after.inputs[0]
    return trace.tensors[before.inputs[0]] if is_cut else None


def _expect_position(node: Node, held: TensorList) -> None:
    position = node.input(1)
    if (position.type_name, position.size) != ("int32", 1):
        raise ToolkitError(f"{position} is no position in a list")
    if position.is_constant and not 0 <= setting(node, 1)[0] < held.length:
        raise ToolkitError(f"its position is outside a list of length {held.length}")


def _expect_same_after_a_round(body: Trace) -> None:
    graph = body.graph
    for before, after in zip(graph.inputs, graph.outputs, strict=False):
        is_list = before in body.lists or after in body.lists
        if is_list and body.lists.get(before) != body.lists.get(after):
            raise ToolkitError(f"its body does not give back the list {body.tensors[before]}")
        if not is_list and body.tensors[before].size != body.tensors[after].size:
            raise ToolkitError(f"{body.tensors[before]} changes its size from round to round")


def _layout(trace: Trace) -> tuple[list[Shape], Mapping[int, TensorList]]:
    return [tensor.shape for tensor in trace.tensors], trace.lists
