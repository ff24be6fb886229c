"""A learner's two graphs as steps, and its state.

The model runs as it was shipped, for its features and its answer. `Replay`'s network runs after it,
in the same arena.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from omtoolkit.runtime import schedule
from omtoolkit.runtime.schedule import Buffer, Buffers, Schedule
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.deriving import Deriving
from omtoolkit.targets.c import rules
from omtoolkit.targets.c.learners.saved import PROGRESS, PROTOTYPES, saved_format, triangle
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.state import Field, StateLayout, Use
from omtoolkit.targets.c.steps import VARIABLE, aligned
from omtoolkit.targets.c_text import numbered
from omtoolkit.targets.learner_design import Design, Stored
from omtoolkit.targets.verdicts import Finding

_ANSWER = Use("scratch", "one sample's features and scores")


@dataclass(frozen=True)
class LearnerSchedule(Schedule):
    """The model's steps, and then the network's."""

    placed: dict[Buffer, int] = field(default_factory=dict)
    state_bytes: int = 0

    @cached_property
    def offsets(self) -> dict[Buffer, int]:
        return self.placed

    @property
    def peak_bytes(self) -> int:
        return self.state_bytes


class LearnerLowering(Deriving):
    def __init__(self, design: Design) -> None:
        self.design, network = design, design.network
        ends = signature(design.source)
        self.inputs, self.output = ends.inputs, ends.main_output
        stored = [part.tensor for part in network.stored] if network else []
        taps = [design.features.tensor, *[self.output] * bool(design.kept)]
        taps += [tensor for tensor in stored if tensor.index not in design.source.graph.inputs]
        self.model, self.network = Lowering(design.source, taps=taps), None
        if network:
            self.network = Lowering(
                network.training.source,
                network.training,
                given=stored,
                bytes_beside_arena=self._bytes_beside_arena,
            )
        self.has_old = bool(design.prior.has_mean.any())
        # With `old` each class has two points. Their number is even, since they move in pairs.
        self.points = 2 * design.classes if self.has_old else design.classes + design.classes % 2

    def findings(self) -> Iterator[Finding]:
        yield from rules.end_findings(self.design.source)
        yield from self.model.findings()

    @property
    def lowerings(self) -> list[Lowering]:
        return [self.model, self.network] if self.network else [self.model]

    @cached_property
    def state(self) -> StateLayout:
        arenas_bytes = (part.schedule.arena_bytes for part in self.lowerings)
        # The prototypes borrow a vector of the arena.
        return self._state_with(max(4 * self.design.features.size, *arenas_bytes))

    def _bytes_beside_arena(self) -> int:
        return self._state_with(arena_bytes=0).size_bytes

    def _state_with(self, arena_bytes: int) -> StateLayout:
        size, classes = self.design.features.size, self.design.classes
        fields = [
            Field("factor", "float32", triangle(size), PROTOTYPES, "Of the scatter and its prior."),
            Field("points", "float32", self.points * size, PROTOTYPES, "The means, solved by it."),
            Field("features", "float32", size, _ANSWER),
            *(Field(name, "float32", classes, _ANSWER) for name in ("scores", "votes")),
            Field("novelty", "float32", None, _ANSWER),
            *self._network_fields(),
        ]
        sizes_bytes = {
            "variables": max(sum(b.size_bytes for b in part.variables) for part in self.lowerings),
            "arena": arena_bytes,
        }
        fields += [Field(name, "float32", size // 4) for name, size in sizes_bytes.items() if size]
        return StateLayout(saved_format(self.design), fields)

    def _network_fields(self) -> Iterator[Field]:
        if not (self.network and (network := self.design.network)):
            return
        yield Field("first_rate", "float32", None, PROGRESS, "Where each round starts.")
        yield from self.network.carried.working
        yield Field("trained_scores", "float32", self.design.classes, _ANSWER)
        for name, part in zip(numbered("sample", len(network.stored)), network.stored, strict=True):
            tensor = part.tensor
            if not (is_read_in_row(part) and tensor.index in self.design.source.graph.inputs):
                # The state is aligned for floats, and no wider.
                element = np.dtype("int32") if tensor.dtype.itemsize > 4 else tensor.dtype
                yield Field(
                    name, element.name, aligned(tensor.size_bytes) // element.itemsize, _ANSWER
                )

    @cached_property
    def schedule(self) -> LearnerSchedule:
        work, placed = [*self.model.schedule.work], dict(self.model.schedule.offsets)
        if self.network:
            work += map(_in_network, self.network.schedule.work[:-1])
            offsets = self.network.schedule.offsets
            placed |= dict(zip(_renamed((*offsets,)), offsets.values(), strict=True))
        count = len(self.design.source.kernels)
        work.append(schedule.Step("update", count, (), (), self.state.buffers()))
        return LearnerSchedule((), tuple(work), {}, placed, self.state.size_bytes)


def is_read_in_row(part: Stored) -> bool:
    """Wider values are copied out of the store first, since a row is not aligned."""
    return part.tensor.dtype.itemsize == 1


def _renamed(buffers: Buffers) -> Buffers:
    """The network has the model's tensor indexes, but only the variables are the same buffers."""
    return tuple(b if b.part == VARIABLE else b._replace(part=f"{b.part} network") for b in buffers)


def _in_network(step: schedule.Step) -> schedule.Step:
    reads, sets, adds = map(_renamed, (step.reads, step.sets, step.adds))
    overwrites = tuple((old, new) for old, new in map(_renamed, step.overwrites))
    return step._replace(reads=reads, sets=sets, adds=adds, overwrites=overwrites)


def lowered_learner(design: Design) -> LearnerLowering:
    return design.derived(LearnerLowering)
