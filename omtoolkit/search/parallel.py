"""Spreading the requests of a sweep or a study over worker processes."""

import os
import pickle
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, Protocol

from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.training.stopping import StopSignal

_PARENT_POLL_SECONDS = 0.5
_this_thread = threading.local()


class Bench(Protocol):
    """Each worker builds its own from the task, a dataclass with a `model` and a unique `token`."""

    task: Any
    stop: StopSignal

    def __init__(self, task: Any) -> None: ...

    def run_stack(self, requests: Sequence[Any]) -> Iterator[Any]: ...


class WorkerLostError(ToolkitError):
    """A worker process ended in the middle of its work."""


def checked_jobs(n_jobs: object) -> int:
    if (count := require_int("n_jobs", n_jobs, -1)) == 0:
        raise ToolkitError("n_jobs must be at least 1, or -1 for all cores")
    return count


def _end_with(parent_pid: int) -> None:
    """Runs in each new worker. A parent that is killed cannot tell its workers to stop."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    # On Windows a launcher stands between the two, and a parent's id outlives it anyway.
    if os.name == "posix" and os.getpid() != parent_pid:
        threading.Thread(target=watch, daemon=True).start()


def _run_on_worker(
    kinds: tuple[type[Bench], type], pickled_model: bytes, rest: dict[str, Any], requests: list[Any]
) -> list[Any]:
    bench, (bench_type, task_type) = getattr(_this_thread, "bench", None), kinds
    if bench is None or bench.task.token != rest["token"]:
        bench = _this_thread.bench = bench_type(task_type(pickle.loads(pickled_model), **rest))
    return list(bench.run_stack(requests))


def on_workers(bench: Bench, stacks: Iterable[Sequence[Any]], n_jobs: int) -> Iterator[Any]:
    """The outcomes of each stack of requests, in the order in which the stacks finish."""
    from joblib import Parallel, delayed

    parallel = Parallel(
        n_jobs, return_as="generator_unordered", initializer=_end_with, initargs=(os.getpid(),)
    )
    # The task travels with every request. A model is many small objects, so it goes as bytes.
    kinds, rest = (type(bench), type(bench.task)), dict(vars(bench.task))
    pickled_model = pickle.dumps(rest.pop("model"))
    outcomes = None
    try:
        outcomes = parallel(
            delayed(_run_on_worker)(kinds, pickled_model, rest, stack) for stack in stacks
        )
        for finished in outcomes:
            yield from finished
            bench.stop.check()
    except BrokenExecutor as error:
        raise WorkerLostError(
            "a worker died, perhaps for want of memory; run it again with fewer jobs, and with a "
            "journal to keep what has finished"
        ) from error
    finally:
        with warnings.catch_warnings():  # joblib objects to work that is left undone on purpose.
            warnings.filterwarnings("ignore", category=UserWarning, module="joblib")
            if outcomes is not None:
                outcomes.close()
