"""From whatever the user gave to a `Dataset` that fits the model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from omtoolkit.data import arrays
from omtoolkit.data.block import Block, folded, some
from omtoolkit.data.labels import class_names, read_targets
from omtoolkit.runtime import quant, samples as sample_arrays
from omtoolkit.runtime.errors import ToolkitError, concerning, require_int
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.training.dataset import Dataset

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_RAW_SUFFIXES = (".bin", ".raw", ".dat", ".data", ".f32", "")
_INPUT_KEYS, _TARGET_KEYS = ("x", "input", "inputs"), ("y", "target", "targets", "label", "labels")


def load_data(
    model: Model,
    x: Any,
    y: Any = None,
    *,
    label: str | Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    samples: int | None = None,
    decimal: str | None = None,
    quantize: bool = False,
    like: Dataset | None = None,
) -> Dataset:
    """Samples `x` and their targets `y`, checked against the model.

    Each is an array, a DataFrame, or a .bin, .npy, .npz, .csv or .tsv file; for a model with
    several inputs or outputs, a tuple of them. Without `y`, the targets come from the same file:
    the `label` column (by default "label") or the array "y". Labels that are names are sorted,
    unless `classes` lists them in the order of the model's outputs. `like` takes the class order
    and the column order from another data set, and `samples` keeps only the first so many.
    """
    program = compile_model(model)
    if not isinstance(like, Dataset | None):
        raise ToolkitError("like must be what om.load_data returned")
    named = [] if label is None else label if isinstance(label, list | tuple) else [label]
    reader = _Reader([str(name).strip() for name in named], decimal)
    sources = _one_each(x, len(program.inputs), "inputs")
    found = [reader.inputs(source, needs_labels=y is None) for source in sources]
    blocks = [block.in_order_of(like.columns if like else None) for block, _ in found]
    inputs = [_inputs(*pair, quantize) for pair in zip(blocks, program.inputs, strict=True)]
    count = len(inputs[0])
    if any(len(array) != count for array in inputs):
        raise ToolkitError(f"the inputs have unequal counts: {[len(array) for array in inputs]}")
    if y is None:
        target_blocks = [block for _, block in found if block]
    else:
        target_blocks = [
            reader.targets(item) for item in _one_each(y, len(model.outputs), "outputs")
        ]
    if target_blocks and len(target_blocks) != len(model.outputs):
        raise ToolkitError(f"the model has {len(model.outputs)} outputs; give y for each")
    order = class_names(classes) if classes is not None else like.classes if like else None
    if like and len(target_blocks) == 1:
        target_blocks = [target_blocks[0].in_order_of(like.target_columns)]
    targets = []
    may_sort = not (like and like.targets)
    for block, output in zip(target_blocks, program.outputs, strict=False):
        with concerning(block.origin):
            encoded, order = read_targets(block, count, output, order, may_sort=may_sort)
        targets.append(encoded)
    names = target_blocks[0].columns if target_blocks else None
    target_columns = names if names and len(names) > 1 else None
    data = Dataset(tuple(inputs), tuple(targets), order, blocks[0].columns, target_columns)
    if samples is not None and require_int("samples", samples, 1) > count:
        raise ToolkitError(f"{blocks[0].origin}: {samples:,} samples were asked for, of {count:,}")
    return data.take(slice(samples))


def load_labelled(model: Model, data: Any, like: Dataset | None = None, **options: Any) -> Dataset:
    """What `train` and `sweep` accept: a `Dataset`, a pair (x, y), or one source with both."""
    if isinstance(data, Dataset):
        data = _refitted(model, data, like)
    elif isinstance(data, tuple | list) and len(data) == 2:
        data = load_data(model, *data, like=like, **options)
    elif _is_path(data) or _is_frame(data):
        origin, data = _origin(data, "the table"), load_data(model, data, like=like, **options)
        if not data.targets:
            raise ToolkitError(
                f"{origin}: it has no targets; give them as a second file, in a column named "
                "'label', or in an array named 'y'"
            )
    if not isinstance(data, Dataset) or not data.targets:
        raise ToolkitError("expected data with targets: a pair (x, y), or a file that holds both")
    return data


def load_or_invent(model: Model, data: Any, like: Dataset | None = None) -> Dataset:
    """For the widgets: targets are optional, float input is quantized, and None gives noise."""
    if data is None:
        return Dataset(tuple(map(sample_arrays.random_sample, compile_model(model).inputs)))
    if isinstance(data, Dataset):
        return _refitted(model, data, like)
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if is_pair and len(model.inputs) > 1:
        is_pair = isinstance(data[0], tuple | list)
    return load_data(model, *(data if is_pair else [data]), like=like, quantize=True)


def _refitted(model: Model, data: Dataset, like: Dataset | None) -> Dataset:
    program = compile_model(model)
    if [(array.shape[1:], array.dtype) for array in data.inputs] != [
        (tensor.shape, tensor.dtype) for tensor in program.inputs
    ] or any(t.shape[1] != out.size for t, out in zip(data.targets, program.outputs, strict=False)):
        raise ToolkitError(f"these {data!r} were loaded for another model")
    if like and like.classes and data.classes and like.classes != data.classes:
        raise ToolkitError(
            f"the data sets differ in their {like.class_order()} against {data.class_order()}; "
            "load the second with like=first"
        )
    for field in ("columns", "target_columns"):
        ours, theirs = getattr(data, field), getattr(like, field, None)
        if ours and theirs and folded(ours) != folded(theirs):
            raise ToolkitError("the data sets differ in their columns; load the second with like=")
    return data


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_frame(source: Any) -> bool:
    return hasattr(source, "iloc")  # Asking pandas would import it.


def _origin(source: Any, argument: str) -> str:
    return os.fspath(source) if _is_path(source) else argument


def _one_each(given: Any, count: int, what: str) -> Sequence[Any]:
    if count == 1:
        return [given]
    if not isinstance(given, tuple | list) or len(given) != count:
        raise ToolkitError(f"the model has {count} {what}; give a tuple with data for each")
    return given


class _Reader:
    def __init__(self, labels: list[str], decimal: str | None) -> None:
        self._labels, self._decimal = labels, decimal

    def inputs(self, source: Any, needs_labels: bool) -> tuple[Block, Block | None]:
        block, targets = self._read(source, _origin(source, "x"), is_targets=False)
        if self._labels and needs_labels and not targets and block.columns:
            raise ToolkitError(
                f"{block.origin}: it has no column {', '.join(map(repr, self._labels))}; "
                f"its columns are {some(block.columns)}"
            )
        return block, targets

    def targets(self, source: Any) -> Block:
        return self._read(source, _origin(source, "y"), is_targets=True)[0]

    def _read(self, source: Any, origin: str, is_targets: bool) -> tuple[Block, Block | None]:
        suffix = Path(source).suffix.lower() if _is_path(source) else None
        if suffix in _TABLE_SUFFIXES or _is_frame(source):
            from omtoolkit.data.spreadsheets import read_table  # Loads pandas.

            labels = self._labels or ["label"]
            return read_table(source, origin, labels, self._decimal, is_targets=is_targets)
        if suffix in _RAW_SUFFIXES:
            return Block(arrays.read_floats(source), origin, is_raw=True), None
        if suffix == ".npy":
            return Block(arrays.read_npy(source), origin), None
        if suffix == ".npz":
            return _from_archive(arrays.read_npz(source), origin, is_targets)
        if suffix is not None:
            raise ToolkitError(f"{origin}: data files end in .bin, .npy, .npz, .csv or .tsv")
        try:
            return Block(np.asarray(source), origin), None
        except ValueError as error:
            raise ToolkitError(f"{origin}: the samples are not all of one shape") from error


def _from_archive(
    archive: dict[str, Array], origin: str, is_targets: bool
) -> tuple[Block, Block | None]:
    def find(keys: Sequence[str]) -> Block | None:
        names = [name for name in archive if name.casefold() in keys]
        return Block(archive[names[0]], origin) if len(names) == 1 else None

    if len(archive) == 1:
        return Block(next(iter(archive.values())), origin), None
    block = find(_TARGET_KEYS if is_targets else _INPUT_KEYS)
    if block is None:
        raise ToolkitError(f"{origin}: expected arrays named 'x' and 'y', not {some([*archive])}")
    return block, find(_TARGET_KEYS)


def _inputs(block: Block, tensor: Tensor, quantize: bool) -> Array:
    with concerning(block.origin):
        if block.columns and len(block.columns) != tensor.size:
            raise ToolkitError(
                f"the model takes {tensor.size} values, but besides any label there are "
                f"{len(block.columns)} columns: {some(block.columns)}; name the label's column "
                "with label=, and remove any others"
            )
        values = sample_arrays.as_numbers(block.values)
        if block.is_raw:
            if not tensor.size or values.size % tensor.size:
                raise ToolkitError(
                    f"its {values.nbytes:,} bytes do not divide into samples of {tensor.size:,} "
                    f"float32 values ({4 * tensor.size:,} bytes)"
                )
            if tensor.dtype.kind != "f" and not quantize:
                raise ToolkitError(
                    f"a raw file is read as float32, and the model takes {tensor.type_name}; for "
                    "real values use quantize=True or --quantize, and for integers a .npy file"
                )
            values = values.reshape(-1, tensor.size)
        values = sample_arrays.shaped(values, tensor)
        block.require_finite(values, len(values))
        if quantize and values.dtype.kind == "f" and quant.is_quantized(tensor):
            return quant.quantize(values, tensor)
        return np.ascontiguousarray(sample_arrays.typed(values, tensor))
