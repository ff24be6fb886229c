"""Keras models that were converted with the batch size left open, and what Keras computes."""

from typing import NamedTuple

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.model import Model
from omtoolkit.targets import GENERATED_C
from tests.support import RECORDINGS

FOLDER = RECORDINGS / "open_batch"
NAMES = ["stacked_lstm", "two_way_gru", "masked_gru", "attention", "upsampling"]
LABELS = np.arange(8) % 3
ONE_STEP = om.TrainConfig(optimizer="sgd", learning_rate=0.5, batch_size=8, epochs=1)


class Recorded(NamedTuple):
    model: Model
    x: np.ndarray
    y: np.ndarray
    y_after_step: np.ndarray


def recorded(name):
    with np.load(FOLDER / "keras.npz") as arrays:
        values = [arrays[f"{name}/{field}"] for field in Recorded._fields[1:]]
    return Recorded(om.load(FOLDER / f"{name}.tflite"), *values)


def all_weights(model):
    program = GENERATED_C.job(model).trained_form
    return om.TrainPlan(dict.fromkeys((*program.trainable, *program.scalings), "all"))
