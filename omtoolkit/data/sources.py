"""From a file, a table or an array to blocks of values."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from omtoolkit.data import arrays
from omtoolkit.data.block import Block, Options, some
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import argument

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_RAW_SUFFIXES = (".bin", ".raw", ".dat", ".data", ".f32", "")
_INPUT_KEYS, _TARGET_KEYS = ("x", "input", "inputs"), ("y", "target", "targets", "label", "labels")
_ARCHIVE = re.compile(r"(.*\.npz)(?::([^/\\]+))?", re.IGNORECASE | re.DOTALL)


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_frame(source: Any) -> bool:
    return hasattr(source, "iloc")  # Asking pandas would import it.


def origin_of(source: Any, argument: str) -> str:
    return os.fspath(source) if is_path(source) else argument


def file_of(name: str) -> str:
    """The file's name without a choice of arrays: "a.npz" for "a.npz:train"."""
    archive = _ARCHIVE.fullmatch(name)
    return archive[1] if archive else name


def read(source: Any, options: Options, *, is_targets: bool) -> tuple[Block, Block | None]:
    """The inputs, and their targets if the source has them too. If `is_targets`, those alone."""
    origin = origin_of(source, "y" if is_targets else "x")
    suffix = Path(source).suffix.lower() if is_path(source) else None
    if suffix in _TABLE_SUFFIXES or is_frame(source):
        from omtoolkit.data.spreadsheets import read_table  # Loads pandas.

        return read_table(source, origin, options, is_targets=is_targets)
    if suffix is not None and (archive := _ARCHIVE.fullmatch(origin)):
        return _from_archive(archive[1], archive[2], options, is_targets)
    if options.columns and not is_targets:
        raise ToolkitError(
            f"{origin}: it has no named columns for " + argument("columns", "=") + " to choose from"
        )
    if suffix in _RAW_SUFFIXES:
        option = "label_dtype" if is_targets else "dtype"
        values = arrays.read_samples(source, getattr(options, option), option)
        return Block(values, origin, is_own=True, is_raw=True), None
    if suffix == ".npy":
        return Block(arrays.read_npy(source), origin, is_own=True), None
    if suffix is not None:
        raise ToolkitError(f"{origin}: data files end in .bin, .npy, .npz, .csv, .tsv or .txt")
    try:
        return Block(np.asarray(source), origin), None
    except ValueError as error:
        raise ToolkitError(f"{origin}: the samples are not all of one shape") from error


def _from_archive(
    path: str, choice: str | None, options: Options, is_targets: bool
) -> tuple[Block, Block | None]:
    """`choice` is "x_train,y_train", or "train" for the same."""
    present = arrays.npz_keys(path)

    def find(stems: Sequence[str]) -> list[str]:
        forms = ("{0}_{1}", "{1}_{0}") if choice else ("{0}",)
        names = {form.format(stem, choice).casefold() for stem in stems for form in forms}
        found = [key for key in present if key.casefold() in names]
        return found if len(found) == 1 else []

    if choice and ("," in choice or choice in present):
        keys = [key.strip() for key in choice.split(",")]
    elif len(present) == 1 and not choice:
        keys = present
    else:
        named_targets = [name for name in options.labels if name in present]
        targets = named_targets or find(_TARGET_KEYS)
        inputs = [] if is_targets else [*options.columns] or find(_INPUT_KEYS)
        keys = [*inputs, *targets] if inputs or is_targets else []
    if len(keys) not in (1, 2):
        example = ",".join(present[:2])
        raise ToolkitError(
            f"{path}: it has the arrays {some(present)}; choose the inputs and the targets behind "
            f"its name, as in '{Path(path).name}:{example}'"
        )
    name = options.user
    user_keys = find((name, f"{name}s")) or [key for key in present if key == name] if name else []
    users = arrays.read_npz(path, user_keys)[user_keys[0]] if user_keys else None
    read = arrays.read_npz(path, keys).values()
    blocks = [Block(values, path, is_own=True, users=users) for values in read]
    return (blocks[-1], None) if is_targets or len(blocks) == 1 else (blocks[0], blocks[1])
