"""Training trials, here or on other processes. A trial's outcome depends on its request alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.scoring import Scorer
from omtoolkit.runtime.training.stacking import Stack, most_runs
from omtoolkit.runtime.training.stopping import StopSignal
from omtoolkit.search.parallel import on_workers
from omtoolkit.search.trials import Key
from omtoolkit.targets import target_named

_MOST_PAUSED_VALUES = 2**22  # Trained weights, which take 16 bytes each under Adam.
_STACKS_PER_WORKER = 4  # So that none waits long for the last.


class Request(NamedTuple):
    plan: TrainPlan  # Always a plan of ranks, so that equivalent last-n plans share one outcome.
    epochs: int
    config: TrainConfig  # With this repeat's seed.


class TrialOutcome(NamedTuple):
    request: Request
    scores: dict[str, float]  # Those not on the test data start with "holdout_" or "keep_".
    failure: str = ""


@dataclass(frozen=True)
class Task:
    model: Model
    train: Dataset
    test: Dataset
    holdout: Dataset | None
    config: TrainConfig
    target: str
    keep: Dataset | None = None
    token: str = field(default_factory=lambda: uuid4().hex)


class Workbench:
    """A task with its cached data, which all its trials share."""

    def __init__(self, task: Task) -> None:
        self.task, self.stop = task, StopSignal()
        target = target_named(task.target)
        source = target.program(task.model)
        cached = partial(CachedData, target.training_program(source), stop=self.stop, source=source)
        self.train_data, self._scored = cached(task.train), {"": cached(task.test)}
        for prefix, data in (("holdout_", task.holdout), ("keep_", task.keep)):
            if data:
                self._scored[prefix] = cached(data)
        # Runs that may be asked for more epochs, the oldest first; or why one cannot go on.
        self._paused: dict[Key, EpochLoop | DivergedError] = {}
        self.scorer = Scorer(self._scored[""], task.config, like=task.train)
        self._metrics = self.scorer.possible_metrics

    def _resumed(self, request: Request) -> EpochLoop | DivergedError:
        plan, epochs, config = request
        paused = self._paused.pop((plan, config), None)
        if paused is None or (isinstance(paused, EpochLoop) and paused.epoch > epochs):
            return EpochLoop(self.train_data, plan, config)
        return paused

    def _pause(self, loop: EpochLoop, request: Request) -> None:
        loop.move_to(*np.zeros((2, len(loop.gradient)), np.float32))  # Out of a stack's arrays.
        self._paused[request.plan, request.config] = loop
        loops = {key: item for key, item in self._paused.items() if isinstance(item, EpochLoop)}
        values = sum(len(item.gradient) for item in loops.values())
        for key, item in loops.items():
            if values > _MOST_PAUSED_VALUES:
                values -= len(item.gradient)
                del self._paused[key]

    def stacks(self, requests: Sequence[Request], least: int) -> list[list[Request]]:
        """The requests in groups that can be trained together; if possible, `least` or more."""
        alike: dict[object, list[Request]] = {}
        for request in requests:
            config = request.config
            order = config.seed if config.shuffle else None
            key = (min(request.plan.ranks), config.batch_size, request.epochs, order)
            alike.setdefault(key, []).append(request)
        groups = []
        for members in alike.values():
            plan, _, config = members[0]
            most = most_runs(self.train_data.program, min(plan.ranks), config.batch_size)
            count = -(-len(members) // min(most, -(-len(requests) // least)))
            groups += [members[start::count] for start in range(count)]
        return groups

    def run_stack(self, requests: Sequence[Request]) -> Iterator[TrialOutcome]:
        if len(requests) > 1:
            with single_blas_thread():
                self._advance(requests)
        for request in requests:
            yield self.run(request)

    def _advance(self, requests: Sequence[Request]) -> None:
        """Train the requests together, so that `run` has only to score them."""
        runs = {request: self._resumed(request) for request in requests}
        epochs = requests[0].epochs
        for reached in range(epochs):
            loops = [run for run in runs.values() if isinstance(run, EpochLoop)]
            behind = [loop for loop in loops if loop.epoch == reached]
            if len(behind) > 1 and (stack := Stack(behind)).is_exact():
                ahead = (loop.epoch for loop in loops if loop.epoch > reached)
                stack.train(min(ahead, default=epochs), epochs)
                runs |= {
                    key: stack.failures[run] for key, run in runs.items() if run in stack.failures
                }
        self._paused |= {(request.plan, request.config): run for request, run in runs.items()}

    def run(self, request: Request) -> TrialOutcome:
        loop = self._resumed(request)
        if isinstance(loop, DivergedError):
            return TrialOutcome(request, {}, str(loop))
        with single_blas_thread():
            try:
                for _ in loop.batches(request.epochs):
                    pass
            except DivergedError as error:
                return TrialOutcome(request, {}, str(error))
            # Every metric that has a value, so that a journal can serve a sweep by another one.
            found = loop.score_each(self._scored, self._metrics)
            scores = {name: value for name, value in found.items() if math.isfinite(value)}
        if request.epochs < request.config.epochs:
            self._pause(loop, request)
        return TrialOutcome(
            request, scores, "" if "mse" in scores else "its test outputs are not finite"
        )


def run_all(bench: Workbench, requests: Sequence[Request], n_jobs: int) -> Iterator[TrialOutcome]:
    """Outcomes in the order in which they finish."""
    if n_jobs == 1 or not requests:
        for stack in bench.stacks(requests, 1):
            yield from bench.run_stack(stack)
        return
    from joblib import effective_n_jobs

    stacks = bench.stacks(requests, _STACKS_PER_WORKER * effective_n_jobs(n_jobs))
    yield from on_workers(bench, stacks, n_jobs)
