"""Running a study."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from omtoolkit.data.block import some
from omtoolkit.learning.methods import Method, Replay
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_int, warn_caller
from omtoolkit.runtime.training.stopping import Stopped
from omtoolkit.search.parallel import WorkerLostError, checked_jobs, on_workers
from omtoolkit.search.sweeping import run_to_end
from omtoolkit.studies.candidates import FITS, Candidate, candidates_of
from omtoolkit.studies.enrolments import (
    NO_ENROLMENT,
    Enrolment,
    EnrolmentOutcome,
    Player,
    Request,
    enrolments_of,
)
from omtoolkit.studies.journal import StudyJournal
from omtoolkit.studies.results import StudyResult
from omtoolkit.studies.scores import Played, Scores
from omtoolkit.studies.task import task_of
from omtoolkit.targets.hardware.boards import Board, board_or_default

SHOTS = (1, 2, 5, 10)
_REPLAY_WORK = 50  # Times that of an enrolment without practice. It only paces the progress bar.


class Study:
    """A study in progress, on the terms of `personalize`. Iterating yields each enrolment."""

    def __init__(
        self,
        model: Model,
        train: Any,
        test: Any,
        old: Any = None,
        board: Board | None = None,
        shots: int | Sequence[int] = SHOTS,
        classes: int | Sequence[str] | None = None,
        keep_classes: bool = True,
        *,
        methods: Sequence[Method] | None = None,
        n_jobs: int = 1,
        journal: files.PathLike | None = None,
    ) -> None:
        self._board, self._shots = board_or_default(board), _checked_shots(shots)
        self._n_jobs, self._enrolments = checked_jobs(n_jobs), enrolments_of(self._shots)
        task = task_of(model, train, test, old, classes, bool(keep_classes))
        if task.left_out:
            warn_caller(f"users in only one of train and test are left out: {some(task.left_out)}")
        self._candidates = candidates_of(task, self._board, self._shots[-1], methods)
        self._journal = None if journal is None else StudyJournal(journal, task)
        self._task = replace(task, train=task.train.take(task.train.places() < self._shots[-1]))
        self._player = Player(self._task)
        self._outcomes: dict[Request, EnrolmentOutcome] = {}
        self._fraction_done, self._is_complete, self._failure = 0.0, False, ""

    def __iter__(self) -> Iterator[Played]:
        """`Replay` is slow, so only its finalists play more than the deciding enrolment."""
        learners = [candidate for candidate in self._candidates[1:] if candidate.state == FITS]
        replays = [candidate for candidate in learners if isinstance(candidate.method, Replay)]
        first = self._requests(self._candidates[0], [NO_ENROLMENT])
        for candidate in learners:
            enrolments = self._enrolments[:1] if candidate in replays else self._enrolments
            first += self._requests(candidate, enrolments)
        try:
            yield from self._play(first, 0, 0.5 if replays else 1)
            rest = (self._requests(c, self._enrolments[1:]) for c in self._finalists(replays))
            yield from self._play([request for group in rest for request in group], 0.5, 1)
        except Stopped:
            return
        except WorkerLostError as error:
            self._failure = str(error)
            raise
        self._is_complete = True

    def _requests(self, candidate: Candidate, enrolments: Sequence[Enrolment]) -> list[Request]:
        users = range(len(self._task.users))
        return [Request(candidate.method, user, item) for user in users for item in enrolments]

    def _finalists(self, replays: Sequence[Candidate]) -> list[Candidate]:
        """Every one that a choice fell on, and the most accurate for each number of layers."""
        scores = self._scores()
        ranked = sorted(replays, key=lambda c: -scores.accuracy(c, scores.deciding).mean())
        leaders = {candidate.trained_layers: candidate for candidate in reversed(ranked)}
        chosen = {c for halves in scores.choices_without for c in halves} | {scores.choice}
        return [c for c in replays if c in chosen or c in leaders.values()]

    def _play(self, requests: Sequence[Request], start: float, end: float) -> Iterator[Played]:
        """It takes `fraction_done` from `start` to `end`."""
        work = {r: _REPLAY_WORK if isinstance(r.method, Replay) else 1 for r in requests}
        done, total, scores = 0, sum(work.values()), self._scores()
        for outcome in self._outcomes_of(requests):
            self._outcomes[outcome.request] = outcome
            done += work[outcome.request]
            self._fraction_done = start + (end - start) * done / total
            yield scores.played(outcome)
            self._player.stop.check()

    def _outcomes_of(self, requests: Sequence[Request]) -> Iterator[EnrolmentOutcome]:
        known = self._outcomes | (self._journal.outcomes if self._journal else {})
        yield from (known[request] for request in requests if request in known)
        unplayed = [request for request in requests if request not in known]
        if self._n_jobs == 1 or not unplayed:
            outcomes = self._player.run_stack(unplayed)
        else:
            stacks = [[*stack] for _, stack in groupby(unplayed, _stack_of)]
            outcomes = on_workers(self._player, stacks, self._n_jobs)
        for outcome in outcomes:
            if self._journal:
                self._journal.append(outcome)
            yield outcome

    def stop(self) -> None:
        """From any thread. The study ends once the current enrolment has."""
        self._player.stop.set()

    @property
    def fraction_done(self) -> float:
        return 1.0 if self._is_complete else self._fraction_done

    def _scores(self) -> Scores:
        return Scores(self._task, self._candidates, self._enrolments[0], self._outcomes.copy())

    @property
    def result(self) -> StudyResult:
        """A snapshot of what has finished."""
        ending = (self._is_complete, self._failure)
        return StudyResult(self._scores(), self._shots, self._board, *ending)


def _stack_of(request: Request) -> tuple[Method | None, int | None]:
    """A worker runs the model anew for each method, so only a slow one is split by user."""
    return request.method, request.user if isinstance(request.method, Replay) else None


def _checked_shots(shots: Any) -> tuple[int, ...]:
    """In rising order. No learning is always played, so 0 adds nothing."""
    given = np.array(shots, object).ravel().tolist()
    counts = {require_int("each of shots", count, 0) for count in given} - {0}
    if not counts:
        raise ToolkitError(f"shots must list a number of samples above 0, not {shots!r}")
    return tuple(sorted(counts))


def personalize(
    model: Model,
    train: Any,
    test: Any,
    old: Any = None,
    board: Board | None = None,
    shots: int | Sequence[int] = SHOTS,
    classes: int | Sequence[str] | None = None,
    keep_classes: bool = True,
    *,
    progress: bool = False,
    **terms: Any,
) -> StudyResult:
    """Find the learner to ship, and what a new user can expect of it.

    Each user teaches each learner the first samples of each class, one class after another, and
    is then scored on their own test samples. An interrupt or a dead worker returns what has
    finished.

    train, test: `(x, y, users)`, a file with a column "user", or data loaded with `user=`.
    old, classes, keep_classes: as for `om.Learner`. Forgetting is scored on half of `old`.
    board: an `om.Board`, which bounds all RAM and flash.
    shots: the numbers of samples a class to try. The largest decides.
    methods: the `om.Prototypes` and `om.Replay` to compare, in place of the study's own list.
    n_jobs: joblib workers; -1 for all.
    journal: a file that keeps finished enrolments, so that the same call goes on after a kill.
    progress: show a progress bar.
    """
    running = Study(model, train, test, old, board, shots, classes, keep_classes, **terms)
    run_to_end(running, "study", "studying", progress)
    result = running.result
    if result.no_gain_warning:
        warn_caller(result.no_gain_warning)
    return result
