"""Training one plan."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from omtoolkit.data import load_labelled
from omtoolkit.data.holdouts import split_holdout
from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.runs import Run
from omtoolkit.runtime.formats.checkpoint import Checkpoint, parse_checkpoint
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, concerning, warn
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop, Progress
from omtoolkit.runtime.training.forgetting import checked_drop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.sample_classes import order_warning
from omtoolkit.runtime.training.scoring import Scorer
from omtoolkit.runtime.training.selection import resolved, select
from omtoolkit.runtime.training.stopping import Stopped, StopSignal
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.onert_micro.checkpoints import checkpoint_of
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd


def training_data(job: Job, data: Any, config: TrainConfig | None) -> tuple[Dataset, TrainConfig]:
    """The loaded training data and the config, once both are known to suit the job's model."""
    program = job.trained_form
    chosen = config_or_default(program, config)
    preconditions.require_trainable(program, chosen)
    data = load_labelled(job.model, data)
    if config is None:
        preconditions.require_stated_loss(program, data)
    preconditions.require_suitable_targets(program, data, chosen)
    return data, chosen


class JobTraining:
    """`Training`, for a job with a plan and the data that `training_data` gave."""

    def __init__(
        self,
        job: Job,
        data: Dataset,
        test: Any = None,
        resume: files.PathLike | None = None,
        *,
        keep: Any = None,
        max_drop: float | None = None,
        holdout: Any = None,
    ) -> None:
        assert job.plan
        model, plan, training = job.model, job.plan, job.require_training()
        self._given_job = self._job = job  # They differ once a checkpoint gives the weights.
        self._data, config = data, training.config
        self.config = config
        checkpoint = None
        if resume is not None:
            with files.reading(resume, model.limits) as content:
                checkpoint = parse_checkpoint(content, training.program.model, len(model.tensors))
            self._job = job = _resumed(job, checkpoint)
        program, self._stop = job.require_training().program, StopSignal()
        self._loop = EpochLoop(
            CachedData(program, self._data, self._stop, source=job.source), plan, config
        )
        self.plan = resolved(program, plan, self._loop.selection)
        if checkpoint:
            with concerning(resume):
                self._loop.restore_optimizer(checkpoint)
        # The device never advances this counter itself; it only carries it along.
        self._epoch_counter = checkpoint.epoch if checkpoint else 0
        test, holdout = split_holdout(model, test, holdout, self._data)
        self._scored = {
            prefix: CachedData(
                program, load_labelled(model, given, self._data), self._stop, source=job.source
            )
            for prefix, given in (("", test), ("holdout_", holdout), ("keep_", keep))
            if given is not None
        }
        self._scorer = self._loop.scorer(self._scored.get("", self._loop.cached))
        self._metrics = tuple(self._scorer.usual_metrics)
        self._max_drop = checked_drop(max_drop, keep is not None, self._metrics)
        found = preconditions.idle_warnings(program, self._loop.selection)
        self._warnings = tuple(filter(None, (*found, order_warning(program, self._data, config))))
        for warning in self._warnings:
            warn(warning, stacklevel=4)
        self._has_diverged = False
        self.total_steps = config.epochs * -(-len(self._data) // config.batch_size)
        self._epochs: list[dict[str, float]] = []
        self._norms: list[dict[int, float]] = []
        self._unscored: Progress | None = None

    def __iter__(self) -> Iterator[Progress]:
        try:
            with single_blas_thread(), suppress(Stopped):
                self._close_epoch()
                for progress in self._loop.batches(self.config.epochs):
                    self._unscored = progress if progress.ends_epoch else None
                    self._close_epoch()
                    yield progress
        except DivergedError:
            self._has_diverged = True
            raise
        finally:
            self._stop.clear()

    def _close_epoch(self) -> None:
        """A stop while it scores leaves the epoch open, for the next iteration to close."""
        if self._unscored is None:
            return
        step, epoch, loss, _ = self._unscored
        scores = self._loop.score_each(self._scored, self._metrics)
        self._norms.append(self._loop.gradient_norms())
        self._epochs.append({"epoch": epoch, "step": step, "loss": loss} | scores)
        self._unscored = None

    def stop(self) -> None:
        """End the iteration soon, from any thread. A batch that is half done starts again later."""
        self._stop.set()

    @property
    def run(self) -> Run:
        """A snapshot, which later training leaves unchanged."""
        loop = self._loop
        state = "trained" if len(self._epochs) == self.config.epochs else "stopped"
        return Run(
            self._job.target.trained_model(self._job.require_training(), loop.weights),
            self.plan,
            self.config,
            "diverged" if self._has_diverged or loop.has_diverged() else state,
            self._data.classes,
            tuple(self._epochs),
            tuple(self._norms[: len(self._epochs)]),
            checkpoint_of(loop, self._epoch_counter),
            {prefix: cached.data for prefix, cached in self._scored.items()},
            self._data,
            self._metrics,
            self._warnings,
            self._job.target.name,
            self._job,
            self._max_drop,
        )

    @property
    def is_classification(self) -> bool:
        return self._scorer.has_classes

    def confusion(self) -> "pd.DataFrame":
        """Counts of true against predicted classes, on the test data if there is any.

        Every cell of a softmax counts, and so does each of several independent sigmoids.
        """
        import pandas as pd

        self._stop.clear()  # One that came too late for the iteration.
        counts = self._scorer.confusion(self._loop.weights, self._loop.first)
        classifier = self._scorer.classifiers[self._scorer.main_position]
        names: Sequence[object] = self._data.classes or ()
        if classifier.is_yes_or_no and classifier.head.size > 1:
            names = ("no", "yes")
        elif len(names) != len(counts):
            names = range(len(counts))
        return pd.DataFrame(counts, pd.Index(names, name="true"), pd.Index(names, name="predicted"))


class Training(JobTraining):
    """A run in progress. Iterating trains a batch at a time. After a stop, iterate to go on."""

    def __init__(
        self,
        model: Model,
        data: Any,
        plan: TrainPlan,
        config: TrainConfig | None = None,
        test: Any = None,
        resume: files.PathLike | None = None,
        *,
        target: str = DEFAULT_TARGET,
        keep: Any = None,
        max_drop: float | None = None,
        holdout: Any = None,
    ) -> None:
        job = resolve(model, target=target)
        data, config = training_data(job, data, config)
        job = job.with_plan(plan, config)
        job.require_within_bound()
        super().__init__(job, data, test, resume, keep=keep, max_drop=max_drop, holdout=holdout)


def _resumed(job: Job, checkpoint: Checkpoint) -> Job:
    """The same job, starting from the checkpoint's weights."""
    assert job.plan
    before = job.require_training()
    program = job.target.program(before.program.model.with_constants(checkpoint.weights))
    source = program if before.source is before.program else before.source
    training = Retraining(program, select(program, job.plan), before.config, source)
    return replace(job, source=source, training=training)


def train(
    model: Model,
    data: Any,
    plan: TrainPlan,
    config: TrainConfig | None = None,
    test: Any = None,
    resume: files.PathLike | None = None,
    *,
    target: str = DEFAULT_TARGET,
    keep: Any = None,
    max_drop: float | None = None,
    holdout: Any = None,
) -> Run:
    """Train with correct gradients and the device's optimizers, and warn if `target` differs.

    `data` and `test` are each a pair (x, y), a file with both, or the result of `om.load_data`.
    So is `keep`, the old data that the model should not forget. Losing more than `max_drop` of
    accuracy there gives a warning. An interrupt returns the run as far as it got.
    `holdout` is scored apart: more data, or the share of `test` to set aside, as in `om.sweep`.
    """
    terms: dict[str, Any] = {"keep": keep, "max_drop": max_drop, "holdout": holdout}
    training = Training(model, data, plan, config, test, resume, target=target, **terms)
    warn_of_verdict(training._given_job)
    try:
        for _ in training:
            pass
    except KeyboardInterrupt:
        warn("training was interrupted; the run holds what had finished", stacklevel=2)
    run = training.run
    if warning := run._forgetting_warning():
        warn(warning, stacklevel=2)
    return run


def metrics_for(job: Job, data: Dataset, config: TrainConfig) -> list[str]:
    """The metrics that a run or a sweep on this data will report, the loss's own first."""
    cached = CachedData(job.trained_form, data, source=job.source)
    return Scorer(cached, config, data).usual_metrics


def warn_of_verdict(job: Job) -> None:
    report = check_job(job)
    if report.verdict != Verdict.OK:
        message = f"the device would not train this way ({report.verdict}): " + report.reasons[0]
        warn(message, DeviceWarning, stacklevel=3)
