"""Between a quantized model's integers and the real values that they stand for."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.kernel import REGISTRY, Kernel, Unrunnable
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator, Tensor
from omtoolkit.runtime.ops.base.linear import WEIGHTS, Linear
from omtoolkit.runtime.ops.lstm_int8 import Int8LSTM
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.rewrites.clamps import dropped_clamps
from omtoolkit.runtime.rewrites.metadata import as_rewritten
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
    if start < len(model.operators) - 1 and _only_requantizes(last[0]):
        return _without_last_kernel(twin)
    return twin


def _without_last_kernel(model: Model) -> Model:
    """Drop the conversion at the model's end, which has become a RESHAPE to the same shape.

    onert-micro cannot train a RESHAPE behind a SOFTMAX.
    """
    graph = model.graphs[0]
    *others, last = graph.operators
    source, result = last.inputs[0], last.outputs[0]
    if source not in graph.producers or len(graph.readers[source]) > 1 or source in graph.outputs:
        return model
    operators = tuple(
        replace(op, outputs=tuple(result if index == source else index for index in op.outputs))
        for op in others
    )
    return _with_main_graph(model, replace(graph, operators=operators))


def _with_main_graph(model: Model, graph: Graph) -> Model:
    return as_rewritten(replace(model, graphs=(graph, *model.graphs[1:])), model)


def float_twin(program: Program) -> Program:
    """The twin, compiled. It is the program itself if that is all float32, or has no twin."""
    if all(
        as_float(replace(tensor, buffer=None)).dtype == tensor.dtype and not tensor.is_sparse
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
    return _with_main_graph(replace(model, signatures=signatures), graph)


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
        if bias := scaled_bias(kernel):
            tensors[bias.index] = bias
        if isinstance(kernel, Int8LSTM):
            for bias in kernel.scaled_biases():
                tensors[bias.index] = bias
    tensors = [as_float(tensor) for tensor in tensors]
    # Readers of a converted constant take the constant itself, so that it can be trained.
    sources: dict[int, int] = {}
    for node in (kernel.node for kernel in program.kernels if _only_requantizes(kernel)):
        is_known = node.input().is_constant or node.input().index in sources
        if is_known and node.operator.index not in program.state_clearers:
            sources[node.output.index] = sources.get(node.input().index, node.input().index)
    clamps = dropped_clamps(program)
    operators = tuple(
        replace(op, inputs=tuple(sources.get(index, index) for index in op.inputs))
        for op in (_float_operator(kernel, tensors, clamps) for kernel in program.kernels)
    )
    # As a RESHAPE, a kernel that cleared a variable once would do so in every call.
    operators = tuple(
        _unheeded(op, tensors) if op.index in program.state_clearers else op for op in operators
    )
    for kernel, operator in zip(program.kernels, operators, strict=True):
        if isinstance(kernel, Unrunnable) and not _runs_as_float(program, operator, tensors):
            raise ToolkitError(f"{kernel.node.operator}: {kernel.reason}")
    graph = replace(model.graphs[0], tensors=tuple(tensors), operators=operators)
    return _with_main_graph(model, graph)


def _unheeded(operator: Operator, tensors: list[Tensor]) -> Operator:
    """With an output that nothing reads, which it adds to `tensors`."""
    tensors.append(Tensor(len(tensors), "unused", tensors[operator.outputs[0]].shape, "float32"))
    return replace(operator, outputs=(tensors[-1].index,))


def _runs_as_float(program: Program, operator: Operator, tensors: list[Tensor]) -> bool:
    """Whether the toolkit has this operator for float32, whatever its type in the file."""
    if operator.opcode == "CAST":  # It reads the stored integers, not what they stand for.
        return False
    return not isinstance(program.kernel_for(operator, tensors), Unrunnable)


def _only_requantizes(kernel: Kernel) -> bool:
    """Whether a kernel only changes how values are stored, even if the toolkit cannot run it."""
    if kernel.node.operator.opcode not in ("QUANTIZE", "DEQUANTIZE"):
        return kernel.only_requantizes
    ends = (kernel.node.input(), kernel.node.output)
    return all(quant.is_quantized(tensor) or tensor.dtype.kind == "f" for tensor in ends)


def refitted_data(data: Dataset, model: Model, rewritten: Model) -> Dataset:
    """A model's samples as its rewritten form takes them, which may be as real values."""
    ends = zip(data.inputs, *(compile_model(m).inputs for m in (model, rewritten)), strict=True)
    inputs = (x if x.dtype == new.dtype else quant.real_values(x, old) for x, old, new in ends)
    return replace(data, inputs=tuple(inputs))


def scaled_bias(kernel: Kernel) -> Tensor | None:
    """A layer's integer bias with its true scale, which is the input's times the weights'.

    No runtime reads the bias's own scale, so files get it wrong or leave it out.
    """
    node = kernel.node
    in_float = REGISTRY.get(node.operator.opcode, {}).get("float32")
    if in_float is None or not issubclass(in_float, Linear):
        return None
    slots = (in_float.typed_by, WEIGHTS, in_float.bias_slot)
    source, weights, bias = map(node.optional_input, slots)
    if not (source and weights and bias and all(map(quant.is_quantized, (source, weights)))):
        return None
    scales = np.multiply(source.scale, weights.required_quantization().scales)
    return replace(bias, quantization=quantization(scales, 0, max(len(bias.shape) - 1, 0)))


def as_float(tensor: Tensor) -> Tensor:
    if not quant.is_quantized(tensor) and tensor.dtype != np.float16:
        return replace(tensor, sparse=None) if tensor.sparse else tensor
    data, buffer = tensor.data, None
    if data is not None:
        buffer = quant.real_values(data, tensor).astype(np.float32).tobytes()
    return replace(tensor, type_name="float32", quantization=None, buffer=buffer, sparse=None)


def _float_operator(kernel: Kernel, tensors: list[Tensor], clamps: dict[int, str]) -> Operator:
    """May add a constant to `tensors`. `clamps` has the activations that the converter dropped."""
    operator = kernel.node.operator
    if not operator.outputs:
        return operator
    output = kernel.node.outputs[0]
    if _only_requantizes(kernel):  # It has nothing left to do, but holds its index.
        shape = np.array(output.shape, np.int32)
        tensors.append(Tensor(len(tensors), "shape", shape.shape, "int32", buffer=shape.tobytes()))
        inputs = (operator.inputs[0], tensors[-1].index)
        return Operator(operator.index, "RESHAPE", inputs, operator.outputs)
    options = dict(operator.options)
    if operator.index in clamps:
        options["fused_activation_function"] = clamps[operator.index]
    return replace(operator, options=options, version=1)
