"""Less RAM for training: values are dropped after the forward pass, and computed again later.

A repeated step runs the same code on the same values, so no result changes by a bit. Its weights
are still the same too, even where they change in place, since the backward pass reaches them later.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from omtoolkit.runtime.schedule import Buffer
from omtoolkit.targets.c.arena_schedule import ArenaSchedule
from omtoolkit.targets.c.passes.evicting import Needs, Run, runs_within
from omtoolkit.targets.c.passes.sharing import overwrite_in_place
from omtoolkit.targets.c.steps import Step, Steps, scheduled

_BUDGETS = 48  # Tried between no recomputation and all of it.
_COMPARED = 5  # Of those next to the bound. The cheapest of them that fits is taken.


def recompute_to_fit(steps: Steps, room_bytes: int) -> Steps:
    """Steps whose arena fits the room or, if none are found, those with the smallest arena.

    The budgets that are tried do not depend on the room, so that smallest size is always reached
    when it is asked for, and no smaller one is.
    """
    needs = Needs(steps)
    plain = _Candidate(steps, needs, [Run(position) for position in range(len(steps))])
    if plain.fits(room_bytes):
        return plain.steps
    budgets = np.geomspace(plain.live_bytes, needs.floor_bytes, _BUDGETS).round().tolist()[1:]
    start = max(sum(budget > room_bytes for budget in budgets) - 1, 0)
    tried = {(*plain.runs,): plain}

    def candidates(some_budgets: list[float]) -> Iterator[_Candidate]:
        for budget in some_budgets:
            if (runs := runs_within(needs, int(budget))) is None:
                return  # A lower budget would repeat even more.
            if (*runs,) not in tried:
                tried[*runs,] = found = _Candidate(steps, needs, runs)
                yield found

    nearest = sorted(candidates(budgets[start:][:_COMPARED]), key=lambda found: found.work)
    for group in (nearest, candidates(budgets[start:][_COMPARED:]), candidates(budgets[:start])):
        for found in group:
            if found.fits(room_bytes):
                return found.steps
    smallest = plain
    for found in sorted(tried.values(), key=lambda found: found.live_bytes):
        smallest = found if found.fits(smallest.schedule.arena_bytes - 1) else smallest
    return smallest.steps


class _Candidate:
    def __init__(self, steps: Steps, needs: Needs, runs: list[Run]) -> None:
        self._originals, self.runs = steps, runs
        self.work = sum(needs.work[run.position] for run in runs)

    @cached_property
    def steps(self) -> Steps:
        return overwrite_in_place(_without_unread_notes([*self._versioned()]))

    def _versioned(self) -> Iterator[Step]:
        """A repeat writes buffers of its own, and later steps read the newest."""
        newest, seen = dict[Buffer, Buffer](), Counter[int]()
        for position, new_buffers in self.runs:
            step, repeat = self._originals[position], seen[position]
            seen[position] += 1
            for buffer in new_buffers:
                newest[buffer] = buffer._replace(part=f"{buffer.part} again {repeat}".lstrip())
            notes = {k: b for k, b in step.notes.items() if not repeat or b in new_buffers}
            yield step.renamed(newest)._replace(
                repeat=repeat,
                notes={name: newest.get(buffer, buffer) for name, buffer in notes.items()},
                scratch=step.scratch and newest.get(step.scratch, step.scratch),
            )

    @cached_property
    def schedule(self) -> ArenaSchedule:
        return ArenaSchedule((), tuple(scheduled(self.steps)))

    @cached_property
    def live_bytes(self) -> int:
        return max(self.schedule.step_bytes) - self.schedule.carried_bytes

    def fits(self, room_bytes: int) -> bool:
        # Laying out the arena is slow, and cannot make it smaller than what is live at once.
        return self.live_bytes <= room_bytes and self.schedule.arena_bytes <= room_bytes


def _without_unread_notes(steps: Steps) -> Steps:
    read = {note for step in steps if step.phase == "backward" for note in step.notes.values()}
    return [
        step._replace(notes={name: note for name, note in step.notes.items() if note in read})
        for step in steps
    ]
