"""Targets, from class numbers, class names or full rows."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from omtoolkit.data.block import Block, folded, plain_text, some
from omtoolkit.runtime.heads import Head
from omtoolkit.runtime.host.samples import as_numbers
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError, concerning, warn_caller
from omtoolkit.runtime.support.messages import argument
from omtoolkit.runtime.training.dataset import class_order, encode_targets, more_classes, read_as
from omtoolkit.runtime.training.one_hot import TargetRows

Classes = tuple[str, ...]

MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>")  # Unless `classes` lists it.
MOST_CLASSES = 1000  # Of a learner.
TRUTHS = {"false": 0.0, "true": 1.0}
_PREFIX = re.compile(r"[^_]*_")  # What pandas.get_dummies puts before a class.
_CLASSES = argument("classes", "=")
GUESSED_ORDER = "the order of the classes is a guess, made by sorting their names"
_GIVE_ORDER = (
    "If the model's outputs are in another order, training and scores are wrong; give the order "
    "with " + _CLASSES
)


def warn_of_guessed_order(origin: str, order: Classes | None) -> None:
    warn_caller(f"{origin}: {GUESSED_ORDER} ({class_order(order)}). " + _GIVE_ORDER)


def class_names(classes: Any) -> Classes:
    """From a list in the order of the outputs, or a dict between names and output positions."""
    if isinstance(classes, str | Set) or not isinstance(classes, Iterable):
        raise ToolkitError(f"classes must be a list of names in order, not {classes!r}")
    if not isinstance(classes, Mapping):
        return tuple(map(plain_text, classes))
    readings = {
        tuple(plain_text(names[position]) for position in range(len(classes)))
        for names in (classes, {value: key for key, value in classes.items()})
        if all(isinstance(key, Integral) and not isinstance(key, bool) for key in names)
        and sorted(names) == list(range(len(classes)))
    }
    if len(readings) != 1:
        raise ToolkitError(
            _CLASSES + f"{classes!r} does not give one name for each output from 0 to "
            f"{len(classes) - 1}; list the names in the order of the outputs"
        )
    return readings.pop()


def class_columns(columns: Sequence[str], classes: Classes) -> list[int | None]:
    """The column that is named for each class, as "walk" or "label_walk" is for "walk"."""
    names = folded(columns)
    places = {_key(_PREFIX.sub("", name, count=1)): place for place, name in enumerate(names)}
    places |= {_key(name): place for place, name in enumerate(names)}
    return [places.get(_key(name)) for name in folded(classes)]


def read_all_targets(
    blocks: Sequence[Block],
    count: int,
    heads: Sequence[Head],
    main: int,
    order: Classes | None,
    other_labels: Classes | None,
) -> tuple[list[TargetRows], Classes | None]:
    """The class order is that of the `main` output. Others of the same kind share it."""
    found = {}
    for position in sorted(range(len(blocks)), key=lambda position: position != main):
        block, head = blocks[position], heads[position]
        is_alike = (head.classes, head.ending) == (heads[main].classes, heads[main].ending)
        with concerning(block.origin):
            if is_alike:
                found[position], order = read_targets(block, count, head, order, other_labels)
            else:
                found[position], _ = read_targets(block, count, head, None, None)
    return [found[position] for position in range(len(blocks))], order


def read_targets(
    block: Block, count: int, head: Head, order: Classes | None, other_labels: Classes | None
) -> tuple[TargetRows, Classes | None]:
    """The targets and the class order.

    Without an `order` names are sorted, unless other data has set the order: then `other_labels`
    holds the headers of its targets, if any.
    """
    block = _in_class_order(block, head, order)
    values = block.values
    is_one_label_each = values.size < count * head.size or head.size == 1
    cell = read_as(head, values.size, count)
    if values.dtype.kind in "OSU":
        names, codes = _distinct(block, order or ())
        numbers = [_number(name) for name in names]
        if None in numbers:
            is_guessed = not order and other_labels is None
            order = order or _sorted(names, other_labels)
            positions = _positions(block, names, codes, _checked(order, cell))
            targets = encode_targets(positions, count, head, block.place)
            if is_guessed:
                warn_of_guessed_order(block.origin, order)
            return targets, order
        values = np.array(numbers)[codes].reshape(values.shape)
    block.require_finite(as_numbers(values), count)
    if order:
        _checked(order, cell if is_one_label_each or len(order) != head.classes else head)
    if order and is_one_label_each:
        distinct, codes = np.unique(values.ravel().astype(float), return_inverse=True)
        named = [_number(name) is not None for name in order]
        is_written = block.columns or block.values.dtype.kind in "OSU"
        # Such as classes 1 to 7, or 1, 2 and "other". Otherwise a number is a position.
        if all(named) or (any(named) and is_written):
            values = _positions(block, [f"{number:.17g}" for number in distinct], codes, order)
    return encode_targets(values, count, head, block.place), order


def head_for_learner(block: Block, count: int, head: Head, order: Classes | None) -> Head:
    """A learner may have other classes than its model, so the labels say how many there are."""
    values, own = block.values, max(head.size, 2)
    labels = set(map(plain_text, set(values.ravel().tolist())))
    numbers = [_number(label) for label in labels]
    if order:
        classes = len(order)
    elif values.size != count:
        classes = values.shape[1] if values.ndim == 2 and set(numbers) == {0, 1} else own
    elif None in numbers:
        classes = len(labels)
        _require_unlike(block, labels)
    else:
        largest = max(filter(None, numbers), default=0)
        is_classifier = head.ending or head.size > 1
        classes = int(largest) + 1 if is_classifier and own <= largest < MOST_CLASSES else own
    is_own = classes == own and (head.cells == 1 or values.size != count)
    return head if is_own or classes < 2 else Head(classes, classes)


def _require_unlike(block: Block, labels: Set[str]) -> None:
    """A learner takes any number of classes, so a slip in typing would become one."""
    seen: dict[str, str] = {}
    for label in sorted(labels):
        first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            raise ToolkitError(
                f"{block.origin}: the labels {some([first, label])} look like one class; write "
                "them alike, or list both with " + _CLASSES
            )


def _in_class_order(block: Block, head: Head, order: Classes | None) -> Block:
    """A column per class follows its header, if the headers name the classes."""
    if not block.columns or len(block.columns) != head.size or head.size == 1:
        return block
    classes = order or tuple(map(str, range(head.size)))
    places = [place for place in class_columns(block.columns, classes) if place is not None]
    if len(set(places)) == head.size:
        columns = tuple(block.columns[place] for place in places)
        return replace(block, values=block.values[:, places], columns=columns)
    is_counted = block.columns == tuple(map(str, range(head.size)))  # The file has no header.
    if order and len(order) == head.size and not is_counted and places:
        raise ToolkitError(f"the columns {some(block.columns)} are not the classes {some(order)}")
    return block


def _number(name: str) -> float | None:
    try:
        number = float(TRUTHS.get(name.casefold(), name))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in name else None


def _key(name: str) -> object:
    """A value to compare labels by, so that 1, 1.0 and True are one label."""
    number = _number(name)
    return name if number is None else number


def _distinct(block: Block, allowed: Classes) -> tuple[list[str], Array]:
    """The different labels, and for each label its place among them."""
    labels = block.values.ravel().tolist()
    seen = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    codes = np.fromiter(map(seen.__getitem__, labels), np.intp, len(labels))
    names = ["" if label is None else plain_text(label) for label in seen]
    for code, name in enumerate(names):
        if name.lower() in MISSING and name not in allowed:
            row = int(np.argmax(codes == code)) * len(np.atleast_1d(block.values)) // len(codes)
            advice = f"; if {name!r} is a class, list it in " + _CLASSES if name else ""
            column = f", column {some(block.columns)}" if block.columns else ""
            raise ToolkitError(f"{block.place(row)}{column}: the label is missing" + advice)
    return names, codes


def _sorted(names: list[str], other_labels: Classes | None) -> Classes:
    if other_labels is None:
        return tuple(sorted(set(names)))
    places = class_columns(other_labels, tuple(names))
    if None in places:
        raise ToolkitError("these labels are names, but the training labels are not")
    named = dict(zip(places, names, strict=True))
    return tuple(named.get(place, header) for place, header in enumerate(other_labels))


def _checked(order: Classes, head: Head) -> Classes:
    count = max(head.classes, 2)  # A single output is the probability of the second class.
    if len(set(map(_key, order))) != count or len(order) != count:
        raise ToolkitError(
            f"the model has {count} classes, but the labels are {some(order)}; list all classes "
            "in the order of the model's outputs with "
            + _CLASSES
            + (more_classes(len(order)) if len(set(order)) > count else "")
        )
    return order


def _positions(block: Block, names: list[str], codes: Array, order: Classes) -> Array:
    positions = {_key(name): position for position, name in enumerate(order)}
    found = np.array([positions.get(_key(name), -1) for name in names])[codes]
    for first in np.flatnonzero(found < 0)[:1]:
        row = int(first) * len(np.atleast_1d(block.values)) // len(codes)
        label = some([names[codes[first]]])
        advice = more_classes(len(positions.keys() | map(_key, names)))
        raise ToolkitError(
            f"{block.place(row)}: the label {label} is none of {some(order)}" + advice
        )
    return found
