"""Plots of runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from omtoolkit.plots.style import (
    BLUE,
    GREY,
    SERIES,
    labelled,
    legend_above,
    metric_axis,
    short,
    whole_numbers,
)
from omtoolkit.runs import Run
from omtoolkit.runtime.support.errors import require_choice
from omtoolkit.runtime.training.config import settings_text

_MOST_COUNTED_CLASSES = 12


def history(
    runs: Run | Sequence[Run],
    column: str = "loss",
    *,
    numbers: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The training loss or a test metric by epoch, with a line for each run.

    The legend names each run's plan and settings or, given the runs' `numbers`, only those.
    """
    runs = [runs] if isinstance(runs, Run) else runs
    tables = [run.history for run in runs]
    if known := {name for table in tables if len(table) for name in table.columns[2:]}:
        require_choice("column", column, sorted(known))
    label, factor = ("training loss", 1.0) if column == "loss" else metric_axis(column)
    ax = labelled(ax, "epoch", label)
    has_one_config = len({settings_text(run.config) for run in runs}) == 1
    for number, run, table in zip(numbers or range(1, len(runs) + 1), runs, tables, strict=True):
        settings = "" if has_one_config else f", {settings_text(run.config)}"
        if column in table:
            ax.plot(
                table["epoch"],
                table[column] * factor,
                marker=".",
                markersize=4,
                color=SERIES[(number - 1) % len(SERIES)],
                label=f"run {number}" if numbers else f"{number}. {short(run.plan, 48)}{settings}",
            )
    ax.set_xlim(0, max(map(len, tables), default=0) + 0.5)
    whole_numbers(ax.xaxis)
    if ax.lines:
        ax.legend(frameon=False, fontsize="small", ncols=1 + (len(runs) > 3 and bool(numbers)))
    return ax


def gradient_norms(run: Run, *, ax: Axes | None = None) -> Axes:
    """For each trained kernel, in the last batch of the latest epoch and of the first."""
    table = run.gradient_norms
    ax = labelled(ax, "kernel_index", "gradient (L2 norm)")
    places = np.arange(len(table.columns))
    if len(table):
        for row, shift, colour in ((0, -0.2, GREY), (-1, 0.2, BLUE)):
            label = f"epoch {table.index[row]}"
            ax.bar(places + shift, table.iloc[row], 0.4, color=colour, label=label)
        legend_above(ax, 2)
    every = max(-(-len(places) // 12), 1)
    ax.set_xticks(places[::every], [str(name) for name in table.columns[::every]])
    return ax


def confusion(counts: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The table from `Training.confusion`."""
    ax = labelled(ax, "predicted class", "true class")
    cells = counts.to_numpy()
    ax.imshow(cells, cmap=colormaps["Blues"], interpolation="none", aspect="auto")
    if len(cells) > _MOST_COUNTED_CLASSES:
        whole_numbers(ax.xaxis)
        whole_numbers(ax.yaxis)
        return ax
    ax.set_yticks(range(len(cells)), [short(name, 9) for name in counts.index])
    ax.set_xticks(range(len(cells)), [short(name, 40 // len(cells)) for name in counts.columns])
    for row, column in np.argwhere(cells):
        # Not pure black, which the widgets turn into the theme's text colour.
        colour = "white" if cells[row, column] > cells.max() / 2 else "#111111"
        ax.text(column, row, cells[row, column], ha="center", va="center", color=colour, size=8)
    return ax
