"""Which values to drop under a budget, and which steps must then run again.

The steps are played through once. Whenever too much is live, the value goes whose absence adds the
least work for each byte that it frees. That work is counted as if nothing were kept from then on,
which makes long gaps between kept values dear, and so spreads those values evenly.
"""

import math
from typing import NamedTuple

from omtoolkit.runtime.schedule import Buffer, Buffers
from omtoolkit.targets.c.passes.sharing import overwritable
from omtoolkit.targets.c.steps import VARIABLE, Step, Steps, scheduled

_MOST_REPEATS = 12  # Of each forward step, on average. Each repeat takes flash as well as time.
_WORK_PER_VALUE = 4  # Of a step's output, where a multiply-accumulate counts 1.

Positions = int  # A set of steps, with a bit for each position.


class Run(NamedTuple):
    position: int
    new_buffers: Buffers = ()  # What it writes, if it is a repeat.


class Needs:
    """What each step reads and writes, and who could make each value again."""

    def __init__(self, steps: Steps) -> None:
        self.steps, plain = steps, scheduled(steps)
        self.loss = next(n for n, step in enumerate(steps) if step.phase == "loss")
        self.reads = [_in_arena(step.reads + step.adds) for step in plain]
        self.sets = [_in_arena(step.sets) for step in plain]
        self.overwritable = [{old for old, _ in overwritable(step)} for step in steps]
        self.work = [*map(_work, steps)]
        self.readers: dict[Buffer, Positions] = {b: 0 for written in self.sets for b in written}
        for position, read in enumerate(self.reads):
            for buffer in read:
                self.readers[buffer] |= 1 << position
        # A step that touches a variable would not give the same a second time.
        self.repeatable = [
            n
            for n, step in enumerate(plain[: self.loss])
            if step.sets and all(b.part != VARIABLE for b in step.reads + step.adds)
        ]
        self.maker = {buffer: n for n in self.repeatable for buffer in self.sets[n]}
        # The last step for which each value is read, or could help to make another again.
        self.useful_until = {b: readers.bit_length() - 1 for b, readers in self.readers.items()}
        for n in reversed(self.repeatable):
            last = max(map(self.useful_until.__getitem__, self.sets[n]))
            for buffer in self.reads[n]:
                self.useful_until[buffer] = max(self.useful_until[buffer], last)
        self.floor_bytes = max(sum(b.size_bytes for b in read) for read in self.reads) or 1


def _in_arena(touched: Buffers) -> Buffers:
    return tuple(buffer for buffer in touched if buffer.part != VARIABLE)


def _work(step: Step) -> int:
    written_values = sum(
        place.size_bytes // 4 for place in step.outputs if isinstance(place, Buffer)
    )
    return _WORK_PER_VALUE * written_values + (step.emitter.kernel.macs if step.emitter else 0) + 1


def runs_within(needs: Needs, budget_bytes: int) -> list[Run] | None:
    """The steps in order, with repeats. They pass the budget where they cannot help it.

    None if that takes too many repeats.
    """
    play, runs = _Play(needs, budget_bytes), []
    for position in range(len(needs.steps)):
        for earlier in play.lacking(position):
            runs.append(Run(earlier, play.repeat(earlier, position)))
        play.run(position)
        runs.append(Run(position))
        if len(runs) - position > _MOST_REPEATS * len(needs.repeatable) + 1:
            return None
    return runs


class _Play:
    def __init__(self, needs: Needs, budget_bytes: int) -> None:
        self._needs, self._budget_bytes = needs, budget_bytes
        self._held: dict[Buffer, None] = {}  # Not a set, whose order would vary from run to run.

    def lacking(self, position: int) -> list[int]:
        """The steps that must run again before this one, in their order."""
        found, waiting = set(), [position]
        while waiting:
            for buffer in self._needs.reads[waiting.pop()]:
                if buffer not in self._held and (maker := self._needs.maker[buffer]) not in found:
                    found.add(maker)
                    waiting.append(maker)
        return sorted(found)

    def run(self, position: int) -> None:
        self._make_room(position, self._needs.sets[position], position + 1, now=position)
        useful_until = self._needs.useful_until
        self._held = {buffer: None for buffer in self._held if useful_until[buffer] > position}

    def repeat(self, position: int, waiting: int) -> Buffers:
        """Run a step again for the one that is `waiting`. It returns what the step writes."""
        needs, step = self._needs, self._needs.steps[position]
        # A note is made only if it is lacking, and still to be read.
        idle = [
            b for b in step.notes.values() if b in self._held or needs.useful_until[b] < waiting
        ]
        written = tuple(buffer for buffer in needs.sets[position] if buffer not in idle)
        self._make_room(position, written, waiting, now=waiting)
        if step.scratch:
            del self._held[step.scratch]
        return written

    def _make_room(self, position: int, written: Buffers, first_to_come: int, now: int) -> None:
        needs, held = self._needs, self._held
        held.update(dict.fromkeys(written))
        excess_bytes = sum(buffer.size_bytes for buffer in held) - self._budget_bytes
        in_use, dropped = {*needs.reads[position], *written}, list[Buffer]()
        while excess_bytes > 0:
            # A step that works in place can do without one of its inputs' buffers.
            spare = needs.overwritable[position] if in_use.isdisjoint(dropped) else set()
            outlook = _Outlook(needs, held, first_to_come, max(now, needs.loss))
            prices = {
                buffer: outlook.added_work(buffer) / buffer.size_bytes
                for buffer in held
                if buffer not in in_use or buffer in spare
            }
            cheapest = min(prices, key=lambda b: (prices[b], -b.size_bytes), default=None)
            if cheapest is None or prices[cheapest] == math.inf:
                break
            del held[cheapest]
            dropped.append(cheapest)
            excess_bytes -= cheapest.size_bytes
        for buffer in reversed(dropped):  # A large one may have freed enough for the small ones.
            if excess_bytes + buffer.size_bytes <= 0:
                held[buffer] = None
                excess_bytes += buffer.size_bytes


class _Outlook:
    """For which of the steps to come each value is read, and each step would run again."""

    def __init__(
        self, needs: Needs, held: dict[Buffer, None], first_to_come: int, last_urgent: int
    ) -> None:
        self._needs, self._held = needs, held
        to_come = -1 << first_to_come
        # Nothing is made again in the forward pass, nor twice for one backward step.
        self._urgent = (2 << last_urgent) - 1
        self._wanted = {buffer: readers & to_come for buffer, readers in needs.readers.items()}
        self._repeats: dict[int, Positions] = {}
        for n in reversed(needs.repeatable):
            repeats = 0
            for buffer in needs.sets[n] if n < first_to_come else ():
                repeats |= 0 if buffer in held else self._wanted[buffer]
            self._repeats[n] = repeats
            for buffer in needs.reads[n] if repeats else ():
                self._wanted[buffer] |= repeats

    def added_work(self, buffer: Buffer) -> float:
        """If this value were dropped. It is infinite if it cannot be."""
        needs, wanted = self._needs, self._wanted[buffer]
        if wanted & self._urgent:
            return math.inf
        total, seen, lacking = 0, set(), [buffer] if wanted else []
        while lacking:
            if (maker := needs.maker.get(lacking.pop())) is None:
                return math.inf
            if maker not in seen and (more := wanted & ~self._repeats[maker]):
                seen.add(maker)
                total += needs.work[maker] * more.bit_count()
                lacking += (item for item in needs.reads[maker] if item not in self._held)
        return total
