"""Which steps write and read each buffer, for the passes that merge steps."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from omtoolkit.runtime.schedule import Buffer, Schedule
from omtoolkit.targets.c.passes.sharing import overwrite_in_place
from omtoolkit.targets.c.steps import VARIABLE, Place, Step, Steps, buffers, scheduled


def only_renames(step: Step) -> bool:
    return bool(step.emitter and 0 < len(step.emitter.aliases) == len(step.emitter.node.outputs))


def uses_variables(step: Step) -> bool:
    """Such a step cannot be moved, since others read and change them in between."""
    return any(buffer.part == VARIABLE for buffer in buffers(*step.inputs.values(), *step.outputs))


def unless_larger(before: Steps, after: Steps) -> Steps:
    """A merged step holds all of its inputs at once, which in rare cases raises the peak."""
    return after if after is before or _peak_bytes(after) <= _peak_bytes(before) else before


def _peak_bytes(steps: Steps) -> int:
    return max(Schedule((), tuple(scheduled(overwrite_in_place(steps)))).step_bytes)


class Uses:
    """All by the steps' positions. A step that only gives a buffer another name does not count."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._writers: dict[Buffer, int] = {}
        self._readers = defaultdict[Buffer, set[int]](set)
        self._backward: dict[int, int] = {}
        for position, step in enumerate(steps):
            if only_renames(step):
                continue
            read = [*step.inputs.values()]
            if step.phase == "forward":
                self._writers |= dict.fromkeys(buffers(*step.outputs), position)
            elif step.phase == "backward" and step.emitter:
                self._backward[step.kernel_index] = position
                read += step.outputs
            for buffer in buffers(*read):
                self._readers[buffer].add(position)

    def writer(self, place: Place) -> int | None:
        return self._writers.get(place) if isinstance(place, Buffer) else None

    def first_reader(self, position: int) -> int | None:
        results = buffers(*self.steps[position].outputs)
        return min((reader for item in results for reader in self._readers[item]), default=None)

    def backward(self, positions: Iterable[int]) -> list[int]:
        """The backward steps of those among these forward steps that have one."""
        indexes = (self.steps[position].kernel_index for position in positions)
        return [self._backward[index] for index in indexes if index in self._backward]

    def is_read_only_by(self, position: int, readers: Collection[int]) -> bool:
        """Whether nothing else needs this step's result, so that it need not exist."""
        result = self.steps[position].outputs[0]
        is_passing = isinstance(result, Buffer) and not result.part
        return is_passing and set() < self._readers[buffers(result)[0]] <= {*readers}

    def merged(self, new: Mapping[int, Step], dropped: Collection[int]) -> Steps:
        """With `new` steps, and nothing left of the `dropped` ones or of their results' names."""
        old = (self.steps[n] for n in (*dropped, *new))
        gone = {*buffers(*(place for step in old for place in step.outputs))}
        gone -= {*buffers(*(place for step in new.values() for place in step.outputs))}
        return [
            step.emptied()
            if n in dropped or (only_renames(step) and gone.intersection(buffers(*step.outputs)))
            else new.get(n, step)
            for n, step in enumerate(self.steps)
        ]
