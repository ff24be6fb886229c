"""A data set, with what the frozen first kernels make of it, computed once for all epochs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.host.chunks import chunks
from omtoolkit.runtime.host.loop import execute, runs_samples_apart, separate_frame
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import real_values
from omtoolkit.runtime.schedule import scheduler
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.spilling import SpilledRows, require_room
from omtoolkit.runtime.training.stopping import StopSignal

CACHE_BYTES = 128 * 2**20  # For each data set.


def crossing(program: Program, start: int) -> list[int]:
    """The tensors from before kernel `start` that it, a later kernel or the caller reads."""
    graph = program.graph
    return [
        index
        for index in (*graph.inputs, *graph.producers)
        if graph.producers.get(index, -1) < start
        and (index in graph.outputs or graph.readers.get(index, [-1])[-1] >= start)
    ]


class Cut(NamedTuple):
    """All that the kernels from `start` on need, for every sample."""

    start: int
    varying: dict[int, Array | SpilledRows]
    fixed: dict[int, Array]  # Computed from constants alone.

    def rows(self, rows: slice | Array) -> dict[int, Array]:
        return self.fixed | {index: array[rows] for index, array in self.varying.items()}


class WidenedCut:
    """A `Cut` for a float twin, computed by the quantized model's own kernels up to `start`."""

    def __init__(self, start: int, source: Program, earlier: Cut, crossing: list[int]) -> None:
        self.start, self._source, self._earlier = start, source, earlier
        self._steps = scheduler(source).inference.steps[earlier.start : start]
        self._tensors = [source.graph.tensors[index] for index in crossing]

    def rows(self, rows: slice | Array) -> dict[int, Array]:
        values = self._earlier.rows(rows)
        if self._steps:
            frame = separate_frame(self._source, values)
            execute(self._source, self._steps, frame)
            values = frame.values
        return {item.index: real_values(values[item.index], item) for item in self._tensors}


class CachedData:
    """Work on it raises `Stopped` between two chunks once `stop` is set.

    If `program` is the float twin of `source`, the frozen first kernels are still the source's.
    """

    def __init__(
        self,
        program: Program,
        data: Dataset,
        stop: StopSignal | None = None,
        cache_bytes: int = CACHE_BYTES,
        source: Program | None = None,
    ) -> None:
        self.stop = stop or StopSignal()
        self.program, self.data, self._cache_bytes = program, data, cache_bytes
        self.source = source or program
        self._inputs = Cut(0, dict(zip(program.graph.inputs, data.inputs, strict=True)), {})
        self._cuts: dict[int, Cut] = {}  # Oldest first.
        self._spilled: Cut | None = None

    def chunks(self, count: int) -> Iterator[slice]:
        """Each sample starts from a reset, for which some kernels need it alone in its chunk."""
        singly = (slice(row, row + 1) for row in range(count))
        for chunk in chunks(self.program, count) if runs_samples_apart(self.program) else singly:
            self.stop.check()
            yield chunk

    def before(self, first: int) -> Cut | WidenedCut:
        """What `program` needs in order to start at kernel `first`, or failing that before it."""
        cut = self._cached_before(first)
        if self.source is self.program:
            return cut
        return WidenedCut(first, self.source, cut, crossing(self.source, first))

    def _cached_before(self, first: int) -> Cut:
        """The cut at kernel `first`. One too large for the cache goes to a temporary file."""
        earlier = self._in_memory_before(first)
        if not any(kernel.macs for kernel in self.source.kernels[earlier.start : first]):
            return earlier
        if self._spilled is None or self._spilled.start != first:
            self._spilled = None
            with suppress(OSError):  # Without room there, each epoch computes the rest again.
                require_room(self._size_bytes(first))
                self._spilled = self._compute(earlier, first, SpilledRows)
        return self._spilled or earlier

    def _in_memory_before(self, first: int) -> Cut:
        """The latest cut, at or before kernel `first`, that fits the cache."""
        start = next(
            (i for i in range(first, 0, -1) if self._size_bytes(i) <= self._cache_bytes), 0
        )
        if not start:
            return self._inputs
        if start not in self._cuts:
            earlier = max((index for index in self._cuts if index < start), default=0)
            source = self._cuts.get(earlier, self._inputs)
            while sum(map(self._size_bytes, (start, *self._cuts))) > self._cache_bytes:
                del self._cuts[next(iter(self._cuts))]
            self._cuts[start] = self._compute(source, start, np.empty)
        return self._cuts[start]

    def _size_bytes(self, start: int) -> int:
        tensors = self.source.graph.tensors
        return len(self.data) * sum(
            tensors[index].size_bytes for index in crossing(self.source, start)
        )

    def _compute(self, source: Cut, start: int, new: Callable[..., Any]) -> Cut:
        program, count = self.source, len(self.data)
        tensors = [program.graph.tensors[index] for index in crossing(self.source, start)]
        varying = {
            tensor.index: new((count, *tensor.shape), tensor.dtype)
            for tensor in tensors
            if tensor.index in program.graph.varying
        }
        for chunk in self.chunks(count):
            frame = separate_frame(program, source.rows(chunk))
            execute(program, scheduler(program).inference.steps[source.start : start], frame)
            for index, array in varying.items():
                array[chunk] = frame.values[index]
        fixed = {t.index: frame.values[t.index] for t in tensors if t.index not in varying}
        return Cut(start, varying, fixed)
