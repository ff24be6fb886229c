"""Playing one user's enrolment as a device meets it. The outcome depends on the request alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from omtoolkit.learning.designing import Observed
from omtoolkit.learning.learner import Learner, threshold_for
from omtoolkit.learning.methods import Method
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.stopping import StopSignal
from omtoolkit.studies.task import Samples, Task

CLEAN, WRONG_LABELS, PARTIAL = KINDS = ("clean", "wrong_labels", "partial")
_WRONG_SHARE = 0.2


class Enrolment(NamedTuple):
    kind: str
    shots: int  # The most samples of each class.


NO_ENROLMENT = Enrolment(CLEAN, 0)


class Request(NamedTuple):
    method: Method | None  # None stands for no learning.
    user: int
    enrolment: Enrolment


class EnrolmentOutcome(NamedTuple):
    request: Request
    hits: tuple[int, int]  # Right answers in each half of the user's test samples.
    old_hits: int


def enrolments_of(shots: Sequence[int]) -> list[Enrolment]:
    """All that a study plays. The first is the one by which it chooses."""
    most = max(shots)
    fewer = [Enrolment(CLEAN, count) for count in shots if count < most]
    return [Enrolment(CLEAN, most), *fewer, Enrolment(WRONG_LABELS, most), Enrolment(PARTIAL, most)]


def lessons(train: Samples, user: int, enrolment: Enrolment, classes: int) -> tuple[Array, Array]:
    """The rows that the user shows, class by class, and the labels that they give them."""
    (rows,) = np.nonzero(train.users == user)
    rows = rows[train.take(rows).places() < enrolment.shots]
    rows = rows[np.argsort(train.labels[rows], kind="stable")]
    if enrolment.kind == PARTIAL:
        rows = rows[np.isin(train.labels[rows], np.unique(train.labels[rows])[::2])]
    labels = train.labels[rows]
    if enrolment.kind == WRONG_LABELS:
        random = np.random.default_rng(user)  # Every learner meets the same mistakes.
        wrong = random.permutation(len(rows))[: round(_WRONG_SHARE * len(rows))]
        labels[wrong] = (labels[wrong] + random.integers(1, classes, len(wrong))) % classes
    return rows, labels


class _Prepared(NamedTuple):
    """A learner, and what it sees of the samples. The model runs on those only once."""

    method: Method | None
    learner: Learner
    train: Observed
    test: Observed
    old: Observed | None


class Player:
    def __init__(self, task: Task) -> None:
        self.task, self.stop = task, StopSignal()
        self._given_old, self._scored_old = task.split_old()
        self._halves = task.test.halves()
        self._prepared: _Prepared | None = None

    def _prepare(self, method: Method | None) -> _Prepared:
        if not self._prepared or self._prepared.method != method:
            task, old = self.task, self._scored_old
            learner = task.learner(method, self._given_old)
            train, test = learner.observe(task.train.x), learner.observe(task.test.x)
            self._prepared = _Prepared(method, learner, train, test, old and learner.observe(old.x))
        return self._prepared

    def run_stack(self, requests: Sequence[Request]) -> Iterator[EnrolmentOutcome]:
        for request in requests:
            self.stop.check()
            with single_blas_thread():
                outcome = self._play(request)
            yield outcome

    def _play(self, request: Request) -> EnrolmentOutcome:
        seen, task = self._prepare(request.method), self.task
        learner = seen.learner.fresh()
        rows, labels = lessons(task.train, request.user, request.enrolment, learner.classes)
        if len(rows):
            learner.learn(seen.train.take(rows), labels)
            learner.practice()
        is_own = task.test.users == request.user
        is_right = learner.predict(seen.test.take(is_own)) == task.test.labels[is_own]
        first, second = np.bincount(self._halves[is_own][is_right], minlength=2).tolist()
        old_hits = 0
        if seen.old and self._scored_old:
            old_hits = int(np.sum(learner.predict(seen.old) == self._scored_old.labels))
        return EnrolmentOutcome(request, (first, second), old_hits)


def ready_learner(task: Task, method: Method | None, shots: int) -> Learner:
    """With all of `old`, and a threshold that 5% of the enrolled users' test samples pass."""
    learner, novelties = task.learner(method, task.old), []
    train, test = learner.observe(task.train.x), learner.observe(task.test.x)
    for user in range(len(task.users)):
        rows, labels = lessons(task.train, user, Enrolment(CLEAN, shots), learner.classes)
        is_known = (task.test.users == user) & np.isin(task.test.labels, labels)
        if is_known.any():
            enrolled = learner.fresh()
            enrolled.learn(train.take(rows), labels)  # Novelty does not depend on practice.
            novelties.append(enrolled.novelty(test.take(is_known)))
    if novelties:
        learner.novelty_threshold = threshold_for(np.concatenate(novelties))
    return learner
