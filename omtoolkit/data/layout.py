"""Where the table in a text file starts, and how it is written. Only its first lines are read."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from omtoolkit.data.block import Options, folded, plain_text
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import action

SPACES = r"\s+"
_SEPARATORS = "\t;,|"
_CELLS_LOOKED_AT = 64  # Of each row.
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)|true|false", re.IGNORECASE)
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
AMBIGUOUS = (
    "may be a decimal mark or group thousands; say which mark is the decimal one with "
    + action("choose_decimal", "decimal=',' or decimal='.'")
)

Row = list[str]


class Layout(NamedTuple):
    separator: str
    decimal: str
    first_row: int  # The number of lines above the data.
    names: list[str]  # One for each cell of the longest row; empty where the header has none.


def find_layout(lines: list[str], options: Options) -> Layout:
    written = [line for line in lines if line.strip(f' \n"{_SEPARATORS}')]
    if not written:
        raise ToolkitError("the file is empty")
    # The last line but one is data, whatever title or footer the table has.
    typical = written[-2] if len(written) > 3 else written[-1]
    separator = _separator(typical, options.decimal)
    every_row = _rows(lines, separator)
    rows = {number: row for number, row in every_row.items() if any(row)}
    width = _filled(_rows([typical], separator)[0])
    if options.header is None:
        top = _header_line(rows, width, options.labels or ["label"])
    else:
        top = next(n for n in rows if _filled(rows[n]) >= width - 1) if options.header else None
    if top is None:  # Only a line that is short, and has no number, is taken for a title.
        start = next(n for n, row in rows.items() if _filled(row) >= width or _has_number(row))
    else:
        start = next((number for number in every_row if number > top), len(lines))
    data = {number: row for number, row in rows.items() if number >= start}
    longest = max(map(len, data.values()), default=0)
    names = _counting(longest) if top is None else [plain_text(name) for name in rows[top]]
    if names[0].startswith("#"):  # As np.savetxt writes a header.
        names[:1] = [names[0].lstrip("# ")] if names[0] != "#" or separator != SPACES else []
    names += [""] * (longest - len(names))
    if options.header is None and top is None:
        _refuse_counting([*data.values()], start)
    return Layout(separator, options.decimal or _decimal_mark(data, names, separator), start, names)


def _rows(lines: list[str], separator: str) -> dict[int, Row]:
    """The rows, keyed by the line on which each starts. A quoted cell may span lines."""
    if separator == SPACES:
        return dict(enumerate(map(str.split, lines)))
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    rows, number = {}, 0
    while number < len(lines):
        reader = csv.reader(lines[number:], delimiter=separator, skipinitialspace=True, strict=True)
        try:
            row = next(reader)
        except csv.Error:  # A stray quote must not swallow the lines below it.
            reader = csv.reader([lines[number]], delimiter=separator, skipinitialspace=True)
            row = next(reader)
        rows[number] = list(map(str.strip, row))
        number += reader.line_num
    return rows


def _separator(line: str, decimal: str | None) -> str:
    for separator in _SEPARATORS:
        if separator != decimal and len(_rows([line], separator)[0]) > 1:
            return separator
    if sum(map(bool, map(_NUMBER.fullmatch, line.split()))) > 1:
        return SPACES
    return ";" if decimal == "," else ","  # It has one column.


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _counting(length: int) -> Row:
    return list(map(str, range(length)))


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row[:_CELLS_LOOKED_AT] + row[-1:]))


def _header_line(rows: dict[int, Row], width: int, labels: Sequence[str]) -> int | None:
    wide = {number: row for number, row in rows.items() if 2 * _filled(row) >= width}
    wanted = {name for name in folded(labels) if not _NUMBER.fullmatch(name)}
    above: list[int] = []
    for number, row in wide.items():
        if wanted and wanted.issubset(folded(row)):
            return number
        if row == ["", *_counting(len(row) - 1)] and all(rows[n][0] for n in rows if n > number):
            return number  # What pandas writes for an unnamed index and unnamed columns.
        if _has_number(row) and len(row) >= width:
            return max(above, key=lambda number: _filled(rows[number]), default=None)
        above += [number] * (len(row) >= width)
    # Names alone. The first is a class, and no header, if it comes again.
    first, *others = above or wide
    return None if folded(rows[first]) in (folded(rows[n]) for n in others) else first


def _refuse_counting(rows: list[Row], start: int) -> None:
    width = len(rows[0])
    # A lone 0 among class numbers, or 0,1 among one-hot rows, is a sample like the others.
    usual = r"\d+|" if width == 1 else r"[01]|"
    is_usual = width <= 2 and all(re.fullmatch(usual, cell) for row in rows for cell in row)
    if rows[0] == _counting(width) and not is_usual:
        raise ToolkitError(
            f"line {start + 1} counts from 0: that may be pandas' header or a sample; say "
            + action("choose_header", "header=True or header=False")
        )


def _decimal_mark(rows: dict[int, Row], names: list[str], separator: str) -> str:
    numbers = [
        (number, name, cell)
        for number, row in rows.items()
        for name, cell in zip(names, row[:_CELLS_LOOKED_AT], strict=False)
        if _NUMBER.fullmatch(cell)
    ]
    commas, points = ([found for found in numbers if mark in found[2]] for mark in ",.")
    may_group = commas or (points if separator == ";" else [])
    if may_group and ((commas and points) or all(re.fullmatch(_GROUPED, x[2]) for x in may_group)):
        number, name, cell = may_group[0]
        word = "comma" if commas else "point"
        raise ToolkitError(
            f"line {number + 1}, column {name!r}: the {word} in {cell!r} " + AMBIGUOUS
        )
    return "," if commas else "."
