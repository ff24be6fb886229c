"""The bundled smartwatch tasks.

A watch has learned seven shoulder exercises on the right arm, and new people wear it.
The recordings are from Burns et al., arXiv 1802.01489; see `watch/DATA_LICENSE`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from omtoolkit.data import load_data
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.model_files import load
from omtoolkit.targets.hardware.boards import Board

WATCH_FOLDER = Path(__file__).parent / "watch"
MOTION_FOLDER = Path(__file__).parent / "motion"
WEARERS_FOLDER = Path(__file__).parent / "wearers"
MODERN_FOLDER = Path(__file__).parent / "modern"
WEARERS_BOARD = Board(ram_bytes=16_384)  # It keeps their study short.
_FEWER_CLASSES = 5


class Example(NamedTuple):
    model: Model
    train: tuple[Array, Array]
    test: tuple[Array, Array]


class ExampleWithOldData(NamedTuple):
    model: Model
    train: tuple[Array, Array]
    test: tuple[Array, Array]
    old: tuple[Array, Array]


class ExampleWithUsers(NamedTuple):
    model: Model
    train: tuple[Array, Array, Array]
    test: tuple[Array, Array, Array]
    old: tuple[Array, Array]


def watch() -> Example:
    """The float model, with 1,024 training and 512 test windows and their one-hot targets.

    Those are of three new people, who wear the watch on the left arm.
    """
    model = load(WATCH_FOLDER / "model.circle")

    def pair(split: str) -> tuple[Array, Array]:
        paths = (WATCH_FOLDER / f"{split}_{part}.bin" for part in ("input", "target"))
        data = load_data(model, *paths)
        return data.inputs[0][:, 0], data.targets[0]

    return Example(model, pair("train"), pair("test"))


def watch_int8() -> Model:
    """An int8 network for the same windows, with a depthwise conv, pools and a residual ADD."""
    return load(WATCH_FOLDER / "residual_int8.circle")


def motion(*, int8: bool = False) -> ExampleWithOldData:
    """A Keras Conv1D network just as the converter left it, with windows of 64 and their classes.

    `train` and `test` are of the left arm. `old` is of the right, like the data that it learned.
    """
    model = load(MOTION_FOLDER / f"har_{'int8' if int8 else 'f32'}.tflite")
    with np.load(MOTION_FOLDER / "motion.npz") as stored:
        parts = ExampleWithOldData._fields[1:]
        pairs = [(stored[f"x_{part}"].astype(np.float32), stored[f"y_{part}"]) for part in parts]
    return ExampleWithOldData(model, *pairs)


def wearers(*, int8: bool = False) -> ExampleWithUsers:
    """A Conv1D network and ten new users, who are the two arms of five people.

    `train` and `test` are `(x, y, users)`, with 10 and 12 windows of each class from each user.
    `old` is `(x, y)`, from the model's own training data.
    """
    model = load(WEARERS_FOLDER / f"wearers_{'int8' if int8 else 'f32'}.tflite")
    with np.load(WEARERS_FOLDER / "wearers.npz") as stored:
        train, test, old = (
            (stored[f"x_{part}"].astype(np.float32), stored[f"y_{part}"], stored[f"user_{part}"])
            for part in ("train", "test", "old")
        )
    return ExampleWithUsers(model, train, test, old[:2])


def wearers_fewer() -> ExampleWithUsers:
    """The same users, with an int8 model and an `old` that lack the last two of the 7 classes."""
    _, train, test, (x, y) = wearers()
    model, is_known = load(WEARERS_FOLDER / "wearers_fewer_int8.tflite"), y < _FEWER_CLASSES
    return ExampleWithUsers(model, train, test, (x[is_known], y[is_known]))


def transformer() -> Model:
    """One untrained block of a Keras transformer, for the windows and classes of `motion`."""
    return load(MODERN_FOLDER / "transformer_f32.tflite")


def gru() -> Model:
    """An untrained Keras GRU behind a convolution, for the windows and classes of `motion`."""
    return load(MODERN_FOLDER / "gru_f32.tflite")
