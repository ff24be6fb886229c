"""A board that runs a learner."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.learning import labels
from omtoolkit.learning.features import inputs_of
from omtoolkit.learning.learner import Learner
from omtoolkit.link.connection import Connection
from omtoolkit.link.device import Device
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c.learners.saved import saved_format
from omtoolkit.targets.c.link_protocol import Area, Command
from omtoolkit.targets.c.slots import Saved
from omtoolkit.targets.hardware.boards import Board

_INSTRUCTIONS_PER_REQUEST = 20_000_000  # Of practice, so that a dead board is soon noticed.
_ALL_CLASSES = -1


class LearnerDevice(Device):
    """It has the methods of `om.Learner`, which the board carries out."""

    def __init__(self, connection: Connection, learner: Learner, board: Board, basis: str) -> None:
        job = GENERATED_C.job(learner.model, board=board)
        super().__init__(connection, job, basis, saved_format(learner.design).size_bytes)
        self._learner, self._costs = learner.fresh(), LearnerJob(learner, board=board).costs()

    def _inputs(self, x: Any) -> Sequence[Array]:
        return inputs_of(self.model, x)

    @property
    def _answer_instructions(self) -> int:
        return self._costs.classify_instructions

    @property
    def _sample_instructions(self) -> int:
        costs = self._costs
        return costs.learn_instructions + costs.classify_instructions + costs.step_instructions

    def _numbers(self, y: Any, count: int) -> list[int]:
        learner = self._learner
        return labels.class_numbers(y, count, learner.classes, learner.class_names).tolist()

    def learn(self, x: Any, y: Any) -> None:
        inputs = self._inputs(x)
        numbers = self._numbers(labels.main_labels(self.model, y), len(inputs[0]))
        for row, label in enumerate(numbers):
            self._connection.write_arrays([array[row] for array in inputs])
            if self._call(Command.LEARN, label, self._sample_instructions):
                raise ToolkitError(
                    f"the board refused sample {row}, on which the model overflows; it has learned "
                    "those before it"
                )

    def practice(self, steps: int | None = None) -> int:
        """At most so many steps of the work that is owed, or all. Returns 0 once none is left."""
        left = math.inf if steps is None else require_int("steps", steps, 0)
        step_instructions = self._costs.step_instructions or 1
        while True:
            count = int(min(left, max(_INSTRUCTIONS_PER_REQUEST // step_instructions, 1)))
            owed = self._call(Command.PRACTICE, count, count * self._costs.step_instructions)
            left -= count
            if not (owed and left):
                return owed

    def forget(self, label: int | str | None = None) -> None:
        number = _ALL_CLASSES if label is None else self._numbers(label, 1)[0]
        self._call(Command.FORGET, number, self._sample_instructions)

    def _answers(self, x: Any) -> Array:
        """A row for each sample: its scores, and then its novelty."""
        inputs, rows = self._inputs(x), []
        for sample in zip(*inputs, strict=True):
            self._connection.write_arrays(sample)
            self._call(Command.ANSWER, 0, self._answer_instructions)
            rows.append(np.frombuffer(self._connection.read(Area.ARRAYS + len(inputs)), "<f4"))
        return np.stack(rows)

    def scores(self, x: Any) -> Array:
        return self._answers(x)[:, :-1]

    def predict(self, x: Any) -> Array:
        return self.scores(x).argmax(axis=1)

    def novelty(self, x: Any) -> Array:
        return self._answers(x)[:, -1]

    def learner(self) -> Learner:
        """A learner in the toolkit that knows what the board knows now."""
        copy = self._learner.fresh()
        copy.load(self.saved())
        return copy

    def _loadable(self, saved: Saved) -> bytes:
        copy = self._learner.fresh()
        copy.load(saved)
        return copy.saved()
