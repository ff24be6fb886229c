"""From whatever the user gave to a `Dataset` that fits the model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from omtoolkit.data import arrays, sources
from omtoolkit.data.block import Block, Options, folded, plain_text, some
from omtoolkit.data.labels import class_names, head_for_learner, read_all_targets
from omtoolkit.data.users import users_of
from omtoolkit.runtime import quant
from omtoolkit.runtime.host import input_doubts, samples as sample_arrays
from omtoolkit.runtime.model import Array, Model, Tensor
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.signature import Signature, signature
from omtoolkit.runtime.support.errors import ToolkitError, concerning, require_choice, require_int
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.support.messages import Message, argument
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.one_hot import Targets


def load_data(
    model: Model,
    x: Any,
    y: Any = None,
    *,
    label: str | Sequence[str] | None = None,
    classes: Sequence[Any] | Mapping[Any, Any] | None = None,
    samples: int | None = None,
    decimal: str | None = None,
    quantize: bool | Literal["floats"] = False,
    like: Dataset | None = None,
    columns: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    header: bool | None = None,
    dtype: Any = None,
    label_dtype: Any = None,
    user: Any = None,
) -> Dataset:
    """Samples `x` and their targets `y`, checked against the model.

    Each is an array, a DataFrame, or a .bin, .npy, .npz, .csv, .tsv or .txt file; for a model with
    several inputs or outputs, a tuple of them, or one table or .npz file that has them all.
    Without `y`, the targets come from the same file.

    label: the column or columns with the targets; by default "label".
    classes: the class names in the order of the model's outputs; by default they are sorted.
    samples: keep only the first so many.
    decimal, header: a table's decimal mark and whether it has a header, where that is unclear.
    quantize: the inputs are real values, for a model that takes integers. Otherwise whole numbers
        are taken to be quantized already; with "floats", only arrays of integers are.
    like: another data set, whose order of classes and of columns to follow.
    columns, ignore: the input columns to read, in order, or those to leave out.
    dtype, label_dtype: the types in raw files of inputs and of targets, if not float32. Each may be
        a list, with a type for each file.
    user: the column or the array that says whose each sample is, or those users themselves.
        Such data is for `om.personalize`, so it may have other classes than the model.
    """
    program = compile_model(model)
    if not isinstance(like, Dataset | None):
        raise ToolkitError("like must be what om.load_data returned")
    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    order = class_names(classes) if classes is not None else like.classes if like else None
    options = Options(
        _names(label), _names(columns), _names(ignore), order, decimal, header, dtype, label_dtype
    )._replace(user=plain_text(user) if isinstance(user, str) else None)
    ends = signature(program)
    blocks, target_blocks = _read(x, y, options, ends)
    blocks = [
        block.in_order_of(like.columns if like and n == 0 else None)
        for n, block in enumerate(blocks)
    ]
    input_columns = blocks[0].columns
    if len(blocks) < len(ends.inputs):
        blocks = blocks[0].cut([tensor.size for tensor in ends.inputs])
    dtypes = _type_each(dtype, len(blocks), "dtype")
    inputs = [_inputs(block, program, i, quantize, dtypes[i]) for i, block in enumerate(blocks)]
    count = len(inputs[0])
    if any(len(array) != count for array in inputs):
        raise ToolkitError(f"the inputs have unequal counts: {[len(array) for array in inputs]}")
    if y is not None:
        is_for_learner = user is not None and not isinstance(y, tuple)
        given = [y] if is_for_learner else _one_each(y, len(ends.outputs), "outputs")
        types = _type_each(label_dtype, len(given), "label_dtype")
        target_blocks = [
            sources.read(item, options._replace(label_dtype=own), is_targets=True)[0]
            for item, own in zip(given, types, strict=True)
        ]
    if len(target_blocks) not in (0, 1, len(ends.outputs)):
        raise ToolkitError(f"the model has {len(ends.outputs)} outputs; give y for each")
    for block in (*blocks[1:], *target_blocks):
        blocks[0].require_rows_of(block)
    has_several_columns = len(target_blocks) == 1 and len(target_blocks[0].columns or ()) > 1
    if like and has_several_columns:
        target_blocks = [target_blocks[0].in_order_of(like.target_columns)]
    users = users_of(user, [*blocks, *target_blocks], count)
    heads, main = [*ends.heads], ends.main_position
    if len(target_blocks) == 1:  # A learner needs no more than the main output's.
        heads, main = [ends.main_head], 0
    if target_blocks and (users is not None or (like and like.users is not None)):
        heads[main] = head_for_learner(target_blocks[main], count, heads[main], order)
    other_labels = (like.target_columns or ()) if like and like.targets else None
    targets, order = read_all_targets(target_blocks, count, heads, main, order, other_labels)
    target_columns = target_blocks[0].columns if has_several_columns else None
    if samples is not None and (samples := require_int("samples", samples, 1)) > count:
        raise ToolkitError(f"{blocks[0].origin}: {samples:,} samples were asked for, of {count:,}")
    data = Dataset(tuple(inputs), Targets(targets), order, input_columns, target_columns, users)
    return data if samples is None else data.take(np.arange(samples))


def load_labelled(
    model: Model, data: Any, like: Dataset | None = None, *, for_learner: bool = False
) -> Dataset:
    """What `train` and `sweep` accept: a `Dataset`, a pair (x, y), or one source with both.

    They need targets for every output, and a learner only for the main one.
    """
    if isinstance(data, Dataset):
        data = _refitted(model, data, like, any_classes=for_learner)
    elif isinstance(data, tuple | list) and len(data) == 2:
        data = load_data(model, *data, like=like, quantize="floats")
    elif sources.is_path(data) or sources.is_frame(data):
        origin = sources.origin_of(data, "the table")
        if not (data := load_data(model, data, like=like, quantize="floats")).targets:
            raise ToolkitError(
                f"{origin}: it has no targets; give them as a second file, in a column named "
                "'label', or in an array named 'y'"
            )
    if not isinstance(data, Dataset) or not data.targets:
        raise ToolkitError("expected data with targets: a pair (x, y), or a file that holds both")
    if len(data.targets) != len(model.outputs) and not for_learner:
        raise ToolkitError(
            f"the model has {len(model.outputs)} outputs; give y for each, or name a table's "
            "column for each with " + argument("label", "=")
        )
    return data


def is_labelled_tuple(model: Model, data: Any) -> bool:
    """Whether it is `(x, y)` or `(x, y, users)`, and not the arrays of several inputs."""
    if not (isinstance(data, tuple | list) and len(data) in (2, 3)):
        return False
    is_whole = isinstance(data[0], tuple | list | Dataset)
    return is_whole or len(data) != len(model.inputs)


def load_or_invent(model: Model, data: Any, like: Dataset | None = None) -> Dataset:
    """For the widgets: targets are optional, float input is quantized, and None gives noise."""
    if data is None:
        return Dataset(sample_arrays.random_inputs(compile_model(model), 1))
    if isinstance(data, Dataset):
        has_users = any(item and item.users is not None for item in (data, like))
        return _refitted(model, data, like, any_classes=has_users)
    x, y, users = (*data, None)[:3] if is_labelled_tuple(model, data) else (data, None, None)
    return load_data(model, x, y, like=like, quantize="floats", user=users)


def _refitted(
    model: Model, data: Dataset, like: Dataset | None, *, any_classes: bool = False
) -> Dataset:
    ends = signature(compile_model(model))
    outputs = ends.outputs if len(data.targets) != 1 else [ends.main_output]
    outputs = [] if any_classes else outputs
    forms = [(array.shape[1:], array.dtype) for array in data.inputs]
    if forms != [(tensor.shape, tensor.dtype) for tensor in ends.inputs] or any(
        t.shape[1] != out.size for t, out in zip(data.target_rows, outputs, strict=False)
    ):
        or_more = ", or have more classes, which only a learner can take" * (data.users is not None)
        raise ToolkitError(f"these {data!r} were loaded for another model{or_more}")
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


def _names(given: Any) -> list[str]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return [] if given is None else list(map(plain_text, given if is_several else [given]))


def _read(x: Any, y: Any, options: Options, ends: Signature) -> tuple[list[Block], list[Block]]:
    """The blocks of inputs, and those of any targets beside them."""
    if not ends.is_one_to_one and sources.holds_several(x):
        sizes = [tensor.size for tensor in ends.outputs]
        found = [sources.read_all(x, options, len(ends.inputs), sizes)]
    else:
        given = _one_each(x, len(ends.inputs), "inputs")
        each = zip(given, _type_each(options.dtype, len(given), "dtype"), strict=True)
        pairs = (sources.read(s, options._replace(dtype=own), is_targets=False) for s, own in each)
        found = [([block], [labels] if labels else []) for block, labels in pairs]
    blocks, targets = ([block for pair in found for block in pair[side]] for side in (0, 1))
    for block in blocks if y is None and options.labels and not targets else ():
        if block.columns:
            raise ToolkitError(
                f"{block.origin}: it has no column {some(options.labels)}; "
                f"its columns are {some(block.columns)}"
            )
    return blocks, targets


def _type_each(given: Any, count: int, option: str) -> Sequence[Any]:
    if not isinstance(given, tuple | list):
        return [given] * count
    if len(given) != count:
        raise ToolkitError(argument(option) + f" must be one type, or a list of {count}")
    return given


def _one_each(given: Any, count: int, what: str) -> Sequence[Any]:
    if count == 1:
        return [given]
    if not isinstance(given, tuple | list) or len(given) != count:
        raise ToolkitError(f"the model has {count} {what}; give a tuple with data for each")
    return given


def _inputs(block: Block, program: Program, position: int, quantize: Any, dtype: Any) -> Array:
    tensor = program.inputs[position]
    with concerning(block.origin):
        if block.columns is not None and (count := len(block.columns)) != tensor.size:
            advice = Message(
                "; name the label's column with ",
                argument("label", "="),
                ", and leave out others with ",
                argument("ignore", "="),
            )
            raise ToolkitError(
                f"the model takes {counted(tensor.size, 'value')}, but besides any label and index "
                f"there {'is' if count == 1 else 'are'} {counted(count, 'column')}: "
                f"{some(block.columns)}" + (advice if count > tensor.size else "")
            )
        values = sample_arrays.as_numbers(block.values)
        if block.is_raw:
            values = _raw_samples(values, tensor, quantize)
        values = sample_arrays.shaped(values, tensor)
        block.require_finite(values, len(values))
        # Only an array of the model's own type can say that it is quantized already.
        is_real = values.dtype.kind == "f" if quantize == "floats" else values.dtype != tensor.dtype
        if quantize and is_real and quant.is_quantized(tensor):
            input_doubts.warn_of_units(values, tensor, block.origin)
            return quant.quantize(values, tensor)
        if ids := signature(program).id_ranges[position]:
            rule = f"these are ids, and the model's table has the rows 0 to {ids.stop - 1:,}"
            block.require_all((values >= ids.start) & (values < ids.stop), values, rule)
        is_plain = tensor.dtype.kind != "f" and not quant.is_quantized(tensor)
        if is_plain and values.dtype.kind == "f":
            whole = f"the model takes whole numbers of type {tensor.type_name}, without any scaling"
            block.require_all(values == np.round(values), values, whole)
            values = values.clip(-(2**62), 2**62).astype(np.int64)
        elif block.columns and tensor.dtype.kind != "f" and (values == np.round(values)).all():
            values = values.clip(-(2**62), 2**62).astype(np.int64)  # A table's 6.0 is its 6.
        stored = sample_arrays.typed(values, tensor)
    input_doubts.warn_of_float_input(stored, program, position, block.origin)
    if dtype is None or arrays.number_type(dtype, "dtype") != tensor.dtype:
        remedy = Message(
            "load them with om.load_data(..., quantize=True). If they are stored values, "
            "say so with ",
            argument("dtype", f"='{tensor.type_name}'"),
            f" there, or with x.astype('{tensor.type_name}')",
        )
        input_doubts.warn_if_taken_as_stored(values, tensor, block.origin, remedy)
    is_callers = not block.is_own and np.may_share_memory(stored, block.values)
    return np.array(stored, order="C", copy=is_callers or None)


def _raw_samples(values: Array, tensor: Tensor, quantize: bool | str) -> Array:
    if values.dtype.kind == "f" and tensor.dtype.kind != "f" and not quantize:
        raise ToolkitError(
            f"it was read as {values.dtype}, and the model takes {tensor.type_name}; for real "
            "values use quantize=True or --quantize, and for stored ones "
            + argument("dtype", f"='{tensor.type_name}'")
        )
    if not tensor.size or values.size % tensor.size:
        raise ToolkitError(
            f"its {values.nbytes:,} bytes do not divide into samples of {tensor.size:,} "
            f"{values.dtype} values ({values.itemsize * tensor.size:,} bytes); state another type "
            "with " + argument("dtype", "=")
        )
    return values.reshape(-1, tensor.size)
