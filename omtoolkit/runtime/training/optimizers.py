"""The device's SGD and Adam, on one flat array of all trained weights."""

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.training.config import TrainConfig


class Optimizer:
    def __init__(self, config: TrainConfig, weights: Array) -> None:
        self.config, self.weights = config, weights
        self.step = 0
        moments = len(weights) if config.optimizer == "adam" else 0
        self.first_moments = np.zeros(moments, np.float32)
        self.second_moments = np.zeros(moments, np.float32)

    def update(self, gradient: Array, samples: int) -> None:
        """`gradient` is summed over the batch. SGD takes its mean, and Adam the sum as it is."""
        config = self.config
        self.step += 1
        if config.optimizer == "sgd":
            self.weights -= np.float32(config.learning_rate / samples) * gradient
            return
        beta_1, beta_2 = np.float32(config.beta_1), np.float32(config.beta_2)
        first, second = self.first_moments, self.second_moments
        first *= beta_1
        first += (1 - beta_1) * gradient
        second *= beta_2
        second += (1 - beta_2) * gradient * gradient
        rate = config.learning_rate / (1 - beta_1**self.step)
        self.weights -= rate * first / np.sqrt(second / (1 - beta_2**self.step) + config.epsilon)
