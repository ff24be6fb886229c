"""The choice of a learner, and an estimate that the choice does not flatter."""

import math
from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.studies.candidates import Candidate

_MOST_LOSS = 0.02  # However few the users, a cheaper learner may give up no more accuracy.
_MOST_ERRORS = 2  # A loss of more standard errors than this is no noise.
# Student's t for a 95% interval, by degrees of freedom. It is nearly linear in their inverse.
_STUDENT = {math.inf: 1.96, 30: 2.042, 15: 2.131, 9: 2.262, 7: 2.365, 5: 2.571}
_STUDENT |= {4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


def choose(candidates: Sequence[Candidate], hits: Array, sizes: Array) -> int:
    """The most accurate, unless a cheaper one loses no more than noise would explain.

    `hits` has a row for each candidate and a column for each user, of `sizes` test samples.
    """
    accuracies = hits / np.maximum(sizes, 1)
    leader, *others = np.argsort(-accuracies.mean(axis=1), kind="stable").tolist()
    # Users may agree by luck, but the noise is at least that of drawing their test samples.
    shares = (hits[leader] + 1) / (sizes + 2)
    sampling = math.sqrt(np.sum(shares * (1 - shares) / np.maximum(sizes, 1))) / len(sizes)

    def is_as_good(cheap: int, dear: int) -> bool:
        losses = accuracies[dear] - accuracies[cheap]
        between_users = losses.std(ddof=1) / math.sqrt(len(losses)) if len(losses) > 1 else 0
        noise = _errors_allowed(candidates[cheap], candidates[dear]) * max(between_users, sampling)
        return bool(losses.mean() <= min(noise, _MOST_LOSS))

    chosen = leader
    for other in others:
        is_cheaper = candidates[other].ram_bytes < candidates[chosen].ram_bytes
        if is_cheaper and is_as_good(other, chosen) and is_as_good(other, leader):
            chosen = other
    return chosen


def _errors_allowed(cheap: Candidate, dear: Candidate) -> float:
    """One standard error for each halving of RAM, and the most for doing without practice."""
    if dear.trained_layers and not cheap.trained_layers:
        return _MOST_ERRORS
    return min(math.log2(dear.ram_bytes / cheap.ram_bytes), _MOST_ERRORS)


def choose_without(candidates: Sequence[Candidate], hits: Array, sizes: Array) -> list[list[int]]:
    """For each half of each user's test samples, the choice of the other users.

    A lone user has no others, so there each half chooses for the other half.
    `hits` is (candidates, users, 2), and `sizes` is (users, 2).
    """
    if len(sizes) == 1:
        return [[choose(candidates, hits[..., other], sizes[:, other]) for other in (1, 0)]]
    hits, sizes = hits.sum(axis=2), sizes.sum(axis=1)
    return [
        [choose(candidates, np.delete(hits, user, axis=1), np.delete(sizes, user))] * 2
        for user in range(len(sizes))
    ]


def interval(accuracies: Array, test_samples: int) -> tuple[float, float]:
    """Where the mean over new users lies, with 95% confidence. One user tells nothing of others.

    It is Student's interval over the users. So that users who happen to score alike cannot
    narrow it to nothing, it also covers Wilson's interval over their test samples.
    """
    users, mean, z = len(accuracies), float(np.mean(accuracies)), _STUDENT[math.inf]
    if users < 2:
        return 0.0, 1.0
    student = np.interp(1 / (users - 1), [1 / n for n in _STUDENT], [*_STUDENT.values()])
    margin = float(student * np.std(accuracies, ddof=1)) / math.sqrt(users)
    pull = z**2 / test_samples
    centre = (mean + pull / 2) / (1 + pull)
    wilson = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = min(mean - margin, centre - wilson), max(mean + margin, centre + wilson)
    return max(low, 0.0), min(high, 1.0)
