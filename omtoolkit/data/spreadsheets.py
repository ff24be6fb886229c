"""CSV, TSV and DataFrames."""

import codecs
import io
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from omtoolkit.data.block import Block, Options, folded, plain_text, some
from omtoolkit.data.labels import MISSING, TRUTHS, class_columns
from omtoolkit.data.layout import AMBIGUOUS, Layout, find_layout
from omtoolkit.data.users import no_users
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.messages import Message, argument

_INDEX_NAMES = ("", "unnamed: 0")  # What pandas calls an index that it wrote, and read back.
_LINE_ENDINGS = (b"\r\r\n", b"\r\n", b"\n\r", b"\r")  # Serial logs have all of these.
_MOST_LINES, _FEWEST_LINES, _ENOUGH_BYTES = 50, 8, 2**20  # To find the layout in.
_ADVICE = Message(
    " (name a label's column with ",
    argument("label", "="),
    ", and leave out others with ",
    argument("ignore", "="),
    ")",
)


def read_table(
    source: Any, origin: str, options: Options, *, is_targets: bool
) -> tuple[Block, Block | None]:
    """The table's inputs and, where it has them, its labels. If `is_targets`, those alone."""
    table, names, mark, empty = _cells(source, origin, options)
    if places := _user_places(names, options):
        empty = replace(empty, users=table.iloc[:, places[0]].to_numpy(object))

    def block(places: list[int], are_targets: bool) -> Block:
        columns, cells = tuple(names[place] for place in places), table.iloc[:, places]
        found = replace(empty, columns=columns, values=_numbers(cells, mark, options.decimal))
        is_unread = np.isnan(found.values)
        if are_targets and len(places) == 1 and (is_unread & cells.notna().to_numpy()).any():
            return replace(found, values=cells.astype(object).fillna("").to_numpy())  # Names.
        _refuse_first(is_unread, cells, found)
        return found

    with concerning(origin):
        if table.empty:
            raise ToolkitError("the table has no rows")
        inputs, labels = _choose(names, options, is_targets)
        if is_targets:
            return block(labels or inputs, True), None
        if options.user and labels and empty.users is None:
            raise no_users(options.user, names)
        return block(inputs, False), block(labels, True) if labels else None


def read_figures(source: Any, decimal: str | None) -> pd.DataFrame:
    """The columns of numbers, with NaN for an empty cell. Columns of text alone are left out."""
    table, names, mark, empty = _cells(source, "", Options(["kernel_index"], decimal=decimal))
    names = ["kernel_index", "value"] if names == ["0", "1"] else names  # No header.
    figures = {}
    for place, name in enumerate(names):
        cells = table.iloc[:, [place]]
        if name in figures:
            raise ToolkitError(f"two columns are named {some([name])}")
        if cells.iloc[:, 0].astype(str).str.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*").any():
            figures[name] = _numbers(cells, mark, decimal)[:, 0]
            is_unread = np.isnan(figures[name])[:, None] & cells.notna().to_numpy()
            _refuse_first(is_unread, cells, replace(empty, columns=(name,)), advice="")
    return pd.DataFrame(figures)


def _cells(source: Any, origin: str, options: Options) -> tuple[Any, list[str], str, Block]:
    """The cells, their columns' names, the decimal mark, and a block with only the rows' lines."""
    empty = Block(np.empty(0), origin)
    if isinstance(source, pd.DataFrame | pd.Series):
        table = pd.DataFrame(source)
        return table, list(map(plain_text, table.columns)), options.decimal or ".", empty
    with files.opened(source) as file:
        table, (_, mark, first_row, names) = _parse(file.read_bytes(), options)
        is_filled = table.notna().to_numpy()
        rows, is_used = np.flatnonzero(is_filled.any(axis=1)), is_filled.any(axis=0)
        # Empty columns beside the table are dropped. A named or inner one is missing data.
        is_inner = np.logical_or.accumulate(is_used) & np.logical_or.accumulate(is_used[::-1])[::-1]
        kept = [i for i, name in enumerate(names) if (is_inner[i] if name == str(i) else name)]
        kept = sorted({*kept, *np.flatnonzero(is_used).tolist()})
        for place in (place for place in kept[1:] if not names[place]):
            line = first_row + 1 + is_filled[:, place].argmax()
            raise ToolkitError(f"line {line} has a value in column {place + 1}, which has no name")
    offsets = rows if len(rows) < len(table) else None
    empty = replace(empty, lines=rows + first_row + 1, offsets=offsets)
    if (len(rows), len(kept)) != table.shape:  # Choosing all would copy the table.
        table = table.iloc[rows, kept]
    return table, [names[place] for place in kept], mark, empty


