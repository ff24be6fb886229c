"""CSV, TSV and DataFrames."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omtoolkit.data.block import Block, folded, plain_text, some
from omtoolkit.data.labels import class_columns
from omtoolkit.data.layout import AMBIGUOUS, find_layout
from omtoolkit.data.options import Options
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, concerning

_INDEX_NAMES = ("", "unnamed: 0")  # What pandas calls an index that it wrote, and read back.
_NOT_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "<na>")


def read_table(
    source: Any, origin: str, options: Options, *, is_targets: bool
) -> tuple[Block, Block | None]:
    """The table's inputs and, where it has them, its labels. If `is_targets`, those alone."""
    empty = Block(np.empty(0), origin)
    if isinstance(source, pd.DataFrame | pd.Series):
        table, mark = pd.DataFrame(source), options.decimal or "."
        names = [plain_text(name) for name in table.columns]
    else:
        with files.opened(source) as file:
            table, names, mark, empty = _parse(file, options, empty)
    with concerning(origin):
        if table.empty:
            raise ToolkitError("the table has no rows")
        inputs, labels = _choose(names, options, is_targets)

        def block(places: list[int], are_targets: bool) -> Block:
            found = replace(empty, columns=tuple(names[place] for place in places))
            cells = table if len(places) == len(names) and not labels else table.iloc[:, places]
            if are_targets and len(places) == 1 and _is_names(cells.iloc[:, 0], mark):
                return replace(found, values=cells.astype(object).fillna("").to_numpy())
            return replace(found, values=_numbers(cells, found, mark, options.decimal))

        if is_targets:
            return block(labels or inputs, True), None
        return block(inputs, False), block(labels, True) if labels else None


def read_figures(source: Any, decimal: str | None) -> pd.DataFrame:
    """The columns of numbers, with NaN for an empty cell. Columns of text alone are left out."""
    empty = Block(np.empty(0), "")
    if isinstance(source, pd.DataFrame):
        table, names, mark = source, [plain_text(name) for name in source.columns], decimal or "."
    else:
        options = Options(["kernel_index"], [], [], None, decimal, None, None, None)
        with files.opened(source) as file:
            table, names, mark, empty = _parse(file, options, empty)
    if names == ["0", "1"]:  # No header.
        names = ["kernel_index", "value"]
    figures = {}
    for place, name in enumerate(names):
        cells = table.iloc[:, place].astype(object)
        if name in figures:
            raise ToolkitError(f"two columns are named {some([name])}")
        is_number = cells.astype(str).str.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")
        if is_number.any():
            figures[name] = _parsed(cells.where(cells.notna(), np.nan), mark, decimal)
            for row in np.flatnonzero(np.isnan(figures[name]) & cells.notna())[:1]:
                complaint = _complaint(str(cells.iat[row]).strip()).partition(" (")[0]
                raise ToolkitError(f"{empty.place(row)}, column {some([name])}: {complaint}")
    return pd.DataFrame(figures)


