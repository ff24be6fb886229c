"""Where the table in a text file starts, and how it is written. Only its first lines are read."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple, TextIO

from omtoolkit.data.block import folded, plain_text
from omtoolkit.runtime.support.errors import ToolkitError

SPACES = r"\s+"
_SEPARATORS = "\t;,|"
_MOST_LINES, _FEWEST_LINES, _ENOUGH_CHARACTERS = 50, 8, 2**20
_CELLS_LOOKED_AT = 64  # Of each row.
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)|true|false", re.IGNORECASE)
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
AMBIGUOUS = (
    "may be a decimal mark or group thousands; say which mark is the decimal one with "
    "decimal=',' or decimal='.'"
)

Row = list[str]


class Layout(NamedTuple):
    separator: str
    decimal: str
    first_row: int  # The number of lines above the data.
    names: list[str]  # One for each cell of the longest row; empty where the header has none.


def find_layout(
    stream: TextIO, labels: Sequence[str], decimal: str | None, header: bool | None
) -> Layout:
    lines: list[str] = []
    while len(lines) < _MOST_LINES and (line := stream.readline()):
        lines.append(line)
        if len(lines) >= _FEWEST_LINES and sum(map(len, lines)) > _ENOUGH_CHARACTERS:
            break
    if any("\0" in line for line in lines):
        raise ToolkitError("it has NUL bytes, as UTF-16 does; save it as CSV UTF-8")
    written = [line for line in lines if line.strip(f' \n"{_SEPARATORS}')]
    if not written:
        raise ToolkitError("the file is empty")
    # The last line but one is data, whatever title or footer the table has.
    typical = written[-2] if len(written) > 3 else written[-1]
    separator = _separator(typical, decimal)
    rows = {number: row for number, row in enumerate(_split(lines, separator)) if any(row)}
    width = sum(map(bool, _split([typical], separator)[0]))
    top = _header_line(rows, width, labels, header)
    start = _first_data_line(rows, width) if top is None else top + 1
    data = {number: row for number, row in rows.items() if number >= start}
    if top is None:
        names = [str(place) for place in range(max(map(len, data.values())))]
    else:
        names = [plain_text(name) for name in rows[top]]
        if names[0].startswith("#"):  # As np.savetxt writes a header.
            names[:1] = [names[0].lstrip("# ")] if names[0] != "#" or separator != SPACES else []
        names += [""] * (max(map(len, data.values()), default=0) - len(names))
    if header is None and top is None:
        _refuse_counting([*data.values()], start)
    return Layout(separator, decimal or _decimal_mark(data, names, separator), start, names)


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == SPACES:
        return [line.split() for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [list(map(str.strip, row)) for row in rows]


def _separator(line: str, decimal: str | None) -> str:
    for separator in _SEPARATORS:
        if separator != decimal and len(_split([line], separator)[0]) > 1:
            return separator
    words = line.split()
    if sum(map(bool, map(_NUMBER.fullmatch, words))) > 1:
        return SPACES
    return ";" if decimal == "," else ","  # It has one column.


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row[:_CELLS_LOOKED_AT] + row[-1:]))


def _header_line(
    rows: dict[int, Row], width: int, labels: Sequence[str], header: bool | None
) -> int | None:
    wide = [number for number, row in rows.items() if 2 * sum(map(bool, row)) >= width]
    if header is not None:
        return _first_data_line(rows, width, has_header=True) if header else None
    wanted = {name for name in folded(labels) if not _NUMBER.fullmatch(name)}
    above: list[int] = []
    for number in wide:
        row = rows[number]
        if wanted and wanted.issubset(folded(row)):
            return number
        if (
            row[0] == ""
            and row[1:] == [str(place) for place in range(len(row) - 1)]
            and (all(other[0] for n, other in rows.items() if n > number))
        ):
            return number  # What pandas writes for an unnamed index and unnamed columns.
        if _has_number(row) and len(row) >= width:
            break
        above += [number] * (len(row) >= width)
    else:  # Names alone. The first is a class, and no header, if it comes again.
        first, *others = (folded(rows[number]) for number in above or wide)
        return None if first in others else (above or wide)[0]
    return max(above, key=lambda number: sum(map(bool, rows[number])), default=None)


def _first_data_line(rows: dict[int, Row], width: int, *, has_header: bool = False) -> int:
    """Only a line that is short, and has no number, is taken for a title."""
    return next(
        number
        for number, row in rows.items()
        if sum(map(bool, row)) >= width - has_header or (_has_number(row) and not has_header)
    )


def _refuse_counting(rows: list[Row], start: int) -> None:
    first = rows[0]
    if first != [str(place) for place in range(len(first))]:
        return
    # A lone 0 among class numbers, or 0,1 among one-hot rows, is a sample like the others.
    usual = r"\d+|" if len(first) == 1 else r"[01]|"
    if len(first) > 2 or not all(re.fullmatch(usual, cell) for row in rows for cell in row):
        raise ToolkitError(
            f"line {start + 1} counts from 0: that may be pandas' header or a sample; say "
            "header=True or header=False"
        )


def _decimal_mark(rows: dict[int, Row], names: list[str], separator: str) -> str:
    marked: dict[str, list[tuple[int, int, str]]] = {",": [], ".": []}
    for number, row in rows.items():
        for place, cell in enumerate(row[:_CELLS_LOOKED_AT]):
            for mark, found in marked.items():
                if mark in cell and _NUMBER.fullmatch(cell):
                    found.append((number, place, cell))
    mark = "," if marked[","] else "."
    may_group = mark == "," or separator == ";"
    found = marked[mark]
    if all(marked.values()) or (
        found and may_group and all(re.fullmatch(_GROUPED, cell) for _, _, cell in found)
    ):
        number, place, cell = found[0]
        word = "comma" if mark == "," else "point"
        raise ToolkitError(
            f"line {number + 1}, column {names[place]!r}: the {word} in {cell!r} {AMBIGUOUS}"
        )
    return mark