def _parse(content: bytes, options: Options) -> tuple[Any, Layout]:
    """Decode the text and drop its titles before pandas reads it, so that line numbers agree."""
    if b"\0" in content:
        raise ToolkitError("it has NUL bytes, as UTF-16 does; save it as CSV UTF-8")
    for ending in _LINE_ENDINGS if b"\r" in content else ():
        content = content.replace(ending, b"\n")
    stream = io.BytesIO(content.removeprefix(codecs.BOM_UTF8))
    try:
        lines = [*islice(stream, _FEWEST_LINES), *stream.readlines(_ENOUGH_BYTES)][:_MOST_LINES]
        layout = find_layout([line.decode() for line in lines], options)
        stream.seek(sum(map(len, lines[: layout.first_row])))
        # A column of mixed types gets an error later, which names the cell.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                stream,
                sep=layout.separator,
                decimal=layout.decimal,
                names=range(len(layout.names)),
                dtype=dict.fromkeys(_user_places(layout.names, options), str),  # 07 is not 7.
                index_col=False,
                na_values=[""],
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            ), layout
    except UnicodeDecodeError as error:
        raise ToolkitError("this is not UTF-8 text; save it as CSV UTF-8") from error
    except ValueError as error:
        reason = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + layout.first_row), str(error))
        raise ToolkitError(f"its rows do not line up: {reason.strip()}") from error


def _user_places(names: list[str], options: Options) -> list[int]:
    wanted = folded([options.user] if options.user else [])
    return [place for place, name in enumerate(folded(names)) if name in wanted]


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
    taken = {*labels, *_user_places(names, options)}
    return [i for name, i in places.items() if name not in ignored and i not in taken], labels


def _numbers(cells: Any, mark: str, stated_mark: str | None) -> Array:
    """NaN for what is no number. pandas has read most columns, and the others are read here."""
    is_text = np.array([dtype.kind not in "biuf" for dtype in cells.dtypes])
    if not is_text.any():
        return np.asarray(cells.to_numpy(float))
    values = np.empty(cells.shape)
    values[:, ~is_text] = cells.iloc[:, ~is_text].to_numpy(float)
    try:
        codes, distinct = pd.factorize(cells.iloc[:, is_text].to_numpy(object).ravel())
    except TypeError as error:
        raise ToolkitError("a cell holds several values; pass np.stack(column)") from error
    numbers = np.array([*(_number(cell, mark, stated_mark) for cell in distinct), np.nan])
    values[:, is_text] = numbers[codes].reshape(len(values), -1)  # An empty cell's code is -1.
    return values


def _number(cell: Any, mark: str, stated_mark: str | None) -> float:
    """Thousands may be grouped only where the decimal mark is stated."""
    if isinstance(cell, str):
        text, other = cell.strip().lower(), "." if mark == "," else ","
        grouped = rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?"
        if stated_mark and re.fullmatch(grouped, text):
            text = text.replace(other, "")
        cell = None if other in text or "_" in text else TRUTHS.get(text, text.replace(",", "."))
    with suppress(TypeError, ValueError, OverflowError):
        return float(cell)
    return np.nan


def _refuse_first(is_unread: Array, cells: Any, block: Block, advice: str = _ADVICE) -> None:
    for row, column in np.argwhere(is_unread)[:1] if is_unread.any() else ():
        cell = "" if pd.isna(cells.iat[row, column]) else str(cells.iat[row, column]).strip()
        problem = f"expected a number, not {some([cell])}" + advice
        if cell.lower() in (*MISSING, "null"):
            problem = f"expected a value, not {cell or 'an empty cell'}"
        elif re.fullmatch(r"[-+]?[\d.,]+", cell):
            problem = f"a mark in {cell!r} " + AMBIGUOUS
        raise ToolkitError(f"{block.place(row, column)}: " + problem)
