"""A learner as a job: its verdict, its costs and its firmware, which is always generated C."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from omtoolkit.data import is_labelled_tuple, load_or_invent
from omtoolkit.jobs.check import check_job, learners_inference
from omtoolkit.learning import labels
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, common_rules, selftests
from omtoolkit.targets.c.learners import estimates
from omtoolkit.targets.c.learners.folder import Enrolment, learner_folder
from omtoolkit.targets.c.learners.library import LearnerLibrary
from omtoolkit.targets.c.learners.lowering import LearnerLowering, lowered_learner
from omtoolkit.targets.hardware.boards import Board, board_or_default
from omtoolkit.targets.protocol import Order, require_within


class LearnerJob:
    """It takes the arguments of a model's job, and refuses a learner that has no firmware."""

    def __init__(
        self,
        learner: Learner,
        plan: TrainPlan | None = None,
        config: TrainConfig | None = None,
        target: str = DEFAULT_TARGET,
        board: Board | None = None,
    ) -> None:
        inference = learners_inference(learner, plan, config, target)
        self.learner, self.board = learner, board_or_default(board)
        self.plan = getattr(learner.method, "plan", None)
        self.config = getattr(learner.method, "config", None)
        self.lowering: LearnerLowering = lowered_learner(learner.design)
        if next(self.lowering.findings(), None) or next(common_rules.findings(inference), None):
            report = check_job(inference)
            raise ToolkitError("the learner has no firmware: " + report.reasons[0])
        if self.config:
            require_within(self.lowering.state.size_bytes, self.config, GENERATED_C)
        saved = learner.saved()
        self.learned = b"" if saved == learner.fresh().saved() else saved

    def on(self, board: Board) -> "LearnerJob":
        other = copy(self)
        other.board = board
        return other

    @property
    def words(self) -> str:
        return f"a learner by replay of '{self.plan}'" if self.plan else "a learner by prototypes"

    def costs(self) -> estimates.LearnerCosts:
        return estimates.estimate(self.lowering, self.board.core, len(self.learned))

    def library(
        self,
        name: str = "net",
        class_names: Sequence[str] | None = None,
        package: str | None = None,
    ) -> LearnerLibrary:
        learner, names = self.learner, self.learner.class_names or ()
        if class_names is not None:
            if np.ndim(class_names) != 1 or len(class_names) not in (0, learner.classes):
                raise ToolkitError(f"class_names must be a list of {learner.classes} names")
            names = tuple(map(str, class_names))
        order = Order(name, names, package=package)
        return LearnerLibrary(self.lowering, order, self.learned, learner.novelty_threshold)

    def samples(self, data: Any) -> tuple[Dataset, Array | None]:
        """The inputs and any labels of `x`, `(x, y)`, `(x, y, users)`, a file or a data set."""
        learner = self.learner
        if data is None:
            return Dataset(random_inputs(learner.design.source, 4)), None
        if not is_labelled_tuple(learner.model, data):
            data = load_or_invent(learner.model, data)
            if not data.targets:
                return data, None
        inputs, numbers = labels.labelled(learner.model, data, learner.classes, learner.class_names)
        return Dataset(tuple(inputs)), numbers

    def files(
        self, name: str, data: Any, class_names: Sequence[str] | None, package: str | None = None
    ) -> dict[str, str]:
        source = self.learner.design.source
        # Two samples of a class are the fewest that reach the scatter.
        count = max(selftests.sample_count(signature(source).input_bytes), 2)
        given = zip(self.samples(data)[0].inputs, random_inputs(source, count), strict=True)
        inputs = tuple(np.concatenate([x[:count], noise])[:count] for x, noise in given)
        library = self.library(name, class_names, package)
        return learner_folder(library, _enrolment(self.learner, inputs))


def _enrolment(learner: Learner, inputs: tuple[Array, ...]) -> Enrolment:
    """The labels are made up, so that they reach a new class too, and differ from the model's."""
    seen, taught = learner.observe(Dataset(inputs)), learner.fresh()
    numbers = np.where(np.arange(len(seen.z)) < 2, learner.classes - 1, 0)
    taught.learn(seen, numbers)
    steps, probes = 0, []
    if network := taught.network:
        steps, before = network.loop.config.batch_size, network.loop.optimizer.weights.copy()
    steps_left = taught.practice(steps)
    if network:
        probes = list(selftests.probes_of(network.loop, before))
    answers: dict[str, Array] = {}
    for when, each in (("first", learner), ("later", taught)):
        answers |= {f"{when}_scores": each.scores(seen), f"{when}_novelties": each.novelty(seen)}
    return Enrolment(inputs, numbers, answers, steps, steps_left, probes)
