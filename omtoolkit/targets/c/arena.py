"""Offsets in one block of RAM, such that buffers that are live together never overlap."""

import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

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
        self._neighbours: list[list[int]] = [[] for _ in blocks]
        self._least_bytes = 0
        live: list[int] = []
        for index in sorted(range(len(blocks)), key=lambda i: blocks[i].first):
            live = [other for other in live if blocks[other].last >= blocks[index].first]
            for other in live:
                self._neighbours[index].append(other)
                self._neighbours[other].append(index)
            live.append(index)
            self._least_bytes = max(self._least_bytes, sum(blocks[i].size_bytes for i in live))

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
            moved = self._neighbours[moved][self._below(len(self._neighbours[moved]))]
        return self._placed(order)

    def _placed(self, order: list[int]) -> _Layout:
        offsets, ends = [-1] * len(order), [0] * len(order)
        for index in order:
            start, size_bytes = 0, self._blocks[index].size_bytes
            taken = [(offsets[i], ends[i]) for i in self._neighbours[index] if offsets[i] >= 0]
            for other_start, other_end in sorted(taken):
                if other_start - start >= size_bytes:
                    break
                if other_end > start:
                    start = other_end
            offsets[index], ends[index] = start, start + size_bytes
        return _Layout(max(ends), order, offsets)
