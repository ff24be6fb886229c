"""Finding the optimizer, the learning rate and the batch size together with the plan."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from omtoolkit.runtime.training.config import TrainConfig, batching
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select, trained_weights
from omtoolkit.search.proposals import Proposal, interleave
from omtoolkit.search.trial_table import TrialTable
from omtoolkit.search.trials import Key, Trial, by_score, smallest_near_best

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
_POLISHING_ROUNDS, _POLISHED_LEADERS = 4, 4
_TRIALS_PER_ROUND = 30  # At large batches. One at a batch of 1 takes as long as three of them.
_MOST_MACS_PER_ROUND = 2e11


def _stepped(config: TrainConfig, steps: float) -> TrainConfig:
    """The config with its rate moved along a fixed grid, on which two steps are a factor of ten."""
    rate = 10 ** ((round(4 * np.log10(config.learning_rate)) + 2 * steps) / 4)
    return replace(config, learning_rate=float(f"{rate:.1g}"))


def families(base: TrainConfig) -> list[TrainConfig]:
    """The given config, and then one for each usual pair of optimizer and batch size."""
    others = (replace(base, optimizer=o, batch_size=b, learning_rate=r) for o, b, r in _FAMILIES)
    return list(dict.fromkeys((base, *others)))


def grid(base: TrainConfig) -> list[TrainConfig]:
    """The configs for the searches that try everything: three rates for each family."""
    rates = (_stepped(config, steps) for config in families(base)[1:] for steps in (-1, 0, 1))
    return list(dict.fromkeys((base, *rates)))


def _standing(trials: list[Trial]) -> list[Trial]:
    """The trials, best first. Those that forget too much come later, in the order of their drop."""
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
        yield from table.train(winners[:_KEPT_FAMILIES])
        kinds = list(dict.fromkeys((t.config.optimizer, t.config.batch_size) for t in winners))
        # SGD on single samples needs the least RAM, so the smallest plans are its.
        kept = {*kinds[:_KEPT_FAMILIES], ("sgd", 1)}
        for config in (trial.config for trial in winners):
            if (config.optimizer, config.batch_size) in kept:
                self.chosen[config] = self._proposed(config)

    def _probe_plans(self, config: TrainConfig) -> list[TrainPlan]:
        """The most promising plan that fits, and the most promising with a third of its weights."""
        by_gain = sorted(self._proposed(config), key=lambda item: -item.gain)
        program = self._table.space.program

        def first_to_fit(most_weights: float) -> Iterator[TrainPlan]:
            plans = (
                p.plan for p in by_gain if trained_weights(select(program, p.plan)) <= most_weights
            )
            return islice((plan for plan in plans if self._fits((plan, config))), 1)

        large = list(first_to_fit(math.inf))
        sizes = (trained_weights(select(program, plan)) / 3 for plan in large)
        return [*large, *(plan for size in sizes for plan in first_to_fit(size))]

    def _fits(self, key: Key) -> bool:
        self._table.stop.check()
        return self._table.space.assess(*key).state == "pending"

    def _widened(self, rates: list[Trial]) -> list[Trial]:
        """The trials with two more rates, if the best rate so far is the lowest or the highest."""
        best = _standing(rates)[0]
        is_lost = not best.scores or best.forgets_too_much
        sign = -1 if best is rates[0] or is_lost else 1 if best is rates[-1] else 0
        edge = rates[0 if sign < 0 else -1]
        more = self._table.listed(
            (edge.plan, _stepped(edge.config, sign * n)) for n in (1, 2) if sign
        )
        return sorted([*rates, *more], key=lambda trial: trial.config.learning_rate)

    def polish(self) -> Iterator[Trial]:
        """Climb from the leaders, by trying the plans and the settings that are next to theirs."""
        table = self._table
        most_trials = max(min(_TRIALS_PER_ROUND, _MOST_MACS_PER_ROUND / table.space.run_macs), 4)
        for _ in range(_POLISHING_ROUNDS):
            trained = [trial for trial in table.trials.values() if trial.state == "trained"]
            leaders = _standing(trained)[:_POLISHED_LEADERS]
            if allowed := [trial for trial in trained if not trial.forgets_too_much]:
                leaders.append(smallest_near_best(allowed, table.acceptable_diff))
            done = {t.key for t in table.trials.values() if t.state in ("trained", "diverged")}
            picked, effort = [], 0.0
            for key in dict.fromkeys(interleave(*(self._neighbours(*t.key) for t in leaders))):
                if effort < most_trials and key not in done and self._fits(key):
                    picked.append(key)
                    effort += 1 + 2 / key[1].batch_size
            yield from table.train(table.listed(picked))

    def _neighbours(self, plan: TrainPlan, config: TrainConfig) -> list[Key]:
        """Alternately with one setting changed, and with one layer's rank."""
        batches = (max(config.batch_size // 2, 1), config.batch_size * 2)
        configs = [_stepped(config, steps) for steps in (-0.5, 0.5)]
        configs += [replace(config, batch_size=size) for size in batches]
        configs += [*self.chosen, _stepped(config, -1), _stepped(config, 1)]
        ranks = self._table.space.choices.of(plan)
        plans = [
            item.plan
            for item in sorted(self._proposed(self._family(config)), key=lambda item: -item.gain)
            if len({index for index, _ in item.ranks.items() ^ ranks.items()}) == 1
        ]
        return interleave([(plan, item) for item in configs], [(item, config) for item in plans])

    def _family(self, config: TrainConfig) -> TrainConfig:
        """A chosen config whose plans take about the same RAM."""
        return min(self.chosen, key=lambda other: batching(other) != batching(config))
