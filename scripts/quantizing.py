"""A plain int8 quantizer, for the bundled example and for the cost tasks."""

from dataclasses import replace

import numpy as np

import omtoolkit as om
from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.model import Array, Model, Quantization, Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.pool import Pool
from omtoolkit.runtime.program import compile_model

_KEEP_SCALES = (
    "PAD",
    "REDUCE_MAX",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SLICE",
    "TRANSPOSE",
)


def stored_as(tensor: Tensor, type_name: str, scales: Quantization | None) -> Tensor:
    stored = replace(tensor, type_name=type_name, quantization=scales)
    if tensor.data is None:
        return stored
    return replace(stored, buffer=quant.quantize(tensor.data, stored).tobytes())


def quantized(model: Model, calibration: Array, *, dense_per_channel: bool = False) -> Model:
    """Activations cover the range that they reach. Weights are symmetric."""
    run = om.Interpreter(model, calibration)
    run.run()

    def calibrated(tensor: Tensor) -> Tensor:
        values = run.tensor(tensor.index)
        low, high = min(values.min(), 0), max(values.max(), 0)
        scale = max(high - low, 1e-3) / 255
        return stored_as(tensor, "int8", quantization(scale, round(-128 - low / scale)))

    changed = {index: calibrated(model.tensors[index]) for index in model.inputs}
    for kernel in compile_model(model).kernels:
        source, output = changed[kernel.node.input(kernel.typed_by).index], kernel.node.output
        opcode = kernel.node.operator.opcode
        if kernel.gives_probabilities:
            changed[output.index] = stored_as(output, "int8", quantization(1 / 256, -128))
        elif opcode == "TANH":
            changed[output.index] = stored_as(output, "int8", quantization(1 / 128))
        elif kernel.only_reshapes or isinstance(kernel, Pool) or opcode in _KEEP_SCALES:
            changed[output.index] = stored_as(output, "int8", source.quantization)
        else:
            changed[output.index] = calibrated(output)
        if isinstance(kernel, Linear) and kernel.bias:
            rows = np.moveaxis(np.abs(kernel.node.constant(1)), kernel.channel_axis, 0)
            # onert-micro takes one scale for a dense layer.
            scales = (
                rows.reshape(len(rows) if rows.ndim == 4 or dense_per_channel else 1, -1).max(
                    axis=1
                )
                / 127
            )
            per_weight = quantization(scales, 0, kernel.channel_axis)
            changed[kernel.weights.index] = stored_as(kernel.weights, "int8", per_weight)
            per_sum = quantization(scales * source.scale)
            changed[kernel.bias.index] = stored_as(kernel.bias, "int32", per_sum)
    return model.with_tensors(changed)
