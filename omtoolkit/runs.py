"""Training one plan."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from omtoolkit.data import load_labelled
from omtoolkit.data.holdouts import split_holdout
from omtoolkit.reports import check
from omtoolkit.runtime.formats.checkpoint import Checkpoint, parse_checkpoint, serialize_checkpoint
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, UnsupportedError, concerning
from omtoolkit.runtime.support.markup import captioned, counted
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset, class_order
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop, Progress
from omtoolkit.runtime.training.forgetting import checked_drop, drop_from, drop_text
from omtoolkit.runtime.training.metrics import HAIR, scores_text
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.sample_classes import order_warning
from omtoolkit.runtime.training.scoring import Scorer
from omtoolkit.runtime.training.selection import select
from omtoolkit.runtime.training.stopping import Stopped, StopSignal
from omtoolkit.targets import DEFAULT_TARGET, target_named
from omtoolkit.targets.onert_micro.checkpoints import checkpoint_of
from omtoolkit.targets.protocol import Job, Target

if TYPE_CHECKING:
    import pandas as pd


def prepared(
    target: Target, model: Model, data: Any, config: TrainConfig | None
) -> tuple[Dataset, TrainConfig]:
    """The loaded training data and the config, once both are known to suit the model."""
    program = target.training_program(target.program(model))
    chosen = config_or_default(program, config)
    preconditions.require_trainable(program, chosen)
    data = load_labelled(model, data)
    if config is None:
        preconditions.require_stated_loss(program, data)
    preconditions.require_suitable_targets(program, data, chosen)
    return data, chosen


@dataclass(frozen=True, repr=False)
class Run:
    """A training run as far as it got. `state` is "trained", "stopped" or "diverged"."""

    model: Model
    plan: TrainPlan
    config: TrainConfig
    state: str
    classes: tuple[str, ...] | None
    _epochs: tuple[dict[str, float], ...]
    _norms: tuple[dict[int, float], ...]
    _checkpoint: Checkpoint
    _scored: dict[str, Dataset]  # By the prefix of their scores' names.
    _train: Dataset
    _metrics: tuple[str, ...]
    _warnings: tuple[str, ...]
    target: str
    _job: Job
    _max_drop: float | None

    @cached_property
    def verdict(self) -> Verdict:
        """Of `om.check`: whether the target would train this way."""
        return check(self._job.source.model, self.plan, self.config, target=self.target).verdict

    @cached_property
    def peak_bytes(self) -> int | None:
        """Of `om.memory`. None where generated C cannot do the job."""
        try:
            return target_named(self.target).training_schedule(self._job).peak_bytes
        except UnsupportedError:
            return None

    @property
    def sample_count(self) -> int:
        """Of the training data."""
        return len(self._train)

    @property
    def step(self) -> int:
        return self._checkpoint.step

    @cached_property
    def scores(self) -> dict[str, float]:
        """Of `model` on the test data, and as `holdout_...` and `keep_...` on those data.

        After a stop in mid-epoch, `history` has no row for them.
        """
        if self._epochs and self._epochs[-1]["step"] == self.step:
            return {name: self._epochs[-1][name] for name in self._score_names}
        return self._scores_of(self.model)

    @cached_property
    def untrained(self) -> dict[str, float]:
        """The same scores before the first step."""
        return self._scores_of(target_named(self.target).trained_model(self._job, {}))

    @property
    def _score_names(self) -> list[str]:
        return [prefix + name for prefix in self._scored for name in self._metrics]

    def _scores_of(self, model: Model) -> dict[str, float]:
        program, scores = target_named(self.target).program(model), dict[str, float]()
        for prefix, data in self._scored.items():
            with single_blas_thread():
                scorer = Scorer(CachedData(program, data), self.config, self._train)
                scores |= {prefix + k: v for k, v in scorer.scores(self._metrics, {}, 0).items()}
        return scores

    @property
    def drop(self) -> float:
        """The accuracy that it lost on the data to keep or, without classes, the rise in loss."""
        if "keep_" not in self._scored:
            return math.nan
        return drop_from(self.untrained, self.scores, self._metrics[0])

    def _forgetting_warning(self) -> str:
        if self._max_drop is None or self.drop <= self._max_drop + HAIR:
            return ""
        drops = {r["epoch"]: drop_from(self.untrained, r, self._metrics[0]) for r in self._epochs}
        within = [epoch for epoch, drop in drops.items() if drop <= self._max_drop + HAIR]
        last = f"; it last kept that bound after epoch {within[-1]}" if within else ""
        return (
            f"the run forgets more than max_drop={self._max_drop:g} allows{last}. Try a lower "
            "learning rate, or mix old samples into the training data"
        )

    @property
    def history(self) -> "pd.DataFrame":
        """A row per finished epoch: `loss` on the training data, the metrics on the test data."""
        import pandas as pd

        return pd.DataFrame(self._epochs, columns=["epoch", "step", "loss", *self._score_names])

    @property
    def gradient_norms(self) -> "pd.DataFrame":
        """For each epoch's last batch, a column per trained kernel."""
        import pandas as pd

        epochs = pd.Index([row["epoch"] for row in self._epochs], name="epoch")
        return pd.DataFrame(self._norms, epochs).rename_axis(columns="kernel_index")

    def save_checkpoint(self, path: files.PathLike) -> None:
        """In the device's format. `om.train(..., resume=path)` goes on from it."""
        files.write_atomically(
            path, serialize_checkpoint(self._checkpoint, self._job.program.model)
        )
        for trap in target_named(self.target).device.checkpoint_traps(self._job, self._checkpoint):
            warnings.warn(trap, DeviceWarning, stacklevel=2)

    def __repr__(self) -> str:
        peak = f"peak {self.peak_bytes:,} bytes, " if self.peak_bytes else ""
        text = (
            f"'{self.plan}' {self.state} after {counted(len(self._epochs), 'epoch')} "
            f"({counted(self.step, 'step')}), {peak}verdict {self.verdict}"
        )
        figures = [f"training loss {row['loss']:.4f}" for row in self._epochs[-1:]]
        if "" in self._scored:
            figures.append(f"test {scores_text(self.scores)}")
        if "holdout_" in self._scored:
            held = {name: self.scores[f"holdout_{name}"] for name in self._metrics}
            figures.append(f"on the holdout {scores_text(held)}")
        if "keep_" in self._scored:
            figures.append(drop_text(self.untrained, self.scores, self._metrics[0]))
        notes = (f"warning: {x}" for x in (*self._warnings, self._forgetting_warning()) if x)
        return "\n".join(
            filter(None, (text, "; ".join(figures), *notes, class_order(self.classes)))
        )

    def _repr_html_(self) -> str:
        table = self.history.to_html(index=False, max_rows=10, float_format="{:.4f}".format)
        return captioned(repr(self), table)


