"""Training one plan."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from omtoolkit.data import load_labelled
from omtoolkit.reports import check, memory
from omtoolkit.runtime.formats.checkpoint import Checkpoint, parse_checkpoint, serialize_checkpoint
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, UnsupportedError, concerning
from omtoolkit.runtime.support.markup import captioned
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset, class_order
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop, Progress
from omtoolkit.runtime.training.metrics import scores_text
from omtoolkit.runtime.training.plan import TrainPlan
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
    _test: Dataset | None
    _train: Dataset
    _metrics: tuple[str, ...]
    _warnings: tuple[str, ...]
    target: str
    _job: Job

    @property
    def step(self) -> int:
        return self._checkpoint.step

    @cached_property
    def scores(self) -> dict[str, float]:
        """Of `model` on the test data. After a stop in mid-epoch, `history` has no row for it."""
        if self._test is None:
            return {}
        if self._epochs and self._epochs[-1]["step"] == self.step:
            return {name: self._epochs[-1][name] for name in self._metrics}
        cached = CachedData(target_named(self.target).program(self.model), self._test)
        with single_blas_thread():
            return Scorer(cached, self.config, self._train).scores(self._metrics, {}, 0)

    @property
    def history(self) -> "pd.DataFrame":
        """A row per finished epoch: `loss` on the training data, the metrics on the test data."""
        import pandas as pd

        return pd.DataFrame(self._epochs, columns=["epoch", "step", "loss", *self._metrics])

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
        task = (self._job.source.model, self.plan, self.config)
        verdict, peak = check(*task, target=self.target).verdict, ""
        with suppress(UnsupportedError):  # Generated C has no figure for what it cannot do.
            peak = f"peak {memory(*task, target=self.target).peak_bytes:,} bytes, "
        text = (
            f"'{self.plan}' {self.state} after {len(self._epochs)} epochs ({self.step} steps), "
            f"{peak}verdict {verdict}"
        )
        figures = [f"training loss {row['loss']:.4f}" for row in self._epochs[-1:]]
        if self.scores:
            figures.append(f"test {scores_text(self.scores)}")
        notes = (f"warning: {warning}" for warning in self._warnings)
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
        self._test = None
        if test is not None:
            self._test = CachedData(
                program, load_labelled(model, test, like=self._data), self._stop, source=job.source
            )
        self._scorer = self._loop.scorer(self._test or self._loop.cached)
        self._metrics = tuple(self._scorer.usual_metrics) if self._test else ()
        self._warnings = tuple(preconditions.idle_warnings(program, self._loop.selection))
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
        scores = self._loop.score(self._test, self._metrics) if self._test else {}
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
            self._test.data if self._test else None,
            self._data,
            self._metrics,
            self._warnings,
            self._target.name,
            self._job,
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
) -> Run:
    """Train with correct gradients and the device's optimizers, and warn if `target` differs.

    `data` and `test` are each a pair (x, y), a file with both, or the result of `om.load_data`.
    An interrupt returns the run as far as it got.
    """
    training = Training(model, data, plan, config, test, resume, target=target)
    report = check(model, plan, training.config, target=target)
    if report.verdict != Verdict.OK:
        message = f"the device would not train this way ({report.verdict}): {report.reasons[0]}"
        warnings.warn(message, DeviceWarning, stacklevel=2)
    try:
        for _ in training:
            pass
    except KeyboardInterrupt:
        warnings.warn("training was interrupted; the run holds what had finished", stacklevel=2)
    return training.run
