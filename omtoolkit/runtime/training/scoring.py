"""Scoring a set of weights on a set of data."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from omtoolkit.runtime.heads import LOGISTIC, SOFTMAX
from omtoolkit.runtime.host.loop import execute, separate_frame
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.schedule import scheduler
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.losses import LOSSES, objectives
from omtoolkit.runtime.training.metrics import ACCURACIES, DISTANCES, METRICS, Classifier

Weights = Mapping[int, Array]  # By tensor index, in place of the model's own.


class Scorer:
    """Scores on `cached`'s data. `like` is the training data, which says what the targets are."""

    def __init__(self, cached: CachedData, config: TrainConfig, like: Dataset) -> None:
        self._cached, self._config = cached, config
        self._objectives = objectives(cached.program, config.loss, config.from_logits)
        self.classifiers = [
            Classifier(objective.head, targets)
            for objective, *targets in zip(
                self._objectives, like.typical_targets, cached.data.typical_targets, strict=True
            )
        ]
        # The positions of the outputs whose targets are classes.
        self._of_classes = [
            position
            for position, objective in enumerate(self._objectives)
            if objective.loss.link == SOFTMAX or self.classifiers[position].applies
        ]

    @property
    def has_classes(self) -> bool:
        return bool(self._of_classes)

    @property
    def main_position(self) -> int:
        """Of the output that the confusion matrix is about."""
        main = signature(self._cached.program).main_position
        return main if main in self._of_classes else next(iter(self._of_classes), main)

    def _outputs_for(self, metric: str) -> list[int]:
        """The positions of those that it is about. A regression has no part in an accuracy."""
        everything = [*range(len(self.classifiers))]
        if metric == LOSSES[self._config.loss].metric:
            return [n for n in everything if self._objectives[n].loss.metric == metric]
        return everything if metric in ("mse", "mae") else self._of_classes or everything

    @property
    def _class_readings(self) -> list[Classifier]:
        return [self.classifiers[position] for position in self._outputs_for("accuracy")]

    @property
    def usual_metrics(self) -> list[str]:
        """Those that a table shows unasked, with the loss's own first."""
        names = [LOSSES[self._config.loss].metric]
        if self.has_classes:
            endings = {item.head.ending for item in self._class_readings}
            names += ["accuracy", *["cross_entropy"] * (endings == {SOFTMAX})]
            names += ["binary_cross_entropy"] * (endings == {LOGISTIC})
        names += [
            "mse",
            "mae",
            *["sparse_accuracy"] * (self._config.loss == "sparse_cross_entropy"),
        ]
        return list(dict.fromkeys(names))

    @property
    def possible_metrics(self) -> list[str]:
        """All that mean something for these outputs and targets."""
        endings = {item.head.ending for item in self._class_readings}
        competes = self.has_classes and not any(item.is_yes_or_no for item in self._class_readings)
        applies = {
            # On separate sigmoids it would reward answering 1 for everything.
            "cross_entropy": endings == {SOFTMAX} or (competes and LOGISTIC not in endings),
            **dict.fromkeys(ACCURACIES, self.has_classes or None not in endings),
        }
        return [name for name in METRICS if applies.get(name, True)]

    def _predictions(self, weights: Weights, first: int) -> Iterator[list[tuple[Array, Array]]]:
        """For each chunk of samples, every output's predictions and targets."""
        cached, program = self._cached, self._cached.program
        cut, values = cached.before(first), {index: array[None] for index, array in weights.items()}
        for chunk in cached.chunks(len(cached.data)):
            frame = separate_frame(program, values | cut.rows(chunk))
            execute(program, scheduler(program).inference.steps[cut.start :], frame)
            outputs = zip(
                self._objectives, program.graph.outputs, cached.data.target_rows, strict=True
            )
            yield [(item.predictions(frame.values[i]), t[chunk]) for item, i, t in outputs]

    def scores(self, metrics: Sequence[str], weights: Weights, first: int) -> dict[str, float]:
        """Each metric's mean, also over its outputs. `weights` start at kernel `first`."""
        rows = zip(metrics, self._by_output(metrics, weights, first), strict=True)
        with np.errstate(all="ignore"):
            return {name: float(row[self._outputs_for(name)].mean()) for name, row in rows}

    def loss(self, weights: Weights, first: int) -> float:
        """The mean over the samples of the sum over the outputs."""
        metrics = [objective.loss.metric for objective in self._objectives]
        return sum(self._by_output(metrics, weights, first).diagonal().tolist(), 0.0)

    def _by_output(self, metrics: Sequence[str], weights: Weights, first: int) -> Array:
        """Means, of shape (metrics, outputs)."""
        sums, counts = np.zeros((2, len(metrics), len(self.classifiers)))
        with np.errstate(all="ignore"):
            for outputs in self._predictions(weights, first):
                for column, (y, t) in enumerate(outputs):
                    for row, name in enumerate(metrics):
                        if name in DISTANCES:
                            values = DISTANCES[name](y, t)
                        else:
                            values = np.equal(*self.classifiers[column].decisions(y, t))
                        sums[row, column] += values.sum(dtype=float)
                        counts[row, column] += len(values)
            return np.asarray(sums / counts)

    def confusion(self, weights: Weights, first: int) -> Array:
        """Counts of the main output's true classes (rows) against its predicted ones."""
        if not self.has_classes:
            raise ToolkitError("a confusion matrix needs targets that are classes")
        position = self.main_position
        classifier = self.classifiers[position]
        counts = np.zeros((classifier.count,) * 2, int)
        for outputs in self._predictions(weights, first):
            np.add.at(counts, classifier.decisions(*outputs[position]), 1)
        return counts