class Training:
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
        self._target = target_named(target)
        self._data, config = prepared(self._target, model, data, config)
        self.config = config
        self._job = job = self._target.job(model, plan, config)
        checkpoint = None
        if resume is not None:
            with files.reading(resume, model.limits) as content:
                checkpoint = parse_checkpoint(content, job.program.model)
            program = self._target.program(job.program.model.with_constants(checkpoint.weights))
            source = program if job.source is job.program else job.source
            self._job = job = Job(program, select(program, plan), config, source)
        program, self._stop = job.program, StopSignal()
        self._loop = EpochLoop(
            CachedData(program, self._data, self._stop, source=job.source), plan, config
        )
        self.plan = plan.with_ranks(self._loop.selection.ranks)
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
            warnings.warn(warning, stacklevel=3)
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
            self._target.trained_model(self._job, loop.weights),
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
            self._target.name,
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
        classifier = self._scorer.classifiers[0]
        names: Sequence[object] = self._data.classes or ()
        if classifier.is_yes_or_no and classifier.head.size > 1:
            names = ("no", "yes")
        elif len(names) != len(counts):
            names = range(len(counts))
        return pd.DataFrame(counts, pd.Index(names, name="true"), pd.Index(names, name="predicted"))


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
    warn_of_verdict(model, plan, training.config, target)
    try:
        for _ in training:
            pass
    except KeyboardInterrupt:
        warnings.warn("training was interrupted; the run holds what had finished", stacklevel=2)
    run = training.run
    if warning := run._forgetting_warning():
        warnings.warn(warning, stacklevel=2)
    return run


def metrics_for(target: str, model: Model, data: Dataset, config: TrainConfig) -> list[str]:
    """Those that a run or a sweep on this data will report, with the loss's own first."""
    device = target_named(target)
    source = device.program(model)
    cached = CachedData(device.training_program(source), data, source=source)
    return Scorer(cached, config, data).usual_metrics


def warn_of_verdict(model: Model, plan: TrainPlan, config: TrainConfig, target: str) -> None:
    report = check(model, plan, config, target=target)
    if report.verdict != Verdict.OK:
        message = f"the device would not train this way ({report.verdict}): {report.reasons[0]}"
        warnings.warn(message, DeviceWarning, stacklevel=3)
