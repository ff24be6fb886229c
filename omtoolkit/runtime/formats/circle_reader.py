"""Circle or TFLite bytes to a `Model`. One set of bindings reads both."""

import struct
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.formats import framing, packed_files, schema, sparse
from omtoolkit.runtime.model import Graph, Model, Operator, Quantization, Tensor
from omtoolkit.runtime.model.integrity import verify
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.limits import Limits

_DAMAGE = (struct.error, IndexError, TypeError, ValueError, AttributeError, OverflowError)


class _Buffer(NamedTuple):
    content: bytes | None = None
    is_behind_flatbuffer: bool = False
    is_empty_vector: bool = False


def is_model(content: bytes) -> bool:
    return content[4:8] in (schema.CIRCLE_ID, schema.TFLITE_ID)


def parse_model(content: bytes, name: str = "model", limits: Limits | None = None) -> Model:
    if not is_model(content):
        raise ToolkitError(f"this is {framing.identify(content)}, not a Circle or TFLite model")
    try:
        model = _unpack(content, name, limits or Limits())
    except _DAMAGE as error:
        raise ToolkitError("the model is truncated or damaged: its tables do not parse") from error
    verify(model)  # First, since it bounds the sizes that sparse constants grow to.
    return replace(model, graphs=tuple(map(sparse.with_values, model.graphs)))


def _unpack(content: bytes, name: str, limits: Limits) -> Model:
    root = schema.generated("Model").GetRootAs(content, 0)
    _enforce_counts(root, limits)
    record = schema.generated("Model", "T").InitFromObj(root)
    # Buffers may overlap in the file, and each is copied.
    data_bytes = sum(_stored_bytes(buffer, content) for buffer in record.buffers or ())
    limits.enforce("file_bytes", data_bytes, "bytes in all buffers")
    buffers = [_buffer(buffer, content) for buffer in record.buffers or ()]
    graphs = tuple(_graph(graph, record.operatorCodes, buffers) for graph in record.subgraphs or ())
    if not graphs:
        raise ToolkitError("the model has no graph")
    return Model(
        graphs=graphs,
        name=name,
        size_bytes=len(content),
        description=_text(record.description),
        metadata={
            _text(item.name): buffers[item.buffer].content or b"" for item in record.metadata or ()
        },
        signatures=tuple(record.signatureDefs or ()),
        limits=limits,
        packed_files=packed_files.archive_behind(content),
    )


def _enforce_counts(root: Any, limits: Limits) -> None:
    """Refuse a huge count before unpacking walks through it."""
    limits.enforce("kernels", root.SubgraphsLength(), "subgraphs")
    limits.enforce("kernels", root.OperatorCodesLength(), "operator codes")
    limits.enforce("tensors", root.BuffersLength(), "buffers")
    limits.enforce("tensors", root.MetadataLength() + root.SignatureDefsLength(), "metadata items")
    graphs = [root.Subgraphs(position) for position in range(root.SubgraphsLength())]
    limits.enforce("kernels", sum(graph.OperatorsLength() for graph in graphs), "kernels")
    limits.enforce("tensors", sum(graph.TensorsLength() for graph in graphs), "tensors")


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _numbers(vector: Any) -> tuple[Any, ...]:
    return () if vector is None else tuple(vector.tolist())


def _stored_bytes(record: Any, content: bytes) -> int:
    if record.offset > 1 and record.size:
        return min(record.size, len(content))
    return 0 if record.data is None else len(record.data)


def _buffer(record: Any, content: bytes) -> _Buffer:
    if record.offset > 1 and record.size:  # Large models keep their data after the FlatBuffer.
        behind = np.frombuffer(content, np.uint8, record.size, record.offset).tobytes()
        return _Buffer(behind, is_behind_flatbuffer=True)
    if record.data is None:
        return _Buffer()
    return _Buffer(record.data.tobytes() or None, is_empty_vector=not len(record.data))


def _graph(record: Any, codes: list[Any] | None, buffers: list[_Buffer]) -> Graph:
    return Graph(
        tensors=tuple(_tensor(i, item, buffers) for i, item in enumerate(record.tensors or ())),
        operators=tuple(
            _operator(i, item, codes or []) for i, item in enumerate(record.operators or ())
        ),
        inputs=_numbers(record.inputs),
        outputs=_numbers(record.outputs),
        name=_text(record.name),
    )


def _tensor(index: int, record: Any, buffers: list[_Buffer]) -> Tensor:
    if record.buffer >= max(len(buffers), 1):
        raise ToolkitError(f"tensor {index} refers to buffer {record.buffer} of {len(buffers)}")
    type_name = schema.name_of("TensorType", record.type).lower()
    if record.sparsity or record.compressionType:
        type_name = f"packed {type_name}"  # Its bytes are not its values.
    shape = _numbers(record.shape)
    buffer = buffers[record.buffer] if buffers else _Buffer()
    return Tensor(
        index=index,
        name=_text(record.name),
        shape=shape,
        type_name=type_name,
        quantization=_quantization(record.quantization, shape),
        buffer=buffer.content,
        is_variable=bool(record.isVariable),
        has_data_behind_flatbuffer=buffer.is_behind_flatbuffer,
        has_empty_data_vector=buffer.is_empty_vector,
        stored=record,
        open_axes=_open_axes(shape, _numbers(record.shapeSignature)),
    )


def _open_axes(shape: tuple[int, ...], signature: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of open length. There are none if the file's signature contradicts the shape."""
    if shape != tuple(1 if length == -1 else length for length in signature):
        return ()
    return tuple(axis for axis, length in enumerate(signature) if length == -1)


def _quantization(record: Any, shape: tuple[int, ...]) -> Quantization | None:
    scales = _numbers(record.scale) if record else ()
    if not scales:
        return None
    zero_points = _numbers(record.zeroPoint) or (0,)
    if len(zero_points) != len(scales):
        zero_points = zero_points[:1] * len(scales)
    # The micro runtimes never read the axis, so published models get it wrong.
    fitting = [axis for axis, length in enumerate(shape) if length == len(scales)]
    axis = record.quantizedDimension
    if len(scales) == 1 or axis not in fitting:
        axis = fitting[-1] if len(scales) > 1 and fitting else 0
    return Quantization(scales, zero_points, axis)


def _operator(index: int, record: Any, codes: list[Any]) -> Operator:
    if record.opcodeIndex >= len(codes):
        raise ToolkitError(
            f"kernel {index} refers to operator code {record.opcodeIndex} of {len(codes)}"
        )
    code = codes[record.opcodeIndex]
    options = record.builtinOptions
    return Operator(
        index=index,
        opcode=schema.name_of("BuiltinOperator", code.builtinCode or code.deprecatedBuiltinCode),
        inputs=_numbers(record.inputs),
        outputs=_numbers(record.outputs),
        options=_options(options) if options else {},
        options_table=type(options).__name__.removesuffix("T") if options else None,
        custom_code=_text(code.customCode) or None,
        version=code.version,
        has_only_deprecated_code=code.builtinCode == 0 and code.deprecatedBuiltinCode != 0,
        stored=record,
    )


def _options(record: Any) -> dict[str, Any]:
    options = {}
    for field, value in vars(record).items():
        name = schema.snake_case(field)
        if name in schema.NAMED_OPTIONS:
            value = schema.name_of(schema.NAMED_OPTIONS[name], value)
        options[name] = _numbers(value) if isinstance(value, np.ndarray) else value
    return options
