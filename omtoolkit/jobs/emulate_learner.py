"""Teaching a learner's generated C on an emulated core, to measure it and check its answers."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from omtoolkit.jobs.footprint import EmulatedFootprint, LearnerFootprint, learner_fields
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import require_count
from omtoolkit.targets.c.learners.emulated import EmulatedLearner
from omtoolkit.targets.c.learners.estimates import steps_per_sample
from omtoolkit.targets.hardware import emulator

LEAST_AGREEMENT = 0.99
_COUNTED_SAMPLES = 3
_STEPS_AT_ONCE = 64


@dataclass(frozen=True, repr=False)
class LearnerEmulation(LearnerFootprint, EmulatedFootprint):
    """The same figures, measured in an emulator. Only the times are still estimates."""

    learner: Learner  # With what the emulated code has learned.
    outputs: Array  # Its scores for the samples, after it has learned them.
    stack_bytes: int
    largest_difference: float  # From the toolkit's scores.
    agreement: float  # The share of its answers that are the toolkit's.

    @property
    def equals_toolkit(self) -> bool:
        return self.agreement >= LEAST_AGREEMENT

    def summary(self) -> str:
        verb = "equal" if self.equals_toolkit else "DIFFER from"
        return (
            f"{super().summary()}\nits answers {verb} the toolkit's: {self.agreement:.1%} are the "
            "same. An emulator is not a board."
        )


class LearnerEmulating:
    """It learns any labelled samples in their order, practises to the end, and classifies them.

    Iterating yields the fraction that is done, and sets `result`. The learner stays as it is.
    """

    def __init__(self, job: LearnerJob, data: Any, max_instructions: int) -> None:
        self._job, self._limit = job, require_count("max_instructions", max_instructions)
        samples, self._labels = job.samples(data)
        self._inputs = [*zip(*samples.inputs, strict=True)]
        costs, lessons = job.costs(), 0 if self._labels is None else len(self._labels)
        self._twin = job.learner.copy()
        self._seen = self._twin.observe(samples)
        if self._labels is not None:
            self._twin.learn(self._seen, self._labels)
        self._owed = self._twin.practice(0)
        expected = lessons * costs.learn_instructions + self._owed * costs.step_instructions
        # The estimate may be a little high.
        emulator.require_within(
            (expected + len(self._inputs) * costs.classify_instructions) // 2, self._limit
        )
        emulator.require_tools(job.board.core)
        self.result: LearnerEmulation | None = None

    def __iter__(self) -> Iterator[float]:
        firmware = EmulatedLearner(self._job.library(), self._job.board.core)
        with closing(firmware.machine):
            yield from self._teach(firmware)

    def _teach(self, firmware: EmulatedLearner) -> Iterator[float]:
        job, inputs = self._job, self._inputs
        firmware.machine.instruction_limit = self._limit
        self._count(firmware)
        costs, scores = firmware.costs(steps_per_sample(job.lowering)), []
        firmware.machine.stop_counting()
        firmware.restart()
        for sample, label in zip(
            inputs, () if self._labels is None else self._labels, strict=False
        ):
            firmware.learn(sample, int(label))
        total = self._owed + len(inputs)
        while left := firmware.practice(_STEPS_AT_ONCE):
            yield max(self._owed - left, 0) / total
        for sample in inputs:
            scores.append(firmware.classify(sample))
            yield (self._owed + len(scores)) / total
        self._twin.practice()
        ours, theirs, taught = np.stack(scores), self._twin.scores(self._seen), job.learner.fresh()
        taught.load(firmware.saved())
        fields: tuple[Any, ...] = (
            *learner_fields(job, costs),
            taught,
            ours,
            firmware.machine.stack_bytes,
            float(np.abs(ours - theirs).max()),
            float(np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))),
        )
        self.result = LearnerEmulation(*fields)

    def _count(self, firmware: EmulatedLearner) -> None:
        """A short enrolment in one class takes the dearest path through each function."""
        network = self._job.learner.design.network
        for sample in islice(cycle(self._inputs), _COUNTED_SAMPLES):
            firmware.learn(sample, 0)
        for _ in range(network.training.config.batch_size if network else 0):
            firmware.practice(1)
        firmware.classify(self._inputs[0])
