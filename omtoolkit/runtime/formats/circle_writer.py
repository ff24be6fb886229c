"""A `Model` to Circle or TFLite bytes that the device and LiteRT both accept."""

import copy
import struct
from typing import Any

import flatbuffers
import numpy as np

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.model import Graph, Model, Operator, Tensor
from omtoolkit.runtime.support.errors import ToolkitError

_ALIGNMENT_BYTES = 16
_LARGEST_DEPRECATED_CODE = 127
_FIRST_CIRCLE_OPTIONS = 200
_CUSTOM_QUANTIZATION = 1
_OUTPUT_COUNTS = ("num", "num_splits")  # Options of UNPACK and the splits.


class _AlignedBuffer:
    """Stands in for the generated Buffer record, which packs its data at any address."""

    def __init__(self, content: bytes | None) -> None:
        self.content = content

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.content:
            builder.Prep(_ALIGNMENT_BYTES, len(self.content))
            vector = builder.CreateByteVector(self.content)
        builder.StartObject(1)
        if self.content:
            builder.PrependUOffsetTRelativeSlot(0, vector, 0)
        return builder.EndObject()


def serialize_model(model: Model, identifier: bytes = schema.CIRCLE_ID) -> bytes:
    packer = _Packer(as_tflite=identifier == schema.TFLITE_ID)
    record = schema.generated("Model", "T")()
    record.version = 3 if packer.as_tflite else 0
    record.description = model.description or None
    record.subgraphs = [packer.graph(graph) for graph in model.graphs]
    record.metadata = [packer.metadata(*item) for item in model.metadata.items()] or None
    record.signatureDefs = list(model.signatures) or None
    record.operatorCodes = [_operator_code(*code) for code in packer.codes]
    record.buffers = packer.buffers
    builder = flatbuffers.Builder(1024)
    try:
        builder.Finish(record.Pack(builder), file_identifier=identifier)
    except (struct.error, TypeError, ValueError) as error:
        raise ToolkitError(f"the model has a field that the schema cannot hold: {error}") from error
    return bytes(builder.Output())


def _operator_code(number: int, custom_code: str | None, version: int) -> Any:
    record = schema.generated("OperatorCode", "T")()
    # onert-micro reads only the new field, and old TFLite runtimes only the deprecated one.
    record.builtinCode = number
    record.deprecatedBuiltinCode = min(number, _LARGEST_DEPRECATED_CODE)
    record.customCode = custom_code
    record.version = version
    return record


def _fresh(stored: Any, table: str) -> Any:
    return copy.copy(stored) if stored else schema.generated(table, "T")()


class _Packer:
    """Turns graphs into records while collecting their buffers and operator codes."""

    def __init__(self, as_tflite: bool) -> None:
        self.as_tflite = as_tflite
        self.buffers = [_AlignedBuffer(None)]
        self.codes: dict[tuple[int, str | None, int], int] = {}

    def graph(self, graph: Graph) -> Any:
        record = schema.generated("SubGraph", "T")()
        record.name = graph.name or None
        record.inputs, record.outputs = list(graph.inputs), list(graph.outputs)
        record.tensors = [self._tensor(tensor) for tensor in graph.tensors]
        record.operators = [self._operator(operator) for operator in graph.operators]
        return record

    def metadata(self, name: str, content: bytes) -> Any:
        record = schema.generated("Metadata", "T")()
        record.name, record.buffer = name, self._buffer(content)
        return record

    def _buffer(self, content: bytes | None) -> int:
        # Never shared, even if equal: the device trains in place.
        if not content:
            return 0
        self.buffers.append(_AlignedBuffer(content))
        return len(self.buffers) - 1

    def _tensor(self, tensor: Tensor) -> Any:
        record = _fresh(tensor.stored, "Tensor")
        details = record.quantization.detailsType if record.quantization else 0
        if record.compressionType or details > _CUSTOM_QUANTIZATION:
            raise ToolkitError(f"{tensor} uses a field on which Circle and TFLite disagree")
        record.name, record.shape = tensor.name, list(tensor.shape)
        record.type = schema.number_of("TensorType", tensor.type_name.split()[-1].upper())
        if self.as_tflite and record.type < 0:
            raise ToolkitError(f"{tensor} is {tensor.type_name}, which only Circle has")
        if tensor.sparse and tensor.is_sparse:
            record.sparsity = tensor.sparse.layout
            record.buffer = self._buffer(tensor.sparse.packed)
        else:
            record.sparsity = None if tensor.has_numpy_type else record.sparsity
            record.buffer = self._buffer(tensor.buffer)
        record.isVariable = tensor.is_variable
        if tensor.open_axes:
            lengths = enumerate(tensor.shape)
            record.shapeSignature = [-1 if n in tensor.open_axes else size for n, size in lengths]
        if tensor.quantization:
            record.quantization = _fresh(record.quantization, "QuantizationParameters")
            record.quantization.scale = np.array(tensor.quantization.scales, np.float32)
            record.quantization.zeroPoint = np.array(tensor.quantization.zero_points, np.int64)
            record.quantization.quantizedDimension = tensor.quantization.axis
        elif record.quantization and record.quantization.scale is not None:
            record.quantization = None
        return record

    def _operator(self, operator: Operator) -> Any:
        record = _fresh(operator.stored, "Operator")
        number = schema.number_of("BuiltinOperator", operator.opcode)
        if self.as_tflite and (number < 0 or record.builtinOptionsType >= _FIRST_CIRCLE_OPTIONS):
            raise ToolkitError(f"{operator} exists only in Circle; save the model as .circle")
        if record.largeCustomOptionsOffset > 1 or (
            record.builtinOptions2Type and record.builtinOptions2 is None
        ):
            raise ToolkitError(f"{operator} has options that saving would lose")
        code = (number, operator.custom_code, operator.version)
        record.opcodeIndex = self.codes.setdefault(code, len(self.codes))
        record.inputs, record.outputs = list(operator.inputs), list(operator.outputs)
        record.debugMetadataIndex = -1
        if table := schema.REQUIRED_OPTIONS.get(operator.opcode, operator.options_table):
            record.builtinOptionsType = schema.number_of("BuiltinOptions", table)
            record.builtinOptions = _options(operator, table)
        return record


def _options(operator: Operator, table: str) -> Any:
    record = schema.generated(table, "T")()
    fields = {schema.snake_case(field): field for field in vars(record)}
    # The device does not count the outputs itself, so a new table must say how many there are.
    counts = {name: len(operator.outputs) for name in _OUTPUT_COUNTS if name in fields}
    for name, value in {**counts, **operator.options}.items():
        if name not in fields and operator.options_table not in (table, None):
            continue  # It belongs to another operator's table, which this one replaces.
        if name not in fields:
            raise ToolkitError(f"{operator} has no option {name!r}; it has {', '.join(fields)}")
        if name in schema.NAMED_OPTIONS:
            value = schema.number_of(schema.NAMED_OPTIONS[name], value)
        setattr(record, fields[name], value)
    return record
