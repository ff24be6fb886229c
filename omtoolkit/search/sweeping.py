"""Running a sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from omtoolkit.data import load_labelled
from omtoolkit.data.holdouts import split_holdout
from omtoolkit.jobs import resolve
from omtoolkit.jobs.train import training_data
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int, warn
from omtoolkit.runtime.support.messages import SHUFFLE, argument
from omtoolkit.runtime.support.progress import progress_bar
from omtoolkit.runtime.support.scalars import plain
from omtoolkit.runtime.training.config import TrainConfig, unbounded
from omtoolkit.runtime.training.forgetting import checked_drop
from omtoolkit.runtime.training.metrics import METRICS
from omtoolkit.runtime.training.sample_classes import order_warning
from omtoolkit.runtime.training.stopping import Stopped
from omtoolkit.search import proposals, tuning
from omtoolkit.search.candidates import Space
from omtoolkit.search.guided import Halving
from omtoolkit.search.journal import Journal
from omtoolkit.search.parallel import WorkerLostError, checked_jobs
from omtoolkit.search.results import SweepResult, checked_budget, checked_diff, nothing_fits
from omtoolkit.search.trial_table import TrialTable
from omtoolkit.search.trials import Trial
from omtoolkit.search.workers import Task, Workbench
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.hardware.boards import Board

SEARCHES = ("guided", "last", "exhaustive")
_ROWS_BETWEEN_TRIALS = 64
_TUNED_RUNS = 130  # About how many runs a tuned search is worth. It only paces the progress bar.


class SweepFailure(UserWarning):
    """A sweep or a study ended early. `failure` on its result says why."""


class Sweep:
    """A sweep in progress, on the terms of `sweep`. Iterating yields each finished trial."""

    def __init__(
        self,
        model: Model,
        train: Any,
        test: Any,
        config: TrainConfig | Sequence[TrainConfig] | None = None,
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
        board: Board | None = None,
        tune: bool | Sequence[TrainConfig] = False,
        keep: Any = None,
        max_drop: float | None = None,
    ) -> None:
        job = resolve(model, target=target, board=board)
        require_choice("search", search, SEARCHES)
        repeats, tune, holdout = map(plain, (repeats, tune, holdout))
        n_jobs = checked_jobs(n_jobs)
        given = _given_configs(config, tune)
        bounds_bytes = {getattr(item, "max_ram_bytes", None) for item in given}
        if len(bounds_bytes) > 1:
            raise ToolkitError("the configs of one sweep must share their max_ram_bytes")
        if bound_bytes := bounds_bytes.pop():
            given = [item and unbounded(item) for item in given]
            budget = min(checked_budget(budget) or bound_bytes, bound_bytes)
        train, config = training_data(job, train, given[0])
        self._tunes = tune is True and search == "guided"
        self._configs = [config, *filter(None, given[1:])]
        if tune is True:
            self._configs = tuning.families(config) if self._tunes else tuning.grid(config)
        if require_int("repeats", repeats, 1) > 1 and not all(c.shuffle for c in self._configs):
            raise ToolkitError("repeats differ only in the order of batches; " + SHUFFLE)
        found = (order_warning(job.trained_form, train, item) for item in self._configs)
        if warning := next(filter(None, found), ""):
            warn(warning, stacklevel=3)
        test, holdout = split_holdout(model, load_labelled(model, test, like=train), holdout, train)
        keep = None if keep is None else load_labelled(model, keep, like=train)
        self._bench = Workbench(Task(model, train, test, holdout, config, target, keep))
        scorer = self._bench.scorer
        metric = scorer.usual_metrics[0] if metric is None else metric
        require_choice("metric", metric, METRICS)
        require_choice("for this model and these targets, metric", metric, scorer.possible_metrics)
        self._metrics = list(dict.fromkeys((*scorer.usual_metrics, metric)))
        space = Space(
            job,
            config,
            checked_budget(budget),
            metric,
            board,
            len(train),
            recomputes=job.target.recomputes and bool(bound_bytes or (board and board.ram_bytes)),
        )
        if search == "exhaustive":
            space.require_few_plans(require_int("max_plans", max_plans, 1), len(self._configs))
        self._search = search
        max_drop = checked_drop(max_drop, bool(keep), self._metrics)
        terms = (checked_diff(acceptable_diff, metric), n_jobs, repeats, max_drop)
        log = None if journal is None else Journal(journal, self._bench)
        self._table = TrialTable(space, self._bench, log, self._metrics, *terms)
        self._is_complete = False
        self._failure = ""

    def __iter__(self) -> Iterator[Trial]:
        table, space = self._table, self._table.space
        opening = {
            "guided": space.opening_plans,
            "last": space.last_plans,
            "exhaustive": lambda: chain(space.all_plans(likely=True), space.opening_plans()),
        }
        try:
            table.list_plans(opening[self._search](), *self._configs)
            if not table.fits_any():
                raise nothing_fits([*table.trials.values()], space)
            table.score_untrained()
            trials = self._guided() if self._search == "guided" else self._train_all()
            yield from (trial.for_users() for trial in trials)
        except Stopped:
            return
        except WorkerLostError as error:
            self._failure = str(error)
            raise
        self._is_complete = True

    def _guided(self) -> Iterator[Trial]:
        table, offered = self._table, self._table.space.choices
        singles = {
            trial.plan: min(ranks.items())
            for trial in table.trials.values()
            if len(ranks := offered.of(trial.plan)) == 1
            and trial.plan == offered.plan(ranks)
            and trial.state != "rejected"
        }
        found: dict[tuple[str, int], list[proposals.Proposal]] = {}

        def proposed(config: TrainConfig) -> list[proposals.Proposal]:
            if (kind := (config.optimizer, config.batch_size)) not in found:
                choices = [
                    c for plan, c in singles.items() if table.space.least_bytes(plan, config)
                ]
                data = self._bench.train_data
                gains = proposals.rate(data, offered, choices, config) if choices else {}
                found[kind] = proposals.propose(table.space, config, gains, table.stop.check)
            return found[kind]

        if not self._tunes:
            yield from Halving(table, {config: proposed(config) for config in self._configs})
            return
        table.expect_epochs(_TUNED_RUNS * table.space.config.epochs)
        yield from (tuner := tuning.Tuner(table, proposed))
        table.list_plans(
            dict.fromkeys(t.plan for t in [*table.trials.values()] if t.last_n), *tuner.chosen
        )
        yield from Halving(table, tuner.chosen)
        yield from tuner.polish()

    def _train_all(self) -> Iterator[Trial]:
        """Most mixes are rejected, and their rows can be filled in while the workers train."""
        table = self._table
        others = table.space.all_plans() if self._search == "exhaustive" else iter(())
        for trial in table.train(table.pending()):
            table.list_plans(islice(others, _ROWS_BETWEEN_TRIALS), *self._configs)
            yield trial
        table.list_plans(others, *self._configs)
        yield from table.train(table.pending())  # Choices that pass only together.

    def stop(self) -> None:
        """From any thread. With one job the current trial is dropped at once."""
        self._table.stop.set()

    @property
    def fraction_done(self) -> float:
        """The share that is done of the epochs that the sweep expects to train."""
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
            for trial in map(Trial.for_users, list(table.trials.values()))
        )
        return SweepResult(
            trials,
            tuple(self._metrics),
            space.metric,
            space.budget,
            table.acceptable_diff,
            space.target.name,
            table.untrained,
            self._is_complete,
            self._bench.task.train.class_order(),
            space.budget,
            self._failure,
            space.board,
            max_drop=table.max_drop,
            swept_max_drop=table.max_drop,
        )


def _given_configs(config: Any, tune: Any) -> list[TrainConfig | None]:
    """The configs to try, from a list in `config` or in `tune`, or else `config` alone."""
    lists = [item for item in (config, tune) if isinstance(item, list | tuple)]
    if not lists:
        if not isinstance(tune, bool):
            raise ToolkitError(f"tune must be True, False or a list of configs, not {tune!r}")
        return [config]
    if len(lists) > 1 or tune is True:
        raise ToolkitError("give either a list of configs or " + argument("tune", "=True"))
    configs = lists[0]
    if not configs or not all(isinstance(item, TrainConfig) for item in configs):
        raise ToolkitError("a list of configs must hold one om.TrainConfig or more")
    if len({(item.loss, item.from_logits) for item in configs}) > 1:
        raise ToolkitError(
            "the configs of one sweep must share their loss and " + argument("from_logits")
        )
    return list(dict.fromkeys(configs))


def sweep(
    model: Model,
    train: Any,
    test: Any,
    config: TrainConfig | Sequence[TrainConfig] | None = None,
    *,
    progress: bool = False,
    **terms: Any,
) -> SweepResult:
    """Find which layers to retrain. An interrupt or a dead worker returns what has finished.

    The best score assumes stored samples that are shuffled and trained on for many epochs, and it
    is picked on the test data. For a device that meets one user's samples once, see `personalize`.

    config: one, or a list of them to try with each plan.
    tune: also search the optimizer, the learning rate and the batch size.
    budget: the most bytes of `om.memory`'s peak, or None. A board needs more RAM than that.
    board: an `om.Board`, which bounds all RAM and flash. With its `ram_bytes`, or with a config's
        `max_ram_bytes`, generated C recomputes activations for the plans that fit no other way.
    keep, max_drop: old data to score too, and how much accuracy the best plan may lose on it,
        as 0.1 for ten points.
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
    running = Sweep(model, train, test, config, **terms)
    run_to_end(running, "sweep", "sweeping", progress)
    result = running.result
    if result.no_gain_warning:
        warn(result.no_gain_warning, stacklevel=2)
    return result


def run_to_end(running: Any, noun: str, verb: str, progress: bool) -> None:
    """Of a sweep or a study. An interrupt or a dead worker ends it with a warning."""
    try:
        with progress_bar(verb, progress) as show:
            for _ in running:
                show(running.fraction_done)
    except KeyboardInterrupt:
        warn(f"the {noun} was interrupted; the result holds what had finished", stacklevel=3)
    except WorkerLostError as error:
        warn(f"{error}. The result holds what had finished", SweepFailure, stacklevel=3)
