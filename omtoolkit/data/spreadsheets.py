"""CSV, TSV and DataFrames."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from omtoolkit.data.block import MISSING, Block
from omtoolkit.runtime import files
from omtoolkit.runtime.errors import ToolkitError, concerning, require_choice
from omtoolkit.runtime.model import Array

_SEPARATORS = "\t;,|"
_LINES_TO_SEARCH = 50  # For the header, below any title.
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_AMBIGUOUS = (
    "may be a decimal mark or group thousands; say which mark is the decimal one with "
    "decimal=',' or decimal='.'"
)


def read_table(
    source: Any, origin: str, labels: Sequence[str], decimal: str | None, *, is_targets: bool
) -> tuple[Block, Block | None]:
    """The table's other columns and, where it has them, its `labels` columns."""
    if isinstance(source, pd.DataFrame | pd.Series):
        table, lines, separator = pd.DataFrame(source), None, ""
    else:
        with files.opened(source) as file:
            try:
                text = file.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError as error:
                raise ToolkitError("this is not UTF-8 text; save it as CSV UTF-8") from error
            table, lines, separator = _parse(text, labels, decimal)
    with concerning(origin):
        names = [str(name).strip() for name in table.columns]
        folded = [name.casefold() for name in names]
        for position, name in enumerate(folded):
            if name in folded[:position]:
                raise ToolkitError(f"two columns are named {names[position]!r}")
        if table.empty:
            raise ToolkitError("the table has no rows")
        chosen = [folded.index(name.casefold()) for name in labels if name.casefold() in folded]
        if len(chosen) < len(labels):
            chosen = []
        others = [position for position in range(len(names)) if position not in chosen]

        def block(positions: list[int], may_be_names: bool) -> Block:
            cells = table.iloc[:, positions].to_numpy()
            found = Block(cells, origin, False, tuple(names[i] for i in positions), lines)
            return replace(found, values=_convert(found, decimal, may_be_names, separator == ";"))

        if is_targets:
            return block(chosen or others, True), None
        return block(others, False), block(chosen, True) if chosen else None


def _parse(
    text: str, labels: Sequence[str], decimal: str | None
) -> tuple[pd.DataFrame, list[int], str]:
    if "\0" in text:
        raise ToolkitError("it has NUL bytes, as UTF-16 does; save it as CSV UTF-8")
    start, separator, has_header = _layout(text, labels, decimal)
    try:
        cells = pd.read_csv(
            io.StringIO("\n" * start + text.split("\n", start)[-1]),
            sep=separator,
            skiprows=start,
            header=None,
            dtype=object,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
        ).fillna("")
    except ValueError as error:
        raise ToolkitError(f"its rows do not line up: {str(error).strip()}") from error
    filled = np.strings.strip(cells.to_numpy(str)) != ""
    # An empty column between full ones is missing data, unless a header shows that it has no name.
    is_used = filled.any(axis=0)
    is_inner = np.logical_or.accumulate(is_used) & np.logical_or.accumulate(is_used[::-1])[::-1]
    cells = cells.loc[filled.any(axis=1), is_used if has_header else is_inner]
    if has_header:
        cells = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1)
    return cells, [start + row + 1 for row in cells.index], separator


def _layout(text: str, labels: Sequence[str], decimal: str | None) -> tuple[int, str, bool]:
    """The table's first line, its separator, and whether that line is a header."""
    lines = enumerate(islice(io.StringIO(text), _LINES_TO_SEARCH))
    numbered = {number: line for number, line in lines if line.strip(f' \n"{_SEPARATORS}')}
    if not numbered:
        raise ToolkitError("the file is empty")
    # A line from the middle is data, whatever title stands above it.
    sample = list(numbered.values())[len(numbered) // 2]
    separators = _SEPARATORS.replace(",", "") if decimal == "," else _SEPARATORS
    separator = next((item for item in separators if len(_cells(sample, item)) > 1), None)
    separator = separator or ("," if decimal != "," else ";")
    rows = {number: _cells(line, separator) for number, line in numbered.items()}
    wanted, width = {name.casefold() for name in labels}, len(_cells(sample, separator))
    data_start = next((number for number, row in rows.items() if _is_numeric(row)), math.inf)
    for number, row in rows.items():
        if number < data_start and wanted.issubset(row) and 2 * len(row) >= width:
            return number, separator, True
    number = next(n for n, row in rows.items() if len(row) >= width or n == data_start)
    first = rows[number]
    if len(first) > 2 and first == [str(position) for position in range(len(first))]:
        raise ToolkitError(
            f"line {number + 1} counts 0, 1, 2: that may be pandas' header or a sample; give the "
            "columns names"
        )
    if len(first) == 1 and not _is_numeric(first):  # A lone name that comes again is a class.
        return number, separator, len(re.findall(f"(?im)^\\W*{re.escape(first[0])}\\W*$", text)) < 2
    return number, separator, not any(map(_NUMBER.fullmatch, first)) and not _is_numeric(first)


def _cells(line: str, separator: str) -> list[str]:
    """Those that are not empty."""
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip().casefold() for cell in row if cell.strip()]


def _is_numeric(row: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) or cell.lstrip("-") in ("nan", "inf") for cell in row)


def _convert(
    block: Block, decimal: str | None, may_be_names: bool, points_may_group: bool
) -> Array:
    cells = block.values
    if cells.dtype.kind in "biuf":
        return cells
    text = pd.Series(cells.ravel(), dtype=object).fillna("").astype(str).str.strip()

    def refuse(position: int, problem: str) -> ToolkitError:
        row, column = divmod(int(position), cells.shape[1])
        name = block.columns[column] if block.columns else column
        return ToolkitError(f"{block.place(row)}, column {name!r}: {problem}")

    for position in np.flatnonzero(text.str.lower().isin(MISSING))[:1]:
        raise refuse(position, f"expected a value, not {text[position] or 'an empty cell'}")
    is_numeric = text.str.fullmatch(_NUMBER.pattern)
    if may_be_names and cells.shape[1] == 1 and not is_numeric.any():
        return text.to_numpy(str)
    commas = text[is_numeric & text.str.contains(",", regex=False)]
    if decimal is None and len(commas):
        points = text[is_numeric & text.str.contains(".", regex=False)]
        if len(points) or commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            raise refuse(commas.index[0], f"the comma in {commas.iloc[0]!r} {_AMBIGUOUS}")
    if decimal is None and points_may_group:
        points = text[is_numeric & text.str.contains(".", regex=False)]
        if len(points) and points.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}").all():
            raise refuse(points.index[0], f"the point in {points.iloc[0]!r} {_AMBIGUOUS}")
    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    grouping = "." if decimal == "," or (decimal is None and len(commas)) else ","
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{grouping}\d{{3}})+([.,]\d*)?")
    plain = text.where(~grouped, text.str.replace(grouping, "", regex=False))
    stray = plain.str.contains(grouping, regex=False)
    numbers = pd.to_numeric(plain.mask(stray, "").str.replace(",", "."), errors="coerce")
    for position in np.flatnonzero(numbers.isna())[:1]:
        hint = "" if may_be_names else " (name a label with label=; remove other columns)"
        raise refuse(position, f"expected a number, not {text[position]!r}{hint}")
    return numbers.to_numpy().reshape(cells.shape)
