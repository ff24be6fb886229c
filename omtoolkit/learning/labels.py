"""A learner's classes, and users' labels as their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.data import load_labelled
from omtoolkit.data.labels import MOST_CLASSES
from omtoolkit.data.sources import is_frame
from omtoolkit.learning.features import inputs_of
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.support.markup import counted

Names = tuple[str, ...] | None


def classes_of(classes: Any, own: int, keep_classes: bool) -> tuple[int, Names]:
    """Their number and any names. `own` is the model's number."""
    names = None
    if np.ndim(classes) == 1:
        names, classes = tuple(map(str, classes)), len(classes)
        if len(set(names)) < classes:
            raise ToolkitError("classes has a name twice")
    count = require_int("classes", own if classes is None else classes, 2, MOST_CLASSES)
    if keep_classes and count < own:
        raise ToolkitError(
            f"the model has {own} classes, and classes gives only {count}; list the model's own "
            "first, or pass keep_classes=False for a new task"
        )
    return count, names


def class_numbers(y: Any, samples: int, classes: int, names: Names = None) -> Array:
    """From numbers, names or one-hot rows."""
    given = np.asarray(y)
    if given.dtype.kind in "biuf" and given.shape in (
        (samples, given.size // samples),
        (given.size,),
    ):
        rows = given.reshape(samples, -1) if given.size % samples == 0 else given[:, None]
        if rows.shape[1] > 1 and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            given = rows.argmax(axis=1)
            # `pd.get_dummies` sorts its columns, and has none for a class that does not occur.
            if (
                is_frame(y)
                and np.ndim(y) == 2
                and {*y.columns} <= {*range(classes), *(names or ())}
            ):
                given = np.array(y.columns.tolist(), object)[given]
    if given.size != samples:
        raise ToolkitError(
            f"expected a class for each of {counted(samples, 'sample')}, as a number, a name or a "
            f"one-hot row, but got {counted(given.size, 'value')}"
        )
    labels = given.ravel()
    if labels.dtype.kind not in "biuf":
        numbers = {name: number for number, name in enumerate(names or ())}
        labels = np.array(
            [numbers.get(x, -1) if isinstance(x, str) else x for x in labels.tolist()]
        )
    (bad,) = np.nonzero(~np.isin(labels, range(classes)))
    if len(bad):
        choices = f"the numbers 0 to {classes - 1}" + (f", or {', '.join(names)}" if names else "")
        raise ToolkitError(
            f"sample {bad[0]} has the label {given.ravel().tolist()[bad[0]]!r}, but the classes "
            f"are {choices}; classes= gives a learner more, or names them"
        )
    return labels.astype(np.intp)


def main_labels(model: Model, y: Any) -> Any:
    """A learner needs only the main output's targets, but may be given a tuple for all outputs."""
    if not (isinstance(y, tuple) and len(y) in (1, len(model.outputs)) and np.ndim(y[0])):
        return y
    return y[signature(compile_model(model)).main_position if y[1:] else 0]


def labelled(model: Model, data: Any, classes: int, names: Names) -> tuple[Sequence[Array], Array]:
    """Inputs and class numbers, from `(x, y)`, `(x, y, users)`, a file or a loaded data set."""
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        inputs = inputs_of(model, data[0])
        return inputs, class_numbers(main_labels(model, data[1]), len(inputs[0]), classes, names)
    data = load_labelled(model, data, for_learner=True)
    numbers = class_numbers(main_labels(model, data.targets), len(data), MOST_CLASSES)
    given = np.array(data.classes)[numbers] if names and data.classes else numbers
    return data.inputs, class_numbers(given, len(data), classes, names)
