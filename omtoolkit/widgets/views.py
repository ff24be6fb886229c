"""The table, which `static/view.js` draws."""

import dataclasses
import re
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any
from uuid import uuid4

import anywidget
import pandas as pd
import traitlets

STATIC = Path(__file__).parent / "static"

_SHORT_CELL, _LONGEST_TOOLTIP = 22, 2000
_MOST_LISTED = 8  # Of a tuple's values. A tensor has fewer axes than that.


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def cell_text(value: Any) -> str:
    if isinstance(value, tuple) and len(value) > _MOST_LISTED:
        return f"{value[0]}, {value[1]}, … ({len(value)} values)"
    if dataclasses.is_dataclass(value):
        return ", ".join(f"{name} {item}" for name, item in vars(value).items())
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        is_whole = float(value).is_integer() and abs(float(value)) < 1e15
        return f"{value:,.0f}" if is_whole else f"{value:.4g}"
    return str(value)


class View(anywidget.AnyWidget):
    _esm = (STATIC / "view.js").read_text(encoding="utf-8")

    kind = traitlets.Unicode().tag(sync=True)  # Which of the script's views it is.
    content = traitlets.Dict().tag(sync=True)
    selected = traitlets.Int(None, allow_none=True).tag(sync=True)
    own_id = traitlets.Unicode().tag(sync=True)  # By which the script finds its connection.

    def __init__(self, **traits: Any) -> None:
        own_id = uuid4().hex
        super().__init__(model_id=own_id, own_id=own_id, **traits)


class TableView(View):
    """A click on a header sets `sort` to (column, ascending). A cell that is cut has a tooltip."""

    kind = traitlets.Unicode("table").tag(sync=True)
    sort: Any = traitlets.List([None, True]).tag(sync=True)

    def __init__(
        self, height_px: int, *, selectable: bool = False, longest: int = 160, most_rows: int = 2000
    ) -> None:
        super().__init__(content={"columns": []}, layout={"max_height": f"{height_px}px"})
        self._selectable, self._longest, self._most_rows = selectable, longest, most_rows
        self._shown = (pd.DataFrame(), pd.DataFrame())
        self.observe(lambda _change: self.show(*self._shown), "sort")

    def show(self, table: pd.DataFrame, text: pd.DataFrame | None = None) -> None:
        """It sorts by `table`, and a row's key is its index there. `text` rewords some columns."""
        self._shown = table, text = table, pd.DataFrame() if text is None else text
        names, (by, ascending) = [str(name) for name in table.columns], self.sort
        if by in names:
            table = _sorted(table, table.iloc[:, names.index(by)], ascending)
        rows, cells, tooltips = table[: self._most_rows], [], []
        for name, column in rows.items():
            values = _values(text[name][rows.index] if name in text else column)
            cells.append([clipped(cell_text(value), self._longest) for value in values])
            tooltips.append([_tooltip(*pair) for pair in zip(values, cells[-1], strict=True)])
        cut = f"The first {len(rows):,} of {len(table):,} rows. Sort to see others."
        self.content = {
            "columns": [
                {"name": name, "look": _look(texts)}
                for name, texts in zip(names, cells, strict=True)
            ],
            "rows": [list(row) for row in zip(*cells, strict=True)],
            "tooltips": [list(row) for row in zip(*tooltips, strict=True)],
            "keys": [int(key) for key in rows.index] if self._selectable else None,
            "footer": cut if len(rows) < len(table) else "",
        }

    def clear(self) -> None:
        self._shown, self.content = (pd.DataFrame(), pd.DataFrame()), {"columns": []}

    def column(self, name: str) -> list[str]:
        position = [column["name"] for column in self.content["columns"]].index(name)
        return [row[position] for row in self.content["rows"]]


def _values(column: pd.Series) -> list[Any]:
    """A float32 stays one, so that its tooltip has no digits that it does not hold."""
    return list(column.to_numpy()) if column.dtype == "float32" else column.tolist()


def _sorted(table: pd.DataFrame, column: pd.Series, ascending: bool) -> pd.DataFrame:
    """Numbers by value, then words with the numbers within them by value, and last the blanks."""

    def parts(value: Any) -> tuple[object, ...]:
        pieces = re.split(r"(\d+)", cell_text(value).casefold())
        return (1, *(int(piece) if n % 2 else piece for n, piece in enumerate(pieces)))

    values = column.reset_index(drop=True)
    keys = {n: (0, v) if isinstance(v, Real) else parts(v) for n, v in values.dropna().items()}
    order = sorted(keys, key=keys.__getitem__, reverse=not ascending)
    return table.iloc[[*order, *values.index[values.isna()]]]


def _tooltip(value: Any, shown: str) -> str:
    """Empty if the cell says it all."""
    is_rounded = isinstance(value, Real) and not float(value).is_integer()
    whole = str(value) if is_rounded or isinstance(value, tuple) else cell_text(value)
    return "" if whole == shown else clipped(whole, _LONGEST_TOOLTIP)


def _look(texts: Sequence[str]) -> str:
    if all(re.fullmatch(r"([-+\d.,e%<>]|nan|inf|unknown)*", text) for text in texts):
        return "om-number"
    return "om-short" if max(map(len, texts)) <= _SHORT_CELL else "om-long"
