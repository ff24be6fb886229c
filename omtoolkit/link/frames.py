"""Messages as bytes on the line, and back."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from omtoolkit.targets.c.link_protocol import CRC_BYTES, FRAME_BYTES, HEADER

_FLAG, _ESCAPE = b"\x7e", b"\x7d"
_ESCAPED = {_ESCAPE: b"\x7d\x5d", _FLAG: b"\x7d\x5e"}


class Frame(NamedTuple):
    session: int
    sequence: int
    code: int  # A request's command, or a reply's status.
    area: int = 0
    first: int = 0
    second: int = 0
    data: bytes = b""

    def on_line(self) -> bytes:
        content = HEADER.pack(*self[:-1]) + self.data
        content += _crc(content)
        for special, escaped in _ESCAPED.items():
            content = content.replace(special, escaped)
        return _FLAG + content + _FLAG


class FrameReader:
    """It passes over all that is no whole frame, such as noise or a board's own printing."""

    def __init__(self) -> None:
        self._unfinished = b""

    def take(self, received: bytes) -> Iterator[Frame]:
        *pieces, rest = (self._unfinished + received).split(_FLAG)
        self._unfinished = rest[-2 * FRAME_BYTES :]
        for piece in pieces:
            for special, escaped in reversed(_ESCAPED.items()):
                piece = piece.replace(escaped, special)
            content = piece[:-CRC_BYTES]
            if len(content) >= HEADER.size and piece[-CRC_BYTES:] == _crc(content):
                yield Frame._make((*HEADER.unpack_from(content), content[HEADER.size :]))


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CRC_BYTES, "little")
