"""The device's SGD and Adam, on one flat array of all trained weights."""

from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.jit import compiled
from omtoolkit.runtime.training.config import TrainConfig


class Optimizer:
    """`folded` has each span of weights that `folded_ranges` names, with its range."""

    def __init__(
        self, config: TrainConfig, weights: Array, folded: Sequence[tuple[slice, float]] = ()
    ) -> None:
        self.config, self.weights, self._folded = config, weights, folded
        self.step = 0
        # Rounded to float32 first, as on the device: there 1 - 0.999 is not 0.001.
        self._betas = np.array([config.beta_1, config.beta_2], np.float32).tolist()
        moments = len(weights) if config.optimizer == "adam" else 0
        self.first_moments = np.zeros(moments, np.float32)
        self.second_moments = np.zeros(moments, np.float32)

    def update_if_safe(self, gradient: Array, samples: int, rate: float) -> None:
        """Update the weights unless one could become NaN or infinite, as generated C does."""
        config, largest = self.config, float(np.finfo(np.float32).max)
        with np.errstate(all="ignore"):
            norm = float(np.linalg.norm(self._unfolded(gradient)))
        if config.optimizer == "sgd":
            is_safe = norm * rate / samples < largest**0.5
        else:
            corrected = rate / (1 - self._betas[0] ** (self.step + 1))
            is_safe = norm * corrected / config.epsilon**0.5 * 1e8 < largest
        if is_safe:
            self.update(gradient, samples, rate)

    def _unfolded(self, gradient: Array) -> Array:
        gradient = gradient.copy() if self._folded else gradient
        for span, extent in self._folded:
            gradient[span] /= extent
        return gradient

    def update(self, gradient: Array, samples: int, rate: float | None = None) -> None:
        """`gradient` is summed over the batch. SGD takes its mean, and Adam the sum as it is."""
        for span, extent in self._folded:
            self.weights[span] *= extent
        rate = self.config.learning_rate if rate is None else rate
        self._apply(self._unfolded(gradient), samples, rate)
        for span, extent in self._folded:
            self.weights[span] /= extent

    def _apply(self, gradient: Array, samples: int, rate: float) -> None:
        config = self.config
        self.step += 1
        if config.optimizer == "sgd":
            self.weights -= np.float32(rate / samples) * gradient
            return
        beta_1, beta_2 = self._betas
        _adam(
            gradient,
            beta_1,
            beta_2,
            rate / (1 - beta_1**self.step),
            1 / (1 - beta_2**self.step),
            config.epsilon,
            self.first_moments,
            self.second_moments,
            self.weights,
        )


@compiled(outputs=3)
def _adam(
    gradient: Array,
    beta_1: float,
    beta_2: float,
    rate: float,
    correction: float,
    epsilon: float,
    out_first: Array,
    out_second: Array,
    out_weights: Array,
) -> None:
    keep_1, take_1 = np.float32(beta_1), np.float32(1 - beta_1)
    keep_2, take_2 = np.float32(beta_2), np.float32(1 - beta_2)
    step, scale, floor = np.float32(rate), np.float32(correction), np.float32(epsilon)
    for i in range(len(gradient)):
        first = keep_1 * out_first[i] + take_1 * gradient[i]
        second = keep_2 * out_second[i] + take_2 * gradient[i] * gradient[i]
        out_first[i], out_second[i] = first, second
        out_weights[i] -= step * first / np.sqrt(second * scale + floor)
