"""Losses, by the device's formulas. Arrays are (samples, values)."""

from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.heads import LOGISTIC, SOFTMAX, Head
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.softmax import softmax
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.training.metrics import DISTANCES, TINY, Formula

TINY_SPARSE = 1e-19


def _binary_gradient(y: Array, t: Array) -> Array:
    return (y - t) / np.maximum(y * (1 - y), TINY) / y.shape[1]


class Loss(NamedTuple):
    metric: str  # The one that gives its value.
    gradient: Formula
    link: str | None = None  # If it takes probabilities: the function that makes them of logits.
    # What it hands to the `backward_at_logits` of a model's own kernel for that function.
    logit_seed: Formula | None = None


LOSSES = {
    "mse": Loss("mse", lambda y, t: 2 * (y - t) / y.shape[1]),
    "cross_entropy": Loss("cross_entropy", lambda y, t: t / (-TINY - y), SOFTMAX, lambda _, t: -t),
    "sparse_cross_entropy": Loss(
        "cross_entropy", lambda y, t: t / (-TINY_SPARSE - y), SOFTMAX, lambda _, t: -t
    ),
    "mae": Loss("mae", lambda y, t: np.sign(y - t) / y.shape[1]),
    "binary_cross_entropy": Loss(
        "binary_cross_entropy", _binary_gradient, LOGISTIC, lambda y, t: (y - t) / y.shape[1]
    ),
}


def output_losses(program: Program, loss: str) -> tuple[str, ...]:
    """The loss of each output. Beside outputs that are probabilities, the others take mse."""
    heads = signature(program).heads
    is_mixed = LOSSES[loss].link and any(head.ending for head in heads)
    return tuple("mse" if is_mixed and not head.ending else loss for head in heads)


def taken_at_logits(program: Program, loss: str) -> frozenset[int]:
    """The last kernels whose gradients are taken together with the loss's.

    Apart, the two multiply to 0 once a probability has rounded to 0 or 1, so the most confident
    mistakes are never unlearned. onert-micro's cross-entropies keep them apart.
    """
    link = LOSSES[loss].link
    if link == SOFTMAX and not program.arithmetic.is_tflite_micro:
        return frozenset()
    fitting = (head for head in signature(program).heads if link and head.ending == link)
    return frozenset(head.last_kernel for head in fitting if head.last_kernel is not None)


class Objective:
    """A loss as it applies to one of a model's outputs."""

    def __init__(
        self, loss: str, from_logits: bool, head: Head, at_logits: Set[int] = frozenset()
    ) -> None:
        self.loss = LOSSES[loss]
        seed = self.loss.logit_seed if head.last_kernel in at_logits else None
        self._gradient = seed or self.loss.gradient
        self._link = self.loss.link if from_logits else None
        self._distance = DISTANCES[self.loss.metric]
        self.head = replace(head, ending=self._link or head.ending)  # Of `predictions`.

    def predictions(self, output: Array) -> Array:
        rows = output.reshape(len(output), -1)
        if self._link == SOFTMAX:
            return softmax(rows.reshape(-1, self.head.classes)).reshape(rows.shape)
        return (1 + np.tanh(rows / 2)) / 2 if self._link == LOGISTIC else rows

    def evaluate(self, output: Array, targets: Array) -> tuple[float, Array]:
        """The loss summed over the samples, and its gradient in the output's shape."""
        losses, gradient = self.by_sample(output, targets)
        return float(losses.sum()), gradient

    def by_sample(self, output: Array, targets: Array) -> tuple[Array, Array]:
        y = self.predictions(output)
        if self._link == SOFTMAX:
            cells = self.head.by_cell(targets)
            gradient = self.head.by_cell(y) * cells.sum(axis=2, keepdims=True) - cells
        elif self._link == LOGISTIC:
            gradient = (y - targets) / y.shape[1]
        else:
            gradient = self._gradient(y, targets)
        return self._distance(y, targets), gradient.reshape(output.shape)


def objectives(
    program: Program, loss: str, from_logits: bool, at_logits: Set[int] = frozenset()
) -> list[Objective]:
    """One for each output. The model's loss is their sum."""
    by_head = zip(output_losses(program, loss), signature(program).heads, strict=True)
    return [Objective(own, from_logits, head, at_logits) for own, head in by_head]
