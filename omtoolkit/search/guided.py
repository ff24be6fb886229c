"""The guided search: successive halving of proposed plans, towards the whole Pareto front.

Each round trains for more of the epochs than the one before, in a few waves. Before each wave, all
proposals' scores are forecast, and those are picked that would fill the deepest holes in the front.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.metrics import higher_is_better
from omtoolkit.search.candidates import Space
from omtoolkit.search.forecasts import Forecast, Forecaster
from omtoolkit.search.proposals import Proposal, interleave
from omtoolkit.search.trial_table import TrialTable, epochs_of
from omtoolkit.search.trials import Key, Trial


class _Round(NamedTuple):
    share: float  # Of the epochs.
    plans_per_finalist: float
    waves: tuple[float, ...]  # Their shares of the round's plans.


class _Effort(NamedTuple):
    rounds: tuple[_Round, ...]
    least_hope: float  # A hole that cannot be hoped to be deeper than this is left open.
    doubt: float  # Added to the spread of every forecast, for what the earlier rounds cannot show.


_QUICK = _Effort(
    (_Round(1 / 8, 2, (0.5, 0.5)), _Round(1 / 3, 1.3, (0.6, 0.4)), _Round(1, 1, (0.7, 0.3))),
    0.03,
    0,
)
# For a whole front, where trials are cheap. The extra round catches plans that overtake late.
_THOROUGH = _Effort(
    (
        _Round(1 / 8, 3, (0.5, 0.5)),
        _Round(1 / 3, 2, (0.6, 0.4)),
        _Round(2 / 3, 1.4, (0.7, 0.3)),
        _Round(1, 1, (0.6, 0.2, 0.2)),
    ),
    -math.inf,
    0.04,
)
_FEWEST_FINALISTS = 8
_USUAL_FINALISTS = 24  # Beside the last-n plans.
# For a whole front it trains more, as far as these allow for all finalists together.
_MOST_FINALISTS, _MOST_KERNELS, _MOST_UPDATES, _MOST_MACS = 160, 3_000, 240_000, 6e11
_OPTIMISM = 1.5  # In standard deviations of a forecast.
_MOMENTUM = 0.5  # The share of its last gain that a plan is expected to make again.
# Scores are compared as the logarithm of cost + this, so that 0.05 is 5% of a loss, plus 0.03.
_COST_OFFSET = 0.6
_SHALLOW = 0.01  # An expected hole that is not worth filling.


def _quota(
    space: Space, fitting: int, last_n: int, configs: list[TrainConfig]
) -> tuple[int, _Effort]:
    """How many plans to train to the end, and how to choose them."""
    usual = last_n + _USUAL_FINALISTS
    if space.is_bounded:
        return max(min(fitting // 10, usual), _FEWEST_FINALISTS), _QUICK
    samples = space.samples * space.config.epochs
    updates = np.mean([samples / config.batch_size for config in configs])
    kernels = len(space.program.kernels)
    affordable = int(
        min(_MOST_KERNELS / kernels, _MOST_UPDATES / updates, _MOST_MACS / space.run_macs)
    )
    quota = min(fitting // 4, max(min(affordable, _MOST_FINALISTS), usual))
    return max(quota, _FEWEST_FINALISTS), _THOROUGH if affordable > 2 * usual else _QUICK


class Halving:
    """`proposals` has the plans for each config, the most promising first."""

    def __init__(self, table: TrialTable, proposals: dict[TrainConfig, list[Proposal]]) -> None:
        self._table, space = table, table.space
        rankings = ([(config, item) for item in items] for config, items in proposals.items())
        found = {(item.plan, config): item for config, item in interleave(*rankings)}
        last_n = [
            trial.key
            for trial in table.trials.values()
            if trial.last_n and trial.config in proposals and trial.state in ("pending", "pruned")
        ]
        self._quota, self._effort = _quota(space, len(found), len(last_n), list(proposals))
        self._keys: list[Key] = list(dict.fromkeys((*last_n, *found)))
        # Unless configs multiply them, the last-n plans are trained to the end whatever they score.
        self._certain = list(range(len(last_n) if len(proposals) == 1 else 0))
        self._sizes = np.array(
            [
                found[key].live_bytes if key in found else table.trials[key].peak_bytes
                for key in self._keys
            ]
        )
        if space.board:
            callers = {config: space.caller_bytes(config) for config in proposals}
            self._sizes += [callers[config] for _, config in self._keys]
        gains = np.array([found[key].gain if key in found else 0 for key in self._keys])
        self._hint = -np.log(gains / (gains.max(initial=0) or 1) + 0.05)
        self._offset = _COST_OFFSET + higher_is_better(space.metric)
        self._is_open = np.ones(len(self._keys), bool)
        self._forecaster = Forecaster(self._keys)

    def __iter__(self) -> Iterator[Trial]:
        table, epochs = self._table, self._table.space.config.epochs
        if len(self._keys) <= self._quota:
            yield from table.train(
                t for t in table.listed(self._keys) if t.state in ("pending", "pruned")
            )
            return
        rounds = {epochs_of(table.space.config, item.share): item for item in self._effort.rounds}
        table.expect_epochs(round(1.4 * self._quota * epochs))
        nothing = np.zeros(len(self._keys))
        costs, drops = Forecast(self._hint, nothing), Forecast(nothing, nothing)
        for share, plans_per_finalist, waves in rounds.values():
            seen: dict[int, Trial] = {}
            total = round(self._quota * plans_per_finalist)
            for count in np.ceil(np.cumsum(waves) * total - 1e-9).astype(int):
                now = self._forecasts(seen, costs, drops)
                # A round opens with the front of the one before, which rests on no forecast.
                trusted = costs.spread == 0 if costs.mean is not self._hint and not seen else None
                picked = self._picked(*now, set(seen), count - len(seen), trusted)
                yield from table.train(table.listed(self._keys[n] for n in picked), share)
                seen |= {n: table.trials[self._keys[n]] for n in picked}
            before, (costs, drops) = costs, self._forecasts(seen, costs, drops)
            if before.mean is not self._hint:  # A plan that is still gaining will gain more.
                costs = costs._replace(mean=costs.mean + _MOMENTUM * (costs.mean - before.mean))

    def _forecasts(
        self, seen: dict[int, Trial], costs: Forecast, drops: Forecast
    ) -> tuple[Forecast, Forecast]:
        """This round's, from its trials so far and from the round before."""
        scored = {n: trial for n, trial in seen.items() if trial.scores}
        self._is_open[list(seen.keys() - scored.keys())] = False
        with single_blas_thread():
            logs = {
                n: math.log(max(trial.cost + self._offset, 1e-3)) for n, trial in scored.items()
            }
            costs = self._forecaster.forecast(logs, costs)
            if self._table.max_drop is not None:
                measured = {n: t.drop for n, t in scored.items() if math.isfinite(t.drop)}
                drops = self._forecaster.forecast(measured, drops)
        return costs, drops

    def _picked(
        self, costs: Forecast, drops: Forecast, done: set[int], count: int, trusted: Array | None
    ) -> list[int]:
        """Up to `count` more plans for this round, and only `trusted` ones if that is given."""
        expected = costs.mean.copy()
        if (max_drop := self._table.max_drop) is not None:
            # Behind all that keep the bound, in the order of how far they miss it.
            excess = np.maximum(drops.mean - max_drop, 0)
            expected += (excess > 0) * (1 + np.ptp(expected)) * (1 + excess / (excess.max() or 1))
        hoped = expected - _OPTIMISM * np.hypot(
            costs.spread, self._effort.doubt * (costs.spread > 0)
        )
        front = np.full(len(expected), expected.max() + 1)  # The best within each size.
        is_left = self._is_open.copy() if trusted is None else self._is_open & trusted

        def enter(position: int) -> None:
            is_larger = self._sizes >= self._sizes[position]
            front[is_larger] = np.minimum(front[is_larger], expected[position])
            is_left[position] = False

        picked = [] if done else list(self._certain)
        for position in (*filter(self._is_open.__getitem__, done), *picked):
            enter(position)
        leader_one_in = 3 if self._table.space.is_bounded else 8
        while len(picked) < count and is_left.any():
            depths, hopes = (np.where(is_left, front - item, -np.inf) for item in (expected, hoped))
            if len(picked) % leader_one_in == 0:
                position = int(np.where(is_left, hoped, np.inf).argmin())  # A would-be leader.
            elif depths.max() > (_SHALLOW if trusted is None else 0):
                position = int(depths.argmax())
            elif trusted is None and (hopes.max() > self._effort.least_hope or not done):
                position = int(hopes.argmax())
            else:
                break
            # Only now is its exact size worked out, and it may not fit after all.
            trial = self._table.space.assess(*self._keys[position])
            self._is_open[position] = is_left[position] = trial.state == "pending"
            self._table.stop.check()
            if self._is_open[position]:
                if not self._table.space.board:
                    self._sizes[position] = trial.peak_bytes
                picked.append(position)
                enter(position)
        return picked
