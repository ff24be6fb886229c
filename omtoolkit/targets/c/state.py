"""One description of a library's state gives its struct, its RAM, its saved bytes and their reader.

Saved bytes are little-endian: a u32 version, eight bytes of digest, the u32 CRC-32 of all that
follows, and then the fields.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.model.digests import digest
from omtoolkit.runtime.schedule import NO_OWNER, Buffer, Buffers, Kind
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.c_text import C_TYPES


class Use(NamedTuple):
    """What a memory report says that some fields are for."""

    kind: Kind
    words: str


class Field(NamedTuple):
    """A member of the struct. Its size is a multiple of 4 bytes, so that C adds no padding."""

    name: str
    type_name: str
    length: int | None  # None for a single value.
    use: Use | None = None
    about: str = ""
    may_be_infinite: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        element = np.dtype(self.type_name).newbyteorder("<")
        return element if self.length is None else np.dtype((element, (self.length,)))

    @property
    def declaration(self) -> str:
        length = "" if self.length is None else f"[{self.length}]"
        about = f" /* {self.about} */" if self.about else ""
        return f"{C_TYPES[self.type_name]} {self.name}{length};{about}"


@dataclass(frozen=True)
class SavedFormat:
    version: int
    body: Sequence[Field]
    identity: Callable[[], Sequence[object]]  # All that must be the same for saved bytes to fit.
    subject: str  # The same in words.
    appendix: Sequence[Field] = ()  # Follows the body. The seal's CRC does not cover it.

    @property
    def fields(self) -> list[Field]:
        """The seal counts towards the use of the body's first field."""
        lengths = {"version": None, "digest": 2, "crc": None}
        seal = (Field(name, "uint32", length, self.body[0].use) for name, length in lengths.items())
        return [*seal, *self.body, *self.appendix]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype([(field.name, field.dtype) for field in self.fields])

    @property
    def size_bytes(self) -> int:
        return self.dtype.itemsize

    def offset_bytes(self, name: str) -> int:
        assert self.dtype.fields
        return self.dtype.fields[name][1]

    @property
    def seal_bytes(self) -> int:
        return self.offset_bytes(self.body[0].name)

    @property
    def appendix_bytes(self) -> int:
        return sum(field.dtype.itemsize for field in self.appendix)

    @property
    def body_end_bytes(self) -> int:
        return self.size_bytes - self.appendix_bytes

    @cached_property
    def digest(self) -> list[int]:
        return digest_words(self.identity())

    def write(self, fields: Mapping[str, Any]) -> bytes:
        record = np.zeros((), self.dtype)
        for field in (*self.body, *self.appendix):
            record[field.name] = fields[field.name]
        record["version"], record["digest"] = self.version, self.digest
        record["crc"] = zlib.crc32(record.tobytes()[self.seal_bytes : self.body_end_bytes])
        return record.tobytes()

    def is_sealed(self, content: bytes) -> bool:
        """Whether these bytes start with this format's version and identity."""
        return content.startswith(np.array([self.version, *self.digest], "<u4").tobytes())

    def check_seal(self, content: bytes) -> None:
        """That these bytes are of this format and identity."""
        if len(content) < self.seal_bytes + 4:
            raise ToolkitError(f"its {len(content)} bytes are too few for a saved state")
        version, *found = np.frombuffer(content, "<u4", 3).tolist()
        if version != self.version:
            raise ToolkitError(
                f"this is no saved state of version {self.version}: it starts with {version}"
            )
        if found != self.digest:
            raise ToolkitError(f"it was saved for another {self.subject}")

    def read(self, content: bytes) -> Any:
        """A record with the fields by name. Bytes after the body are not checked."""
        self.check_seal(content)
        (record,) = np.frombuffer(content.ljust(self.size_bytes, b"\0"), self.dtype, 1)
        check_crc(content, self.seal_bytes, self.body_end_bytes, record["crc"])
        check_floats(record, self.body)
        return record


def digest_words(identity: Sequence[object]) -> list[int]:
    return np.frombuffer(bytes.fromhex(digest(identity))[:8], "<u4").tolist()


def floats(fields: Iterable[Field]) -> Iterator[Field]:
    return (field for field in fields if field.type_name == "float32")


def check_crc(content: bytes, start: int, stop: int, crc: int) -> None:
    if len(content) < stop or zlib.crc32(content[start:stop]) != crc:
        raise ToolkitError("it is damaged or cut short: its CRC does not match")


def check_floats(record: Any, fields: Iterable[Field]) -> None:
    for field in floats(fields):
        values = record[field.name]
        if (np.isnan(values) if field.may_be_infinite else ~np.isfinite(values)).any():
            raise ToolkitError(
                "it is damaged: it holds NaN or infinite weights, which a bad sample or too "
                "high a rate left behind; go back to an earlier saved state"
            )


class StateLayout(NamedTuple):
    saved: SavedFormat | None
    working: Sequence[Field]  # What a power cut may take.

    @property
    def size_bytes(self) -> int:
        saved_bytes = self.saved.size_bytes if self.saved else 0
        return saved_bytes + sum(field.dtype.itemsize for field in self.working)

    def members(self) -> list[str]:
        saved = [field.declaration for field in self.saved.fields] if self.saved else []
        inner = ["struct {", *saved, "} saved;"] if saved else []
        return [*inner, *(field.declaration for field in self.working)]

    def buffers(self) -> Buffers:
        """One for each use."""
        sizes_bytes: dict[Use, int] = {}
        for field in (*(self.saved.fields if self.saved else ()), *self.working):
            if field.use:
                sizes_bytes[field.use] = sizes_bytes.get(field.use, 0) + field.dtype.itemsize
        return tuple(Buffer(u.kind, NO_OWNER, n, u.words) for u, n in sizes_bytes.items() if n)
