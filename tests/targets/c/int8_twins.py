"""Any float graph in int8, as the converter makes it: kernels without int8 stay in float."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.kernel import REGISTRY
from omtoolkit.runtime.program import compile_model

_FIXED_OUTPUTS = {
    "SOFTMAX": quantization(1 / 256, -128),
    "LOGISTIC": quantization(1 / 256, -128),
    "LOG_SOFTMAX": quantization(1 / 16, 127),
    "TANH": quantization(1 / 128),
    "L2_NORMALIZATION": quantization(1 / 128),
}
_ONE_SCALE = (
    "RESHAPE TRANSPOSE PAD STRIDED_SLICE GATHER UNPACK PACK TILE SPLIT CONCATENATION SELECT_V2 "
    "MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN REVERSE_V2 MIRROR_PAD SPACE_TO_DEPTH DEPTH_TO_SPACE"
)
_IN_FLOAT = ("CAST", "DEQUANTIZE", "DIV", "SQRT")
_LAYERS = ("CONV_2D", "FULLY_CONNECTED")


def _covering(values):
    low, high = max(min(values.min(), 0), -30), max(values.max(), 0)
    scale = max(high - low, 1e-2) / 255
    return quantization(scale, round(-128 - low / scale))


def int8_twin(model, samples):
    """Its inputs stay as they are, and its outputs are int8 where their kernels are."""
    results = [index for operator in model.operators for index in operator.outputs]
    tapped = replace(model, graphs=(replace(model.graphs[0], outputs=tuple(results)),))
    values = {tensor.index: tensor.data for tensor in model.tensors if tensor.is_constant}
    values |= zip(results, infer(compile_model(tapped), samples), strict=True)
    values |= zip(model.inputs, samples, strict=True)
    graph, made = GraphBuilder(), {}
    for tensor in (model.tensors[index] for index in model.inputs):
        made[tensor.index] = graph.input(tensor.shape, tensor.dtype, tensor.quantization)

    def is_float(index):
        return index >= 0 and model.tensors[index].dtype == np.float32

    def new(index, scaling):
        tensor = model.tensors[index]
        is_stored = scaling and is_float(index)
        return graph.tensor(tensor.shape, *(np.int8, scaling) if is_stored else [tensor.dtype])

    def stored(index, scaling, dtype=np.int8):
        form = replace(model.tensors[index], type_name=np.dtype(dtype).name, quantization=scaling)
        return graph.constant(quant.quantize(values[index], form), scaling)

    def scaling_of(index):
        own = index in made and graph.tensors[made[index]].quantization
        return own or _covering(values[index])

    def read(index, scaling):
        """The tensor in that quantization, or for None in float."""
        if index < 0:
            return None
        if index not in made:
            is_stored = scaling and is_float(index)
            return stored(index, scaling) if is_stored else graph.constant(values[index])
        if not is_float(index) or graph.tensors[made[index]].quantization == scaling:
            return made[index]
        opcode = "QUANTIZE" if scaling else "DEQUANTIZE"
        return graph.add(opcode, [made[index]], new(index, scaling))

    for operator in model.operators:
        opcode, sources = operator.opcode, operator.inputs
        result = _FIXED_OUTPUTS.get(opcode) or _covering(np.float32(values[operator.outputs[0]]))
        if opcode in _IN_FLOAT or "int8" not in REGISTRY[opcode]:
            inputs, result = [read(index, None) for index in sources], None
        elif opcode in _LAYERS:
            x, weights, bias = sources
            scale = np.abs(values[weights]).max() / 127
            inputs = [read(x, scaling_of(x)), stored(weights, quantization(scale)), None]
            if bias >= 0:
                inputs[2] = stored(bias, quantization(scale * scaling_of(x).scales[0]), np.int32)
        elif opcode in _ONE_SCALE.split():
            result = scaling_of(next(filter(is_float, sources)))
            inputs = [read(index, result) for index in sources]
        else:
            inputs = [read(index, is_float(index) and scaling_of(index)) for index in sources]
        outputs = {index: new(index, result) for index in operator.outputs}
        graph.add(
            opcode, inputs, *outputs.values(), table=operator.options_table, **operator.options
        )
        made |= outputs
    return graph.build(*(made[index] for index in model.outputs))
