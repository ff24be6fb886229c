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
_CHUNKS_PER_ZONE = 8  # It decides only how fast a hole is found.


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
        """Mark a point at which each replay blocks a different number of the smallest holes."""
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
    """No event walks through all the holes, of which a deep model leaves thousands.

    A chunk is named by its slot, and keeps that name as a hole. It is linked to its neighbours, for
    joining. For the search, holes are listed by the zone of addresses in which they start, and a
    binary tree over the zones holds the longest hole under each node.
    """
    none = len(events)  # Also both ends of the chain of neighbours.
    starts, lengths, holes, below, above, next_in_zone = np.zeros((6, none + 1), np.int64)
    chunks = most_chunks = live_bytes = most_bytes = 0
    for position in range(none):
        sign = -1 if events[position, 0] == _FREE else 1
        chunks += sign
        live_bytes += sign * (events[events[position, 1], 2] + _SMALLEST_CHUNK_BYTES)
        most_chunks, most_bytes = max(most_chunks, chunks), max(most_bytes, live_bytes)
    zones, zone_bits = 1, 0
    while zones * _CHUNKS_PER_ZONE < most_chunks:
        zones *= 2
    while zones << zone_bits < most_bytes:
        zone_bits += 1
    first_in_zone, longest = np.zeros(zones, np.int64), np.zeros(2 * zones, np.int64)

    def link(lower: int, upper: int) -> None:
        above[lower], below[upper] = upper, lower

    def zone_of(chunk: int) -> int:
        return min(starts[chunk] >> zone_bits, zones - 1)

    def resize_hole(hole: int, length: int) -> None:
        """At a length of 0 it leaves its zone's list."""
        zone, most, previous = zone_of(hole), 0, none
        holes[hole], other = length, first_in_zone[zone]
        while other != none:
            if holes[other]:
                most, previous = max(most, holes[other]), other
            elif previous == none:
                first_in_zone[zone] = next_in_zone[other]
            else:
                next_in_zone[previous] = next_in_zone[other]
            other = next_in_zone[other]
        node = zones + zone
        while node and longest[node] != most:
            longest[node] = most
            most, node = max(most, longest[node ^ 1]), node // 2

    def lowest_hole(length: int) -> int:
        node, found = 1, none
        while node < zones:
            node = 2 * node + (longest[2 * node] < length)
        other = first_in_zone[node - zones]
        while other != none:
            if holes[other] >= length and (found == none or starts[other] < starts[found]):
                found = other
            other = next_in_zone[other]
        return found

    def free(chunk: int) -> None:
        lower, upper, length = below[chunk], above[chunk], lengths[chunk]
        if holes[upper] and starts[chunk] + length == starts[upper]:
            length += holes[upper]
            link(chunk, above[upper])
            resize_hole(upper, 0)
        if holes[lower] and starts[lower] + holes[lower] == starts[chunk]:
            link(lower, above[chunk])
            resize_hole(lower, holes[lower] + length)
        else:
            zone = zone_of(chunk)
            next_in_zone[chunk], first_in_zone[zone] = first_in_zone[zone], chunk
            resize_hole(chunk, length)

    def carve(hole: int, length: int) -> int:
        """Take a chunk from a hole's upper end, or all of a small hole. Returns its size."""
        taken = holes[hole] if holes[hole] - length < _SMALLEST_CHUNK_BYTES else length
        resize_hole(hole, holes[hole] - taken)
        if not holes[hole]:
            link(below[hole], above[hole])
        return taken

    for replay in range(len(out_ends)):
        end, chance = 0, replay
        for zone in range(zones):
            first_in_zone[zone], longest[zone], longest[zones + zone] = none, 0, 0
        link(none, none)
        for position in range(none):
            event, slot, size_bytes = events[position, 0], events[position, 1], events[position, 2]
            if event == _FREE:
                if lengths[slot]:
                    free(slot)
                continue
            if event == _FILL:
                for _ in range(replay % _MOST_FILLERS):
                    if longest[1]:
                        carve(lowest_hole(_SMALLEST_CHUNK_BYTES), _SMALLEST_CHUNK_BYTES)
                continue
            holes[slot] = lengths[slot] = 0
            if event == _PERHAPS and replay >= _MOST_FILLERS:
                chance = (chance * 1103515245 + 12345) % 2**31
                if chance // 2**16 % _LEFT_OUT_ONE_IN == 0:
                    continue
            length = max((size_bytes + 3) // 4 * 4 + _HEADER_BYTES, _SMALLEST_CHUNK_BYTES)
            if longest[1] < length:  # It never extends a hole at the end, but takes a new chunk.
                starts[slot], lengths[slot], upper = end, length, none
                end += length
            else:
                hole = lowest_hole(length)
                lengths[slot] = carve(hole, length)
                starts[slot], upper = starts[hole] + holes[hole], above[hole]
            link(below[upper], slot)
            link(slot, upper)
        out_ends[replay] = end
