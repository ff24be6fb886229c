"""Finding the optimizer, the learning rate and the batch size together with the plan."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.proposals import Proposal
from omtoolkit.search.trial_table import TrialTable
from omtoolkit.search.trials import Trial, by_score, smallest_near_best

# An optimizer and a batch size, which together decide the RAM, with the rate to start from.
_FAMILIES = (
    ("sgd", 1, 0.01),
    ("sgd", 8, 0.1),
    ("adam", 1, 0.003),
    ("adam", 8, 0.01),
    ("adam", 32, 0.01),
)
_PROBING_SHARE, _MOST_WIDENINGS = 1 / 2, 3
_KEPT_FAMILIES = 3


def _stepped(config: TrainConfig, steps: float) -> TrainConfig:
    """Two steps are a factor of ten."""
    rate = 10 ** ((round(2 * np.log10(config.learning_rate)) + steps) / 2)
    return replace(config, learning_rate=float(f"{rate:.1g}"))


def families(base: TrainConfig) -> list[TrainConfig]:
    """The given config comes first, so that tuning never does without it."""
    others = (replace(base, optimizer=o, batch_size=b, learning_rate=r) for o, b, r in _FAMILIES)
    return list(dict.fromkeys((base, *others)))


def grid(base: TrainConfig) -> list[TrainConfig]:
    """For the searches that try everything."""
    rates = (_stepped(config, steps) for config in families(base)[1:] for steps in (-1, 0, 1))
    return list(dict.fromkeys((base, *rates)))


def _standing(trials: list[Trial]) -> list[Trial]:
    """Best first. Of those that forget too much, the one that forgets least is the best."""
    return sorted(by_score(trials), key=lambda t: (not t.scores, t.forgets_too_much and 1 + t.drop))


class Tuner:
    """Iterating probes each family's rate on a few plans, and fills `chosen`."""

    def __init__(
        self, table: TrialTable, proposed: Callable[[TrainConfig], list[Proposal]]
    ) -> None:
        self._table, self._proposed = table, proposed
        self.chosen: dict[TrainConfig, list[Proposal]] = {}

    def __iter__(self) -> Iterator[Trial]:
        table = self._table
        probes = [
            table.listed((plan, _stepped(config, n)) for n in range(-2, 2))
            for config in families(table.space.config)
            for plan in self._probe_plans(config)
        ]
        for _ in range(_MOST_WIDENINGS):
            yield from table.train([trial for rates in probes for trial in rates], _PROBING_SHARE)
            probes = [self._widened(table.listed(t.key for t in rates)) for rates in probes]
        winners = _standing([_standing([t for t in rates if t.epochs])[0] for rates in probes])
        kinds = list(dict.fromkeys((t.config.optimizer, t.config.batch_size) for t in winners))
        # SGD on single samples needs the least RAM, so the smallest plans are its.
        kept = {*kinds[:_KEPT_FAMILIES], ("sgd", 1)}
        for config in (trial.config for trial in winners):
            if (config.optimizer, config.batch_size) in kept:
                self.chosen[config] = self._proposed(config)

    def _probe_plans(self, config: TrainConfig) -> list[TrainPlan]:
        """The most promising plan that fits, and one of at most a third of its weights."""
        assessed = (self._table.space.assess(item.plan, config) for item in self._proposed(config))
        fitting = (trial for trial in assessed if trial.state == "pending")
        if (large := next(fitting, None)) is None:
            return []
        small = next((t for t in fitting if 3 * t.trained_weights <= large.trained_weights), large)
        return list(dict.fromkeys((large.plan, small.plan)))

    def _widened(self, rates: list[Trial]) -> list[Trial]:
        """With two more rates, if the best so far is the lowest or the highest."""
        best = _standing(rates)[0]
        is_lost = not best.scores or best.forgets_too_much
        sign = -1 if best is rates[0] or is_lost else 1 if best is rates[-1] else 0
        edge = rates[0 if sign < 0 else -1]
        more = self._table.listed(
            (edge.plan, _stepped(edge.config, sign * n)) for n in (1, 2) if sign
        )
        return sorted([*rates, *more], key=lambda trial: trial.config.learning_rate)

    def polish(self) -> Iterator[Trial]:
        """Train the best few plans at the rates beside theirs."""
        table = self._table
        trained = [trial for trial in table.trials.values() if trial.state == "trained"]
        leaders = _standing(trained)[:3]
        if allowed := [trial for trial in trained if not trial.forgets_too_much]:
            leaders.append(smallest_near_best(allowed, table.acceptable_diff))
        keys = (
            (t.plan, _stepped(t.config, steps)) for t in leaders for steps in (-1, -0.5, 0.5, 1)
        )
        yield from table.train(table.listed(dict.fromkeys(keys)))
