"""Between a quantized model's integers and the real values that they stand for."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import as_saved, quantization
from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.model import Model, Operator, Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.dataset import Dataset


def dequantize(model: Model) -> Model:
    """The float32 twin of a quantized model, with the same kernel and tensor indexes."""
    program = compile_model(model)
    if len(model.graphs) > 1:
        raise ToolkitError("a model with several subgraphs cannot be dequantized")
    tensors = list(model.tensors)
    for kernel in program.kernels:
        if isinstance(kernel, Unrunnable):
            raise ToolkitError(f"{kernel.node.operator}: {kernel.reason}")
        if isinstance(kernel, Linear) and kernel.is_quantized and kernel.bias:
            # The runtimes never read a bias's own scale, so files get it wrong or leave it out.
            scales = np.multiply(kernel.input.scale, kernel.weights.required_quantization().scales)
            axis = max(len(kernel.bias.shape) - 1, 0)
            bias = replace(kernel.bias, quantization=quantization(scales, 0, axis))
            tensors[bias.index] = bias
    tensors = [_as_float(tensor) for tensor in tensors]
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
    return as_saved(replace(model, graphs=(graph,)))


def dequantize_data(model: Model, data: Dataset) -> Dataset:
    """A quantized model's samples, as its float twin takes them."""
    pairs = zip(data.inputs, compile_model(model).inputs, strict=True)
    return replace(data, inputs=tuple(quant.real_values(*pair) for pair in pairs))


def _as_float(tensor: Tensor) -> Tensor:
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