def _parse(file: Path, options: Options, empty: Block) -> tuple[Any, list[str], str, Block]:
    """The cells, their columns' names, the decimal mark, and `empty` with the rows' lines."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            labels = options.labels or ["label"]
            layout = find_layout(stream, labels, options.decimal, options.header)
        # A column of mixed types gets an error below, which names the cell.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            table = pd.read_csv(
                file,
                sep=layout.separator,
                decimal=layout.decimal,
                skiprows=layout.first_row,
                names=range(len(layout.names)),
                index_col=False,
                na_values=[""],
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except UnicodeDecodeError as error:
        raise ToolkitError("this is not UTF-8 text; save it as CSV UTF-8") from error
    except ValueError as error:
        raise ToolkitError(f"its rows do not line up: {str(error).strip()}") from error
    is_filled = table.notna().to_numpy()
    rows, is_used = np.flatnonzero(is_filled.any(axis=1)), is_filled.any(axis=0)
    lines = rows + layout.first_row + 1
    empty = replace(empty, lines=lines, offsets=rows if len(rows) < len(table) else None)
    # Empty columns beside the table are dropped. A named or inner one is missing data.
    is_inner = np.logical_or.accumulate(is_used) & np.logical_or.accumulate(is_used[::-1])[::-1]
    kept = [
        place
        for place, name in enumerate(layout.names)
        if is_used[place] or (is_inner[place] if name == str(place) else name)
    ]
    for place in (place for place in kept[1:] if not layout.names[place]):
        line = lines[is_filled[rows, place].argmax()]
        raise ToolkitError(f"line {line} has a value in column {place + 1}, which has no name")
    if len(kept) < table.shape[1] or len(rows) < len(table):
        table = table.iloc[rows, kept]
    return table, [layout.names[place] for place in kept], layout.decimal, empty


def _choose(names: list[str], options: Options, is_targets: bool) -> tuple[list[int], ...]:
    """The places of the inputs and of the labels."""
    places: dict[str, int] = {}
    ignored = set(folded(options.ignore))
    for place, name in enumerate(folded(names)):
        if places.setdefault(name, place) != place and name not in ignored:
            raise ToolkitError(f"two columns are named {some([names[place]])}")
    found: list[Any] = [places.get(name) for name in folded(options.labels or ["label"])]
    if None in found and not options.labels and options.classes and not is_targets:
        found = class_columns(names, options.classes)
        is_counted = names[0] == "0"  # Without a header, a class "1" names no column.
        found = [None] if is_counted else found
    labels = [] if None in found else found
    if options.columns and not is_targets:
        if absent := [name for name in options.columns if name.casefold() not in places]:
            raise ToolkitError(f"it has no column {some(absent)}; its columns are {some(names)}")
        return [places[name] for name in folded(options.columns)], labels
    ignored.update(name for name in folded(names[:1]) if name in _INDEX_NAMES and len(names) > 1)
    taken = set(labels)
    return [i for name, i in places.items() if name not in ignored and i not in taken], labels


def _is_names(cells: Any, mark: str) -> bool:
    """Whether any of these labels is text that is no number."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    return bool(np.isnan(_parsed(pd.Series(cells.dropna().unique(), dtype=object), mark)).any())


def _numbers(cells: Any, block: Block, mark: str, stated_mark: str | None) -> Array:
    """pandas has read most columns as numbers. The others are read here, or refused."""
    kinds = np.array([dtype.kind for dtype in cells.dtypes])
    is_text = ~np.isin(kinds, list("biuf"))
    if not is_text.any():
        values: Array = cells.to_numpy(float)
    else:
        values = np.empty(cells.shape)
        values[:, ~is_text] = cells.iloc[:, ~is_text].to_numpy(float)
        text = pd.Series(cells.iloc[:, is_text].to_numpy(object).ravel(), dtype=object)
        values[:, is_text] = _parsed(text, mark, stated_mark).reshape(len(values), -1)
    for row, column in np.argwhere(np.isnan(values))[:1] if np.isnan(values.sum()) else ():
        assert block.columns
        cell = cells.iat[row, column]
        place = f"{block.place(row)}, column {some([block.columns[column]])}"
        raise ToolkitError(f"{place}: {_complaint('' if pd.isna(cell) else str(cell).strip())}")
    return values


def _parsed(cells: Any, mark: str, stated_mark: str | None = None) -> Array:
    """NaN for what is no number. Thousands may be grouped only where the decimal mark is stated."""
    is_text = cells.map(type).eq(str)
    text, other = cells[is_text].str.strip(), "." if mark == "," else ","
    if stated_mark:
        is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?")
        text = text.mask(is_grouped, text.str.replace(other, ""))
    text = text.mask(text.str.contains(other, regex=False), "").str.replace(",", ".")
    numbers = pd.to_numeric(cells.mask(is_text), errors="coerce").astype(float)
    truths = text.str.lower().replace({"true": "1", "false": "0"})
    numbers[is_text] = pd.to_numeric(truths, errors="coerce")
    return numbers.to_numpy()


def _complaint(cell: str) -> str:
    if cell.lower() in _NOT_VALUES:
        return f"expected a value, not {cell or 'an empty cell'}"
    if re.fullmatch(r"[-+]?[\d.,]+", cell):
        return f"a mark in {cell!r} {AMBIGUOUS}"
    return (
        f"expected a number, not {some([cell])} (name a label's column with label=, and leave out "
        "others with ignore=)"
    )
