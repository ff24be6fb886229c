"""The bundled smartwatch tasks.

A watch has learned seven shoulder exercises on the right arm; three new people wear it on the
left. The recordings are from Burns et al., arXiv 1802.01489; see `watch/DATA_LICENSE`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from omtoolkit.data import load_data
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.model_files import load

WATCH_FOLDER = Path(__file__).parent / "watch"
MOTION_FOLDER = Path(__file__).parent / "motion"


class Example(NamedTuple):
    model: Model
    train: tuple[Array, Array]
    test: tuple[Array, Array]


class ExampleWithOldData(NamedTuple):
    model: Model
    train: tuple[Array, Array]
    test: tuple[Array, Array]
    old: tuple[Array, Array]


def watch() -> Example:
    """The float model, with 1,024 training and 512 test windows and their one-hot targets."""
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
