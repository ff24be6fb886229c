"""What the device's small binary files share: a header, and tables of tensor offsets."""

import struct
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted


class FileKind(Enum):
    """The kinds of file. Each value is what a message calls that kind."""

    MODEL = "a model"
    TRAIN_CONFIG = "a train config file"
    WEIGHTS = "a weight-only file"
    CHECKPOINT = "a checkpoint"
    OTHER = "a file of another kind"


TRAIN_CONFIG, WEIGHTS, CHECKPOINT = FileKind.TRAIN_CONFIG, FileKind.WEIGHTS, FileKind.CHECKPOINT

_MAGIC = {TRAIN_CONFIG: 29, WEIGHTS: 429, CHECKPOINT: 429}
_VERSION = 1
_HEADER = "<HBx"
HEADER_BYTES = struct.calcsize(_HEADER)


def header(kind: FileKind) -> bytes:
    return struct.pack(_HEADER, _MAGIC[kind], _VERSION)


def holds_weights(content: bytes) -> bool:
    return _possible_kinds(content) == [FileKind.MODEL] or content.startswith(header(WEIGHTS))


def identify(content: bytes) -> str:
    """What a file looks like, in words for an error message."""
    return " or ".join(kind.value for kind in _possible_kinds(content))


def _possible_kinds(content: bytes) -> list[FileKind]:
    if content[4:8] in (schema.CIRCLE_ID, schema.TFLITE_ID):
        return [FileKind.MODEL]
    magic = int.from_bytes(content[:2], "little")
    if magic == _MAGIC[TRAIN_CONFIG]:
        return [TRAIN_CONFIG]
    if magic != _MAGIC[WEIGHTS]:
        return [FileKind.OTHER]
    # A checkpoint says where its closing eight bytes begin. In a weight-only file those four
    # bytes are a tensor's offset, and the first one that is set follows the table directly.
    words = struct.unpack_from(f"<{(len(content) - 4) // 4}I", content, 4) if content[4:] else ()
    count = words[0] if words else 0
    if min(filter(None, words[1 : 1 + count]), default=0) in range(8 + 4 * count, 24 + 4 * count):
        return [WEIGHTS]
    if len(words) > 3 and words[2] + 8 == len(content):
        return [CHECKPOINT]
    return [WEIGHTS, CHECKPOINT]


def expect(kind: FileKind, content: bytes) -> None:
    found = _possible_kinds(content)
    if kind not in found:
        shared = " (the two share a magic number)" if _MAGIC.get(found[0]) == _MAGIC[kind] else ""
        raise ToolkitError(f"this is {identify(content)}, not {kind.value}{shared}")
    _, version = unpack(_HEADER, content, 0)
    if version != _VERSION:
        raise ToolkitError(f"the format version is {version}, and only {_VERSION} is known")


def unpack(layout: str, content: bytes, offset: int) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(layout, content, offset)
    except struct.error as error:
        raise ToolkitError(f"the file is truncated: it ends at byte {len(content):,}") from error


def read_table(
    content: bytes, table_offset: int, tensors: Sequence[Tensor], end: int, slack_bytes: int = 0
) -> dict[int, bytes]:
    """The data that a table of offsets points to, which must fill the file up to `end`.

    The files carry no shapes, so an exact fit is the only proof that they are this model's.
    """
    offsets = unpack(f"<{len(tensors)}I", content, table_offset)
    position = table_offset + 4 * len(tensors)
    found = {}
    for offset, index in sorted((offset, i) for i, offset in enumerate(offsets) if offset):
        size_bytes = tensors[index].size_bytes
        if not 0 <= offset - position <= slack_bytes:
            raise ToolkitError(
                f"it is damaged or belongs to another model: {tensors[index]} should start at "
                f"byte {position:,}, not {offset:,}"
            )
        found[index] = unpack(f"{size_bytes}s", content, offset)[0]
        position = offset + size_bytes
    if not 0 <= end - position <= slack_bytes:
        raise ToolkitError(
            f"it is damaged or belongs to another model: its data should end at byte "
            f"{position:,}, not {end:,}"
        )
    return found


def write_table(
    buffers: Mapping[int, bytes], tensor_count: int, table_offset: int, alignment_bytes: int = 1
) -> bytes:
    offsets = [0] * tensor_count
    data = bytearray()
    start = table_offset + 4 * tensor_count
    for index, buffer in buffers.items():
        data += bytes(-(start + len(data)) % alignment_bytes)
        offsets[index] = start + len(data)
        data += buffer
    return struct.pack(f"<{tensor_count}I", *offsets) + data


def expect_tensor_count(content: bytes, offset: int, tensors: Sequence[Tensor]) -> None:
    (count,) = unpack("<I", content, offset)
    if count != len(tensors):
        raise ToolkitError(
            f"it belongs to another model, with {counted(count, 'tensor')}; "
            f"this one has {len(tensors):,}"
        )
