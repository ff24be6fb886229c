"""Weight-only files: a model's constants, kept apart from its graph."""

import struct
from dataclasses import replace

from omtoolkit.runtime.formats import framing
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError

_TABLE_OFFSET = 8
_ALIGNMENT_BYTES = 4  # A Cortex-M faults on an unaligned float.
_SLACK_BYTES = 15  # Other writers may align to 16.


def tensor_count(content: bytes) -> int:
    """How many tensors the model of a weight-only file has."""
    framing.expect(framing.WEIGHTS, content)
    return framing.unpack("<I", content, framing.HEADER_BYTES)[0]


def merge_weights(model: Model, content: bytes) -> Model:
    framing.expect(framing.WEIGHTS, content)
    framing.expect_tensor_count(content, framing.HEADER_BYTES, model.tensors)
    found = framing.read_table(content, _TABLE_OFFSET, model.tensors, len(content), _SLACK_BYTES)
    for index in found:
        if index in model.graphs[0].producers or index in model.inputs:
            raise ToolkitError(
                f"it belongs to another model: here {model.tensors[index]} is not a constant"
            )
    merged = model.with_tensors({i: replace(model.tensors[i], buffer=found[i]) for i in found})
    external = frozenset(index for index in found if not model.tensors[index].is_constant)
    return replace(
        merged,
        external_constants=external,
        size_bytes=model.size_bytes + len(content),
        weight_file_constants=tuple(sorted(found)),
    )


def serialize_weights(model: Model, indexes: list[int]) -> bytes:
    if len(model.graphs) > 1:
        raise ToolkitError("onert-micro would apply one weight-only file to every subgraph")
    return _content(model, indexes)


def tensor_offset_bytes(content: bytes, index: int) -> int:
    """Where a tensor's values start in a weight-only file."""
    return struct.unpack_from("<I", content, _TABLE_OFFSET + 4 * index)[0]


def weight_file_bytes(model: Model, indexes: list[int]) -> int:
    """The size of the weight-only file. Unlike writing one, it allows several subgraphs."""
    return len(_content(model, indexes))


def _content(model: Model, indexes: list[int]) -> bytes:
    buffers = {index: model.tensors[index].buffer or b"" for index in indexes}
    count = len(model.tensors)
    table = framing.write_table(buffers, count, _TABLE_OFFSET, _ALIGNMENT_BYTES)
    return framing.header(framing.WEIGHTS) + struct.pack("<I", count) + table
