"""Finished work on disk: a header line, then one JSON object for each outcome."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from omtoolkit.runtime.formats import framing
from omtoolkit.runtime.model.digests import digest
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, warn
from omtoolkit.runtime.training.dataset import Dataset

_SAMPLES_PER_PIECE = 1024  # One-hot rows are made a piece at a time.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, ToolkitError)

Record = dict[str, Any]
Outcome = TypeVar("Outcome", bound=tuple[Any, ...])  # Its first item is the request.


class JournalFile(ABC, Generic[Outcome]):
    """`task` says what the outcomes depend on. A file that was made for another is refused."""

    work: ClassVar[str]  # "sweep" or "study".
    version: ClassVar[int]
    part_names: ClassVar[Mapping[str, str]] = {}  # What a message calls some keys of `task`.

    def __init__(self, path: files.PathLike, task: Record) -> None:
        self._task, self._is_abandoned = task, False
        self._header = {"format": f"omtoolkit {self.work} journal", "version": self.version} | task
        files.require_writable(path)
        with files.opened(path) as file:
            self._file = file.absolute()  # A notebook may change its folder during the work.
            content = file.read_bytes() if file.exists() else b""
            outcomes = self._restore(content) if content.strip() else []
        self.outcomes = {outcome[0]: outcome for outcome in outcomes}
        if content != self._content():  # It is new or of an older version, or a kill tore it.
            files.write_atomically(path, self._content())

    @abstractmethod
    def record_of(self, outcome: Outcome) -> Record: ...

    @abstractmethod
    def outcome_of(self, record: Record) -> Outcome: ...

    def migrated(self, header: Record, lines: list[bytes]) -> list[Outcome]:
        """The outcomes in a file of another version."""
        raise ToolkitError(f"journal version {header.get('version')} needs a newer omtoolkit")

    def _content(self) -> bytes:
        return b"".join(map(_line, (self._header, *map(self.record_of, self.outcomes.values()))))

    def _restore(self, content: bytes) -> list[Outcome]:
        first, *lines = content.split(b"\n")
        header = _parsed(first)
        if header.get("format") != self._header["format"] or not lines:
            raise ToolkitError(
                f"this is {framing.identify(content)}, not a whole {self.work} journal"
            )
        lines.pop()  # Whatever follows the last newline was torn.
        if header.get("version") != self.version:
            return self.migrated(header, lines)
        return self._outcomes(header, lines, self._task)

    def _outcomes(self, header: Record, lines: list[bytes], task: Record) -> list[Outcome]:
        for key, value in task.items():
            if header.get(key) != value:
                raise self._another_task(key)
        outcomes = []
        for number, line in enumerate(lines, start=2):
            try:
                outcomes += [self.outcome_of(_parsed(line))] if line.strip() else []
            except _DAMAGE as error:
                message = f"line {number} is damaged; delete that line to go on"
                raise ToolkitError(message) from error
        return outcomes

    def _another_task(self, key: str) -> ToolkitError:
        return ToolkitError(
            f"this journal was made with a different {self.part_names.get(key, key)}; "
            f"give this {self.work} a new file"
        )

    def append(self, outcome: Outcome) -> None:
        """Trouble with the file must not cost the work, so that only gives a warning."""
        self.outcomes[outcome[0]] = outcome
        if self._is_abandoned:
            return
        try:
            with files.opened(self._file) as file, file.open("a+b") as stream:
                stream.seek(0)
                first = stream.readline()
                if first and first != _line(self._header):
                    raise ToolkitError("another file has taken this journal's place")
                stream.write(_line(self.record_of(outcome)) if first else self._content())
        except ToolkitError as error:
            self._is_abandoned = True
            warn(f"{error}; the {self.work} goes on without a journal", stacklevel=2)


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _parsed(line: bytes) -> Record:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def data_digest(data: Dataset) -> str:
    return digest(
        np.ascontiguousarray(rows[start : start + _SAMPLES_PER_PIECE]).data
        for rows in (*data.inputs, *data.target_rows)
        for start in range(0, len(data), _SAMPLES_PER_PIECE)
    )
