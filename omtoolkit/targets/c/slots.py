"""Reading a dump of the two slots of flash that `net_store.c` writes."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.limits import Limits

VERSION = 1
_MARK = b"OMSL"
MAGIC = int.from_bytes(_MARK, "little")
_HEADER = struct.Struct("<8I")

Saved = files.PathLike | bytes


class _Header(NamedTuple):
    magic: int
    version: int
    slot_bytes: int
    write_bytes: int
    sequence: int
    state_bytes: int
    state_crc: int
    crc: int


class _Slot(NamedTuple):
    sequence: int
    is_marked: bool
    state: bytes


@contextmanager
def reading_saved(saved: Saved, limits: Limits) -> Iterator[bytes]:
    """The `saved_bytes` in some bytes or in a file. Errors within the block name the file."""
    if isinstance(saved, bytes | bytearray | memoryview):
        yield saved_bytes(bytes(saved))
    else:
        with files.reading(saved, limits) as content:
            yield saved_bytes(content)


def saved_bytes(content: bytes) -> bytes:
    """The saved state that `net_restore` would take from a dump. Other content is left as it is."""
    headers = dict(_headers(content))
    if not headers:
        return content
    slots = [slot for at, header in headers.items() if (slot := _whole_slot(content, at, header))]
    if not slots:
        versions = {header.version for header in headers.values()} - {VERSION}
        raise ToolkitError(
            f"its slots are of version {max(versions)}, and this toolkit reads version {VERSION}"
            if versions
            else "it is damaged: neither slot of this flash holds a whole state"
        )
    marked = [slot for slot in slots if slot.is_marked]
    older, newer = (marked or slots)[0], (marked or slots)[-1]
    if (newer.sequence - older.sequence) % 2**32 >= 2**31:
        older, newer = newer, older
    return (newer if marked else older).state


def _headers(content: bytes) -> Iterator[tuple[int, _Header]]:
    """With their offsets. The first slot may be erased, so the second is searched for."""
    for found in re.finditer(_MARK, content):
        raw = content[found.start() : found.start() + _HEADER.size]
        if len(raw) == _HEADER.size:
            header = _Header(*_HEADER.unpack(raw))
            if header.crc == zlib.crc32(raw[:-4]) and found.start() in (0, header.slot_bytes):
                yield found.start(), header


def _whole_slot(content: bytes, offset: int, header: _Header) -> _Slot | None:
    if header.version != VERSION or not header.write_bytes:
        return None
    if len(content) < 2 * header.slot_bytes:
        raise ToolkitError(
            f"it is cut short: a dump needs both slots, {2 * header.slot_bytes:,} bytes, since "
            "either may be the newer"
        )
    mark_at = offset + _HEADER.size + -_HEADER.size % header.write_bytes
    state_at = mark_at + len(_MARK) + -len(_MARK) % header.write_bytes
    state = content[state_at : state_at + header.state_bytes]
    if zlib.crc32(state) != header.state_crc:
        return None
    return _Slot(header.sequence, content.startswith(_MARK, mark_at), state)
