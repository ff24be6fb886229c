"""An array that remembers where it came from, so that errors can say where."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.model import Array

_ELEMENTS_PER_SCAN = 2**22
MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "<na>")  # How a lost value is spelled.


@dataclass(frozen=True)
class Block:
    values: Array
    origin: str  # A file's name, or the argument's.
    is_raw: bool = False  # A flat run of values, which the model's shape divides into samples.
    columns: tuple[str, ...] | None = None
    lines: Sequence[int] | None = None  # The line of each row in a text file.

    def place(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def require_finite(self, values: Array, count: int) -> None:
        """In pieces, so that a memory-mapped file is never copied whole."""
        if values.dtype.kind != "f" or not values.size:
            return
        rows = values.reshape(count if values.size % count == 0 else values.size, -1)
        piece = max(_ELEMENTS_PER_SCAN // rows.shape[1], 1)
        for start in range(0, len(rows), piece):
            part, largest = rows[start : start + piece], np.finfo(np.float32).max
            if not -largest <= part.min() <= part.max() <= largest:
                row, column = np.argwhere(~(np.abs(part) <= largest))[0] + (start, 0)
                is_named = self.columns and len(self.columns) == rows.shape[1]
                name = f", column {self.columns[column]!r}" if self.columns and is_named else ""
                raise ToolkitError(
                    f"{self.place(row)}{name}: expected a finite float32, not {rows[row, column]}"
                )

    def in_order_of(self, columns: tuple[str, ...] | None) -> "Block":
        """With its columns as another table has them."""
        if not (columns and self.columns):
            return self
        wanted, present = folded(columns), folded(self.columns)
        if odd := sorted(set(wanted) ^ set(present)):
            raise ToolkitError(f"{self.origin}: the two tables differ in the columns {some(odd)}")
        order = [present.index(name) for name in wanted]
        return replace(self, values=self.values[:, order], columns=columns)


def folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]


def some(names: Sequence[str]) -> str:
    """For a message."""
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 12 else [*shown[:6], "...", *shown[-4:]]) or "none"
