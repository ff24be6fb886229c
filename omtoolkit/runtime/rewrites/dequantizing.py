"""Between a quantized model's integers and the real values that they stand for."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import as_saved, quantization
from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.model import ABSENT, Model, Operator, Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.training.dataset import Dataset


def dequantize(model: Model, start: int = 0) -> Model:
    """The float32 twin of a quantized model, with the same kernel and tensor indexes.

    With `start`, the kernels before that one stay as they are, and a DEQUANTIZE is put in for each
    tensor that crosses the cut. A conversion at the very end is left out.
    """
    program = compile_model(model)
    twin = _twin(program)
    if start := require_int("start", start, 0, len(model.operators)):
        twin = float_from(model, twin, start)
    last = program.kernels[-1:]
    if start < len(model.operators) - 1 and last[0].only_requantizes:
        return _without_last_kernel(twin)
    return twin


def _without_last_kernel(model: Model) -> Model:
    """It is a RESHAPE to the same shape by now, which onert-micro cannot train behind a SOFTMAX."""
    graph = model.graphs[0]
    *others, last = graph.operators
    source, result = last.inputs[0], last.outputs[0]
    if source not in graph.producers or len(graph.readers[source]) > 1 or source in graph.outputs:
        return model
    operators = tuple(
        replace(op, outputs=tuple(result if index == source else index for index in op.outputs))
        for op in others
    )
    return as_saved(replace(model, graphs=(replace(graph, operators=operators), *model.graphs[1:])))


def float_twin(program: Program) -> Program:
    """The twin, compiled. It is the program itself if that is all float32, or has no twin."""
    if all(
        as_float(replace(tensor, buffer=None)).dtype == tensor.dtype
        for tensor in program.graph.tensors
    ):
        return program
    try:
        return compile_model(_twin(program), program.arithmetic)
    except ToolkitError:  # The kernel that is in the way gets its own verdict.
        return program


def float_from(model: Model, twin: Model, start: int) -> Model:
    """The model's own kernels before `start`, and its twin's from there on."""
    graph, floats = model.graphs[0], twin.graphs[0]
    front = graph.operators[:start]
    made_before = {*graph.inputs, *(index for op in front for index in op.outputs)}
    if not any(quant.is_quantized(graph.tensors[index]) for index in made_before):
        return twin
    used_before = made_before.union(*(op.inputs for op in front))
    tensors = [graph.tensors[t.index] if t.index in used_before else t for t in floats.tensors]
    operators = list(front)
    copies: dict[int, int] = {}

    def on_float_side(index: int) -> int:
        """A tensor that both sides use gets a float32 copy."""
        if index == ABSENT or tensors[index].dtype == floats.tensors[index].dtype:
            return index
        if index not in copies:
            copies[index] = len(tensors)
            real = floats.tensors[index]
            tensors.append(replace(real, index=len(tensors), name=f"{real.name}_float"))
            if not real.is_constant:
                operators.append(Operator(len(operators), "DEQUANTIZE", (index,), (copies[index],)))
        return copies[index]

    tail = [
        replace(op, inputs=tuple(map(on_float_side, op.inputs))) for op in floats.operators[start:]
    ]
    outputs = tuple(map(on_float_side, graph.outputs))
    numbered = tuple(replace(op, index=n) for n, op in enumerate((*operators, *tail)))
    graph = replace(graph, tensors=tuple(tensors), operators=numbered, outputs=outputs)
    signatures = model.signatures if outputs == model.outputs else ()
    return as_saved(replace(model, graphs=(graph, *model.graphs[1:]), signatures=signatures))


def _twin(program: Program) -> Model:
    """Subgraphs stay as they are, so a loop must carry no quantized values."""
    model = program.model
    if (program.uses_variables and len(model.graphs) > 1) or any(
        kernel.subprograms
        and any(tensor and quant.is_quantized(tensor) for tensor in kernel.node.inputs)
        for kernel in program.kernels
    ):
        raise ToolkitError("a streaming model, or one with a quantized loop, has no float twin")
    tensors = list(model.tensors)
    for kernel in program.kernels:
        if isinstance(kernel, Unrunnable):
            raise ToolkitError(f"{kernel.node.operator}: {kernel.reason}")
        if bias := scaled_bias(kernel):
            tensors[bias.index] = bias
    tensors = [as_float(tensor) for tensor in tensors]
    # Readers of a converted constant take the constant itself, so that it can be trained.
    sources = {
        kernel.node.output.index: kernel.node.input().index
        for kernel in program.kernels
        if kernel.only_requantizes and kernel.node.input().is_constant
    }
    operators = tuple(
        replace(op, inputs=tuple(sources.get(index, index) for index in op.inputs))
        for op in (_float_operator(kernel, tensors) for kernel in program.kernels)
    )
    graph = replace(model.graphs[0], tensors=tuple(tensors), operators=operators)
    return as_saved(replace(model, graphs=(graph, *model.graphs[1:])))


def refitted_data(data: Dataset, model: Model, rewritten: Model) -> Dataset:
    """A model's samples as its rewritten form takes them, which may be as real values."""
    ends = zip(data.inputs, *(compile_model(m).inputs for m in (model, rewritten)), strict=True)
    inputs = (x if x.dtype == new.dtype else quant.real_values(x, old) for x, old, new in ends)
    return replace(data, inputs=tuple(inputs))


def scaled_bias(kernel: Kernel) -> Tensor | None:
    """No runtime reads an integer bias's own scale, so files get it wrong or leave it out."""
    if not (isinstance(kernel, Linear) and kernel.is_quantized and kernel.bias):
        return None
    scales = np.multiply(kernel.input.scale, kernel.weights.required_quantization().scales)
    axis = max(len(kernel.bias.shape) - 1, 0)
    return replace(kernel.bias, quantization=quantization(scales, 0, axis))


def as_float(tensor: Tensor) -> Tensor:
    if not quant.is_quantized(tensor) and tensor.dtype != np.float16:
        return tensor
    data, buffer = tensor.data, None
    if data is not None:
        buffer = quant.real_values(data, tensor).astype(np.float32).tobytes()
    return replace(tensor, type_name="float32", quantization=None, buffer=buffer)


def _float_operator(kernel: Kernel, tensors: list[Tensor]) -> Operator:
    """May add a constant to `tensors`."""
    operator = kernel.node.operator
    if not operator.outputs:
        return operator
    output = kernel.node.outputs[0]
    if kernel.only_requantizes:  # It has nothing left to do, but holds its index.
        shape = np.array(output.shape, np.int32)
        tensors.append(Tensor(len(tensors), "shape", shape.shape, "int32", buffer=shape.tobytes()))
        inputs = (operator.inputs[0], tensors[-1].index)
        return Operator(operator.index, "RESHAPE", inputs, operator.outputs)
    options = dict(operator.options)
    # Converters drop a RELU where the output's range has no negative values anyway.
    if (
        options.get("fused_activation_function") == "NONE"
        and isinstance(kernel, Linear)
        and quant.is_quantized(output)
        and output.zero_point == quant.integer_range(output.dtype)[0]
    ):
        options["fused_activation_function"] = "RELU"
    return replace(operator, options=options, version=1)
