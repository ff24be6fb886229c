"""newlib-nano's malloc, which onert-micro's heap is under on a Cortex-M: first fit, by address.

Where one small chunk lands can decide whether a large hole is ever used again. So a trace is
replayed many times with small differences, and the worst counts.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.jit import compiled

_HEADER_BYTES, _SMALLEST_CHUNK_BYTES = 8, 12
_ALLOCATE, _PERHAPS, _FREE, _FILL = range(4)
# The first replays differ only in their number of fillers. In the others, each doubtful chunk is
# also left out by chance.
_MOST_FILLERS, _REPLAYS, _LEFT_OUT_ONE_IN = 64, 256, 4


class Trace:
    """Calls of malloc and free. Any hashable value may name a chunk."""

    def __init__(self) -> None:
        self._events: list[int] = []  # Triples of what happens, to which slot, and its size.
        self._slots: dict[object, int] = {}
        self._live: set[int] = set()

    def allocate(self, name: object, size_bytes: int, *, is_doubtful: bool = False) -> None:
        self._slots[name] = slot = len(self._events) // 3
        self._live.add(slot)
        self._events += (_PERHAPS if is_doubtful else _ALLOCATE, slot, size_bytes)

    def free(self, name: object) -> None:
        slot = self._slots.pop(name)
        self._live.remove(slot)
        self._events += (_FREE, slot, 0)

    def rename(self, old: object, new: object) -> None:
        self._slots[new] = self._slots.pop(old)

    def fill(self) -> None:
        """Here each replay plugs another number of the smallest holes, for good."""
        self._events += (_FILL, len(self._events) // 3, 1)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Its chunks have names of their own, and are all freed at its end."""
        outer, self._slots, self._live = (self._slots, self._live), {}, set()
        yield
        for slot in self._live:
            self._events += (_FREE, slot, 0)
        self._slots, self._live = outer

    def worst_heap_bytes(self) -> int:
        ends = np.zeros(_REPLAYS, np.int64)
        _replay(np.array(self._events, np.int64).reshape(-1, 3), ends)
        return int(ends.max())


@compiled(outputs=1)
def _replay(events: Array, out_ends: Array) -> None:
    starts, lengths = np.zeros((2, len(events)), np.int64)  # By slot.
    hole_starts, hole_lengths = np.zeros((2, len(events) + 1), np.int64)  # By address.
    for replay in range(len(out_ends)):
        holes, end, position, fillers, chance = 0, 0, 0, replay % _MOST_FILLERS, replay
        while position < len(events):
            event, slot, size_bytes = events[position, 0], events[position, 1], events[position, 2]
            position, at = position + 1, 0
            if event == _FILL:
                if not (fillers and holes):
                    continue
                position, fillers = position - 1, fillers - 1
            if event == _PERHAPS and replay >= _MOST_FILLERS:
                chance = (chance * 1103515245 + 12345) % 2**31
                if chance // 2**16 % _LEFT_OUT_ONE_IN == 0:
                    lengths[slot] = 0
                    continue
            if event == _FREE:
                while at < holes and hole_starts[at] < starts[slot]:
                    at += 1
                for later in range(holes, at, -1):
                    hole_starts[later] = hole_starts[later - 1]
                    hole_lengths[later] = hole_lengths[later - 1]
                hole_starts[at], hole_lengths[at], holes = starts[slot], lengths[slot], holes + 1
            else:
                length = max((size_bytes + 3) // 4 * 4 + _HEADER_BYTES, _SMALLEST_CHUNK_BYTES)
                while at < holes and hole_lengths[at] < length:
                    at += 1
                if at == holes:  # It never extends a hole at the end, but takes a whole new chunk.
                    starts[slot], lengths[slot], end = end, length, end + length
                    continue
                if hole_lengths[at] - length < _SMALLEST_CHUNK_BYTES:
                    length = hole_lengths[at]
                hole_lengths[at] -= length  # It takes the hole's upper end.
                starts[slot], lengths[slot] = hole_starts[at] + hole_lengths[at], length
            kept = 0
            for at in range(holes):  # Join neighbours, and drop what is used up.
                if kept and hole_starts[kept - 1] + hole_lengths[kept - 1] == hole_starts[at]:
                    hole_lengths[kept - 1] += hole_lengths[at]
                elif hole_lengths[at]:
                    hole_starts[kept], hole_lengths[kept] = hole_starts[at], hole_lengths[at]
                    kept += 1
            holes = kept
        out_ends[replay] = end
