"""The closed form: a mean for each class, and one scatter of the samples about their means."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets.learner_design import (
    BARE_REACH,
    LEAST_DISTANCE,
    MOST_COUNT,
    MOST_RATIO,
    MOST_SCATTER_SAMPLES,
    OLD_MEAN_SAMPLES,
    UNTAUGHT_WEIGHT,
    Design,
    Prior,
)

_OLD_SAMPLES, _BARE_SAMPLES = 50, 10  # What the prior scatter counts as, with `old` and without.
_BARE_SPREAD = 0.05  # Without `old`: a class's variance, summed over all values.
_SHRINKAGE = 0.1  # Towards the same variance in every direction.
_MERGED_SCATTER_SAMPLES = 30


def prior(size: int, classes: int, kept: int, z: Array | None, labels: Array | None) -> Prior:
    """From the described samples of `old`, if there are any."""
    means, has_mean = np.zeros((classes, size), np.float32), np.zeros(classes, bool)
    bare = np.eye(size) * _BARE_SPREAD / size
    if z is None or labels is None:
        return Prior((_BARE_SAMPLES * bare).astype(np.float32), _BARE_SAMPLES, means, has_mean)
    residuals, present = z.astype(float), np.unique(labels)
    for label in present:
        mean = residuals[labels == label].mean(axis=0)
        residuals[labels == label] -= mean
        if label < kept:
            means[label], has_mean[label] = mean, True
    # The bare prior counts as one sample, so that a tiny or a constant `old` does no harm.
    covariance = (residuals.T @ residuals + bare) / (len(labels) - len(present) + 1)
    covariance += _SHRINKAGE * (np.trace(covariance) / size * np.eye(size) - covariance)
    return Prior((_OLD_SAMPLES * covariance).astype(np.float32), _OLD_SAMPLES, means, has_mean)


class Answers(NamedTuple):
    """A row for each sample."""

    scores: Array
    novelty: Array
    # For a trained network. It is 1, unless no old samples held the model's answer in place
    # there. Then it is the share of the scores that comes from the user's prototypes.
    network_trust: Array


class PrototypeHead:
    """It sees `z`, a described sample, and the model's own probabilities."""

    def __init__(self, design: Design) -> None:
        self._prior, self._kept = design.prior, design.kept
        self.counts = np.zeros(design.classes, np.float32)
        self.means = np.zeros((design.classes, design.features.size), np.float32)
        self.scatter = np.zeros_like(design.prior.scatter)
        self.freedom = np.float32(0)  # The samples in the scatter: all but each class's first.

    def learn(self, z: Array, label: int) -> None:
        count, step = self.counts[label], z - self.means[label]
        self.means[label] += step / (count + 1)
        self.counts[label] = min(count + 1, MOST_COUNT)
        if 0 < count < MOST_SCATTER_SAMPLES:
            self.scatter += np.outer(count / (count + 1) * step, step)
            self.freedom += 1

    def forget(self, label: int | None) -> None:
        """The scatter is pooled, so one class can take back only its share of it."""
        own = 0 if label is None else np.clip(self.counts[label], 1, MOST_SCATTER_SAMPLES) - 1
        chosen = slice(None) if label is None else label
        self.counts[chosen], self.means[chosen] = 0, 0
        left = np.float32(max(self.freedom - own, 0) * self.counts.any())
        self.scatter = self.scatter * (left / self.freedom) if left else np.zeros_like(self.scatter)
        self.freedom = left

    def merge(self, others: Sequence["PrototypeHead"]) -> None:
        """Each class counts as one sample afterwards, so that a new user's own soon outweigh it."""
        counts = np.array([other.counts for other in others], float)
        means = np.array([other.means for other in others], float)
        weights = counts / (counts + 1)  # Users count about alike, however many samples they gave.
        totals = weights.sum(axis=0)
        mean = np.einsum("uc,ucd->cd", weights, means) / np.where(totals, totals, 1)[:, None]
        gaps, within = means - mean, sum(other.scatter.astype(float) for other in others)
        between = np.einsum("uc,ucd,uce->de", np.minimum(counts, MOST_SCATTER_SAMPLES), gaps, gaps)
        freedom = sum(float(other.freedom) for other in others)
        freedom += np.maximum((counts > 0).sum(axis=0) - 1, 0).sum()
        scale = min(1, _MERGED_SCATTER_SAMPLES / max(freedom, 1))
        self.counts[:], self.means[:] = totals > 0, mean
        self.scatter[:], self.freedom = scale * (within + between), np.float32(scale * freedom)

    @property
    def prototypes(self) -> Array:
        """Each class's mean, drawn towards that of `old` while the user has given few samples."""
        prior = self._prior
        pull = (prior.has_mean * OLD_MEAN_SAMPLES / (self.counts + OLD_MEAN_SAMPLES))[:, None]
        return self.means + pull * (prior.means - self.means)

    def distances(self, z: Array) -> tuple[Array, Array]:
        """Squared Mahalanobis distances for each value: to the user's prototypes, and the old."""
        prior, size = self._prior, len(self.scatter)
        lower = np.tril(prior.scatter.astype(float) + self.scatter)
        whitening = np.linalg.inv(np.linalg.cholesky(lower + np.tril(lower, -1).T)).T
        whitening *= np.sqrt((prior.samples + float(self.freedom)) / size)
        points = np.vstack([self.prototypes, prior.means]) @ whitening
        seen = z @ whitening
        squares = np.vecdot(seen, seen)[:, None] - 2 * seen @ points.T + np.vecdot(points, points)
        own, old = np.hsplit(np.maximum(squares, LEAST_DISTANCE), 2)
        return np.where(self.counts > 0, own, np.inf), np.where(prior.has_mean, old, np.inf)

    def answer(self, z: Array, model_probabilities: Array) -> Answers:
        """The model answers, unless a sample is nearer to a prototype than to anything old."""
        taught, kept = self.counts > 0, self._kept
        own, old = self.distances(z)
        nearest = np.minimum(own.min(axis=1), old.min(axis=1))
        scores = np.zeros(own.shape)
        scores[:, :kept] = model_probabilities[:, :kept]
        if not taught.any():
            scores += 0 if kept else 1 / len(taught)
            novelty = nearest if self._prior.has_mean.any() else 1 - scores.max(axis=1)
            return Answers(scores, novelty, np.zeros(len(z)))
        # If `old` lacks the class that the model answers, its nearest mean says little.
        is_bare = ~self._prior.has_mean[scores.argmax(axis=1)] & bool(kept)
        reach = old.min(axis=1) if kept else nearest
        reach = np.where(is_bare, np.minimum(reach, BARE_REACH), reach)
        votes = np.minimum(reach[:, None] / own, MOST_RATIO) ** 4
        scores[:, ~taught] *= UNTAUGHT_WEIGHT
        # The model knows nothing of a new class, so its weight must not hold one back.
        votes[:, kept:] *= np.maximum(scores.sum(axis=1, keepdims=True), 1)
        total = np.maximum(scores.sum(axis=1) + votes.sum(axis=1), 1e-30)
        trust = np.where(is_bare, votes.sum(axis=1) / total, 1)
        return Answers((scores + votes) / total[:, None], nearest, trust)

    def fields(self) -> dict[str, Any]:
        """Its part of the saved state. The scatter's lower triangle goes column by column."""
        return {
            "classes": len(self.counts),
            "freedom": self.freedom,
            "scatter": self.scatter.T[np.triu_indices(len(self.scatter))],
            "prototypes": np.hstack([self.counts[:, None], self.means]).ravel(),
        }

    def restore(self, fields: Any) -> None:
        """Classes beyond those that were saved start empty."""
        self.forget(None)
        rows, upper = (
            fields["prototypes"].reshape(fields["classes"], -1),
            np.triu_indices(len(self.scatter)),
        )
        self.counts[: len(rows)], self.means[: len(rows)] = rows[:, 0], rows[:, 1:]
        self.scatter[upper] = self.scatter.T[upper] = fields["scatter"]
        self.freedom = fields["freedom"]
