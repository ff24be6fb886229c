"""Plots as SVG: sharp at any zoom, and in the theme's text colour."""

import io
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
import matplotlib
import pandas as pd
import traitlets
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from omtoolkit.widgets.parts import show
from omtoolkit.widgets.views import View

Margins = tuple[int, int, int, int]  # Left, bottom, right and top, in pixels.

_PIXELS_PER_INCH, _POINTS_PER_INCH = 96, 72
_drawing = threading.Lock()  # Matplotlib's caches and settings are global.


class _Canvas:
    """One axes within fixed margins, since a layout engine would triple the time.

    The picture grows past them where a label needs more room.
    """

    def __init__(self, width_px: int, height_px: int, margins_px: Margins) -> None:
        left, bottom, right, top = margins_px
        size = (width_px / _PIXELS_PER_INCH, height_px / _PIXELS_PER_INCH)
        self._figure = Figure(size, dpi=_POINTS_PER_INCH)
        width, height = 1 - (left + right) / width_px, 1 - (bottom + top) / height_px
        self._box = (left / width_px, bottom / height_px, width, height)

    def draw(self, plot: Callable[..., Axes], *args: Any, **options: Any) -> tuple[Axes, str]:
        figure, svg = self._figure, io.StringIO()
        with _drawing, matplotlib.rc_context({"svg.fonttype": "none", "font.size": 9}):
            for old in figure.axes:
                old.remove()
            axes = plot(*args, ax=figure.add_axes(self._box), **options)
            self._make_room_for_legend(axes)
            figure.savefig(svg, format="svg", transparent=True)
            outermost = [part for ax in figure.axes for part in _outermost(ax)]
            frame = Bbox.union([figure.bbox, *(part.get_window_extent() for part in outermost)])
        size = f'width="{frame.width:.1f}pt" height="{frame.height:.1f}pt"'
        box = f"{frame.x0:.1f} {figure.bbox.y1 - frame.y1:.1f} {frame.width:.1f} {frame.height:.1f}"
        text = re.sub(r"<(style|metadata)\b.*?</\1>", "", svg.getvalue(), flags=re.DOTALL)
        text = re.sub(r'width="[^>]*?viewBox="[^"]*"', f'{size} viewBox="{box}"', text, count=1)
        return axes, text[text.index("<svg") :].replace("#000000", "currentColor")

    def _make_room_for_legend(self, axes: Axes) -> None:
        """Lines above the figure are not drawn, so a legend's upper rows would lose theirs."""
        if legend := axes.get_legend():
            left, bottom, width, height = self._box
            excess = legend.get_window_extent().y1 / self._figure.bbox.y1 - 1
            for ax in self._figure.axes if excess > 0 else ():
                ax.set_position((left, bottom, width, max(height - excess, height / 2)))

    def in_picture(self, axes: Axes, x: float, y: float) -> list[float]:
        """A place in the data, in the SVG's own units."""
        across, up = axes.transData.transform((x, y)).tolist()
        return [across, float(self._figure.bbox.y1) - up]


def _outermost(ax: Axes) -> list[Artist]:
    labels = (axis.label for axis in (ax.xaxis, ax.yaxis) if axis.get_visible())
    return [*(text for text in labels if text.get_text()), *filter(None, [ax.get_legend()])]


class PlotView(ipywidgets.HTML):
    def __init__(
        self, width_px: int, height_px: int, margins_px: Margins = (72, 44, 12, 10)
    ) -> None:
        super().__init__()
        self.add_class("om-plot")
        self._canvas = _Canvas(width_px, height_px, margins_px)
        self.clear()

    def clear(self) -> None:
        self.value = ""
        show(self, False)

    def draw(self, plot: Callable[..., Axes], *args: Any, **options: Any) -> None:
        self.axes, self.value = self._canvas.draw(plot, *args, **options)
        show(self, True)


class PointsView(View):
    """A plot whose points can be hovered and clicked. A point's key is its index in `places`."""

    kind = traitlets.Unicode("points").tag(sync=True)

    def __init__(self, width_px: int, height_px: int, margins_px: Margins) -> None:
        super().__init__()
        self._canvas = _Canvas(width_px, height_px, margins_px)
        self.clear()

    def clear(self) -> None:
        self.content = {"svg": "", "points": []}

    def draw(
        self,
        plot: Callable[..., Axes],
        subject: Any,
        places: pd.DataFrame,
        titles: Mapping[Any, str],
    ) -> None:
        self.axes, svg = self._canvas.draw(plot, subject)
        points = [
            {"key": key, "at": self._canvas.in_picture(self.axes, x, y), "title": titles[key]}
            for key, x, y in places.itertuples()
        ]
        self.content = {"svg": svg, "points": points}
