"""The arrays of a run at each of its steps, stored as the changes alone."""

from collections.abc import Iterable, Mapping

from omtoolkit.runtime.model import Array


class History:
    """A position is a number of finished steps."""

    def __init__(self, start: Mapping[int, Array | None]) -> None:
        # For each tensor index: (position, its array from then on, or None once it is freed).
        self._changes = {index: [(0, array)] for index, array in start.items()}

    def note(self, position: int, now: Mapping[int, Array | None], indexes: Iterable[int]) -> None:
        for index in indexes:
            changes = self._changes.setdefault(index, [(0, None)])
            if now.get(index) is not changes[-1][1]:
                changes.append((position, now.get(index)))

    def _until(self, index: int, position: int) -> list[Array | None]:
        return [array for since, array in self._changes.get(index, ()) if since <= position]

    def latest(self, index: int, position: int) -> Array | None:
        """The last array that the tensor had by then, even if it was freed since."""
        arrays = reversed(self._until(index, position))
        return next((array for array in arrays if array is not None), None)

    def live(self, position: int) -> set[int]:
        return {index for index in self._changes if self._until(index, position)[-1] is not None}
