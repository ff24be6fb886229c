"""Class numbers that stand for one-hot targets. Full rows take as many times the RAM as classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from omtoolkit.runtime.heads import Head
from omtoolkit.runtime.model import Array


class OneHotRows:
    """Indexing it by samples gives their rows, of shape (samples, values) in float32."""

    def __init__(self, numbers: Array, head: Head) -> None:
        self.numbers, self.head = numbers, head  # A class number for each sample and cell.
        self.shape = (len(numbers), head.size)
        self.whole: Array | None = None  # All rows, once somebody has asked for them.

    def __getitem__(self, samples: slice | Array) -> Array:
        numbers = self.numbers[samples]
        rows = np.zeros((numbers.size, self.head.classes), np.float32)
        rows[np.arange(numbers.size), numbers.ravel()] = 1
        return self.head.from_cells(rows.reshape(*numbers.shape, self.head.classes))


TargetRows = Array | OneHotRows


class Targets(tuple[Any, ...]):
    """A tuple of arrays, in which `OneHotRows` become an array when they are first taken out."""

    def __getitem__(self, position: Any) -> Any:
        item = super().__getitem__(position)
        if isinstance(position, slice):
            return Targets(item)
        if isinstance(item, OneHotRows) and item.whole is None:
            item.whole = item[:]
        return _current(item)

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __add__(self, other: Any) -> Any:
        return (*self, *other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Targets, (unexpanded(self),)

    def __repr__(self) -> str:
        return repr(tuple(self))


def unexpanded(targets: tuple[Any, ...]) -> tuple[TargetRows, ...]:
    """The items of a tuple or of `Targets`, without making any rows."""
    return tuple(map(_current, tuple.__iter__(targets)))


def _current(item: TargetRows) -> TargetRows:
    """The full rows if they were ever handed out, since the user may have changed them."""
    return item.whole if isinstance(item, OneHotRows) and item.whole is not None else item
