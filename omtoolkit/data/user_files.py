"""Data that says whose each sample is, which may come as one file for each user."""

import glob
import os
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from omtoolkit.data import sources
from omtoolkit.data.assembly import load_data, load_or_invent
from omtoolkit.data.block import some
from omtoolkit.data.labels import GUESSED_ORDER, warn_of_guessed_order
from omtoolkit.data.users import USER_COLUMN, OneUser
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.dataset import Dataset


def is_pattern(source: Any) -> bool:
    return sources.is_path(source) and "*" in os.fspath(source)


def load_with_users(model: Model, data: Any, **options: Any) -> Dataset | None:
    """Data as a study takes it. `options` are `classes` and `like`."""
    if is_pattern(data):
        return load_by_user(model, os.fspath(data), quantize="floats", **options)
    if sources.is_path(data) or sources.is_frame(data):
        return load_data(model, data, quantize="floats", user=USER_COLUMN, **options)
    if isinstance(data, tuple | list) and len(data) == 3:
        return load_data(model, *data[:2], quantize="floats", user=data[2], **options)
    return None if data is None else load_or_invent(model, data, options.get("like"))


def files_by_user(pattern: str) -> dict[str, str]:
    """The user is what the `*` stands for. An .npz file's part may follow, as in `*.npz:train`."""
    if pattern.count("*") != 1:
        raise ToolkitError(f"{pattern}: give one * in place of the user, as in data/*_train.csv")
    path, part = re.split(r"(?<=\.npz)(?=:\w+$)|$", os.path.expanduser(pattern), maxsplit=1)  # noqa: PTH111
    before, after = path.split("*")
    found = sorted(glob.glob(f"{glob.escape(before)}*{glob.escape(after)}"))  # noqa: PTH207
    if not found:
        raise ToolkitError(f"{pattern}: no file matches")
    return {file[len(before) : len(file) - len(after)]: file + part for file in found}


def load_by_user(model: Model, x: str, y: str | None = None, **options: Any) -> Dataset:
    """`x` and `y` are patterns of paths, and `options` those of `load_data`."""
    with warnings.catch_warnings():  # One file may lack classes, so its own order means nothing.
        warnings.filterwarnings("ignore", f".*{GUESSED_ORDER}")
        data = _joined(model, x, y, **options)
    if data.classes and not (options.get("classes") or options.get("like")):
        warn_of_guessed_order(x, data.classes)
    return data


def _joined(model: Model, x: str, y: str | None, **options: Any) -> Dataset:
    inputs, parts = files_by_user(x), list[Dataset]()
    targets = files_by_user(y) if y else {}
    if y and (unpaired := sorted(inputs.keys() ^ targets.keys())):
        raise ToolkitError(f"{some(unpaired)} must have a file of inputs and a file of targets")
    like = options.pop("like", None)
    for user, path in inputs.items():
        # Each follows the first one's columns, but may lack some of the classes.
        guide = like or (replace(parts[0], classes=None, targets=()) if parts else None)
        parts.append(
            load_data(model, path, targets.get(user), like=guide, user=OneUser(user), **options)
        )
        if not parts[-1].targets:
            raise ToolkitError(f"{path}: it has no labels")
    arrays = tuple(map(np.concatenate, zip(*(part.inputs for part in parts), strict=True)))
    whole = load_data(
        model,
        arrays if arrays[1:] else arrays[0],
        np.concatenate([_labels(model, part) for part in parts]),
        classes=options.get("classes") or (like and like.classes),
        user=np.repeat([*inputs], [*map(len, parts)]),
    )
    return replace(whole, columns=parts[0].columns)


def _labels(model: Model, data: Dataset) -> Array:
    main = signature(compile_model(model)).main_position if data.targets[1:] else 0
    rows = data.targets[main]
    numbers = rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0].round().astype(int)
    return np.array(data.classes)[numbers] if data.classes else numbers
