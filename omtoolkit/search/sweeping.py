"""Running a sweep."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from omtoolkit.data import load_labelled
from omtoolkit.runs import prepared
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.metrics import METRICS
from omtoolkit.runtime.training.stopping import Stopped
from omtoolkit.search import guided
from omtoolkit.search.candidates import Space
from omtoolkit.search.journal import Journal
from omtoolkit.search.results import SweepResult, checked_budget, checked_diff, nothing_fits
from omtoolkit.search.trial_table import TrialTable
from omtoolkit.search.trials import Trial
from omtoolkit.search.workers import Task, Workbench, WorkerLostError
from omtoolkit.targets import DEFAULT_TARGET, target_named

SEARCHES = ("guided", "last", "exhaustive")
_ROWS_BETWEEN_TRIALS = 64


class SweepFailure(UserWarning):
    """A sweep ended early. `failure` on its result says why."""


class Sweep:
    """A sweep in progress, on the terms of `sweep`. Iterating yields each finished trial."""

    def __init__(
        self,
        model: Model,
        train: Any,
        test: Any,
        config: TrainConfig | None = None,
        *,
        budget: int | None = None,
        search: str = "guided",
        metric: str | None = None,
        acceptable_diff: float = 0.02,
        target: str = DEFAULT_TARGET,
        n_jobs: int = 1,
        holdout: Any = None,
        repeats: int = 1,
        journal: files.PathLike | None = None,
        max_plans: int = 100_000,
    ) -> None:
        chosen = target_named(target)
        source = chosen.program(model)
        require_choice("search", search, SEARCHES)
        if require_int("n_jobs", n_jobs, -1) == 0:
            raise ToolkitError("n_jobs must be at least 1, or -1 for all cores")
        train, config = prepared(chosen, model, train, config)
        if require_int("repeats", repeats, 1) > 1 and not config.shuffle:
            raise ToolkitError("repeats differ only in the order of batches; set shuffle=True")
        test, holdout = _split(model, load_labelled(model, test, like=train), holdout, train)
        self._bench = Workbench(Task(model, train, test, holdout, config, target))
        scorer = self._bench.scorer
        metric = scorer.usual_metrics[0] if metric is None else metric
        require_choice("metric", metric, METRICS)
        require_choice("for this model and these targets, metric", metric, scorer.possible_metrics)
        self._metrics = list(dict.fromkeys((*scorer.usual_metrics, metric)))
        space = Space(source, config, checked_budget(budget), chosen, metric)
        if search == "exhaustive":
            space.require_few_plans(require_int("max_plans", max_plans, 1))
        self._search = search
        log = None if journal is None else Journal(journal, self._bench)
        self._table = TrialTable(
            space, self._bench, log, self._metrics, checked_diff(acceptable_diff), n_jobs, repeats
        )
        self._untrained: dict[str, float] = {}
        self._is_complete = False
        self._failure = ""

    def __iter__(self) -> Iterator[Trial]:
        table, space = self._table, self._table.space
        opening = {
            "guided": lambda: guided.opening_plans(space),
            "last": space.last_plans,
            "exhaustive": lambda: chain(space.all_plans(likely=True), guided.opening_plans(space)),
        }
        try:
            table.list_plans(opening[self._search]())
            if not table.fits_any():
                raise nothing_fits([*table.trials.values()], space.budget, space.target)
            self._untrained = table.untrained_scores()
            if self._search == "guided":
                yield from guided.search(table, self._bench.train_data)
            else:
                yield from self._train_all()
        except Stopped:
            return
        except WorkerLostError as error:
            self._failure = str(error)
            raise
        self._is_complete = True

    def _train_all(self) -> Iterator[Trial]:
        """Most mixes are rejected, and their rows can be filled in while the workers train."""
        table, epochs = self._table, self._table.space.config.epochs
        others = table.space.all_plans() if self._search == "exhaustive" else iter(())
        for trial in table.train(table.pending(), epochs):
            table.list_plans(islice(others, _ROWS_BETWEEN_TRIALS))
            yield trial
        table.list_plans(others)
        yield from table.train(table.pending(), epochs)  # Choices that pass only together.

    def stop(self) -> None:
        """From any thread. With one job the current trial is dropped at once."""
        self._table.stop.set()

    @property
    def fraction_done(self) -> float:
        """Of the epochs that the sweep expects to train."""
        table = self._table
        return 1.0 if self._is_complete else table.done_epochs / max(table.expected_epochs, 1)

    @property
    def result(self) -> SweepResult:
        """A snapshot of what has finished."""
        table, space = self._table, self._table.space
        # A plan that the guided search only considered is no unfinished work.
        trials = tuple(
            replace(trial, state="pruned", reason="the guided search did not propose it")
            if self._is_complete and trial.state == "pending"
            else trial
            for trial in list(table.trials.values())
        )
        return SweepResult(
            trials,
            tuple(self._metrics),
            space.metric,
            space.budget,
            table.acceptable_diff,
            space.target.name,
            self._untrained,
            self._is_complete,
            self._bench.task.train.class_order(),
            space.budget,
            self._failure,
        )


def _split(
    model: Model, test: Dataset, holdout: Any, train: Dataset
) -> tuple[Dataset, Dataset | None]:
    if holdout is None:
        return test, None
    if not isinstance(holdout, float | int):
        return test, load_labelled(model, holdout, like=train)
    held = round(holdout * len(test)) if 0 < holdout < 1 else 0
    if not 0 < held < len(test):
        raise ToolkitError(f"a holdout of {holdout} does not split {len(test)} test samples in two")
    order = np.random.default_rng(0).permutation(len(test))
    return test.take(np.sort(order[held:])), test.take(np.sort(order[:held]))


def sweep(
    model: Model,
    train: Any,
    test: Any,
    config: TrainConfig | None = None,
    *,
    progress: bool = False,
    **terms: Any,
) -> SweepResult:
    """Find which layers to retrain. An interrupt or a dead worker returns what has finished.

    budget: the most bytes of peak RAM, or None.
    search: "guided", "last" or "exhaustive" (refused past `max_plans`).
    metric: what the plans are compared by, on `test`; by default the loss's own.
    acceptable_diff: how much of the metric a smaller plan may give up.
    target: "onert-micro", "c" for generated code, or "any" to lift the device's limits.
    n_jobs: joblib workers; -1 for all.
    holdout: data that selection never sees, or the fraction of `test` to set aside.
    repeats: seeds for each plan that is trained to the end.
    journal: a file that keeps finished trials, so that the same call goes on after a kill.
    progress: show a progress bar.
    """
    from tqdm import tqdm

    running = Sweep(model, train, test, config, **terms)
    layout = "sweeping {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    try:
        with tqdm(total=1000, disable=not progress, bar_format=layout, leave=False) as bar:
            for _ in running:
                bar.update(int(1000 * running.fraction_done) - bar.n)
    except KeyboardInterrupt:
        warnings.warn("the sweep was interrupted; the result holds what had finished", stacklevel=2)
    except WorkerLostError as error:
        warnings.warn(f"{error}. The result holds what had finished", SweepFailure, stacklevel=2)
    result = running.result
    if result.no_gain_warning:
        warnings.warn(result.no_gain_warning, stacklevel=2)
    return result
