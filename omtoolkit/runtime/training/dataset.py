"""Samples with their targets, in the form that training takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from omtoolkit.runtime.heads import SOFTMAX, Head
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted, shape_text
from omtoolkit.runtime.support.messages import action, argument
from omtoolkit.runtime.training.one_hot import OneHotRows, TargetRows, Targets, unexpanded

_MOST_LISTED_LABELS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """From `om.load_data`. It has an array per model input and output, and may have no targets."""

    inputs: tuple[Array, ...]  # (samples, *the input's shape)
    targets: tuple[Array, ...] = ()  # (samples, values), with labels one-hot.
    classes: tuple[str, ...] | None = None  # In the order of the model's outputs.
    columns: tuple[str, ...] | None = None  # The inputs' names, if they came from a table.
    target_columns: tuple[str, ...] | None = None  # Likewise, if there are several.
    users: Array | None = None  # Whose each sample is.

    def __len__(self) -> int:
        return len(self.inputs[0])

    def take(self, rows: slice | Array) -> "Dataset":
        return replace(
            self,
            inputs=tuple(array[rows] for array in self.inputs),
            users=None if self.users is None else self.users[rows],
            targets=Targets(
                OneHotRows(t.numbers[rows], t.head) if isinstance(t, OneHotRows) else t[rows]
                for t in self.target_rows
            ),
        )

    @property
    def target_rows(self) -> tuple[TargetRows, ...]:
        """`targets`, to be indexed by samples. Class numbers become rows only for those samples."""
        return unexpanded(self.targets)

    @property
    def typical_targets(self) -> tuple[Array, ...]:
        """Enough of `targets` to see their range and their sums: of one-hot targets, one row."""
        return tuple(t[:1] if isinstance(t, OneHotRows) else t for t in self.target_rows)

    @property
    def is_classification(self) -> bool:
        """Whether each sample has one class of several. Sigmoids and cells do not count."""
        return bool(self.targets) and all(
            rows.shape[1] > 1 and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
            for rows in self.typical_targets
        )

    def class_order(self) -> str:
        return class_order(self.classes)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{array.dtype} {shape_text(array.shape[1:])}" for array in self.inputs)
        size = f"{counted(len(self), 'sample')} of {shapes}"
        size += "" if self.users is None else f" from {counted(len(set(self.users)), 'user')}"
        return "; ".join(filter(None, (size, self.class_order())))


def class_order(classes: tuple[str, ...] | None) -> str:
    """A line for people to check the order by. Empty unless the labels were names."""
    names = ", ".join(f"{index} = {name}" for index, name in enumerate(classes or ()))
    return f"classes: {names}" if names else ""


def more_classes(count: int) -> str:
    """Advice to end an error with, for a label that the model has no output for."""
    call = action("with_classes", f"om.with_classes(model, {count})", count)
    return "; if there are new classes, " + call + " makes room for them"


def other_numbering(labels: Array, classes: int) -> str:
    """Advice to end an error with, if the labels look like class numbers that do not start at 0."""
    distinct = np.unique(labels)
    if distinct[0] >= 1 and distinct[-1] == classes and not (distinct % 1).any():
        distinct, reading = np.arange(1, classes + 1), "count from 1, subtract 1 from them or"
    elif len(distinct) == classes and not (distinct % 1).any():
        reading = "are the classes' own numbers,"
    else:
        return ""
    numbers = [str(int(number)) for number in distinct]
    listed = numbers if classes <= _MOST_LISTED_LABELS else [*numbers[:2], "...", numbers[-1]]
    return (
        f"; if the labels {reading} list them in the order of the outputs with "
        + argument("classes", "=")
        + f" ({', '.join(listed)})"
    )


def read_as(head: Head, label_count: int, sample_count: int) -> Head:
    """The head as these labels see it: with a label for each cell, or one for the whole output."""
    if head.ending == SOFTMAX or (head.classes > 1 and label_count == sample_count * head.cells):
        return head
    return replace(head, classes=max(head.size, 1))


def encode_targets(
    values: Array, count: int, head: Head, place: Callable[[int], str] = "row {}".format
) -> TargetRows:
    """(count, values) in float32, from full targets or a class number for each cell. It is new."""
    rows_fit = values.ndim <= 1 or len(values) == count or count == 1
    if rows_fit and values.size == count * head.size:
        return values.reshape(count, head.size).astype(np.float32)
    samples = "there is 1 sample" if count == 1 else f"there are {count:,} samples"
    if not rows_fit:
        raise ToolkitError(f"{samples} but {counted(len(values), 'target')}")
    head = read_as(head, values.size, count)
    if values.size != count * head.cells:
        each = f" (one for each of {head.cells} softmaxes)" if head.cells > 1 else ""
        width = values.shape[-1] if values.ndim == 2 and head.cells == 1 else 0
        advice = more_classes(width) if width > head.size else ""
        raise ToolkitError(
            f"{samples} but {counted(values.size, 'target value')}; "
            f"expected {counted(count * head.cells, 'label')}{each}, or "
            f"{counted(head.size, 'value')} for each sample" + advice
        )
    labels = values.reshape(-1)
    (bad,) = np.nonzero((labels < 0) | (labels >= head.classes) | (labels != np.floor(labels)))
    if len(bad):
        top = labels.max()
        is_extra = labels[bad[0]] >= head.classes and top == np.floor(top)
        advice = other_numbering(labels, head.classes)
        advice += more_classes(int(top) + 1) if is_extra else ""
        raise ToolkitError(
            f"{place(int(bad[0]) // head.cells)} has the label {labels[bad[0]]:g}, but the model's "
            f"{head.classes} classes are the whole numbers 0 to {head.classes - 1}" + advice
        )
    return OneHotRows(labels.astype(np.int32).reshape(count, head.cells), head)
