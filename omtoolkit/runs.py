"""Training one plan."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from omtoolkit.data import load_labelled
from omtoolkit.reports import check, memory
from omtoolkit.runtime import files
from omtoolkit.runtime.errors import DeviceWarning, ToolkitError, concerning
from omtoolkit.runtime.formats.checkpoint import Checkpoint, parse_checkpoint, serialize_checkpoint
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.markup import captioned
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.plan import TrainPlan
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.threads import single_blas_thread
from omtoolkit.runtime.training import readiness
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.front import FrozenFront
from omtoolkit.runtime.training.losses import LOSSES, higher_is_better
from omtoolkit.runtime.training.stopping import Stopped, StopSignal
from omtoolkit.runtime.training.trainer import Progress, Trainer

if TYPE_CHECKING:
    import pandas as pd


def metrics_for(data: Dataset, config: TrainConfig) -> list[str]:
    """The metrics that mean something for these targets, with the loss's own first."""
    own = LOSSES[config.loss].metric
    names = [own, "mse", "mae"]
    if data.is_classification or own == "cross_entropy":
        names[1:1] = ["accuracy", "cross_entropy"]
    if config.loss == "sparse_cross_entropy":
        names.append("sparse_accuracy")
    return list(dict.fromkeys(names))


def score_text(metric: str, value: float) -> str:
    return f"{value:.1%}" if higher_is_better(metric) else f"{value:.4f}"


def scores_text(scores: dict[str, float]) -> str:
    shown = list(scores.items())[:2]
    return ", ".join(f"{metric} {score_text(metric, value)}" for metric, value in shown)


