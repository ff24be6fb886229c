"""Scores of predictions y against targets t. Arrays are (samples, values)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from omtoolkit.runtime.heads import SOFTMAX, Head
from omtoolkit.runtime.model import Array

Formula = Callable[[Array, Array], Array]

TINY = 1e-31
TINY_BINARY = 1e-7  # Anything smaller vanishes beside 1 in float32.
_SUM_TOLERANCE = 1e-3


def _binary_cross_entropy(y: Array, t: Array) -> Array:
    y = np.clip(y, TINY_BINARY, 1 - TINY_BINARY)
    return -(t * np.log(y) + (1 - t) * np.log(1 - y)).mean(axis=1)


# The device's formulas, with a value for each sample.
DISTANCES: dict[str, Formula] = {
    "cross_entropy": lambda y, t: -np.vecdot(t, np.log(y + TINY)),
    "mse": lambda y, t: np.square(y - t).mean(axis=1),
    "mae": lambda y, t: np.abs(y - t).mean(axis=1),
    "binary_cross_entropy": _binary_cross_entropy,
}
ACCURACIES = ("accuracy", "sparse_accuracy")  # Labels are one-hot by now, so these are equal.
METRICS = ("cross_entropy", *ACCURACIES, "mse", "mae", "binary_cross_entropy")
HAIR = 1e-12  # Added to a bound on scores, so that 0.83 counts as within 0.02 of 0.85.


def higher_is_better(metric: str) -> bool:
    return metric in ACCURACIES


def score_text(metric: str, value: float) -> str:
    return f"{value:.1%}" if higher_is_better(metric) else f"{value:.4f}"


def scores_text(scores: dict[str, float]) -> str:
    shown = list(scores.items())[:2]
    return ", ".join(f"{metric} {score_text(metric, value)}" for metric, value in shown)


class Classifier:
    """How an output and its targets are read as classes.

    Either each cell's highest value wins or, where `is_yes_or_no`, each value above 0.5 says yes.
    `head.ending` is what makes the predictions probabilities, in the model or in the loss.
    """

    def __init__(self, head: Head, targets: Sequence[Array]) -> None:
        readings = [head] if head.ending == SOFTMAX else [head, replace(head, classes=head.size)]
        # Under a softmax a cell may go without a label, as a padded time step does.
        sums = (0, 1) if head.ending == SOFTMAX else (1,)
        fitting = [item for item in readings if all(_sums_to(sums, item, t) for t in targets)]
        self.head = fitting[0] if fitting else head
        self.is_yes_or_no = not fitting and head.ending != SOFTMAX
        # Whether the targets are classes, so that an accuracy means something.
        self.applies = bool(fitting) or (
            self.is_yes_or_no and all(((t == 0) | (t == 1)).all() for t in targets)
        )

    @property
    def count(self) -> int:
        return 2 if self.is_yes_or_no else self.head.classes

    def decisions(self, y: Array, t: Array) -> tuple[Array, Array]:
        """The true and the predicted class of everything that has a label."""
        if self.is_yes_or_no:
            return (t > 0.5).ravel().astype(np.intp), (y > 0.5).ravel().astype(np.intp)
        true, predicted = self.head.by_cell(t), self.head.by_cell(y)
        is_labelled = true.any(axis=2)
        return true.argmax(axis=2)[is_labelled], predicted.argmax(axis=2)[is_labelled]


def _sums_to(sums: tuple[int, ...], head: Head, targets: Array) -> bool:
    if head.classes < 2 or targets.min() < 0:
        return False
    totals = head.by_cell(targets).sum(axis=2, keepdims=True)
    return bool((np.abs(totals - sums).min(axis=2) <= _SUM_TOLERANCE).all())
