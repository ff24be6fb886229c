"""The three ways in which a widget shows something: a table, a graph and a plot."""

import dataclasses
import io
import re
import threading
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import matplotlib
import pandas as pd
import traitlets
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.markup import shape_text

STATIC = Path(__file__).parent / "static"

_PIXELS_PER_INCH = 96
_SHORT_CELL, _LONGEST_CELL, _LONGEST_NAME = 22, 160, 18
_drawing = threading.Lock()  # Matplotlib's caches and settings are global.


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def cell_text(value: Any) -> str:
    if isinstance(value, tuple) and len(value) > 3:
        return f"{value[0]}, {value[1]}, … ({len(value)} values)"
    if dataclasses.is_dataclass(value):
        return ", ".join(f"{name} {item}" for name, item in vars(value).items())
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        is_whole = float(value).is_integer() and abs(float(value)) < 1e15
        return f"{value:,.0f}" if is_whole else f"{value:.4g}"
    return clipped(str(value), _LONGEST_CELL)


class _Selectable(anywidget.AnyWidget):
    _esm = (STATIC / "view.js").read_text(encoding="utf-8")
    _css = (STATIC / "style.css").read_text(encoding="utf-8")

    content = traitlets.Dict().tag(sync=True)
    selected = traitlets.Int(None, allow_none=True).tag(sync=True)


class TableView(_Selectable):
    """A click on a header sets `sort` to (column, ascending); the owner does the sorting."""

    sort: Any = traitlets.List([None, True]).tag(sync=True)

    def __init__(self, height_px: int, *, selectable: bool = False, sortable: bool = False) -> None:
        super().__init__(content={"columns": []}, layout={"max_height": f"{height_px}px"})
        self._selectable, self._sortable = selectable, sortable

    def show(self, table: pd.DataFrame) -> None:
        """A selected row is known by its value in the table's index."""
        cells = [[cell_text(value) for value in column] for _, column in table.items()]
        self.content = {
            "columns": [
                {"name": str(name), "look": _look(texts)}
                for name, texts in zip(table.columns, cells, strict=True)
            ],
            "rows": [list(row) for row in zip(*cells, strict=True)],
            "keys": [int(key) for key in table.index] if self._selectable else None,
            "sortable": self._sortable,
        }

    def column(self, name: str) -> list[str]:
        position = [column["name"] for column in self.content["columns"]].index(name)
        return [row[position] for row in self.content["rows"]]


def _look(texts: Sequence[str]) -> str:
    if all(re.fullmatch(r"([-+\d.,e%]|nan|inf|unknown)*", text) for text in texts):
        return "om-number"
    return "om-short" if max(map(len, texts)) <= _SHORT_CELL else ""


class GraphView(_Selectable):
    """A row per kernel, in order. A branch that skips rows runs down a lane on the left."""

    def __init__(self, model: Model, faulty: set[int | None]) -> None:
        graph = model.graphs[0]

        def node(key: int | None, label: str, tensors: Sequence[int]) -> dict[str, Any]:
            shape = model.tensors[tensors[0]].shape if tensors else ()
            text = clipped(shape_text(shape[1:] if len(shape) > 2 and shape[0] == 1 else shape), 11)
            title = f"{label}: {model.describe(tuple(tensors))}"
            is_faulty = key is not None and key in faulty
            return {"key": key, "label": label, "shape": text, "faulty": is_faulty, "title": title}

        nodes = [node(None, "input", [index]) for index in graph.inputs]
        rows = {index: row for row, index in enumerate(graph.inputs)}
        edges: list[dict[str, int]] = []
        for op in graph.operators:
            for source in sorted({rows[i] for i in op.inputs if i in rows}, reverse=True):
                taken = {edge["lane"] for edge in edges if edge["to"] > source}
                lane = next(lane for lane in range(1, len(taken) + 2) if lane not in taken)
                is_next = source == len(nodes) - 1
                edges.append({"from": source, "to": len(nodes), "lane": 0 if is_next else lane})
            rows |= dict.fromkeys(op.outputs, len(nodes))
            nodes.append(
                node(op.index, f"{op.index} {clipped(op.name, _LONGEST_NAME)}", op.outputs)
            )
        super().__init__(content={"nodes": nodes, "edges": edges})


class PlotView(ipywidgets.HTML):
    """One axes, shown as SVG: sharp at any zoom, and in the theme's text colour."""

    def __init__(
        self,
        width_px: int,
        height_px: int,
        margins_px: tuple[int, int, int, int] = (72, 44, 12, 10),
    ) -> None:
        """The margins are left, bottom, right and top. A layout engine would triple the time."""
        super().__init__()
        self.add_class("om-plot")
        left, bottom, right, top = margins_px
        self._figure = Figure((width_px / _PIXELS_PER_INCH, height_px / _PIXELS_PER_INCH))
        width, height = 1 - (left + right) / width_px, 1 - (bottom + top) / height_px
        self._box = (left / width_px, bottom / height_px, width, height)
        self.clear()

    def clear(self) -> None:
        self.value, self.layout.display = "", "none"

    def draw(self, plot: Callable[..., Axes], *args: Any, **options: Any) -> None:
        svg = io.StringIO()
        with _drawing, matplotlib.rc_context({"svg.fonttype": "none", "font.size": 9}):
            for old in self._figure.axes:
                old.remove()
            self.axes = plot(*args, ax=self._figure.add_axes(self._box), **options)
            self._figure.savefig(svg, format="svg", transparent=True)
        text = re.sub(r"<(style|metadata)\b.*?</\1>", "", svg.getvalue(), flags=re.DOTALL)
        self.value = text[text.index("<svg") :].replace("#000000", "currentColor")
        self.layout.display = None
