"""A schedule whose buffers have fixed places in one struct."""

from dataclasses import dataclass
from functools import cached_property

from omtoolkit.runtime.schedule import Buffer, Schedule
from omtoolkit.targets.c.arena import Block, lay_out

_EMPTY_STATE_BYTES = 4  # C has no empty struct.


@dataclass(frozen=True)
class ArenaSchedule(Schedule):
    """What carries over lies in members of the state, and all else in its arena."""

    @cached_property
    def offsets(self) -> dict[Buffer, int]:
        """In the arena. A buffer that is written over another has that one's."""
        origin: dict[Buffer, Buffer] = {}
        for step in self.work:
            origin |= {new: origin.get(old, old) for old, new in step.overwrites}
        blocks: dict[Buffer, Block] = {}
        passing = [buffer for buffer, (first, _) in self.lifetimes.items() if first >= 0]
        for buffer in passing:
            first, last = self.lifetimes[buffer]
            other = blocks.get(origin.get(buffer, buffer), Block(0, first, last))
            merged = Block(buffer.size_bytes, min(first, other.first), max(last, other.last))
            blocks[origin.get(buffer, buffer)] = merged
        starts = dict(zip(blocks, lay_out([*blocks.values()]), strict=True))
        return {buffer: starts[origin.get(buffer, buffer)] for buffer in passing}

    @cached_property
    def arena_bytes(self) -> int:
        return max((start + item.size_bytes for item, start in self.offsets.items()), default=0)

    @property
    def carried_bytes(self) -> int:
        return sum(buffer.size_bytes for buffer, (first, _) in self.lifetimes.items() if first < 0)

    @property
    def peak_bytes(self) -> int:
        """The size of the state."""
        return max(self.arena_bytes + self.carried_bytes, _EMPTY_STATE_BYTES)
