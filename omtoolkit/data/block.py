"""How a source is to be read, and the array that comes of it, which remembers its origin."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError

_LONGEST_NAME = 60  # In a message.


class Options(NamedTuple):
    """The arguments of `om.load_data` that say how to read a source."""

    labels: Sequence[str] = ()
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    classes: tuple[str, ...] | None = None
    decimal: str | None = None
    header: bool | None = None
    dtype: Any = None
    label_dtype: Any = None
    user: str | None = None


@dataclass(frozen=True)
class Block:
    values: Array
    origin: str  # A file's name, or the argument's.
    is_own: bool = False  # Nobody else has the values, so they need no copy.
    is_raw: bool = False  # A flat run of values, which the model's shape divides into samples.
    columns: tuple[str, ...] | None = None
    lines: Array | None = None  # The line of each row in a text file.
    # Where a text file has empty rows: each other row's distance from the table's top.
    offsets: Array | None = None
    users: Array | None = None  # The source's column or array of that name, as it was written.

    def place(self, row: int, column: int | None = None) -> str:
        line = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        names = self.columns[column:][:1] if self.columns and column is not None else ()
        return f"{line}, column {some(names)}" if names else line

    def require_finite(self, values: Array, count: int) -> None:
        largest = np.finfo(np.float32).max
        if values.dtype.kind != "f" or not values.size:
            return
        if -largest <= values.min() <= values.max() <= largest:
            return
        rows = values.reshape(count if values.size % count == 0 else values.size, -1)
        row, column = np.argwhere(~(np.abs(rows) <= largest))[0]
        place = self.place(row, column if len(self.columns or ()) == rows.shape[1] else None)
        raise ToolkitError(f"{place}: expected a finite float32, not {rows[row, column]}")

    def require_all(self, is_right: Array, values: Array, rule: str) -> None:
        """The error names the first value that breaks the rule. Samples are on the first axis."""
        if not is_right.all():
            row, column = np.argwhere(~is_right.reshape(len(values), -1))[0]
            value = values[row].flat[column]
            raise ToolkitError(f"{self.place(row, column)} has the value {value:.10g}, but {rule}")

    def require_rows_of(self, other: "Block") -> None:
        """Refuse two files with empty rows in different places, which would mismatch the labels."""
        if self.offsets is None or other.offsets is None:
            return
        count = min(len(self.offsets), len(other.offsets))
        for row in np.flatnonzero(self.offsets[:count] != other.offsets[:count])[:1]:
            gapped = self if self.offsets[row] > other.offsets[row] else other
            raise ToolkitError(
                f"{self.origin} and {other.origin} have empty rows in different places, the first "
                f"above {gapped.place(row)} of {gapped.origin}; remove those samples from both"
            )

    def in_order_of(self, columns: tuple[str, ...] | None) -> "Block":
        """This block with its columns in the given order."""
        if not (columns and self.columns) or columns == self.columns:
            return self
        wanted, places = folded(columns), {name: i for i, name in enumerate(folded(self.columns))}
        if odd := sorted(places.keys() ^ wanted):
            raise ToolkitError(f"{self.origin}: the two tables differ in the columns {some(odd)}")
        return replace(self, values=self.values[:, [places[n] for n in wanted]], columns=columns)

    def cut(self, sizes: Sequence[int]) -> list["Block"]:
        """A table's columns, from left to right, as a block for each of a model's inputs."""
        columns = self.columns or ()
        if len(columns) != sum(sizes):
            raise ToolkitError(
                f"{self.origin}: the model's inputs take {' + '.join(map(str, sizes))} values, but "
                f"besides any label and index the table has these {len(columns)}: {some(columns)}"
            )
        spans = [slice(*edges) for edges in pairwise(accumulate(sizes, initial=0))]
        return [replace(self, values=self.values[:, s], columns=columns[s]) for s in spans]


def plain_text(name: object) -> str:
    """A name as text, without spaces around it and in one Unicode form."""
    text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
    return unicodedata.normalize("NFC", text).strip()


def folded(names: Iterable[object]) -> list[str]:
    return [plain_text(name).casefold() for name in names]


def some(names: Sequence[str]) -> str:
    """The names, quoted for a message. A long list is cut in the middle."""
    chosen = names if len(names) <= 12 else [*names[:6], "...", *names[-4:]]
    shown = (
        name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..." for name in chosen
    )
    return ", ".join(name if name == "..." else repr(name) for name in shown) or "none"
