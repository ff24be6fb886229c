"""The device's train config file: which kernels to train, and at which rank."""

import struct
from collections.abc import Mapping

from omtoolkit.runtime.formats import framing
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted

_LIST_OFFSET = 8


def parse_ranks(content: bytes) -> dict[int, int]:
    framing.expect(framing.TRAIN_CONFIG, content)
    (count,) = framing.unpack("<I", content, framing.HEADER_BYTES)
    values = framing.unpack(f"<{count}H{count}B", content, _LIST_OFFSET)
    if any(content[_LIST_OFFSET + 3 * count :]):
        raise ToolkitError(f"the file is damaged: it goes on after its {counted(count, 'kernel')}")
    ranks = dict(zip(values[:count], values[count:], strict=True))
    if len(ranks) != count:
        raise ToolkitError("a kernel is listed twice")
    return ranks


def serialize_ranks(ranks: Mapping[int, int]) -> bytes:
    count = len(ranks)
    body = struct.pack(f"<I{count}H{count}B", count, *ranks, *ranks.values())
    return framing.header(framing.TRAIN_CONFIG) + body
