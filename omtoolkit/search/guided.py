"""The guided search: successive halving of proposed plans, towards the whole Pareto front."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.proposals import Choice, Proposal, distinct_first, interleave, spread
from omtoolkit.search.trial_table import TrialTable, epochs_of
from omtoolkit.search.trials import Key, Trial, by_score, by_size, pareto_front, smallest_near_best

_FEWEST_FINALISTS = 8
# Within a budget the aim is one plan, and without one the whole front.
_ONE_IN = {True: 10, False: 4}
_MOST_FINALISTS = {True: 24, False: 48}
# The share of the epochs that a round trains for, and its plans for each finalist.
_ROUNDS = ((1 / 8, 6), (1 / 3, 2.5))
_MOST_MACS = 4e11  # For the first round. A large model gets fewer plans, down to three a finalist.


class Halving:
    """`proposals` has the plans for each config, the most promising first."""

    def __init__(self, table: TrialTable, proposals: dict[TrainConfig, list[Proposal]]) -> None:
        self._table, self._proposals = table, proposals
        self._last_n = [
            trial
            for trial in table.trials.values()
            if trial.last_n and trial.config in proposals and trial.state in ("pending", "pruned")
        ]
        fitting, is_bounded = sum(map(len, proposals.values())), table.space.is_bounded
        most = len(self._last_n) + _MOST_FINALISTS[is_bounded]
        # The last-n plans are trained to the end, whatever this says.
        self._quota = max(_FEWEST_FINALISTS, min(fitting // _ONE_IN[is_bounded], most))

    def __iter__(self) -> Iterator[Trial]:
        table, places = self._table, max(self._quota - len(self._last_n), 0)
        pool = self._first_pool(places)
        if len(pool) <= places:
            yield from table.train([*self._last_n, *pool])
            return
        refinements = places // 3
        config = table.space.config
        rounds = {epochs_of(config, share): (share, factor) for share, factor in _ROUNDS[::-1]}
        early = [rounds[epochs] for epochs in sorted(rounds) if epochs < config.epochs]
        table.expect_epochs(self._quota * config.epochs * 2)
        for position, (share, factor) in enumerate(early):
            if position:
                pool = self._promoted(pool, round(factor * places))
            yield from table.train([*self._last_n, *pool], share)
        finalists = self._promoted(pool, places - refinements)
        yield from table.train([*self._now(self._last_n), *finalists])
        if refinements:
            yield from self._refine(pool, refinements)

    def _now(self, trials: Iterable[Trial]) -> list[Trial]:
        return self._table.listed(trial.key for trial in trials)

    def _first_pool(self, places: int) -> list[Trial]:
        space = self._table.space
        macs = 3 * sum(k.macs for k in space.program.kernels) * space.samples * space.config.epochs
        share, factor = _ROUNDS[0]
        affordable = max(int(_MOST_MACS / (share * macs + 1)), 3 * places)
        count = min(round(factor * places), affordable) + 1
        rankings = ([(item.plan, c) for item in items] for c, items in self._proposals.items())
        # The exact size is known only now, and may not fit after all.
        assessed = (space.assess(*key) for key in islice(interleave(*rankings), 8 * count))
        fitting = (t for t in assessed if t.state == "pending" and not t.last_n)
        return self._now(islice(fitting, count))

    def _promoted(self, pool: Sequence[Trial], count: int) -> list[Trial]:
        """Those nearest to the front that all plans with as many epochs have made so far."""
        alive = [trial for trial in self._now(pool) if trial.state in ("pending", "pruned")]
        if not any(trial.epochs for trial in alive):
            return alive[:count]
        peers = [t for t in self._now(self._last_n) if t.state == "pruned"]
        max_drop = self._table.max_drop
        if max_drop is None:
            return self._ranked(alive, peers)[:count]
        # Forgetting goes on with the epochs, so those that have room to spare take turns too.
        roomy = ([t for t in alive if t.drop <= max_drop * share] for share in (1, 0.5))
        safest = sorted(alive, key=lambda trial: np.nan_to_num(trial.drop, nan=math.inf))
        ranking = interleave(*(self._ranked(trials, []) for trials in roomy))
        return interleave([*ranking, *safest])[:count]

    def _ranked(self, trials: list[Trial], peers: list[Trial]) -> list[Trial]:
        front = pareto_front([*trials, *peers])
        if not front:
            return trials
        sizes, own = [trial.size_bytes for trial in front], {id(trial) for trial in trials}

        def regret(trial: Trial) -> float:
            best = front[max(bisect_right(sizes, trial.size_bytes) - 1, 0)]
            return (trial.cost - best.cost) / (abs(best.cost) + 0.5)

        def distinct(ranking: list[Trial]) -> list[Trial]:
            return distinct_first(ranking, lambda trial: trial.plan)

        # A knee gains much on the next smaller plan. The smallest plan counts as one.
        gains = [math.inf, *(smaller.cost - larger.cost for smaller, larger in pairwise(front))]
        knees = [front[position] for position in np.argsort(np.negative(gains), kind="stable")]
        knees = [trial for trial in knees if id(trial) in own]
        nearest = distinct(sorted(spread(by_size(trials), lambda t: t.size_bytes), key=regret))
        leaders = distinct(by_score(trials))
        if self._table.space.is_bounded:
            return interleave(leaders, knees, leaders[1::2])
        return interleave(knees, nearest, leaders[: len(leaders) // 8])

    def _refine(self, pool: Sequence[Trial], places: int) -> Iterator[Trial]:
        """Try the plans that differ in one layer from the leader, or from those on the front."""
        table = self._table
        trained = [t for t in table.trials.values() if t.state == "trained"]
        trained = [trial for trial in trained if not trial.forgets_too_much]
        leaders = pareto_front(trained)
        if leaders and table.space.is_bounded:
            leaders = [smallest_near_best(trained, table.acceptable_diff)]
        choices = {
            c for items in self._proposals.values() for p in items for c in p.plan.ranks.items()
        }
        keys = interleave(*([*_neighbours(leader, sorted(choices))] for leader in leaders[::-1]))
        fresh = (table.trials.get(key) or table.space.assess(*key) for key in dict.fromkeys(keys))
        opened = islice((t for t in fresh if t.state in ("pending", "pruned")), 8 * places)
        near = self._now(spread(by_size(opened), lambda trial: trial.size_bytes)[: 3 * places])
        share = _ROUNDS[-1][0]
        if epochs_of(table.space.config, share) < table.space.config.epochs:
            yield from table.train(near, share)
        furthest = max(
            (t.epochs for t in self._now(chain(near, pool)) if t.state == "pruned"), default=0
        )
        rivals = {t.key: t for t in self._now(chain(near, pool)) if t.epochs == furthest}
        if table.space.is_bounded and near:
            rivals = {t.key: t for t in near}
        yield from table.train(self._promoted([*rivals.values()], places))


def _neighbours(leader: Trial, choices: list[Choice]) -> Iterator[Key]:
    ranks = leader.plan.ranks
    changed = [{i: rank for i, rank in ranks.items() if i != index} for index in ranks]
    changed += [ranks | {index: rank} for index, rank in choices]
    return ((TrainPlan(item), leader.config) for item in changed if item)
