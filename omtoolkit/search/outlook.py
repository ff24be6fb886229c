"""What the guided search expects of every plan, by each metric, as its rounds go by."""

import math
from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.metrics import higher_is_better
from omtoolkit.search.forecasts import Forecast, Forecaster
from omtoolkit.search.trials import Key, Trial

_MOMENTUM = 0.5  # The share of its last gain that a plan is expected to make again.
# Scores are compared as the logarithm of cost + this, so that 0.05 is 5% of a loss, plus 0.03.
_COST_OFFSET = 0.6
_ERRATIC_ONE_IN = 8  # If more plans than that had a setback, training counts as erratic.


class Outlook:
    """The first of `metrics` is the loss's own. `gains` rate the plans before any is trained."""

    def __init__(
        self, keys: Sequence[Key], gains: Array, metrics: Sequence[str], max_drop: float | None
    ) -> None:
        self._forecaster, self._loss, self._max_drop = Forecaster(keys), metrics[0], max_drop
        nothing = np.zeros(len(keys))
        hint = Forecast(-np.log(gains / (gains.max(initial=0) or 1) + 0.05), nothing)
        self._costs, self._drops = dict.fromkeys(metrics, hint), Forecast(nothing, nothing)
        self.metrics = list(self._costs)
        self.seen: dict[int, Trial] = {}  # This round's trials, by position among the keys.
        self._earlier: list[dict[int, Trial]] = []

    @property
    def has_rounds(self) -> bool:
        return bool(self._earlier)

    @property
    def is_erratic(self) -> bool:
        """Whether losses often rose from round to round, so that short runs foretell little."""
        rounds, setbacks = [*self._earlier, self.seen], 0
        for position in self.seen:
            trials = (seen[position] for seen in rounds if position in seen)
            losses = [trial.scores.get(self._loss, math.inf) for trial in trials]
            setbacks += losses != sorted(losses, reverse=True)
        return setbacks * _ERRATIC_ONE_IN > len(self.seen)

    def costs(self) -> Forecast:
        """Each plan's forecast cost at the end of this round, with a row for each of `metrics`.

        Less is better. Plans that forget too much come behind all others, in the order of how much
        they forget.
        """
        costs, drops = self._forecasts()
        mean, spread = (np.array(rows) for rows in zip(*costs.values(), strict=True))
        if self._max_drop is not None:
            excess = np.maximum(drops.mean - self._max_drop, 0)
            mean += (excess > 0) * (1 + np.ptp(mean)) * (1 + excess / (excess.max() or 1))
        return Forecast(mean, spread)

    def open_round(self) -> None:
        """Make the trials so far the starting point of the next round's forecasts."""
        if not self.seen:
            return
        costs, self._drops = self._forecasts()
        loss = costs[self._loss].mean
        if self.has_rounds:  # A plan that is still gaining will gain more.
            loss = loss + _MOMENTUM * (loss - self._costs[self._loss].mean)
        for metric, (mean, spread) in costs.items():
            # Accuracy hardly moves while a confident mistake is unlearned, but the loss does.
            by_loss = loss * mean.std() / (loss.std() or 1)
            self._costs[metric] = Forecast(
                loss if metric == self._loss else (mean + by_loss) / 2, spread
            )
        self._earlier.append(self.seen)
        self.seen = {}

    def _forecasts(self) -> tuple[dict[str, Forecast], Forecast]:
        seen, costs, drops = self.seen, {}, self._drops
        with single_blas_thread():
            for metric, earlier in self._costs.items():
                logs = {n: _log_cost(t, metric) for n, t in seen.items() if metric in t.scores}
                costs[metric] = self._forecaster.forecast(logs, earlier)
            if self._max_drop is not None:
                measured = {n: t.drop for n, t in seen.items() if math.isfinite(t.drop)}
                drops = self._forecaster.forecast(measured, drops)
        return costs, drops


def _log_cost(trial: Trial, metric: str) -> float:
    score = trial.scores[metric]
    return math.log(max((1 - score if higher_is_better(metric) else score) + _COST_OFFSET, 1e-3))
