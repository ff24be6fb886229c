"""Training trials, here or on other processes. A trial's outcome depends on its request alone."""

import math
import os
import pickle
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.scoring import Scorer
from omtoolkit.runtime.training.stopping import StopSignal
from omtoolkit.targets import target_named


class Request(NamedTuple):
    plan: TrainPlan  # Always a plan of ranks, so that equivalent last-n plans share one outcome.
    epochs: int
    seed: int


class Outcome(NamedTuple):
    request: Request
    scores: dict[str, float]  # Those on the holdout are named "holdout_...".
    failure: str = ""


@dataclass(frozen=True)
class Task:
    model: Model
    train: Dataset
    test: Dataset
    holdout: Dataset | None
    config: TrainConfig
    target: str
    token: str = field(default_factory=lambda: uuid4().hex)


class Workbench:
    """A task with its cached data, which all its trials share."""

    def __init__(self, task: Task) -> None:
        self.task, self.stop = task, StopSignal()
        target = target_named(task.target)
        source = target.program(task.model)
        cached = partial(CachedData, target.training_program(source), stop=self.stop, source=source)
        self.train_data, self._scored = cached(task.train), {"": cached(task.test)}
        if task.holdout:
            self._scored["holdout_"] = cached(task.holdout)
        self.scorer = Scorer(self._scored[""], task.config, like=task.train)
        self._metrics = self.scorer.possible_metrics

    def run(self, request: Request) -> Outcome:
        config = replace(self.task.config, seed=request.seed)
        loop = EpochLoop(self.train_data, request.plan, config)
        with single_blas_thread():
            try:
                for _ in loop.batches(request.epochs):
                    pass
            except DivergedError as error:
                return Outcome(request, {}, str(error))
            # Every metric that has a value, so that a journal can serve a sweep by another one.
            scores = {
                prefix + name: value
                for prefix, cached in self._scored.items()
                for name, value in loop.score(cached, self._metrics).items()
                if math.isfinite(value)
            }
        return Outcome(
            request, scores, "" if "mse" in scores else "its test outputs are not finite"
        )


class WorkerLostError(ToolkitError):
    """A worker process ended in the middle of a trial."""


_this_thread = threading.local()
_PARENT_POLL_SECONDS = 0.5


def _end_with(parent_pid: int) -> None:
    """Runs in each new worker. A parent that is killed cannot tell its workers to stop."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    # On Windows a launcher stands between the two, and a parent's id outlives it anyway.
    if os.name == "posix" and os.getpid() != parent_pid:
        threading.Thread(target=watch, daemon=True).start()


def _run_on_worker(pickled_model: bytes, rest: dict[str, Any], request: Request) -> Outcome:
    bench = getattr(_this_thread, "bench", None)
    if bench is None or bench.task.token != rest["token"]:
        bench = _this_thread.bench = Workbench(Task(pickle.loads(pickled_model), **rest))
    return bench.run(request)


def run_all(bench: Workbench, requests: Sequence[Request], n_jobs: int) -> Iterator[Outcome]:
    """Outcomes in the order in which they finish."""
    if n_jobs == 1 or not requests:
        for request in requests:
            yield bench.run(request)
        return
    from joblib import Parallel, delayed

    parallel = Parallel(
        n_jobs, return_as="generator_unordered", initializer=_end_with, initargs=(os.getpid(),)
    )
    # The task travels with every request. A model is many small objects, so it goes as bytes.
    rest = dict(vars(bench.task))
    pickled_model = pickle.dumps(rest.pop("model"))
    outcomes = None
    try:
        outcomes = parallel(delayed(_run_on_worker)(pickled_model, rest, item) for item in requests)
        for outcome in outcomes:
            yield outcome
            bench.stop.check()
    except BrokenExecutor as error:
        raise WorkerLostError(
            "a worker died, perhaps for want of memory; sweep again with fewer jobs, and with a "
            "journal to keep what has finished"
        ) from error
    finally:
        with warnings.catch_warnings():  # joblib objects to work that is left undone on purpose.
            warnings.filterwarnings("ignore", category=UserWarning, module="joblib")
            if outcomes is not None:
                outcomes.close()
