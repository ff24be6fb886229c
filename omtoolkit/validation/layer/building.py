"""A `Layer` as data and as a real model."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.data.arrays import read_npy
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host import samples
from omtoolkit.runtime.model import Array, Model, Quantization, Tensor
from omtoolkit.runtime.quant import integer_range
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, concerning, require_int
from omtoolkit.runtime.support.markup import counted, shape_text
from omtoolkit.validation.layer import reference
from omtoolkit.validation.layer.layers import (
    DEFAULT_RANGE,
    OPCODES,
    UNSET,
    Layer,
    QuantInfo,
    TensorParams,
)
from omtoolkit.validation.layer.reference import Operands


class BuiltLayer(NamedTuple):
    model: Model
    input: Array  # In the model's own order, NHWC.


def build_layer(layer: Layer) -> BuiltLayer:
    """A model of one kernel, and an input for it.

    The schema has no Manual padding, so there the kernel is Valid and `input` comes padded: with
    zeros, or for a max pool with the lowest value. A transpose conv's output comes uncropped. An
    average that excludes Manual padding takes several kernels, one for each shape of window.
    """
    return assemble(layer, make_operands(layer))


def from_layout(source: Any, shape: tuple[int, ...], dtype: np.dtype[Any], layout: str) -> Array:
    """A user's array or .npy file, in NHWC order."""
    is_file = isinstance(source, str) or hasattr(source, "__fspath__")
    values = read_npy(source) if is_file else source
    is_planar = layout == "NCHW" and len(shape) == 4
    stored = (shape[0], shape[3], shape[1], shape[2]) if is_planar else shape
    with concerning(source if is_file else "the array"):
        values = samples.as_numbers(values)
        fits = np.squeeze(values).shape == tuple(length for length in stored if length != 1)
        if not fits and (values.size != np.prod(shape) or (values.ndim > 1 and len(shape) == 4)):
            raise ToolkitError(
                f"it is {shape_text(values.shape)}, but {shape_text(stored)} is needed in {layout}"
            )
        if dtype.kind != "f" and values.dtype.kind == "f" and (values == np.round(values)).all():
            values = values.astype(np.int64)
        values = samples.typed(values, Tensor(0, "", stored, dtype.name)).reshape(stored)
    return np.moveaxis(values, 1, 3) if is_planar else values


def to_layout(values: Array, layout: str) -> Array:
    return np.moveaxis(values, 3, 1) if layout == "NCHW" and values.ndim == 4 else values


def _values(
    layer: Layer, params: TensorParams, shape: tuple[int, ...], dtype: np.dtype[Any], seed: int
) -> Array:
    source: files.PathLike = params.npy
    if source:
        return from_layout(source, shape, dtype, layer.layout)
    rng = np.random.default_rng(layer.seed + seed)
    if dtype.kind == "f":
        return rng.uniform(params.range_low, params.range_high, shape).astype(dtype)
    low, high = int(np.ceil(params.range_low)), int(np.floor(params.range_high))
    least, most = integer_range(dtype)
    if (low, high) == DEFAULT_RANGE:
        low = max(low, least)
    if not least <= low <= high <= most:
        raise ToolkitError(
            f"{dtype} cannot hold the range {params.range_low} to {params.range_high}"
        )
    return rng.integers(low, high, shape, dtype, endpoint=True)


def make_operands(layer: Layer) -> Operands:
    source = layer.input
    bias = layer.bias or TensorParams(range_low=source.range_low, range_high=source.range_high)
    bias_type = np.dtype(np.int32) if layer.is_quantized else layer.dtype
    operands = Operands(
        _values(layer, source, layer.input_shape, layer.dtype, 0),
        _values(layer, layer.weights, layer.weights_shape, layer.dtype, 1),
        _values(layer, bias, (layer.channels,), bias_type, 2),
        layer.weights.quant_info,
        layer.output.quant_info,
    )
    if not layer.is_quantized:
        return operands
    _check_quantization(layer)
    if layer.is_pool:
        return operands._replace(output_info=source.quant_info)
    if layer.dtype == np.int8 and not layer.is_dense:  # onert-micro needs a scale per channel.
        scales = np.broadcast_to(operands.weights_info.scale, layer.channels)
        operands = operands._replace(weights_info=QuantInfo(tuple(scales.tolist())))
    if layer.output.quant_info is UNSET:
        operands = operands._replace(output_info=_fitted(layer, operands))
    return operands


def _check_quantization(layer: Layer) -> None:
    is_signed = layer.dtype == np.int8
    for name in ("input", "weights", "output"):
        scale, offset = getattr(layer, name).quant_info
        require_int(f"the offset of the {name}", offset, *integer_range(layer.dtype))
        counts = (1, layer.channels) if name == "weights" and is_signed else (1,)
        if np.size(scale) not in counts:
            raise ToolkitError(
                f"the {name} can have {counted(counts[-1], 'scale')}, not {np.size(scale)}"
            )
    if is_signed and layer.weights.quant_info.offset:
        raise ToolkitError("signed weights are symmetric: their offset must be 0")
    if layer.is_pool and layer.output.quant_info not in (UNSET, layer.input.quant_info):
        raise ToolkitError("a pool's output has the scale and the offset of its input")


