"""Offsets in one block of RAM, such that buffers that are live together never overlap."""

import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.jit import compiled

# The search ends once its waste, as a share of the most bytes live at once, is at most the first
# number and it has placed at least the second number of blocks.
_GOOD_ENOUGH = ((0.005, 0), (0.025, 600), (0.05, 3_000), (float("inf"), 120_000))
_TRIES_BEFORE_RESTART = 60


class Block(NamedTuple):
    size_bytes: int
    first: int  # The positions of the steps during which it is live.
    last: int


_FIRST_ORDERS: tuple[Callable[[Block], float], ...] = (
    lambda block: -block.size_bytes,
    lambda block: block.first - block.last,
    lambda block: block.size_bytes * (block.first - block.last - 1),
    lambda block: -block.last,
    lambda block: block.first,
)


class _Layout(NamedTuple):
    size_bytes: int
    order: list[int]
    offsets: list[int]


def lay_out(blocks: list[Block]) -> list[int]:
    """An offset for each block. The same blocks always give the same offsets."""
    return _Search(blocks).best().offsets if blocks else []


class _Search:
    """Each block in turn goes to the lowest gap that holds it, so only their order is sought.

    The largest first is usually right. While room is wasted, a block that ended up too high moves
    ahead, and any order that is no worse is kept.
    """

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks, self._chance = blocks, random.Random(0)
        self._table = np.array(blocks, np.int64)
        sizes_bytes, self._firsts, self._lasts = self._table.T
        self._by_first = np.argsort(self._firsts, kind="stable")
        changes = np.zeros(self._lasts.max() + 2, np.int64)
        np.add.at(changes, self._firsts, sizes_bytes)
        np.subtract.at(changes, self._lasts + 1, sizes_bytes)
        self._least_bytes = int(changes.cumsum().max())

    def _neighbours(self, index: int) -> Array:
        """The blocks that are live together with this one, the oldest first."""
        block, others = self._blocks[index], self._by_first
        overlap = (self._firsts[others] <= block.last) & (self._lasts[others] >= block.first)
        return others[overlap & (others != index)]

    def best(self) -> _Layout:
        best = current = self._first(0)
        for tries in itertools.count(1):
            waste, placed = best.size_bytes / self._least_bytes - 1, tries * len(self._blocks)
            if any(waste <= most and placed >= fewest for most, fewest in _GOOD_ENOUGH):
                break
            if tries < len(_FIRST_ORDERS):
                current = min(current, self._first(tries))
            elif tries % _TRIES_BEFORE_RESTART == 0:
                current = self._first(tries // _TRIES_BEFORE_RESTART)
            elif (tried := self._varied(current)).size_bytes <= current.size_bytes:
                current = tried
            best = current if current.size_bytes < best.size_bytes else best
        return best

    def _first(self, number: int) -> _Layout:
        key = _FIRST_ORDERS[number % len(_FIRST_ORDERS)]
        return self._placed(sorted(range(len(self._blocks)), key=lambda i: key(self._blocks[i])))

    def _below(self, limit: int) -> int:
        # `random()` is the one method whose sequence Python keeps the same across versions.
        return int(self._chance.random() * limit)

    def _varied(self, layout: _Layout) -> _Layout:
        order, offsets = list(layout.order), layout.offsets
        too_high = [i for i in order if offsets[i] + self._blocks[i].size_bytes > self._least_bytes]
        moved = too_high[self._below(len(too_high))]
        for _ in range(1 + self._below(3)):
            place = order.index(moved)
            order.insert(self._below(place + 1), order.pop(place))
            neighbours = self._neighbours(moved)
            moved = int(neighbours[self._below(len(neighbours))])
        return self._placed(order)

    def _placed(self, order: list[int]) -> _Layout:
        offsets = np.zeros(len(order), np.int64)
        _place(self._table, np.array(order, np.int64), offsets)
        return _Layout(int((offsets + self._table[:, 0]).max()), order, offsets.tolist())


@compiled(outputs=1)
def _place(blocks: Array, order: Array, out_offsets: Array) -> None:
    """Compiled, because in training nearly every block is live together with every other."""
    by_offset = np.zeros(len(order), np.int64)  # The blocks that are placed so far.
    for count, index in enumerate(order):
        start, size_bytes, first, last = 0, blocks[index, 0], blocks[index, 1], blocks[index, 2]
        for other in by_offset[:count]:
            if out_offsets[other] - start >= size_bytes:
                break
            if blocks[other, 1] <= last and blocks[other, 2] >= first:
                start = max(start, out_offsets[other] + blocks[other, 0])
        place = count
        while place and out_offsets[by_offset[place - 1]] > start:
            by_offset[place] = by_offset[place - 1]
            place -= 1
        by_offset[place], out_offsets[index] = index, start
