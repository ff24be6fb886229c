"""The plans that a model offers, each with its RAM and its verdict."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from omtoolkit.runtime.kernel import Rank, Verdict
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import backward_macs, select
from omtoolkit.search.trials import Trial
from omtoolkit.targets import with_remedies
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.verdicts import by_severity


@dataclass(frozen=True)
class Space:
    source: Program
    config: TrainConfig
    budget: int | None
    target: Target
    metric: str

    @property
    def program(self) -> Program:
        return self.target.training_program(self.source)

    def assess(self, plan: TrainPlan) -> Trial:
        """A row that is "pending" if the plan may be trained, and else says why not."""
        program, target = self.program, self.target
        selection = select(program, plan)
        job = Job(program, selection, self.config, self.source)
        peak_bytes = 0
        if not preconditions.integer_obstacle(program, selection):
            with suppress(UnsupportedError):
                peak_bytes = target.training_schedule(job).peak_bytes
        found = by_severity(target.device.training_findings(job))
        objections = (
            found if target is target.device else by_severity(target.training_findings(job))
        )
        reason = found[0].reason if found else ""
        if objections:
            (gravest,) = with_remedies(objections[:1], target, self.source, job)
            state, reason = "rejected", gravest.reason
        elif problem := self._obstacle(selection):
            state, reason = "rejected", problem
        elif self.budget is not None and peak_bytes > self.budget:
            state, reason = "over_budget", f"{peak_bytes - self.budget:,} bytes over the budget"
        else:
            state = "pending"
        return Trial(
            plan.with_ranks(selection.ranks) if selection.is_last_n else plan,
            peak_bytes,
            found[0].verdict if found else Verdict.OK,
            state,
            reason,
            backward_macs(program, selection),
            self._last_n(selection),
            self.metric,
        )

    def _obstacle(self, selection: Selection) -> str | None:
        if not selection.ranks:
            return "it trains no weights"
        return preconditions.obstacle(self.program, selection)

    def _last_n(self, selection: Selection) -> int | None:
        trains_all = all(
            selection.ranks.get(index) is Rank.ALL
            for index in self.program.trainable
            if index >= selection.first
        )
        return len(self.program.kernels) - selection.first if trains_all else None

    def last_plans(self) -> Iterator[TrainPlan]:
        return map(TrainPlan.last, range(1, len(self.program.kernels) + 1))

    def last_plans_as_ranks(self) -> Iterator[TrainPlan]:
        """One for each distinct set of weights, in the form that needs the least RAM."""
        layers = list(self.program.trainable)
        for position in reversed(range(len(layers))):
            yield TrainPlan(dict.fromkeys(layers[position:], Rank.ALL))

    def ranks(self) -> Mapping[int, list[Rank]]:
        return {index: self.program.useful_ranks(index) for index in self.program.trainable}

    def single_plans(self) -> Iterator[TrainPlan]:
        return (TrainPlan({i: rank}) for i, ranks in self.ranks().items() for rank in ranks)

    def require_few_plans(self, max_plans: int) -> None:
        ranks = self.ranks()
        count = math.prod(len(choices) + 1 for choices in ranks.values()) - 1
        if count > max_plans:
            size = f"{count:,}" if count < 10**15 else f"about 10^{math.floor(math.log10(count))}"
            raise ToolkitError(
                f"an exhaustive search of {len(ranks)} layers has {size} plans, past "
                f"max_plans={max_plans:,}; use search='guided'"
            )

    def all_plans(self, *, likely: bool = False) -> Iterator[TrainPlan]:
        """`likely` leaves out the mixes with a choice that is rejected even when it is alone."""
        ranks = {
            index: [r for r in choices if not likely or self._is_open(index, r)]
            for index, choices in self.ranks().items()
        }
        mixes = itertools.product(*([None, *choices] for choices in ranks.values()))
        chosen = ({i: rank for i, rank in zip(ranks, mix, strict=True) if rank} for mix in mixes)
        return map(TrainPlan, filter(None, chosen))

    def _is_open(self, index: int, rank: Rank) -> bool:
        return self.assess(TrainPlan({index: rank})).state != "rejected"
