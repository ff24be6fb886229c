"""Plots of runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from omtoolkit.jobs.runs import Run
from omtoolkit.plots.style import (
    BLUE,
    GREY,
    SERIES,
    labelled,
    legend_above,
    literal,
    metric_axis,
    plain_log_ticks,
    short,
    whole_numbers,
)
from omtoolkit.runtime.support.errors import require_choice
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import settings_text

_MOST_COUNTED_CLASSES = 12
_MOST_MARKED_EPOCHS = 60
_SQUASHING_RATIO = 10  # On a linear axis, a curve this much smaller than another cannot be read.
_DASHES = ("-", "--", ":")  # For runs whose colours are the same.
_CHARACTERS_ACROSS = 40  # As many as fit along the axis of a small plot.

Runs = Run | Sequence[Run] | Mapping[str, Run]


def named_runs(runs: Runs) -> dict[str, Run]:
    """The runs by their labels in a legend: a dict's keys, or their plans and settings."""
    if isinstance(runs, Mapping):
        return {literal(name): run for name, run in runs.items()}
    runs = [runs] if isinstance(runs, Run) else runs
    facts = [[short(run.plan, 48) for run in runs]]
    for texts in (
        [settings_text(run.config) for run in runs],
        [counted(run.sample_count, "sample") for run in runs],
    ):
        facts += [texts] * (len(set(texts)) > 1)
    return {
        f"run {number}: {', '.join(texts)}": run
        for number, (run, *texts) in enumerate(zip(runs, *facts, strict=True), 1)
    }


def history(
    runs: Runs,
    column: str = "loss",
    *,
    numbers: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The training loss or a test metric by epoch, with a line for each run that has it.

    The legend has a dict's keys, or each run's plan and settings or, given the runs' `numbers`,
    only those. An axis is logarithmic where one run would squash another.
    """
    named = named_runs(runs)
    tables = [run.history for run in named.values()]
    if known := {name for table in tables for name in table.columns[2:]}:
        require_choice("column", column, sorted(known))
    label, factor = ("training loss", 1.0) if column == "loss" else metric_axis(column)
    ax, curves = labelled(ax, "epoch", label), []
    for number, name, table in zip(numbers or range(1, len(named) + 1), named, tables, strict=True):
        if column in table and len(table):
            turn, colour = divmod(number - 1, len(SERIES))
            curves.append(table[column] * factor)
            ax.plot(
                table["epoch"],
                curves[-1],
                marker="." * (len(table) <= _MOST_MARKED_EPOCHS),
                markersize=4,
                color=SERIES[colour],
                linestyle=_DASHES[turn % len(_DASHES)],
                label=f"run {number}" if numbers else name,
            )
    lengths = [len(curve) for curve in curves]
    if _squashes(lengths):
        ax.set(xscale="log", xlabel="epoch (log scale)", xlim=(0.9, max(lengths) * 1.1))
        _log_ticks_in_view(ax.xaxis)
    else:
        ax.set_xlim(0, max(lengths, default=0) + 0.5)
        whole_numbers(ax.xaxis)
    is_loss = factor == 1 and all(curve.min() > 0 for curve in curves)
    if is_loss and _squashes([curve.max() for curve in curves]):
        ax.set(yscale="log", ylabel=f"{label}, log scale")
        _log_ticks_in_view(ax.yaxis)
    if curves:
        legend_above(ax, 6)
    return ax


def _squashes(extents: Sequence[float]) -> bool:
    return bool(extents) and max(extents) >= _SQUASHING_RATIO * min(extents)


def _log_ticks_in_view(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    plain_log_ticks(axis, (1, 3) if high < 300 * low else (1,), most_ticks=7)


def gradient_norms(run: Run, *, ax: Axes | None = None) -> Axes:
    """Each trained kernel's gradient norm, in the last batch of the first and the latest epoch."""
    table = run.gradient_norms
    ax = labelled(ax, "kernel_index", "gradient (L2 norm)")
    places = np.arange(len(table.columns))
    if len(table):
        for row, shift, colour in ((0, -0.2, GREY), (-1, 0.2, BLUE)):
            label = f"epoch {table.index[row]}"
            ax.bar(places + shift, table.iloc[row], 0.4, color=colour, label=label)
        legend_above(ax, 2)
    longest = max((len(str(name)) for name in table.columns), default=0)
    every = max(-(-len(places) * (longest + 1) // _CHARACTERS_ACROSS), 1)
    ax.set_xticks(places[::every], [str(name) for name in table.columns[::every]])
    return ax


def confusion(counts: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the confusion matrix that `Training.confusion` gives."""
    ax = labelled(ax, "predicted class", "true class")
    cells = counts.to_numpy()
    ax.imshow(cells, cmap=colormaps["Blues"], interpolation="none", aspect="auto")
    if len(cells) > _MOST_COUNTED_CLASSES:
        whole_numbers(ax.xaxis)
        whole_numbers(ax.yaxis)
        return ax
    names = [short(name, 14) for name in counts.index]
    is_crowded = (max(map(len, names)) + 2) * len(names) > _CHARACTERS_ACROSS
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_yticks(range(len(cells)), names)
    ax.set_xticks(range(len(cells)), names, **slant)
    for row, column in np.argwhere(cells):
        # Not pure black, which the widgets turn into the theme's text colour.
        colour = "white" if cells[row, column] > cells.max() / 2 else "#111111"
        ax.text(column, row, cells[row, column], ha="center", va="center", color=colour, size=8)
    return ax
