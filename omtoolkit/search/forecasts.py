"""Forecasting how plans will score, from the scores of similar plans and from shorter runs."""

from collections.abc import Mapping, Sequence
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
        squares = np.square(self._places).sum(axis=1)
        distances = squares[:, None] + squares[known] - 2 * self._places @ self._places[known].T

        def fit(reach: float, noise: float) -> tuple[float, float, float, float, Array]:
            matrix = np.exp(-distances[known] / reach) + noise * np.eye(len(known))
            inverse = np.linalg.inv(matrix)
            variance = residuals @ inverse @ residuals / len(known) + 1e-12
            surprise = len(known) * np.log(variance) + np.linalg.slogdet(matrix)[1]
            return surprise, reach, noise, variance, inverse

        fits = (fit(reach, noise) for reach in _REACHES for noise in _NOISES)
        _, reach, noise, variance, inverse = min(fits, key=lambda item: item[0])
        likeness = np.exp(-distances / reach)
        unexplained = np.maximum(1 + noise - ((likeness @ inverse) * likeness).sum(axis=1), 0)
        mean = values.mean() + slope * hint + likeness @ (inverse @ residuals)
        return mean, np.sqrt(variance * unexplained + np.square(slope * earlier.spread))
