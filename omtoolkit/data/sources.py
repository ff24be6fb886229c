"""From a file, a table or an array to blocks of values."""

import os
import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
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
        blocks = _from_archive(archive[1], archive[2], options, (0 if is_targets else 1, 1))
        return (blocks[-1], None) if is_targets or len(blocks) == 1 else (blocks[0], blocks[1])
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


def read_all(
    source: Any, options: Options, input_count: int, output_sizes: Sequence[int]
) -> tuple[list[Block], list[Block]]:
    """The inputs and any targets of one source, for a model with several of either.

    A table gives its inputs as one block.
    """
    if is_path(source) and (archive := _ARCHIVE.fullmatch(origin_of(source, "x"))):
        blocks = _from_archive(archive[1], archive[2], options, (input_count, len(output_sizes)))
        return blocks[:input_count], blocks[input_count:]
    names, count = options.labels, len(output_sizes)
    if count == 1 or len(names) <= 1:
        inputs, labels = read(source, options, is_targets=False)
        return [inputs], [labels] if labels else []
    if len(names) not in (count, sum(output_sizes)):
        raise ToolkitError(
            argument("label", "=")
            + f" must name a column for each of the model's {count} outputs, or for each of their "
            f"{sum(output_sizes):,} values"
        )
    edges = accumulate([1] * count if len(names) == count else output_sizes, initial=0)
    groups = (options._replace(labels=names[start:stop]) for start, stop in pairwise(edges))
    targets = [read(source, group, is_targets=True)[0] for group in groups]
    unlabelled = options._replace(labels=(), ignore=[*options.ignore, *names])
    return [read(source, unlabelled, is_targets=False)[0]], targets


def _from_archive(
    path: str, choice: str | None, options: Options, counts: tuple[int, int]
) -> list[Block]:
    """So many inputs and then any targets. `choice` is "x_train,y_train", or "train" for that."""
    present, (input_count, output_count) = arrays.npz_keys(path), counts

    def find(stems: Sequence[str]) -> list[str]:
        forms = ("{0}_{1}", "{1}_{0}") if choice else ("{0}",)
        names = {form.format(stem, choice).casefold() for stem in stems for form in forms}
        found = [key for key in present if key.casefold() in names]
        return found if len(found) == 1 else []

    def find_each(stems: Sequence[str], count: int) -> list[str]:
        """Such as x0 and x1, or input_0 and input_1. Or else the one without a number."""
        each = [
            find([f"{s}{gap}{n}" for s in stems for gap in ("", "_")]) for n in range(count + 1)
        ]
        numbered = [keys[0] for keys in each[:-1]] if all(each[:-1]) and not each[-1] else []
        return (numbered or find(stems)) if count > 1 else (find(stems) or numbered)

    if choice and ("," in choice or choice in present):
        keys = [key.strip() for key in choice.split(",")]
    elif len(present) == 1 and not choice:
        keys = present
    else:
        named_targets = [name for name in options.labels if name in present]
        targets = named_targets or find_each(_TARGET_KEYS, output_count)
        inputs = [*options.columns] or find_each(_INPUT_KEYS, input_count) if input_count else []
        keys = [*inputs, *targets] if len(inputs) >= input_count else []
    first_target = max(input_count, 1)
    if len(keys) - first_target not in (0, 1, output_count):
        example = ",".join(present[: first_target + output_count])
        raise ToolkitError(
            f"{path}: it has the arrays {some(present)}; choose the inputs and the targets behind "
            f"its name, as in '{Path(path).name}:{example}'"
        )
    name = options.user
    user_keys = find((name, f"{name}s")) or [key for key in present if key == name] if name else []
    users = arrays.read_npz(path, user_keys)[user_keys[0]] if user_keys else None
    values, is_pair = arrays.read_npz(path, keys), max(counts) == 1
    return [
        Block(values[key], path if is_pair else f"{path}:{key}", is_own=True, users=users)
        for key in keys
    ]


def holds_several(source: Any) -> bool:
    """Whether it is of a kind that can hold several inputs: a table or an .npz file."""
    name = origin_of(source, "")
    return (
        is_frame(source)
        or Path(name).suffix.lower() in _TABLE_SUFFIXES
        or bool(_ARCHIVE.fullmatch(name))
    )
