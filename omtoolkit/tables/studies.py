"""Other views of a study than its `table` and `users`."""

import pandas as pd

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.studies.enrolments import CLEAN, Enrolment
from omtoolkit.studies.results import StudyResult
from omtoolkit.studies.scores import Played


def checked_study(study: object) -> StudyResult:
    if not isinstance(study, StudyResult):
        raise ToolkitError(f"expected what om.personalize returned, not a {type(study).__name__}")
    return study


def by_shots(study: StudyResult) -> pd.DataFrame:
    """What a new user can expect for each number of samples a class, from 0.

    Like `study.accuracy`, each figure scores users with the learner that the other users chose.
    """
    scores, rows = checked_study(study).require_best(), []
    for shots in (0, *study.shots):
        accuracies = scores.held_out(enrolment := Enrolment(CLEAN, shots))
        rows.append((shots, accuracies.mean(), *scores.interval(enrolment), accuracies.min()))
    return pd.DataFrame(rows, columns=["shots", "accuracy", "low", "high", "worst_user"])


def enrolments(study: StudyResult) -> pd.DataFrame:
    """A row for each enrolment that was played: one user's, with one learner."""
    scores = checked_study(study).scores
    places = {candidate.method: place for place, candidate in enumerate(scores.candidates)}
    requests = sorted(scores.outcomes, key=lambda r: (places[r.method], r.user, r.enrolment))
    rows = [scores.played(scores.outcomes[request]) for request in requests]
    return pd.DataFrame(rows, columns=Played._fields)
