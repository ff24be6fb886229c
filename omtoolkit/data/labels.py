"""Targets, from class numbers, class names or full rows."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from omtoolkit.data.block import MISSING, Block, some
from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.samples import as_numbers
from omtoolkit.runtime.training.dataset import encode_targets

Classes = tuple[str, ...]


def class_names(labels: Iterable[object]) -> Classes:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise ToolkitError(f"classes must be a list of names, not {labels!r}")
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in labels)
    return tuple(unicodedata.normalize("NFC", str(text)).strip() for text in texts)


def read_targets(
    block: Block, count: int, output: Tensor, order: Classes | None, *, may_sort: bool
) -> tuple[Array, Classes | None]:
    """The targets and the class order. Without an `order`, names are sorted if `may_sort`."""
    values = block.values
    if values.dtype.kind in "OSU":
        values = _numbers_or_names(block)
    if values.dtype.kind == "U":
        if order is None and not may_sort:
            raise ToolkitError("these labels are names, but the training labels are not")
        order = order or tuple(sorted(set(values.tolist())))
        values = _positions(block, values.tolist(), list(_checked(order, output)))
    else:
        block.require_finite(as_numbers(values), count)
        numbers = _as_numbers(_checked(order, output)) if order else None
        if numbers is not None and values.size == count:  # Such as classes 1 to 7.
            values = _positions(block, values.ravel().tolist(), numbers.tolist())
    return encode_targets(values, count, output, block.place), order


def _as_numbers(names: Classes) -> Array | None:
    with suppress(ValueError):
        return np.array(names, float)
    return None


def _numbers_or_names(block: Block) -> Array:
    labels = block.values.ravel().tolist()
    names = class_names("" if label is None else label for label in labels)
    for position, name in enumerate(names):
        if name.lower() in MISSING:
            row = position * len(np.atleast_1d(block.values)) // len(names)
            raise ToolkitError(f"{block.place(row)}: the label is missing")
    numbers = _as_numbers(names)
    return np.array(names) if numbers is None else numbers.reshape(block.values.shape)


def _checked(order: Classes, output: Tensor) -> Classes:
    count = max(output.size, 2)  # A single output is the probability of the second class.
    if len(set(order)) != count or len(order) != count:
        raise ToolkitError(
            f"the model has {count} classes, but the labels are {some(order)}; list all classes "
            "in the order of the model's outputs with classes="
        )
    return order


def _positions(block: Block, labels: list[object], order: list[object]) -> Array:
    positions = {label: position for position, label in enumerate(order)}
    for row, label in enumerate(labels):
        if label not in positions:
            known = some([str(item) for item in order])
            raise ToolkitError(f"{block.place(row)}: the label {label!r} is none of {known}")
    return np.array([positions[label] for label in labels])
