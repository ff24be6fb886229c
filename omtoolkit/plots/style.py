"""What the plots share."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from omtoolkit.runtime.support import files
from omtoolkit.runtime.training.metrics import higher_is_better

# Okabe and Ito's colours, which stay apart under colour blindness, on light and on dark.
BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, RED, GREY = "#56B4E9", "#D55E00", "#999999"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
_WIDEST_LEGEND = 1.15  # Times the axes' width. A wider one would reach the next plot's legend.


def labelled(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(literal(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """Escape text for Matplotlib, which takes what is between two dollar signs for a formula."""
    return str(text).replace("$", r"\$")


def plain_log_ticks(
    axis: Axis, multiples: tuple[int, ...], style: str = "{:,g}", most_ticks: int | None = None
) -> None:
    """Ticks at these multiples of each power of ten, as plain numbers."""
    axis.set_major_locator(LogLocator(subs=multiples, numticks=most_ticks))
    axis.set_major_formatter(FuncFormatter(lambda value, _: style.format(value)))
    axis.set_minor_formatter(NullFormatter())


def whole_numbers(axis: Axis, most_ticks: int = 6) -> None:
    axis.set_major_locator(MaxNLocator(most_ticks, integer=True, min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))


def legend_above(ax: Axes, columns: int, **options: Any) -> None:
    """Put the legend above the plot, in as many of these columns as fit the figure."""
    figure: Any = ax.figure
    for count in range(columns, 0, -1):
        legend = ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=count,
            frameon=False,
            fontsize="small",
            borderaxespad=0.1,
            handlelength=1.4,
            columnspacing=1.1,
            handletextpad=0.5,
            **options,
        )
        room = min(figure.bbox.x1 - ax.bbox.x0, _WIDEST_LEGEND * ax.bbox.width)
        if legend.get_window_extent().width <= room:
            return


def new_axes() -> Axes:
    """Axes on a new figure. It does not use pyplot, so no window opens."""
    return Figure(figsize=(8, 4.5), layout="constrained").subplots()


def save_png(ax: Axes, path: files.PathLike) -> None:
    image = io.BytesIO()
    figure: Any = ax.figure
    figure.savefig(image, format="png", dpi=150)
    files.write_atomically(path, image.getvalue())


def metric_axis(column: str) -> tuple[str, float]:
    """The label for a column of scores, and the factor to its unit."""
    metric = column.removeprefix("keep_").removeprefix("holdout_")
    names = {"keep_": f"{metric} on the old data", "holdout_": f"{metric} on the holdout"}
    name = names.get(column.removesuffix(metric), f"test {metric}")
    if higher_is_better(metric):
        return f"{name} (%)", 100
    return f"{name}{' (nats)' if 'entropy' in metric else ''}", 1


def short(text: object, length: int = 26) -> str:
    return literal(text if len(str(text)) <= length else f"{str(text)[: length - 1]}…")
