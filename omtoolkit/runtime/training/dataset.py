"""Samples with their targets, in the form that training takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.markup import shape_text
from omtoolkit.runtime.model import Array, Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """From `om.load_data`. It has an array per model input and output, and may have no targets."""

    inputs: tuple[Array, ...]  # (samples, *the input's shape)
    targets: tuple[Array, ...] = ()  # (samples, values), with labels one-hot.
    classes: tuple[str, ...] | None = None  # In the order of the model's outputs.
    columns: tuple[str, ...] | None = None  # The inputs' names, if they came from a table.
    target_columns: tuple[str, ...] | None = None  # Likewise, if there are several.

    def __len__(self) -> int:
        return len(self.inputs[0])

    def take(self, rows: slice | Array) -> "Dataset":
        return replace(
            self,
            inputs=tuple(array[rows] for array in self.inputs),
            targets=tuple(array[rows] for array in self.targets),
        )

    @cached_property
    def is_classification(self) -> bool:
        return bool(self.targets) and all(
            rows.shape[1] > 1 and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
            for rows in self.targets
        )

    def class_order(self) -> str:
        """Empty unless the labels were names."""
        names = ", ".join(f"{index} = {name}" for index, name in enumerate(self.classes or ()))
        return f"classes: {names}" if names else ""

    def __repr__(self) -> str:
        shapes = ", ".join(f"{array.dtype} {shape_text(array.shape[1:])}" for array in self.inputs)
        return "; ".join(filter(None, (f"{len(self):,} samples of {shapes}", self.class_order())))


def encode_targets(
    values: Array, count: int, output: Tensor, place: Callable[[int], str] = "row {}".format
) -> Array:
    """(count, values) in float32, from full targets or from one class number per sample."""
    size = output.size
    rows_fit = values.ndim <= 1 or len(values) == count or count == 1
    if rows_fit and values.size == count * size:
        return values.reshape(count, size).astype(np.float32, copy=False)
    if not rows_fit:
        raise ToolkitError(f"there are {count:,} samples but {len(values):,} targets")
    if values.size != count:
        raise ToolkitError(
            f"there are {count:,} samples but {values.size:,} target values; expected "
            f"{count:,} labels, or {size} values for each sample"
        )
    labels = values.reshape(-1)
    (bad,) = np.nonzero((labels < 0) | (labels >= size) | (labels != np.floor(labels)))
    if len(bad):
        raise ToolkitError(
            f"{place(int(bad[0]))} has the label {labels[bad[0]]:g}, but the model's {size} "
            f"classes are the whole numbers 0 to {size - 1}"
        )
    one_hot = np.zeros((count, size), np.float32)
    one_hot[np.arange(count), labels.astype(np.intp)] = 1
    return one_hot
