"""Forecasting how plans will score, from the scores of similar plans and from shorter runs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.model import Array
from omtoolkit.search.trials import Key

# What each rank trains: the upper half of the weights, the lower half, and the bias.
_PARTS = {
    Rank.ALL: (1, 1, 1),
    Rank.UP_HALF: (1, 0, 1),
    Rank.LOWER_HALF: (0, 1, 1),
    Rank.ONLY_BIAS: (0, 0, 1),
}
_REACHES = (1.5, 4, 12)  # Squared distances over which plans may resemble each other.
_NOISES = (0.003, 0.03, 0.3)  # As shares of the variance that resemblance explains.
_FEWEST_SCORES = 4


class Forecast(NamedTuple):
    """A value for each plan, and its standard deviation, which is 0 where it was measured."""

    mean: Array
    spread: Array


class _Likeness(NamedTuple):
    """One choice of the Gaussian process's length scale and noise, fitted to the measured plans."""

    reach: float
    noise: float
    inverse: Array
    log_determinant: float


class Forecaster:
    """A Gaussian process over the plans, on top of a straight line through an earlier forecast."""

    def __init__(self, keys: Sequence[Key]) -> None:
        layers = sorted({index for plan, _ in keys for index in plan.ranks})
        configs = list(dict.fromkeys(config for _, config in keys))
        rows = []
        for plan, config in keys:
            ranks = plan.ranks
            parts = [_PARTS[ranks[i]] if i in ranks else (0, 0, 0) for i in layers]
            weighted = [
                (0.6 * up, 0.6 * low, 0.8 * max(up, low), 0.6 * bias) for up, low, bias in parts
            ]
            rows.append([*np.ravel(weighted), *(config == other for other in configs)])
        self._places = np.array(rows, float)
        # Each metric is measured on the same plans, so they share this costly part.
        self._likenesses = lru_cache(maxsize=1)(self._fit_likenesses)

    def forecast(self, measured: Mapping[int, float], earlier: Forecast) -> Forecast:
        """`measured` has values by position among the keys."""
        known, values = list(measured), np.array(list(measured.values()))
        mean, spread = earlier.mean.copy(), earlier.spread.copy()
        if len(known) >= _FEWEST_SCORES:
            mean, spread = self._regressed(known, values, earlier)
        elif known:
            mean += np.mean(values - earlier.mean[known])
        mean[known], spread[known] = values, 0
        return Forecast(mean, spread)

    def _regressed(self, known: list[int], values: Array, earlier: Forecast) -> tuple[Array, Array]:
        hint = earlier.mean - earlier.mean[known].mean()
        centred = values - values.mean()
        slope = max(hint[known] @ centred / (hint[known] @ hint[known] + 1e-12), 0)
        residuals = centred - slope * hint[known]
        distances, likenesses = self._likenesses(tuple(known))

        def variance_under(guess: _Likeness) -> float:
            return float(residuals @ guess.inverse @ residuals) / len(known) + 1e-12

        likeliest = min(
            likenesses, key=lambda g: len(known) * np.log(variance_under(g)) + g.log_determinant
        )
        (reach, noise, inverse, _), variance = likeliest, variance_under(likeliest)
        likeness = np.exp(-distances / reach)
        unexplained = np.maximum(1 + noise - ((likeness @ inverse) * likeness).sum(axis=1), 0)
        mean = values.mean() + slope * hint + likeness @ (inverse @ residuals)
        return mean, np.sqrt(variance * unexplained + np.square(slope * earlier.spread))

    def _fit_likenesses(self, known: tuple[int, ...]) -> tuple[Array, list[_Likeness]]:
        """Each plan's squared distances to the measured ones, and a `_Likeness` per setting."""
        rows, squares = list(known), np.square(self._places).sum(axis=1)
        distances = squares[:, None] + squares[rows] - 2 * self._places @ self._places[rows].T
        found = []
        for reach in _REACHES:
            alike = np.exp(-distances[rows] / reach)
            for noise in _NOISES:
                matrix = alike + noise * np.eye(len(rows))
                inverse, log_determinant = np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]
                found.append(_Likeness(reach, noise, inverse, log_determinant))
        return distances, found
