"""An array that remembers where it came from, so that errors can say where."""

from collections.abc import Sequence
from dataclasses import dataclass

from omtoolkit.runtime.model import Array


@dataclass(frozen=True)
class Block:
    values: Array
    origin: str  # A file's name, or the argument's.
    is_raw: bool = False  # A flat run of values, which the model's shape divides into samples.
    columns: tuple[str, ...] | None = None
    lines: Sequence[int] | None = None  # The line of each row in a text file.

    def place(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"
