"""The enrolments that have been played, as accuracies and choices."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.studies import choosing
from omtoolkit.studies.candidates import FITS, Candidate
from omtoolkit.studies.enrolments import NO_ENROLMENT, Enrolment, EnrolmentOutcome, Request
from omtoolkit.studies.task import Task


class Played(NamedTuple):
    """One user's enrolment with one learner."""

    learner: str
    user: int | str
    enrolment: str  # "clean", "wrong_labels" or "partial".
    shots: int
    accuracy: float
    old_accuracy: float


class Scores:
    """An array has a value for each user, which is NaN for what has not been played."""

    def __init__(
        self,
        task: Task,
        candidates: Sequence[Candidate],
        deciding: Enrolment,
        outcomes: Mapping[Request, EnrolmentOutcome],
    ) -> None:
        self.task, self.candidates, self.deciding = task, candidates, deciding
        self.outcomes, self.sizes = outcomes, task.test.sizes()
        scored = task.split_old()[1]
        self.old_size = len(scored.labels) if scored else 0

    def played(self, outcome: EnrolmentOutcome) -> Played:
        method, user, enrolment = outcome.request
        name = next(candidate.name for candidate in self.candidates if candidate.method == method)
        accuracy = sum(outcome.hits) / int(self.sizes[user].sum())
        old = outcome.old_hits / (self.old_size or math.nan)
        return Played(name, self.task.users[user], *enrolment, accuracy, old)

    def _hits(self, candidate: Candidate, enrolment: Enrolment) -> Array:
        """(users, 3): in each half of the test samples, and in the old ones."""
        asked = enrolment if candidate.method else NO_ENROLMENT
        users = range(len(self.sizes))
        found = (self.outcomes.get(Request(candidate.method, user, asked)) for user in users)
        return np.array([(*x.hits, x.old_hits) if x else (math.nan,) * 3 for x in found], float)

    def accuracy(self, candidate: Candidate, enrolment: Enrolment) -> Array:
        return self._hits(candidate, enrolment)[:, :2].sum(axis=1) / self.sizes.sum(axis=1)

    def old_accuracy(self, candidate: Candidate) -> Array:
        return self._hits(candidate, self.deciding)[:, 2] / (self.old_size or math.nan)

    @cached_property
    def contenders(self) -> list[Candidate]:
        """The learners that every user has played the deciding enrolment with."""
        learners = self.candidates[1:]
        return [
            c
            for c in learners
            if c.state == FITS and np.isfinite(self.accuracy(c, self.deciding)).all()
        ]

    @cached_property
    def _deciding_hits(self) -> Array:
        return np.array([self._hits(c, self.deciding)[:, :2] for c in self.contenders])

    @cached_property
    def choice(self) -> Candidate:
        """By all users."""
        hits, sizes = self._deciding_hits.sum(axis=2), self.sizes.sum(axis=1)
        return self.contenders[choosing.choose(self.contenders, hits, sizes)]

    @cached_property
    def choices_without(self) -> list[list[Candidate]]:
        """For each half of each user's test samples, a choice in which they had no part."""
        found = choosing.choose_without(self.contenders, self._deciding_hits, self.sizes)
        return [[self.contenders[index] for index in halves] for halves in found]

    def _held_out_hits(self, enrolment: Enrolment) -> Array:
        """(users, 2, 3): `_hits` of the choice for each half."""
        chosen = {candidate for halves in self.choices_without for candidate in halves}
        hits = {candidate: self._hits(candidate, enrolment) for candidate in chosen}
        return np.array(
            [[hits[c][user] for c in halves] for user, halves in enumerate(self.choices_without)]
        )

    def held_out(self, enrolment: Enrolment) -> Array:
        """Each user's accuracy with the learner that was chosen without them."""
        if enrolment == NO_ENROLMENT:
            return self.accuracy(self.candidates[0], enrolment)
        hits = self._held_out_hits(enrolment)
        return (hits[:, 0, 0] + hits[:, 1, 1]) / self.sizes.sum(axis=1)

    def held_out_old(self) -> Array:
        hits = self._held_out_hits(self.deciding)[:, :, 2]
        return hits.mean(axis=1) / (self.old_size or math.nan)

    def interval(self, enrolment: Enrolment) -> tuple[float, float]:
        accuracies = self.held_out(enrolment)
        if np.isnan(accuracies).any():
            return math.nan, math.nan
        return choosing.interval(accuracies, int(self.sizes.sum()))
