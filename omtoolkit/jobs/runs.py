"""The result of training one plan."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from omtoolkit.jobs.check import verdict_of
from omtoolkit.runtime.formats.checkpoint import Checkpoint, serialize_checkpoint
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import DeviceWarning, UnsupportedError, warn
from omtoolkit.runtime.support.markup import captioned, counted
from omtoolkit.runtime.support.messages import argument, joined
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset, class_order
from omtoolkit.runtime.training.forgetting import drop_from, drop_text
from omtoolkit.runtime.training.metrics import HAIR, scores_text
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.scoring import Scorer
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd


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
        """Whether the target would train this way, as `om.check` says."""
        return verdict_of(self._job)

    @cached_property
    def peak_bytes(self) -> int | None:
        """The peak that `om.memory` gives. None if generated C cannot train this plan."""
        try:
            return self._job.schedule.peak_bytes
        except UnsupportedError:
            return None

    @property
    def sample_count(self) -> int:
        """The number of training samples."""
        return len(self._train)

    @property
    def step(self) -> int:
        return self._checkpoint.step

    @cached_property
    def scores(self) -> dict[str, float]:
        """The scores of `model` on the test data, with `holdout_...` and `keep_...` if given.

        After a stop in mid-epoch, `history` has no row for them.
        """
        if self._epochs and self._epochs[-1]["step"] == self.step:
            return {name: self._epochs[-1][name] for name in self._score_names}
        return self._scores_of(self.model)

    @cached_property
    def untrained(self) -> dict[str, float]:
        """The scores before the first step, under the names of `scores`."""
        return self._scores_of(self._job.target.trained_model(self._job.require_training(), {}))

    @property
    def _score_names(self) -> list[str]:
        return [prefix + name for prefix in self._scored for name in self._metrics]

    def _scores_of(self, model: Model) -> dict[str, float]:
        program, scores = self._job.target.program(model), dict[str, float]()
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
            "the run forgets more than "
            + argument("max_drop", f"={self._max_drop:g}")
            + f" allows{last}. Try a lower "
            "learning rate, or mix old samples into the training data"
        )

    @property
    def history(self) -> "pd.DataFrame":
        """A row per finished epoch: `loss` on the training data, the metrics on the test data."""
        import pandas as pd

        return pd.DataFrame(self._epochs, columns=["epoch", "step", "loss", *self._score_names])

    @property
    def gradient_norms(self) -> "pd.DataFrame":
        """The L2 norm of each trained kernel's gradient, in the last batch of each epoch."""
        import pandas as pd

        epochs = pd.Index([row["epoch"] for row in self._epochs], name="epoch")
        return pd.DataFrame(self._norms, epochs).rename_axis(columns="kernel_index")

    def save_checkpoint(self, path: files.PathLike) -> None:
        """Write a checkpoint in onert-micro's format, for `om.train(..., resume=path)`."""
        training = self._job.require_training()
        files.write_atomically(path, serialize_checkpoint(self._checkpoint, training.program.model))
        for trap in self._job.target.device.checkpoint_traps(training, self._checkpoint):
            warn(trap, DeviceWarning, stacklevel=2)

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
        notes = ("warning: " + x for x in (*self._warnings, self._forgetting_warning()) if x)
        return joined(
            "\n", filter(None, (text, "; ".join(figures), *notes, class_order(self.classes)))
        )

    def _repr_html_(self) -> str:
        table = self.history.to_html(index=False, max_rows=10, float_format="{:.4f}".format)
        return captioned(repr(self), table)
