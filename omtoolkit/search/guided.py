"""A search that never lists the whole space.

One pass over the data rates each layer. A beam then builds plans under the exact memory model,
successive halving thins them out, and the winner's neighbours get what is left of the quota.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import TypeVar

import numpy as np

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.epochs import EpochLoop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.candidates import Space
from omtoolkit.search.trial_table import TrialTable
from omtoolkit.search.trials import Trial, by_score, by_size, pareto_front, smallest_near_best

Choice = tuple[int, Rank]
Item = TypeVar("Item")

_WIDEST_BEAM = 192
_MOST_EXTENSIONS = 3072  # Plans that the beam assesses in all.
_FEWEST_FINALISTS, _MOST_FINALISTS = 8, 17
_POOL_PER_FINALIST = 3
_RATING_BATCHES = 16


def opening_plans(space: Space) -> Iterator[TrainPlan]:
    """Always in the table: the last-n plans, and each layer alone, which shows why it is closed."""
    yield from space.last_plans_as_ranks()
    yield from space.single_plans()


def search(table: TrialTable, cached: CachedData) -> Iterator[Trial]:
    epochs = table.space.config.epochs
    opening = table.pending()
    choices = [next(iter(t.plan.ranks.items())) for t in opening if len(t.plan.ranks) == 1]
    last_n = [trial for trial in opening if trial.last_n]
    gains = _rate(table, cached, choices)
    proposals, fitting = _propose(table, gains)
    # A tenth of the plans that are known to fit. The last-n plans are trained whatever it says.
    quota = max(_FEWEST_FINALISTS, min(fitting // 10, len(last_n) + _MOST_FINALISTS))
    places = max(quota - len(last_n), 0)
    pool = [proposal.trial for proposal in proposals if not proposal.trial.last_n]
    if len(pool) <= places:
        yield from table.train([*last_n, *table.list_plans(t.plan for t in pool)], epochs)
        return
    refinements = places // 3
    rungs = _rungs(epochs, places - refinements)
    pool = table.list_plans(trial.plan for trial in pool[: rungs[0][1]])
    table.expect_epochs((len(last_n) + refinements) * epochs + sum(e * n for e, n in rungs))
    yield from table.train(last_n, epochs)
    for rung_epochs, count in rungs:
        pool = _promote(table, [table.trials[trial.plan] for trial in pool], count)
        yield from table.train(pool, rung_epochs)
    yield from _refine(table, choices, refinements)


def _rungs(epochs: int, finalists: int) -> list[tuple[int, int]]:
    """(epochs, plans) for each round. The last trains to the end."""
    rounds = {
        max(epochs // 8, 1): finalists * _POOL_PER_FINALIST,
        max(epochs // 3, 1): finalists * 2,
    }
    return [*((e, n) for e, n in rounds.items() if e < epochs), (epochs, finalists)]


def _rate(table: TrialTable, cached: CachedData, choices: list[Choice]) -> dict[Choice, float]:
    """How fast each choice lowers the loss at the start, to first order, under this optimizer."""
    config, program = table.space.config, table.space.program
    loop = EpochLoop(cached, TrainPlan({index: Rank.ALL for index, _ in choices}), config)
    count = len(cached.data)
    order = np.random.default_rng(config.seed).permutation(count)
    starts = range(0, count, config.batch_size)[:_RATING_BATCHES]
    total, squares = np.zeros((2, len(loop.gradient)))
    with single_blas_thread(), np.errstate(all="ignore"):
        for start in starts:
            loop.accumulate(start, min(start + config.batch_size, count), order)
            total += loop.gradient
            squares += np.square(loop.gradient, dtype=float)
        descent = np.square(total / len(starts))
        if config.optimizer == "adam":
            descent /= np.sqrt(squares / len(starts) + config.epsilon)
    per_tensor = loop.by_tensor(np.nan_to_num(descent, posinf=0))
    return {
        choice: sum(
            float(np.atleast_1d(per_tensor[item.tensor.index])[item.rows].sum())
            for item in program.parameters(*choice)
            if item.rows
        )
        for choice in choices
    }


@dataclass(frozen=True)
class _Proposal:
    trial: Trial
    gain: float


def _propose(table: TrialTable, gains: Mapping[Choice, float]) -> tuple[list[_Proposal], int]:
    """Plans that fit, the most promising first, and how many fitting plans were seen.

    Layers are added from the output backwards. RAM is not additive, but adding a layer never
    lowers it, so a plan that is over the budget needs no extending.
    """
    # Each plan in the beam is extended by every choice, so more choices get a narrower beam.
    beam_width = min(_WIDEST_BEAM, _MOST_EXTENSIONS // max(len(gains) - len(gains) % 2, 1))
    seen: list[_Proposal] = []
    beam: list[_Proposal] = []
    for layer in sorted({index for index, _ in gains}, reverse=True):
        table.stop.check()
        bases = [({}, 0.0), *((item.trial.plan.ranks, item.gain) for item in beam)]
        grown = [
            _Proposal(table.space.assess(TrainPlan({layer: rank, **ranks})), gain + extra**0.5)
            for (index, rank), extra in gains.items()
            if index == layer
            for ranks, gain in bases
        ]
        grown = [item for item in grown if item.trial.state == "pending"]
        seen += grown
        beam = _varied([*beam, *grown])[:beam_width]
    return _varied(seen), len(seen)


def _varied(proposals: list[_Proposal]) -> list[_Proposal]:
    """Alternately the highest gain, the best for its size, and the best for its first kernel."""
    by_gain = sorted(proposals, key=lambda item: (-item.gain, item.trial.peak_bytes))
    efficient: list[_Proposal] = []
    for item in sorted(by_gain, key=lambda item: item.trial.peak_bytes):
        if not efficient or item.gain > efficient[-1].gain:
            efficient.append(item)
    openers: dict[Choice, _Proposal] = {}
    for item in by_gain:
        openers.setdefault(next(iter(item.trial.plan.ranks.items())), item)
    spread = _spread(efficient, lambda item: item.trial.peak_bytes)
    return _distinct_first(_interleave(by_gain, spread, [*openers.values()]), lambda p: p.trial)


def _promote(table: TrialTable, trials: list[Trial], count: int) -> list[Trial]:
    """The best scores and, where RAM matters too, the best for their size."""
    alive = [trial for trial in trials if trial.state != "diverged"]
    if not any(trial.epochs for trial in alive):
        return alive[:count]
    front = pareto_front(alive)
    # A knee gains much on the next smaller plan. Without a budget the smallest plan counts as one.
    first_gain = math.inf if table.space.budget is None else 0
    gains = [first_gain, *(smaller.cost - larger.cost for smaller, larger in pairwise(front))]
    knees = [front[position] for position in np.argsort(np.negative(gains), kind="stable")]
    leaders = _distinct_first(by_score(alive), lambda trial: trial)
    if table.space.budget is None:
        spread = _spread(front, lambda trial: trial.peak_bytes)
        ranking = _interleave(leaders, knees, spread)
    else:
        ranking = _interleave(leaders[::2], leaders[1::2], knees)
    return _distinct_first(ranking, lambda trial: trial)[:count]


def _distinct_first(items: list[Item], trial_of: Callable[[Item], Trial]) -> list[Item]:
    """Plans that differ only in biases score alike, so the second of them waits for all firsts."""
    seen: Counter[frozenset[Choice]] = Counter()
    turns = []
    for item in items:
        ranks = trial_of(item).plan.ranks
        weights = frozenset(choice for choice in ranks.items() if choice[1] is not Rank.ONLY_BIAS)
        turns.append(seen[weights])
        seen[weights] += 1
    return [items[position] for position in np.argsort(turns, kind="stable")]


def _refine(table: TrialTable, choices: list[Choice], places: int) -> Iterator[Trial]:
    """Try the plans that differ from the leader in one layer."""
    epochs = table.space.config.epochs
    trained = [trial for trial in table.trials.values() if trial.state == "trained"]
    if not trained or not places:
        return
    ranks = smallest_near_best(trained, table.acceptable_diff).plan.ranks
    changed = [{i: rank for i, rank in ranks.items() if i != index} for index in ranks]
    changed += [ranks | {index: rank} for index, rank in choices]
    plans = dict.fromkeys(TrainPlan(item) for item in changed if item)
    fresh = [table.trials.get(plan) or table.space.assess(plan) for plan in plans]
    fresh = [trial for trial in fresh if trial.state in ("pending", "pruned")]
    pool = _spread(by_size(fresh), lambda trial: trial.peak_bytes)[: places * _POOL_PER_FINALIST]
    pool = table.list_plans(trial.plan for trial in pool)
    if epochs // 3 and len(pool) > places:
        yield from table.train(pool, epochs // 3)
    yield from table.train(_promote(table, [table.trials[t.plan] for t in pool], places), epochs)


def _spread(items: list[Item], size_bytes: Callable[[Item], int]) -> list[Item]:
    """Reorder items that are sorted by size, so that any first few cover the whole range."""
    logs = np.log([size_bytes(item) for item in items])
    distance = np.full(len(items), np.inf)
    order = []
    for _ in items:
        order.append(len(items) - 1 - int(distance[::-1].argmax()))
        distance = np.minimum(distance, np.abs(logs - logs[order[-1]]))
        distance[order[-1]] = -1
    return [items[position] for position in order]


def _interleave(*rankings: list[Item]) -> list[Item]:
    merged = (item for row in zip_longest(*rankings) for item in row if item is not None)
    return list({id(item): item for item in merged}.values())
