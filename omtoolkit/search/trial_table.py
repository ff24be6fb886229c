"""The table of a sweep's trials, and the training that fills it."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace

from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.candidates import Space
from omtoolkit.search.journal import Journal
from omtoolkit.search.trials import Trial
from omtoolkit.search.workers import Outcome, Request, Workbench, run_all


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
    ) -> None:
        self.space, self.acceptable_diff = space, acceptable_diff
        self._bench, self._journal, self._metrics = bench, journal, metrics
        self._n_jobs, self._repeats = n_jobs, repeats
        self._outcomes = dict(journal.outcomes) if journal else {}
        self.trials: dict[TrainPlan, Trial] = {}
        self.stop = bench.stop
        self.done_epochs = self.expected_epochs = 0

    def list_plans(self, plans: Iterable[TrainPlan]) -> list[Trial]:
        listed = []
        for plan in plans:
            trial = self.trials.get(plan)
            if trial is None:
                trial = self.trials[plan] = self.space.assess(plan)
            listed.append(trial)
            self.stop.check()
        return listed

    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state == "pending"]

    def fits_any(self) -> bool:
        return any(t.state not in ("rejected", "over_budget") for t in self.trials.values())

    def untrained_scores(self) -> dict[str, float]:
        open_plans = (trial.plan for trial in self.trials.values() if trial.state != "rejected")
        plan = max(open_plans, key=lambda plan: min(plan.ranks))
        return self._combine([self._bench.run(Request(plan, 0, 0))])

    def expect_epochs(self, epochs: int) -> None:
        self.expected_epochs = max(self.expected_epochs, self.done_epochs + epochs)

    def train(self, trials: Iterable[Trial], epochs: int) -> Iterator[Trial]:
        """Yield each trial once all its seeds are in. What the journal holds is not run again."""
        config = self.space.config
        seeds = range(config.seed, config.seed + (self._repeats if epochs == config.epochs else 1))
        waiting: dict[TrainPlan, list[Trial]] = {}
        # Earliest kernel first: each cached cut builds on the last, and long trials start early.
        for trial in sorted(trials, key=lambda trial: min(trial.plan.ranks)):
            if trial.epochs < epochs:
                waiting.setdefault(TrainPlan(trial.plan.ranks), []).append(trial)
        self.expect_epochs(epochs * len(waiting))

        def finished(plan: TrainPlan) -> Iterator[Trial]:
            outcomes = [self._outcomes.get(Request(plan, epochs, seed)) for seed in seeds]
            if all(outcomes):
                self.done_epochs += epochs
                for trial in waiting[plan]:
                    self.trials[trial.plan] = self._scored(trial, [*filter(None, outcomes)])
                    yield self.trials[trial.plan]

        for plan in waiting:
            yield from finished(plan)
        requests = [Request(plan, epochs, seed) for plan in waiting for seed in seeds]
        requests = [request for request in requests if request not in self._outcomes]
        for outcome in run_all(self._bench, requests, self._n_jobs):
            self._outcomes[outcome.request] = outcome
            if self._journal:
                self._journal.append(outcome)
            yield from finished(outcome.request.plan)

    def _scored(self, trial: Trial, outcomes: list[Outcome]) -> Trial:
        epochs = outcomes[0].request.epochs
        scores = self._combine(outcomes)
        failure = next((outcome.failure for outcome in outcomes if outcome.failure), "")
        if failure or trial.metric not in scores:
            reason = failure or f"its {trial.metric} is not finite"
            return replace(trial, state="diverged", reason=reason, epochs=epochs, scores={})
        state = "trained" if epochs == self.space.config.epochs else "pruned"
        return replace(trial, state=state, epochs=epochs, scores=scores)

    def _combine(self, outcomes: list[Outcome]) -> dict[str, float]:
        """The mean of each score and, over several seeds, the spread of those on the test data."""
        scores = {}
        for name in (*self._metrics, *(f"holdout_{name}" for name in self._metrics)):
            values = [outcome.scores.get(name, math.nan) for outcome in outcomes]
            if all(map(math.isfinite, values)):
                scores[name] = statistics.fmean(values)
                if len(values) > 1 and name in self._metrics:
                    scores[f"{name}_std"] = statistics.stdev(values)
        return scores
