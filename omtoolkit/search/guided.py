"""The guided search: successive halving of proposed plans, towards the whole Pareto front
and the best plan for each number of layers.

Each round trains for more of the epochs than the one before, in a few waves. Before each wave, all
proposals' scores are forecast, and those are picked that would improve on the results the most.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.kernel_sizes import kernel_calls
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.candidates import Space
from omtoolkit.search.outlook import Outlook
from omtoolkit.search.proposals import Proposal, interleave
from omtoolkit.search.trial_table import TrialTable, epochs_of
from omtoolkit.search.trials import Key, Trial


class _Round(NamedTuple):
    share: float  # Of the epochs.
    plans_per_finalist: float
    plans_per_count: int  # More plans, for each number of layers.
    waves: tuple[float, ...]  # Their shares of the round's plans.


class _Effort(NamedTuple):
    rounds: tuple[_Round, ...]
    least_hope: float  # A hole that cannot be hoped to be deeper than this is left open.
    doubt: float  # Added to the spread of every forecast, for what the earlier rounds cannot show.
    most_per_finalist: float  # How far plans that may still lead can raise the finalists' number.


_LAST_ROUND = _Round(1, 1, 0, (0.6, 0.2, 0.2))
_QUICK = _Effort(
    (_Round(1 / 8, 2, 1, (0.5, 0.5)), _Round(1 / 3, 1.3, 1, (0.6, 0.4)), _LAST_ROUND), 0.03, 0, 1
)
# Where trials are cheap. The extra round catches plans that overtake late.
_THOROUGH = _Effort(
    (
        _Round(1 / 8, 3, 3, (0.5, 0.5)),
        _Round(1 / 3, 2, 2, (0.6, 0.4)),
        _Round(2 / 3, 1.4, 1, (0.7, 0.3)),
        _LAST_ROUND,
    ),
    -math.inf,
    0.04,
    2.5,
)
_FEWEST_FINALISTS = 8
_BOUNDED_ONE_IN, _AT_MOST_ONE_IN = 10, 4  # Of the plans that fit, those trained to the end.
_USUAL_FINALISTS = 24  # Beside the last-n plans.
# For a whole front it trains more, as far as these allow for all finalists together.
_MOST_FINALISTS, _MOST_KERNELS, _MOST_UPDATES, _MOST_MACS = 160, 3_000, 240_000, 6e11
_OPTIMISM = 1.5  # In standard deviations of a forecast.
_SHALLOW = 0.01  # An expected hole that is not worth filling.
# After the last round, a plan is still trained if it may lead its number of layers by this much.
_CLEAR_LEAD = 0.03
_LAST_OPTIMISM = 2.5  # High, since no later round can catch what is passed over then.


def _quota(
    space: Space, fitting: int, last_n: int, counts: int, configs: list[TrainConfig]
) -> tuple[int, _Effort]:
    """How many plans to train to the end, and how to choose them.

    The plans that fit have `counts` different numbers of layers.
    """
    usual = last_n + _USUAL_FINALISTS
    samples = space.samples * space.config.epochs
    updates = np.mean([samples / config.batch_size for config in configs])
    kernels = kernel_calls(space.program)
    affordable = int(
        min(_MOST_KERNELS / kernels, _MOST_UPDATES / updates, _MOST_MACS / space.run_macs)
    )
    if space.is_bounded:
        quota = min(fitting // _BOUNDED_ONE_IN, usual)
    else:
        quota = min(fitting // _AT_MOST_ONE_IN, max(min(affordable, _MOST_FINALISTS), usual))
    fewest = max(_FEWEST_FINALISTS, last_n * (len(configs) == 1) + counts + 2)
    is_cheap = affordable > 2 * usual and not space.has_many_kernels
    is_thorough = is_cheap and (len(configs) == 1 or not space.is_bounded)
    return max(quota, fewest), _THOROUGH if is_thorough else _QUICK


class Halving:
    """The rounds of a guided search. `proposals` has each config's plans, the best first."""

    def __init__(self, table: TrialTable, proposals: dict[TrainConfig, list[Proposal]]) -> None:
        self._table, space = table, table.space
        rankings = ([(config, item) for item in items] for config, items in proposals.items())
        found = {(item.plan, config): item for config, item in interleave(*rankings)}
        last_n = [
            trial.key
            for trial in table.trials.values()
            if trial.last_n and trial.config in proposals and trial.state in ("pending", "pruned")
        ]
        self._keys: list[Key] = list(dict.fromkeys((*last_n, *found)))
        # A layer counts once, however many kernels it has.
        by_layer = [(TrainPlan(space.choices.of(plan)), config) for plan, config in self._keys]
        self._layers = np.array([len(plan.ranks) for plan, _ in by_layer])
        self._counts = len(set(self._layers))
        self._quota, self._effort = _quota(
            space, len(found), len(last_n), self._counts, list(proposals)
        )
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
        self._is_open = np.ones(len(self._keys), bool)
        self._loss = LOSSES[space.config.loss].metric
        # Plots show accuracy whatever the sweep compares by.
        metrics = (self._loss, space.metric, *table.untrained.keys() & {"accuracy"})
        self._outlook = Outlook(by_layer, gains, metrics, table.max_drop)

    def __iter__(self) -> Iterator[Trial]:
        table = self._table
        if len(self._keys) <= self._quota:
            yield from table.train(
                t for t in table.listed(self._keys) if t.state in ("pending", "pruned")
            )
            return
        rounds = {epochs_of(table.space.config, item.share): item for item in self._effort.rounds}
        totals = {
            item: round(self._quota * item.plans_per_finalist) + self._counts * item.plans_per_count
            for item in rounds.values()
        }
        steps = np.diff([0, *rounds])
        table.expect_epochs(int(steps @ list(totals.values())))
        for item, total in totals.items():
            # Early on, the loss foretells any metric better than that metric does itself.
            metric = table.space.metric if item is _LAST_ROUND else self._loss
            self._outlook.open_round()
            for count in np.ceil(np.cumsum(item.waves) * total - 1e-9).astype(int):
                yield from self._train(self._picked(metric, count - len(self._seen)), item.share)
        is_steady = table.space.is_bounded and not self._outlook.is_erratic
        most = min(
            len(self._keys) // (_BOUNDED_ONE_IN if is_steady else _AT_MOST_ONE_IN),
            int(self._quota * self._effort.most_per_finalist),
            _MOST_FINALISTS,
        )
        while picked := self._challengers(_LAST_OPTIMISM, most - len(self._seen)):
            yield from self._train(picked, 1)
        yield from self._train(self._challengers(0, self._counts), 1)

    @property
    def _seen(self) -> dict[int, Trial]:
        return self._outlook.seen

    def _train(self, picked: list[int], share: float) -> Iterator[Trial]:
        table = self._table
        yield from table.train(table.listed(self._keys[n] for n in picked), share)
        for position in picked:
            self._seen[position] = trial = table.trials[self._keys[position]]
            self._is_open[position] = bool(trial.scores)

    def _fits(self, position: int) -> bool:
        """Only now is a plan's exact size worked out, and it may not fit after all."""
        trial = self._table.space.assess(*self._keys[position])
        self._table.stop.check()
        self._is_open[position] = trial.state == "pending"
        if self._is_open[position] and not self._table.space.board:
            self._sizes[position] = trial.peak_bytes
        return bool(self._is_open[position])

    def _challengers(self, optimism: float, count: int) -> list[int]:
        """Up to `count` plans that may clearly beat the best with as many layers; one for each."""
        if count <= 0:
            return []
        expected, spread = self._outlook.costs()
        is_seen = np.isin(np.arange(len(self._keys)), list(self._seen))
        peers = np.full(expected.shape, np.inf)
        for position in np.flatnonzero(is_seen & self._is_open).tolist():
            self._enter_among_peers(peers, expected, position)
        leads = (peers - expected + optimism * spread).max(axis=0)
        picked: dict[int, int] = {}
        for position in np.argsort(-leads, kind="stable").tolist():
            if leads[position] <= _CLEAR_LEAD or len(picked) == count:
                break
            is_new = not is_seen[position] and self._layers[position] not in picked
            if is_new and self._is_open[position] and self._fits(position):
                picked[self._layers[position]] = position
        return list(picked.values())

    def _enter_among_peers(self, peers: Array, expected: Array, position: int) -> None:
        """Lower `peers` by this plan's expected cost, for all plans with as many layers.

        `peers` has, for each plan, the least cost so far among those with as many layers.
        """
        is_peer = self._layers == self._layers[position]
        peers[:, is_peer] = np.minimum(peers[:, is_peer], expected[:, [position]])

    def _picked(self, metric: str, count: int) -> list[int]:
        """About `count` more plans for this round, whose front is that of `metric`."""
        seen, (expected, spread) = self._seen, self._outlook.costs()
        hoped = expected - _OPTIMISM * np.hypot(spread, self._effort.doubt * (spread > 0))
        main = self._outlook.metrics.index(metric)
        front = np.full(len(self._keys), expected[main].max() + 1)  # The best within each size.
        peers = np.full(expected.shape, np.inf)
        # A round opens with the leaders of the one before, which rest on no forecast.
        is_opening = not seen and self._outlook.has_rounds
        is_left = self._is_open & (spread[main] == 0) if is_opening else self._is_open.copy()

        def enter(position: int) -> None:
            is_larger = self._sizes >= self._sizes[position]
            front[is_larger] = np.minimum(front[is_larger], expected[main, position])
            self._enter_among_peers(peers, expected, position)
            is_left[position] = False

        def wishes() -> Iterator[tuple[Array, float]]:
            """Reasons to train a plan, most urgent first, as (each plan's worth, threshold)."""
            # Every number of layers has a plan in every round.
            yield np.where(np.isinf(peers[main]), -expected[main], -np.inf), -np.inf
            if len(picked) >= count:
                return
            # With a bound it is mostly the best plans that matter, and else the whole front.
            turn = len(picked) % (4 if self._table.space.is_bounded else 8)
            if turn == 0:
                yield -hoped[main], -np.inf  # A would-be leader.
            yield (peers - expected).max(axis=0), _SHALLOW
            if turn in (1, 3) and not is_opening:
                yield (peers - hoped).max(axis=0), 0
            yield front - expected[main], 0 if is_opening else _SHALLOW
            if not is_opening:
                yield front - hoped[main], self._effort.least_hope if seen else -np.inf

        picked = [] if seen else list(self._certain)
        for position in (*filter(self._is_open.__getitem__, seen), *picked):
            enter(position)
        while (wanted := _first_granted(wishes(), is_left)) is not None:
            is_left[wanted] = False
            if self._fits(wanted):
                picked.append(wanted)
                enter(wanted)
        return picked


def _first_granted(wishes: Iterator[tuple[Array, float]], is_left: Array) -> int | None:
    """The unpicked plan of the highest worth, under the first wish that any unpicked plan meets."""
    for worths, least in wishes:
        left = np.where(is_left, worths, -np.inf)
        if left.max() > least:
            return int(left.argmax())
    return None
