"""The plans that a model offers, each with its RAM and its verdict."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.kernel_sizes import kernel_calls
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.support.messages import setting
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import (
    backward_macs,
    resolved,
    trained_layers,
    trained_weights,
)
from omtoolkit.search.choices import Choices
from omtoolkit.search.trials import Trial
from omtoolkit.targets import with_remedies
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.verdicts import Verdict, by_severity

# In a deep model the guided search picks among the last layers and evenly spaced earlier ones.
_LAST_LAYERS, _EARLIER_LAYERS = 16, 16
_MOST_CHEAP_KERNELS = 40


@dataclass(frozen=True)
class Space:
    job: Job  # Without a plan.
    config: TrainConfig  # The one that a plan gets unless another is named.
    budget: int | None
    metric: str
    board: Board | None = None  # The job's, if the user named one.
    samples: int = 0  # In an epoch.
    recomputes: bool = False  # A plan that takes too much RAM may recompute activations to fit.
    _assessed: dict[object, Trial] = field(default_factory=dict)

    @property
    def program(self) -> Program:
        return self.job.trained_form

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.job)

    @property
    def target(self) -> Target:
        return self.job.target

    @property
    def is_bounded(self) -> bool:
        return self.budget is not None or bool(self.board and self.board.is_bounded)

    @property
    def run_macs(self) -> int:
        """An upper bound on the multiply-accumulates of training one plan to the end."""
        forward = sum(kernel.macs for kernel in self.program.kernels)
        return max(3 * forward * self.samples * self.config.epochs, 1)

    @cached_property
    def has_many_kernels(self) -> bool:
        """Then each plan is slow to assess and to train, however few its MACs and layers are."""
        return kernel_calls(self.program) > _MOST_CHEAP_KERNELS

    def caller_bytes(self, config: TrainConfig) -> int:
        return self.target.caller_bytes(
            self.job.with_plan(TrainPlan.last(1), config).require_training()
        )

    def least_bytes(self, plan: TrainPlan, config: TrainConfig) -> int | None:
        """A quick lower bound on a plan's peak, or None if it is rejected or cannot fit.

        It counts live bytes, which another layer never lowers. It may lower an arena's layout.
        """
        job = self.job.with_plan(plan, config)
        if any(self.target.findings(job)) or self._obstacle(job.require_training().selection):
            return None
        live_bytes = max(job.schedule.step_bytes)
        room_bytes = self._room_bytes(lambda: self.caller_bytes(config))
        if live_bytes <= room_bytes:
            return live_bytes
        return room_bytes if self.recomputes and job.schedule.floor_bytes <= room_bytes else None

    def _room_bytes(self, beside_peak_bytes: Callable[[], int]) -> int:
        """The largest peak that both the budget and the board allow."""
        room_bytes = self.budget or sys.maxsize
        if self.board and self.board.ram_bytes:
            return min(room_bytes, self.board.ram_bytes - beside_peak_bytes())
        return room_bytes

    def _fitted(self, job: Job) -> Job:
        """The job with a bound on its RAM, if it needs one and then fits."""
        assert job.plan and job.config
        peak_bytes = job.schedule.peak_bytes
        room_bytes = self._room_bytes(lambda: job.costs.ram_bytes - peak_bytes)
        if not job.schedule.floor_bytes <= room_bytes < peak_bytes:
            return job
        bounded = job.with_plan(job.plan, replace(job.config, max_ram_bytes=room_bytes))
        return bounded if bounded.schedule.peak_bytes <= room_bytes else job

    def assess(self, plan: TrainPlan, config: TrainConfig | None = None) -> Trial:
        """A row that is "pending" if the plan may be trained, and else says why not."""
        config = config or self.config
        key = (plan, config.optimizer, config.batch_size)
        if key not in self._assessed:
            self._assessed[key] = self._assess(plan, config)
        found = self._assessed[key]
        return found if found.config == config else replace(found, config=config)

    def _assess(self, plan: TrainPlan, config: TrainConfig) -> Trial:
        job, target = self.job.with_plan(plan, config), self.target
        program, selection = self.program, job.require_training().selection
        peak_bytes = 0
        if not preconditions.integer_obstacle(program, selection):
            with suppress(UnsupportedError):
                job = self._fitted(job) if self.recomputes and selection.ranks else job
                peak_bytes = job.schedule.peak_bytes
        found = by_severity(target.device.findings(job))
        objections = found if target is target.device else by_severity(target.findings(job))
        state, reason = "pending", found[0].reason if found else ""
        if objections:
            (gravest,) = with_remedies(objections[:1], job)
            state, reason = "rejected", gravest.reason
        elif problem := self._obstacle(selection):
            state, reason = "rejected", problem
        elif self.budget is not None and peak_bytes > self.budget:
            excess = counted(peak_bytes - self.budget, "byte")
            state, reason = "over_budget", f"{excess} over the budget"
        trial = Trial(
            resolved(program, plan, selection),
            peak_bytes,
            found[0].verdict if found else Verdict.OK,
            state,
            reason,
            backward_macs(program, selection),
            self._last_n(selection),
            self.metric,
            config=config,
            trained_layers=trained_layers(program, selection),
            trained_weights=trained_weights(selection),
        )
        if bound_bytes := job.require_training().config.max_ram_bytes:
            share = job.costs.recompute_instructions / job.costs.total_instructions
            trial = replace(trial, max_ram_bytes=bound_bytes, recompute_share=share)
        return (
            self._on_board(trial, job, self.board) if self.board and state != "rejected" else trial
        )

    def _on_board(self, trial: Trial, job: Job, board: Board) -> Trial:
        costs = job.costs
        excess = board.excess(costs.ram_bytes, costs.flash_bytes)
        if excess and trial.state == "pending":
            trial = replace(trial, state="over_budget", reason=excess)
        return replace(
            trial,
            ram_bytes=costs.ram_bytes,
            flash_bytes=costs.flash_bytes,
            epoch_seconds=board.seconds(costs.total_instructions * self.samples),
        )

    def _obstacle(self, selection: Selection) -> str | None:
        if not selection.ranks:
            return "it trains no weights"
        return preconditions.obstacle(self.program, selection)

    def _last_n(self, selection: Selection) -> int | None:
        later = [index for index in self.program.trainable if index >= selection.first]
        trains_all = selection.ranks == dict.fromkeys(later, Rank.ALL)
        return len(self.program.kernels) - selection.first if trains_all else None

    def last_plans(self) -> Iterator[TrainPlan]:
        return map(TrainPlan.last, range(1, len(self.program.kernels) + 1))

    def opening_plans(self) -> Iterator[TrainPlan]:
        """The plans that a guided search always lists.

        They are the last-n plans, in the form that needs the least RAM, and each layer alone, so
        that the table says why a layer cannot be trained.
        """
        layers, weighted = list(self.choices.ranks), self.program.trainable
        earlier = layers[:-_LAST_LAYERS]
        picked = earlier[:: -(-len(earlier) // _EARLIER_LAYERS) or 1] + layers[-_LAST_LAYERS:]
        for first in reversed(picked):
            if later := [index for index in weighted if index >= first]:
                yield TrainPlan(dict.fromkeys(later, Rank.ALL))
        for layer in picked:
            yield from (self.choices.plan({layer: rank}) for rank in self.choices.ranks[layer])

    def require_few_plans(self, max_plans: int, configs: int) -> None:
        ranks = self.choices.ranks
        count = (math.prod(len(choices) + 1 for choices in ranks.values()) - 1) * configs
        if count > max_plans:
            size = f"{count:,}" if count < 10**15 else f"about 10^{math.floor(math.log10(count))}"
            raise ToolkitError(
                f"an exhaustive search of {len(ranks)} layers has {size} plans, past "
                f"max_plans={max_plans:,}; use " + setting("search", "guided")
            )

    def all_plans(self, *, likely: bool = False) -> Iterator[TrainPlan]:
        """Every mix of ranks. `likely` leaves out the ranks that are rejected on their own."""
        ranks = {
            index: [r for r in choices if not likely or self._is_open(index, r)]
            for index, choices in self.choices.ranks.items()
        }
        mixes = itertools.product(*([None, *choices] for choices in ranks.values()))
        chosen = ({i: rank for i, rank in zip(ranks, mix, strict=True) if rank} for mix in mixes)
        return map(self.choices.plan, filter(None, chosen))

    def _is_open(self, index: int, rank: Rank) -> bool:
        return self.assess(self.choices.plan({index: rank})).state != "rejected"
