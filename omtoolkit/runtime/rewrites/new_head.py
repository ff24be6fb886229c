"""A model with more classes, or fewer."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.heads import LOGISTIC, SOFTMAX
from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.model import Model, Operator, Quantization, Tensor
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.rewrites.dequantizing import scaled_bias
from omtoolkit.runtime.rewrites.draft import Draft
from omtoolkit.runtime.rewrites.metadata import as_rewritten
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.support.messages import action

_MOST_CLASSES = 100_000
_LOGIT_OF_NO = -4.0  # A sigmoid makes 0.02 of it.
_WITH_A_CONSTANT = ("ADD", "SUB", "MUL")
# What may stand between the last layer and the output, since it keeps the classes apart.
_PASSING = (
    *("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "RELU", "RELU6", "QUANTIZE", "DEQUANTIZE"),
    *("MEAN", "REDUCE_MAX", "AVERAGE_POOL_2D", "MAX_POOL_2D", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"),
    *_WITH_A_CONSTANT,
)


def with_classes(model: Model, classes: int) -> Model:
    """The model with its last dense or 1x1 conv layer widened or cut to so many classes.

    The first classes keep their weights, and kernels keep their indexes. A new class changes no
    answer until it is trained: it starts as the mean of the others or, before a sigmoid, as "no".
    """
    program = compile_model(model)
    layer, *behind = _head_kernels(program)
    ending = signature(program).main_head.ending
    classes = require_int("classes", classes, 2 if ending == SOFTMAX else 1, _MOST_CLASSES)
    head = _Head(program, layer.node.output.shape[-1], classes)
    if head.known == classes:
        return model
    says_no = ending == LOGISTIC
    head.resize_input(layer, 1, axis=0, new_value=0 if says_no else None)
    if bias := layer.node.optional_input(2):
        head.resize_input(
            layer, 2, 0, _LOGIT_OF_NO if says_no else None, scaled_bias(layer) or bias
        )
    head.resize_output(layer)
    for kernel in behind:
        head.pass_through(kernel, says_no=says_no and not bias)
    graph = head.graph()
    return as_rewritten(replace(model, graphs=(graph, *model.graphs[1:])), model)


def _head_kernels(program: Program) -> list[Kernel]:
    """The main output's last layer, and all that follows it."""
    program.require_data()
    graph, found = program.graph, list[Kernel]()
    tensor, obstacle = signature(program).main_output.index, "the model's input"
    while tensor in graph.producers:
        found.insert(0, kernel := program.kernels[graph.producers[tensor]])
        operator, obstacle = kernel.node.operator, str(kernel.node.operator)
        readers = [i for i in graph.readers.get(tensor, ()) if graph.operators[i].opcode != "SHAPE"]
        if isinstance(kernel, Unrunnable) or len(readers) + graph.outputs.count(tensor) > 1:
            break
        if operator.opcode == "FULLY_CONNECTED" or _is_pointwise(kernel):
            return found
        varying = [index for index in operator.inputs if index in graph.varying]
        if operator.opcode not in _PASSING or (operator.opcode != "RESHAPE" and len(varying) != 1):
            break
        tensor = varying[0]
    raise ToolkitError(
        f"with_classes needs a dense or 1x1 conv layer at the end, and found {obstacle} there"
    )


def _is_pointwise(kernel: Kernel) -> bool:
    node = kernel.node
    is_conv = node.operator.opcode == "CONV_2D"
    return is_conv and node.input(1).shape[1:] == (1, 1, node.input().shape[3])


class _Head(Draft):
    def __init__(self, program: Program, known: int, classes: int) -> None:
        super().__init__(program)
        self.known, self._classes = known, classes
        self.operators = list(program.graph.operators)

    def _set_input(self, operator: Operator, slot: int, tensor: Tensor) -> None:
        current = self.operators[operator.index]
        inputs = (*current.inputs[:slot], tensor.index, *current.inputs[slot + 1 :])
        self.operators[operator.index] = replace(current, inputs=inputs)

    def _reshape(self, tensor: Tensor, axis: int) -> Tensor:
        shape = list(tensor.shape)
        shape[axis] = self._classes
        self.tensors[tensor.index] = replace(tensor, shape=tuple(shape), stored=None)
        return self.tensors[tensor.index]

    def resize_output(self, kernel: Kernel) -> Tensor:
        output = kernel.node.output
        if output.shape[-1:] != (self.known,):
            raise ToolkitError(f"{kernel.node.operator} mixes the classes with another axis")
        return self._reshape(output, -1)

    def pass_through(self, kernel: Kernel, *, says_no: bool) -> None:
        operator, output = kernel.node.operator, self.resize_output(kernel)
        if operator.opcode == "RESHAPE":
            self._set_input(operator, 1, self.constant(output.shape))
            self.operators[operator.index] = replace(
                self.operators[operator.index], options={}, options_table=None, stored=None
            )
        for slot in (0, 1) if operator.opcode in _WITH_A_CONSTANT else ():
            tensor = kernel.node.input(slot)
            if tensor.index not in self.program.graph.varying and tensor.size > 1:
                is_bias = says_no and operator.opcode == "ADD"
                self.resize_input(kernel, slot, -1, _LOGIT_OF_NO if is_bias else None)

    def resize_input(
        self,
        kernel: Kernel,
        slot: int,
        axis: int,
        new_value: float | None,
        scaled: Tensor | None = None,
    ) -> None:
        """`scaled` is that input with its true scales. Other kernels keep the old constant."""
        graph, operator = self.program.graph, kernel.node.operator
        tensor = scaled or kernel.node.input(slot)
        if not tensor.is_constant:  # As float16 weights are, it may be converted from one.
            maker = graph.producers.get(tensor.index)
            is_own = maker is not None and len(graph.readers[tensor.index]) == 1
            if maker is None or not (is_own and self.program.kernels[maker].only_requantizes):
                raise ToolkitError(
                    f"{operator} computes its weights; use "
                    + action("prepare", "om.prepare")
                    + " first"
                )
            self._reshape(tensor, axis)
            self.resize_input(self.program.kernels[maker], 0, axis, new_value)
            return
        resized = _resized(tensor, axis % len(tensor.shape), self._classes, new_value)
        if len(graph.readers[tensor.index]) == 1:
            self.tensors[tensor.index] = resized
        else:
            self._set_input(operator, slot, self.copy(resized, name=tensor.name))


def _resized(tensor: Tensor, axis: int, classes: int, new_value: float | None) -> Tensor:
    """New rows hold `new_value`, or else the mean row. Their scale is the mean scale."""
    assert tensor.data is not None
    known, pairs = tensor.shape[axis], tensor.quantization
    kept = np.minimum(np.arange(classes), known - 1)
    if pairs and pairs.per_channel and pairs.axis == axis:
        scales = [*pairs.scales, *[float(np.float32(np.mean(pairs.scales)))] * classes][:classes]
        pairs = Quantization(tuple(scales), tuple(pairs.zero_points[i] for i in kept), axis)
    values = tensor.data.take(kept, axis)
    resized = replace(tensor, shape=values.shape, quantization=pairs, stored=None)
    mean = quant.real_values(tensor.data, tensor).mean(axis, keepdims=True)
    fresh = np.broadcast_to(mean if new_value is None else new_value, values.shape)
    fresh = quant.quantize(fresh, resized) if quant.is_quantized(tensor) else fresh
    np.moveaxis(values, axis, 0)[known:] = np.moveaxis(fresh, axis, 0)[known:]
    return replace(resized, buffer=values.tobytes())
