"""Seven Keras models as the converter leaves them, with their data."""

from pathlib import Path

import numpy as np

import omtoolkit as om
from tests.support import RECORDINGS, corpus

_DATA = {"cnn": "digits28", "mbnet": "digits28", "ae": "digits8", "binary": "tumours"}
NAMES = [
    f"{network}_{form}"
    for network in ("har", "lstm", "gru", *_DATA)
    for form in ("f32", "f16", "dyn", "int8")
    if (network, form) not in (("lstm", "int8"), ("gru", "int8"))
]


def _path(file_name):
    own = (folder / file_name for folder in (om.examples.MOTION_FOLDER, RECORDINGS / "converted"))
    return next(filter(Path.exists, own), None) or corpus(f"converted/{file_name}")


def model_path(name):
    return _path(f"{name}.tflite")


def converted(name):
    return om.load(model_path(name))


def samples(name, split, count=None):
    """(x, y) of "train", "test" or "old"."""
    stored = np.load(_path(f"{_DATA.get(name.split('_')[0], 'motion')}.npz"))
    x, y = stored[f"x_{split}"][:count].astype("f"), stored[f"y_{split}"][:count]
    return x, y.astype("f") if y.dtype.kind == "f" else y


def layer_indexes(model):
    """The kernels that a plan for generated C can list."""
    return om.tables.kernels(om.dequantize(model)).query("trainable")["kernel_index"].tolist()


def as_input(model, x):
    return om.load_data(model, x, quantize="floats").inputs[0]