def _fitted(layer: Layer, operands: Operands) -> QuantInfo:
    """What a converter would choose: the type's whole range over the real results and zero."""
    unit = np.multiply(layer.input.quant_info.scale, operands.weights_info.scale)
    real = reference.accumulators(layer, operands) * unit
    low, high = min(real.min(), 0), max(real.max(), 0)
    least, most = integer_range(layer.dtype)
    scale = (high - low) / (most - least - 2) or 1.0
    return QuantInfo(float(scale), least + int(low < 0) + round(-low / scale))


def _is_padded_by_hand(layer: Layer) -> bool:
    return (layer.padding_mode == "Manual" or layer.counts_padding) and not layer.is_dense


def _manual_margins(layer: Layer) -> Array:
    margins = np.zeros((len(layer.input_shape), 2), int)
    if _is_padded_by_hand(layer):
        margins[1:3] = layer.axis(0)[1:], layer.axis(1)[1:]
    return margins


def cropped(layer: Layer, output: Array) -> Array:
    """The layer's output, from that of its model."""
    starts = _manual_margins(layer)[:, 0] * (layer.kind == "transpose-conv")
    return output[tuple(map(slice, starts, starts + layer.output_shape))]


def assemble(layer: Layer, operands: Operands) -> BuiltLayer:
    def scaled(info: QuantInfo, axis: int = 0) -> Quantization | None:
        return quantization(*info, axis) if layer.is_quantized else None

    name = f"{layer.kind} {layer.type}"
    if layer.padding_mode == "Manual" and layer.exclude_padding:
        model = _pool_in_pieces(layer, scaled(layer.input.quant_info), name)
        return BuiltLayer(model, operands.input)
    is_transposed, margins = layer.kind == "transpose-conv", _manual_margins(layer)
    fill = layer.input.quant_info.offset if layer.is_quantized else 0
    if layer.kind == "max-pool":
        fill = (np.iinfo if layer.is_quantized else np.finfo)(layer.dtype).min
    x = np.pad(operands.input, margins * (not is_transposed), constant_values=fill)
    shape = (layer.output_shape + margins.sum(axis=1) * is_transposed).astype(np.int32)
    graph = GraphBuilder()
    inputs = [graph.input(x.shape, layer.dtype, scaled(layer.input.quant_info), "input")]
    if not layer.is_pool:
        per_weight = scaled(operands.weights_info, 3 if layer.kind == "depthwise" else 0)
        inputs.append(graph.constant(operands.weights, per_weight, "weights"))
        if is_transposed:
            inputs = [graph.constant(shape, name="output_shape"), *reversed(inputs)]
        unit = np.multiply(layer.input.quant_info.scale, operands.weights_info.scale)
        inputs.append(graph.constant(operands.bias, scaled(QuantInfo(unit)), "bias"))
    y = graph.tensor(shape.tolist(), layer.dtype, scaled(operands.output_info), "output")
    graph.add(OPCODES[layer.kind], inputs, y, **_options(layer))
    return BuiltLayer(graph.build(y, name=name), x)


def _pool_in_pieces(layer: Layer, scales: Quantization | None, name: str) -> Model:
    """The border cuts windows short. Those of one shape are pooled together, and then joined."""
    graph, (batch, *_, depth) = GraphBuilder(), layer.input_shape
    source = graph.input(layer.input_shape, layer.dtype, scales, "input")

    def add(opcode: str, inputs: list[int], height: int, width: int, **options: Any) -> int:
        output = graph.tensor((batch, height, width, depth), layer.dtype, scales)
        return graph.add(opcode, inputs, output, **options)

    def runs(axis: int) -> list[list[range]]:
        """Whole windows slide as one run. One that is cut short stands alone."""
        span, windows = layer.weights_shape[1 + axis], enumerate(layer.pixels_seen(axis))
        groups = groupby(windows, lambda item: -1 if len(item[1]) == span else item[0])
        return [[pixels for _, pixels in group] for _, group in groups]

    def piece(down: list[range], across: list[range]) -> int:
        begin = (0, down[0].start, across[0].start, 0)
        size = (batch, down[-1].stop - begin[1], across[-1].stop - begin[2], depth)
        settings = [graph.constant(np.array(item, np.int32)) for item in (begin, size)]
        pixels = add("SLICE", [source, *settings], *size[1:3])
        window = {"filter_height": len(down[0]), "filter_width": len(across[0])}
        return add(
            OPCODES[layer.kind], [pixels], len(down), len(across), **_options(layer) | window
        )

    _, height, width, _ = layer.output_shape
    bands = [
        add("CONCATENATION", [piece(down, across) for across in runs(1)], len(down), width, axis=2)
        for down in runs(0)
    ]
    return graph.build(add("CONCATENATION", bands, height, width, axis=1), name=name)


def _options(layer: Layer) -> dict[str, Any]:
    options: dict[str, Any] = {"fused_activation_function": layer.activation}
    if layer.is_dense:
        return options
    options["padding"] = "SAME" if layer.padding_mode == "Same" else "VALID"
    if _is_padded_by_hand(layer):
        options["padding"] = "VALID"
    options["stride_h"], options["stride_w"] = layer.stride
    if layer.is_pool:
        window = {"filter_height": layer.weights.height, "filter_width": layer.weights.width}
        return options | window | {"table": "Pool2DOptions"}
    if layer.kind != "transpose-conv":
        options["dilation_h_factor"], options["dilation_w_factor"] = layer.dilation
    if layer.kind == "depthwise":
        options["depth_multiplier"] = layer.depth_multiplier
    return options
