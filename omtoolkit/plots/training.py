"""Plots of runs and sweeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from omtoolkit.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    SERIES,
    labelled,
    legend_above,
    literal,
    whole_numbers,
)
from omtoolkit.runs import Run
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.support.errors import require_choice
from omtoolkit.runtime.training.metrics import higher_is_better
from omtoolkit.search.results import SweepResult
from omtoolkit.search.trials import Trial, by_size, pareto_front
from omtoolkit.targets import target_named

_MOST_COUNTED_CLASSES = 12
_LONGEST_LABEL = 26


def _metric_axis(metric: str) -> tuple[str, float]:
    """The label, and the factor to its unit."""
    if higher_is_better(metric):
        return f"test {metric} (%)", 100
    return f"test {metric}{' (nats)' if 'entropy' in metric else ''}", 1


def _short(text: object, length: int = _LONGEST_LABEL) -> str:
    return literal(text if len(str(text)) <= length else f"{str(text)[: length - 1]}…")


def history(runs: Run | Sequence[Run], column: str = "loss", *, ax: Axes | None = None) -> Axes:
    """The training loss or a test metric by epoch, with a line for each run."""
    runs = [runs] if isinstance(runs, Run) else runs
    tables = [run.history for run in runs]
    if known := {name for table in tables if len(table) for name in table.columns[2:]}:
        require_choice("column", column, sorted(known))
    label, factor = ("training loss", 1.0) if column == "loss" else _metric_axis(column)
    ax = labelled(ax, "epoch", label)
    for position, (run, table) in enumerate(zip(runs, tables, strict=True)):
        if column in table:
            ax.plot(
                table["epoch"],
                table[column] * factor,
                marker=".",
                markersize=4,
                color=SERIES[position % len(SERIES)],
                label=f"{position + 1}. {_short(run.plan)}",
            )
    ax.set_xlim(0, max((run.config.epochs for run in runs), default=1) + 0.5)
    whole_numbers(ax.xaxis)
    if ax.lines:
        ax.legend(frameon=False, fontsize="small")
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
    ax.set_yticks(range(len(cells)), [_short(name, 9) for name in counts.index])
    ax.set_xticks(range(len(cells)), [_short(name, 40 // len(cells)) for name in counts.columns])
    for row, column in np.argwhere(cells):
        # Not pure black, which the widgets turn into the theme's text colour.
        colour = "white" if cells[row, column] > cells.max() / 2 else "#111111"
        ax.text(column, row, cells[row, column], ha="center", va="center", color=colour, size=8)
    return ax


def sweep(result: SweepResult, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Score against RAM, with the front, the last-n plans and the budget.

    By default it shows accuracy where there is one. The front is drawn for the metric shown.
    """
    metric = metric or ("accuracy" if "accuracy" in result.metrics else result.metric)
    label, factor = _metric_axis(metric)
    trained = [t for t in result.under(metric=metric).trials if t.state == "trained"]
    modelled = ", modelled" if target_named(result.target).is_modelled(Verdict.OK) else ""
    ax = labelled(ax, f"peak RAM (bytes{modelled})", label)

    def draw(trials: Sequence[Trial], name: str, **look: Any) -> None:
        if trials:
            scores = [trial.scores[metric] * factor for trial in trials]
            ax.plot([trial.peak_bytes for trial in trials], scores, label=name, **look)

    draw(trained, "plan", linestyle="", marker="o", markersize=3.5, color=GREY)
    draw(pareto_front(trained), "Pareto front", drawstyle="steps-post", marker=".", color=BLUE)
    last_n = by_size(trial for trial in trained if trial.last_n)
    draw(last_n, "last n", linestyle="--", linewidth=1, marker="s", markersize=4, color=ORANGE)
    if result.has_best:
        draw([result.best], "best", linestyle="", marker="*", markersize=14, color=GREEN)
    if metric in result.untrained:
        ax.axhline(result.untrained[metric] * factor, color=GREY, linestyle=":", label="untrained")
    if result.budget:
        ax.axvline(result.budget, color=RED, linestyle="--", linewidth=1.2, label="budget")
    sizes = [*(trial.peak_bytes for trial in trained), *filter(None, [result.budget])] or [1]
    if max(sizes) > 6 * min(sizes):
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if max(sizes) < 60 * min(sizes) else (1,))
        )
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        whole_numbers(ax.xaxis)
    if ax.lines:
        legend_above(ax, 6)
    return ax
