"""Plans that are likely to learn well, found without listing the whole space.

One pass over the data rates each layer. A beam then builds plans under the memory model.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.epochs import EpochLoop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.candidates import Space
from omtoolkit.search.choices import Choice, Choices

Item = TypeVar("Item")

_WIDEST_BEAM = 192
_MOST_EXTENSIONS = 3072  # Plans that the beam assesses in all.
_USUAL_KERNELS_PER_LAYER = 3  # More make a plan much slower to assess, since they get fused.
_RATING_BATCHES, _RATING_SAMPLES = 16, 128  # Whichever is more.


class Proposal(NamedTuple):
    plan: TrainPlan
    live_bytes: int
    gain: float
    ranks: Mapping[int, Rank]  # By layer.


def rate(
    cached: CachedData, offered: Choices, choices: list[Choice], config: TrainConfig
) -> dict[Choice, float]:
    """How fast each choice lowers the loss at the start, to first order, under this optimizer."""
    loop = EpochLoop(cached, offered.plan({layer: Rank.ALL for layer, _ in choices}), config)
    count, size = len(cached.data), max(config.batch_size, _RATING_SAMPLES // _RATING_BATCHES)
    order = np.random.default_rng(config.seed).permutation(count)
    starts = range(0, count, size)[:_RATING_BATCHES]
    total, squares = np.zeros((2, len(loop.gradient)))
    with single_blas_thread(), np.errstate(all="ignore"):
        for start in starts:
            loop.accumulate(start, min(start + size, count), order)
            total += loop.gradient
            squares += np.square(loop.gradient, dtype=float)
        descent = np.square(total / len(starts))
        if config.optimizer == "adam":
            descent /= np.sqrt(squares / len(starts) + config.epsilon)
    per_tensor = loop.by_tensor(np.nan_to_num(descent, posinf=0))
    return {
        choice: sum(
            float(np.atleast_1d(per_tensor[item.tensor.index])[item.rows].sum())
            for index, rank in offered.kernel_ranks(choice).items()
            for item in cached.program.parameters(index, rank)
            if item.rows
        )
        for choice in choices
    }


def propose(
    space: Space, config: TrainConfig, gains: Mapping[Choice, float], check: Callable[[], None]
) -> list[Proposal]:
    """Plans whose live bytes fit, the most promising first. They grow from the output."""
    # Each plan in the beam is extended by every choice, so more choices get a narrower beam.
    share = _USUAL_KERNELS_PER_LAYER * len(space.choices.ranks) / len(space.program.kernels)
    extensions = int(_MOST_EXTENSIONS * (min(share, 1) ** 2 if space.has_many_kernels else 1))
    beam_width = max(min(_WIDEST_BEAM, extensions // max(len(gains), 1)), 2)
    seen: list[Proposal] = []
    beam: list[Proposal] = []
    for layer in sorted({index for index, _ in gains}, reverse=True):
        bases, grown = [({}, 0.0), *((item.ranks, item.gain) for item in beam)], []
        for (index, rank), extra in gains.items():
            for ranks, gain in bases if index == layer else ():
                check()
                plan = space.choices.plan(more := {layer: rank, **ranks})
                if live_bytes := space.least_bytes(plan, config):
                    grown.append(Proposal(plan, live_bytes, gain + extra**0.5, more))
        seen += grown
        beam = _varied([*beam, *grown])[:beam_width]
    found = {item.plan: item for item in seen}

    def fits(ranks: dict[int, Rank]) -> bool:
        check()
        plan = space.choices.plan(ranks)
        if plan not in found and (live_bytes := space.least_bytes(plan, config)):
            gain = sum(gains[choice] ** 0.5 for choice in ranks.items())
            found[plan] = Proposal(plan, live_bytes, gain, dict(sorted(ranks.items())))
        return plan in found

    if seen:
        _try_every_count(seen, gains, fits)
    return _varied([*found.values()])


def _try_every_count(
    seen: list[Proposal], gains: Mapping[Choice, float], fits: Callable[[dict[int, Rank]], bool]
) -> None:
    """A narrow beam skips some numbers of layers, so trim and pad its leaders, layer by layer."""
    by_gain = sorted(seen, key=lambda item: item.gain)
    ranks = dict(by_gain[-1].ranks)
    for index, _ in sorted(ranks.items(), key=gains.__getitem__)[:-1]:
        del ranks[index]
        fits(ranks)
    leaders = {len(item.ranks): item for item in by_gain}
    smallest = min(seen, key=lambda item: item.live_bytes)
    # A layer's rank of least gain is the one that trains least, which is usually its bias.
    slightest = dict(sorted(gains, key=gains.__getitem__, reverse=True))
    for core in filter(None, (smallest, *map(leaders.get, (1, 2, 3)), by_gain[-1])):
        ranks = dict(core.ranks)
        for index in sorted(slightest.keys() - ranks.keys(), reverse=True):
            if fits(ranks | {index: slightest[index]}):
                ranks[index] = slightest[index]


def _varied(proposals: list[Proposal]) -> list[Proposal]:
    """Alternately the highest gain, the best for its size, and the best for its first kernel."""
    by_gain = sorted(proposals, key=lambda item: (-item.gain, item.live_bytes))
    efficient: list[Proposal] = []
    for item in sorted(by_gain, key=lambda item: item.live_bytes):
        if not efficient or item.gain > efficient[-1].gain:
            efficient.append(item)
    openers: dict[Choice, Proposal] = {}
    for item in by_gain:
        openers.setdefault(next(iter(item.ranks.items())), item)
    covering = spread(efficient, lambda item: item.live_bytes)
    return distinct_first(interleave(by_gain, covering, [*openers.values()]), lambda p: p.plan)


def distinct_first(items: list[Item], plan_of: Callable[[Item], TrainPlan]) -> list[Item]:
    """Reorder so that plans that differ only in biases, and so score alike, come after the rest."""
    seen: Counter[frozenset[Choice]] = Counter()
    turns = []
    for item in items:
        ranks = plan_of(item).ranks
        weights = frozenset(choice for choice in ranks.items() if choice[1] is not Rank.ONLY_BIAS)
        turns.append(seen[weights])
        seen[weights] += 1
    return [items[position] for position in np.argsort(turns, kind="stable")]


def spread(items: list[Item], size_bytes: Callable[[Item], int]) -> list[Item]:
    """Reorder items that are sorted by size, so that any first few cover the whole range."""
    logs = np.log([size_bytes(item) for item in items])
    distance = np.full(len(items), np.inf)
    order = []
    for _ in items:
        order.append(len(items) - 1 - int(distance[::-1].argmax()))
        distance = np.minimum(distance, np.abs(logs - logs[order[-1]]))
        distance[order[-1]] = -1
    return [items[position] for position in order]


def interleave(*rankings: list[Item]) -> list[Item]:
    merged = (item for row in zip_longest(*rankings) for item in row if item is not None)
    return list({id(item): item for item in merged}.values())
