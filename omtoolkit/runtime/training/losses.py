"""Losses and metrics, by the device's formulas. Arrays are (samples, values)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.softmax import softmax

Formula = Callable[[Array, Array], Array]  # Of predictions y and targets t.

_TINY = 1e-31
_TINY_SPARSE = 1e-19
_TINY_BINARY = 1e-7  # Anything smaller vanishes beside 1 in float32.


def _binary_cross_entropy(y: Array, t: Array) -> Array:
    y = np.clip(y, _TINY_BINARY, 1 - _TINY_BINARY)
    return -(t * np.log(y) + (1 - t) * np.log(1 - y)).mean(axis=1)


def _binary_gradient(y: Array, t: Array) -> Array:
    return (y - t) / np.maximum(y * (1 - y), _TINY) / y.shape[1]


def _accuracy(y: Array, t: Array) -> Array:
    return y.argmax(axis=1) == t.argmax(axis=1)


# A value for each sample. Labels are one-hot by now, so the two accuracies are one formula.
METRICS: dict[str, Formula] = {
    "cross_entropy": lambda y, t: -np.vecdot(t, np.log(y + _TINY)),
    "accuracy": _accuracy,
    "sparse_accuracy": _accuracy,
    "mse": lambda y, t: np.square(y - t).mean(axis=1),
    "mae": lambda y, t: np.abs(y - t).mean(axis=1),
    "binary_cross_entropy": _binary_cross_entropy,
}


def higher_is_better(metric: str) -> bool:
    return METRICS[metric] is _accuracy


class Link(NamedTuple):
    """From logits to probabilities, and the loss's gradient with respect to the logits."""

    probabilities: Callable[[Array], Array]
    gradient: Formula


_SOFTMAX = Link(softmax, lambda p, t: p * t.sum(axis=1, keepdims=True) - t)
_LOGISTIC = Link(lambda z: (1 + np.tanh(z / 2)) / 2, lambda p, t: (p - t) / p.shape[1])


class Loss(NamedTuple):
    metric: str  # The one that gives its value.
    gradient: Formula
    on_device: bool
    link: Link | None = None  # Set if it takes probabilities.


LOSSES = {
    "mse": Loss("mse", lambda y, t: 2 * (y - t) / y.shape[1], True),
    "cross_entropy": Loss("cross_entropy", lambda y, t: t / (-_TINY - y), True, _SOFTMAX),
    "sparse_cross_entropy": Loss(
        "cross_entropy", lambda y, t: t / (-_TINY_SPARSE - y), True, _SOFTMAX
    ),
    "mae": Loss("mae", lambda y, t: np.sign(y - t) / y.shape[1], False),
    "binary_cross_entropy": Loss("binary_cross_entropy", _binary_gradient, False, _LOGISTIC),
}


class Objective:
    """A loss as it applies to a model's output."""

    def __init__(self, loss: str, from_logits: bool) -> None:
        self._loss = LOSSES[loss]
        self._link = self._loss.link if from_logits else None
        self._metric = METRICS[self._loss.metric]

    def predictions(self, output: Array) -> Array:
        rows = output.reshape(len(output), -1)
        return self._link.probabilities(rows) if self._link else rows

    def evaluate(self, output: Array, targets: Array) -> tuple[float, Array]:
        """The loss summed over the samples, and its gradient in the output's shape."""
        y = self.predictions(output)
        gradient = (self._link or self._loss).gradient(y, targets)
        return float(self._metric(y, targets).sum()), gradient.reshape(output.shape)
