"""The table of a sweep's trials, and the training that fills it."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace

from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.forgetting import drop_from
from omtoolkit.runtime.training.metrics import HAIR
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.candidates import Space
from omtoolkit.search.journal import Journal
from omtoolkit.search.trials import Key, Trial
from omtoolkit.search.workers import Request, TrialOutcome, Workbench, run_all


def epochs_of(config: TrainConfig, share: float) -> int:
    return max(int(config.epochs * share + HAIR), 1)


class TrialTable:
    def __init__(
        self,
        space: Space,
        bench: Workbench,
        journal: Journal | None,
        metrics: list[str],
        acceptable_diff: float,
        n_jobs: int,
        repeats: int,
        max_drop: float | None,
    ) -> None:
        self.space, self.acceptable_diff, self.max_drop = space, acceptable_diff, max_drop
        self._bench, self._journal, self._metrics = bench, journal, metrics
        self._n_jobs, self._repeats = n_jobs, repeats
        self._outcomes = dict(journal.outcomes) if journal else {}
        self.trials: dict[Key, Trial] = {}
        self.untrained: dict[str, float] = {}
        self.stop = bench.stop
        self.done_epochs = self.expected_epochs = 0

    def list_plans(self, plans: Iterable[TrainPlan], *configs: TrainConfig) -> list[Trial]:
        """Each plan with each config."""
        return self.listed((plan, config) for plan in plans for config in configs)

    def listed(self, keys: Iterable[Key]) -> list[Trial]:
        """Their rows as they stand now. Those that are new enter the table."""
        listed = []
        for key in keys:
            trial = self.trials.get(key)
            if trial is None:
                trial = self.trials[key] = self.space.assess(*key)
            listed.append(trial)
            self.stop.check()
        return listed

    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state == "pending"]

    def fits_any(self) -> bool:
        return any(t.state not in ("rejected", "over_budget") for t in self.trials.values())

    def score_untrained(self) -> None:
        open_plans = (trial.plan for trial in self.trials.values() if trial.state != "rejected")
        plan = max(open_plans, key=lambda plan: min(plan.ranks))
        request = Request(TrainPlan(plan.ranks), 0, self.space.config)
        self.untrained = self._combine([self._bench.run(request)])

    def expect_epochs(self, epochs: int) -> None:
        self.expected_epochs = max(self.expected_epochs, self.done_epochs + epochs)

    def train(self, trials: Iterable[Trial], share: float = 1) -> Iterator[Trial]:
        """Train the trials for this share of their epochs, and yield each as it finishes.

        A trial is finished once all its seeds are. What the journal holds is not run again.
        """
        waiting: dict[tuple[Request, ...], list[Trial]] = {}
        # Earliest kernel first: each cached cut builds on the last, and long trials start early.
        for trial in sorted(trials, key=lambda trial: min(trial.plan.ranks)):
            config, epochs = trial.config, epochs_of(trial.config, share)
            if trial.epochs < epochs and trial.state != "diverged":
                plan, repeats = (
                    TrainPlan(trial.plan.ranks),
                    self._repeats if epochs == config.epochs else 1,
                )
                configs = (replace(config, seed=config.seed + n) for n in range(repeats))
                seeds = tuple(Request(plan, epochs, item) for item in configs)
                waiting.setdefault(seeds, []).append(trial)
        self.expect_epochs(sum(seeds[0].epochs - same[0].epochs for seeds, same in waiting.items()))
        owners = {request: seeds for seeds in waiting for request in seeds}

        def finished(seeds: tuple[Request, ...]) -> Iterator[Trial]:
            if all(request in self._outcomes for request in seeds):
                self.done_epochs += seeds[0].epochs - waiting[seeds][0].epochs
                for trial in waiting[seeds]:
                    self.trials[trial.key] = self._scored(
                        trial, [*map(self._outcomes.__getitem__, seeds)]
                    )
                    yield self.trials[trial.key]

        for seeds in waiting:
            yield from finished(seeds)
        requests = [request for request in owners if request not in self._outcomes]
        for outcome in run_all(self._bench, requests, self._n_jobs):
            self._outcomes[outcome.request] = outcome
            if self._journal:
                self._journal.append(outcome)
            yield from finished(owners[outcome.request])

    def _scored(self, trial: Trial, outcomes: list[TrialOutcome]) -> Trial:
        epochs = outcomes[0].request.epochs
        scores = self._combine(outcomes)
        failure = next((outcome.failure for outcome in outcomes if outcome.failure), "")
        if failure or trial.metric not in scores:
            reason = failure or f"its {trial.metric} is not finite"
            return replace(trial, state="diverged", reason=reason, epochs=epochs, scores={})
        state = "trained" if epochs == trial.config.epochs else "pruned"
        drop = drop_from(self.untrained, scores, trial.metric)
        return replace(
            trial, state=state, epochs=epochs, scores=scores, drop=drop, max_drop=self.max_drop
        )

    def _combine(self, outcomes: list[TrialOutcome]) -> dict[str, float]:
        """The mean of each score and, over several seeds, the spread of those on the test data."""
        scores = {}
        for name in (prefix + m for prefix in ("", "holdout_", "keep_") for m in self._metrics):
            values = [outcome.scores.get(name, math.nan) for outcome in outcomes]
            if all(map(math.isfinite, values)):
                scores[name] = statistics.fmean(values)
                if len(values) > 1 and name in self._metrics:
                    scores[f"{name}_std"] = statistics.stdev(values)
        return scores