@dataclass(frozen=True, repr=False)
class Run:
    """A training run as far as it got. `state` is "trained" at the end, and else "stopped"."""

    model: Model
    plan: TrainPlan
    config: TrainConfig
    state: str
    classes: tuple[str, ...] | None
    _epochs: tuple[dict[str, float], ...]
    _norms: tuple[dict[int, float], ...]
    _checkpoint: Checkpoint
    _scores: dict[str, float] = field(default_factory=dict)

    @property
    def step(self) -> int:
        return self._checkpoint.step

    @property
    def history(self) -> "pd.DataFrame":
        """A row per finished epoch: `loss` on the training data, the metrics on the test data."""
        import pandas as pd

        return pd.DataFrame(self._epochs, columns=["epoch", "step", "loss", *self._scores])

    @property
    def gradient_norms(self) -> "pd.DataFrame":
        """For each epoch's last batch, a column per trained kernel."""
        import pandas as pd

        epochs = pd.Index([row["epoch"] for row in self._epochs], name="epoch")
        return pd.DataFrame(self._norms, epochs).rename_axis(columns="kernel_index")

    def save_checkpoint(self, path: files.PathLike) -> None:
        """In the device's format. `om.train(..., resume=path)` goes on from it."""
        files.write_atomically(path, serialize_checkpoint(self._checkpoint, self.model))

    def __repr__(self) -> str:
        peak_bytes = memory(self.model, self.plan, self.config).peak_bytes
        verdict = check(self.model, self.plan, self.config).verdict
        text = (
            f"'{self.plan}' {self.state} after {len(self._epochs)} epochs ({self.step} steps), "
            f"peak {peak_bytes:,} bytes, verdict {verdict}"
        )
        if self._epochs:
            text += f"\ntraining loss {self._epochs[-1]['loss']:.4f}"
        if self._scores:
            text += f"; test {scores_text(self._scores)}"
        order = Dataset((), classes=self.classes).class_order()
        return f"{text}\n{order}" if order else text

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
    ) -> None:
        self.config = config = config_or_default(config)
        readiness.require_trainable(compile_model(model), config)
        self._data = load_labelled(model, data)
        readiness.require_suitable_targets(self._data, config)
        checkpoint = None
        if resume is not None:
            with files.reading(resume, model.limits) as content:
                checkpoint = parse_checkpoint(content, model)
            model = model.with_constants(checkpoint.weights)
        program, self._stop = compile_model(model), StopSignal()
        self._trainer = Trainer(FrozenFront(program, self._data, self._stop), plan, config)
        self.plan = plan.with_ranks(self._trainer.selection.ranks)
        if checkpoint:
            with concerning(resume):
                self._trainer.restore_optimizer(checkpoint)
        # The device never advances this counter itself; it only carries it along.
        self._epoch_counter = checkpoint.epoch if checkpoint else 0
        self._test = None
        if test is not None:
            self._test = FrozenFront(
                program, load_labelled(model, test, like=self._data), self._stop
            )
        self.total_steps = config.epochs * -(-len(self._data) // config.batch_size)
        self._epochs: list[dict[str, float]] = []
        self._norms: list[dict[int, float]] = []
        self._scores: dict[str, float] = {}
        self._unscored: Progress | None = None

    def __iter__(self) -> Iterator[Progress]:
        try:
            with single_blas_thread(), suppress(Stopped):
                self._close_epoch()
                for progress in self._trainer.batches(self.config.epochs):
                    self._unscored = progress if progress.ends_epoch else None
                    self._close_epoch()
                    yield progress
        finally:
            self._stop.clear()

    def _close_epoch(self) -> None:
        """A stop while it scores leaves the epoch open, for the next iteration to close."""
        if self._unscored is None:
            return
        step, epoch, loss, _ = self._unscored
        if self._test:
            self._scores = self._trainer.score(self._test, metrics_for(self._data, self.config))
        self._norms.append(self._trainer.gradient_norms())
        self._epochs.append({"epoch": epoch, "step": step, "loss": loss} | self._scores)
        self._unscored = None

    def stop(self) -> None:
        """End the iteration soon, from any thread. A batch that is half done starts again later."""
        self._stop.set()

    @property
    def run(self) -> Run:
        """A snapshot, which later training leaves unchanged."""
        trainer = self._trainer
        return Run(
            trainer.model(),
            self.plan,
            self.config,
            "trained" if len(self._epochs) == self.config.epochs else "stopped",
            self._data.classes,
            tuple(self._epochs),
            tuple(self._norms[: len(self._epochs)]),
            trainer.checkpoint(self._epoch_counter),
            self._scores,
        )

    @property
    def is_classification(self) -> bool:
        return (self._test or self._trainer.front).data.is_classification

    def confusion(self) -> "pd.DataFrame":
        """Counts of true against predicted classes, on the test data if there is any."""
        import pandas as pd

        self._stop.clear()  # One that came too late for the iteration.
        front = self._test or self._trainer.front
        if not self.is_classification:
            raise ToolkitError("a confusion matrix needs targets that are classes")
        targets = front.data.targets[0]
        counts = np.zeros((targets.shape[1],) * 2, int)
        for chunk, outputs in self._trainer.predictions(front):
            np.add.at(counts, (targets[chunk].argmax(axis=1), outputs[0].argmax(axis=1)), 1)
        names = self._data.classes or range(len(counts))
        return pd.DataFrame(counts, pd.Index(names, name="true"), pd.Index(names, name="predicted"))


def train(
    model: Model,
    data: Any,
    plan: TrainPlan,
    config: TrainConfig | None = None,
    test: Any = None,
    resume: files.PathLike | None = None,
) -> Run:
    """Train with correct gradients and the device's optimizers, and warn if the device differs.

    `data` and `test` are each a pair (x, y), a file with both, or the result of `om.load_data`.
    An interrupt returns the run as far as it got.
    """
    training = Training(model, data, plan, config, test, resume)
    report = check(model, plan, config)
    if report.verdict != Verdict.OK:
        message = f"the device would not train this way ({report.verdict}): {report.reasons[0]}"
        warnings.warn(message, DeviceWarning, stacklevel=2)
    try:
        for _ in training:
            pass
    except KeyboardInterrupt:
        warnings.warn("training was interrupted; the run holds what had finished", stacklevel=2)
    return training.run
