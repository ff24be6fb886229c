"""Plots about a model's kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from omtoolkit import tables
from omtoolkit.footprints import Footprint
from omtoolkit.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    SERIES,
    SKY,
    labelled,
    legend_above,
    literal,
    whole_numbers,
)
from omtoolkit.reports import MEMORY_KINDS, MemoryReport
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.tables.models import kernel_at
from omtoolkit.validation.compare.comparison import Comparison

_MOST_NAMED_KERNELS = 20
_MOST_CELLS = 13  # Of the input, along each axis of the window drawing.


def memory(
    report: MemoryReport,
    *,
    cursor: int | None = None,
    budget: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The bytes that are live at each step, split by what they hold."""
    timeline = report.timeline
    is_training = report.plan is not None
    order = ", forward and then backward" if is_training else ""
    ax = labelled(ax, f"kernel_index{order}", "live buffers (bytes)")
    edges, below = np.arange(len(timeline) + 1) - 0.5, np.zeros(len(timeline) + 1)
    # What never changes goes at the bottom, so that the rest stands on a level floor.
    for kind in ("weights", "optimizer", "gradients", "activations", "scratch"):
        above = below + np.append(timeline.get(f"{kind}_bytes", np.zeros(len(timeline))), 0)
        if (above != below).any():
            colour = SERIES[MEMORY_KINDS.index(kind)]
            ax.fill_between(edges, below, above, step="post", color=colour, linewidth=0, label=kind)
        below = above
    if budget:
        ax.axhline(budget, color=RED, linestyle="--", linewidth=1.2, label="budget")
    if cursor is not None:
        ax.axvline(cursor, color="black", linewidth=1.5, label="this step")
    kernels = timeline["kernel_index"].where(timeline["phase"] != "loss", -1).tolist()
    every = -(-len(kernels) // 9)
    ticks = range(kernels.index(-1) % every if is_training else 0, len(kernels), every or 1)
    ax.set_xticks(ticks, ["loss" if kernels[i] < 0 else str(kernels[i]) for i in ticks])
    ax.set(xlim=(-0.5, max(edges[-1], 0.5)), ylim=(0, max(report.peak_bytes, budget or 1) * 1.06))
    whole_numbers(ax.yaxis, 3)
    legend_above(ax, 6)
    return ax


def by_kernel(
    model: Model,
    figures: Any = "macs",
    column: str | Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A bar per kernel. `figures` is a column of `tables.kernels`, or as in `tables.by_kernel`.

    It shows the first column of figures, or a footprint's two passes. Several columns are stacked.
    """
    if isinstance(figures, str) and figures in ("macs", "weights", "live_bytes"):
        figures = tables.kernels(model)[figures]
    table = tables.by_kernel(model, figures)
    names, unit = [column] if isinstance(column, str) else list(column or table.columns[2:3]), ""
    if isinstance(figures, Footprint) and column is None:
        names = ["forward", "backward"][: 1 + bool(figures.plan)]
        unit = f"instructions a sample ({figures.basis})"
    for name in names:
        require_choice("column", name, list(table.columns[2:]))
    ax, below = labelled(ax, "kernel_index", unit or " + ".join(names)), np.zeros(len(table))
    for position, name in enumerate(names):
        colour = SERIES[position % len(SERIES)]
        ax.bar(table.index, table[name], bottom=below, color=colour, label=literal(name))
        below = below + table[name].fillna(0)
    whole_numbers(ax.xaxis, 10)
    if len(table) <= _MOST_NAMED_KERNELS:
        ticks = [literal(f"{index} {name}") for index, name in table["operator"].items()]
        ax.set_xticks(table.index, ticks, rotation=40, ha="right", size="x-small")
    if below.max() >= 10:
        whole_numbers(ax.yaxis, 4)
    if len(names) > 1:
        legend_above(ax, 6)
    return ax


def multipliers(model: Model, kernel_index: int, *, ax: Axes | None = None) -> Axes:
    """Each channel's real multiplier, for a quantized conv or dense kernel."""
    table = tables.channels(model, kernel_index)
    if table.empty:
        raise ToolkitError(f"{model.operators[kernel_index]} has no multipliers per channel")
    ax = labelled(ax, "output channel", "real multiplier")
    ax.plot(table["channel"], table["real_multiplier"], "o", color=BLUE, markersize=3)
    ax.set_ylim(0, table["real_multiplier"].max() * 1.1 or 1)
    ax.yaxis.set_major_locator(MaxNLocator(3))
    whole_numbers(ax.xaxis, 4)
    return ax


def has_window(model: Model, kernel_index: int) -> bool:
    return hasattr(kernel_at(model, kernel_index), "window")


def window(model: Model, kernel_index: int, *, ax: Axes | None = None) -> Axes:
    """The first window's taps and the next one's, over the input and its padding.

    A large input shows its first rows and columns, a gap, and its last.
    """
    if not has_window(model, kernel_index):
        raise ToolkitError(f"{model.operators[kernel_index]} has no sliding window")
    geometry = kernel_at(model, kernel_index).window  # type: ignore[attr-defined]
    ax = labelled(ax, "column (pixels)", "row (pixels)")
    shown = [_cells(length) for length in geometry.padded]
    rows, columns = (cells - start for cells, start in zip(shown, geometry.before, strict=True))
    inside = np.outer(
        (rows >= 0) & (rows < geometry.image[0]), (columns >= 0) & (columns < geometry.image[1])
    )
    is_gap = np.logical_or.outer(np.isnan(rows), np.isnan(columns))
    colours = ListedColormap([(GREY, 0.3), (SKY, 0.55)])
    ax.pcolormesh(
        *(np.arange(len(cells) + 1) - 0.5 for cells in (columns, rows)),
        np.ma.masked_array(inside, is_gap),
        cmap=colours,
        vmin=0,
        vmax=1,
        edgecolors=(GREY, 0.5),
        linewidth=0.4,
    )
    handles: list[Artist] = [Patch(color=colours(1), label="input")]
    if geometry.padded != geometry.image:
        handles.append(Patch(color=colours(0), label="padding"))
    windows: list[tuple[tuple[int, int], str, dict[str, Any]]] = [
        ((0, 0), "first window", {"marker": "o", "color": ORANGE, "markersize": 5.5})
    ]
    if geometry.output != (1, 1):
        moved = [
            step * (count > 1) for step, count in zip(geometry.stride, geometry.output, strict=True)
        ]
        windows.append(
            (
                (moved[0], moved[1]),
                "one stride on",
                {"marker": "x", "color": "black", "markersize": 4},
            )
        )
    for origin, label, look in windows:
        taps = [
            np.flatnonzero(np.isin(cells, start + dilation * np.arange(size)))
            for cells, start, dilation, size in zip(
                shown, origin, geometry.dilation, geometry.size, strict=True
            )
        ]
        across, down = np.meshgrid(taps[1], taps[0])
        handles += ax.plot(across.ravel(), down.ravel(), linestyle="", label=label, **look)
    for axis, cells, length in zip(
        (ax.yaxis, ax.xaxis), (rows, columns), geometry.image, strict=True
    ):
        ticks = np.flatnonzero(np.isin(cells, (0, length - 1)))
        axis.set_ticks(ticks, [f"{cells[tick]:.0f}" for tick in ticks])
    ax.set(ylim=(len(rows) - 0.5, -0.5), anchor="W")
    ax.set_box_aspect(
        min(max(len(rows) / len(columns), 0.5), 2)
    )  # A strip stays wide enough to read.
    ax.spines[:].set_visible(False)
    ax.legend(
        handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    return ax


def _cells(length: int) -> np.ndarray:
    cells = np.arange(length, dtype=float)
    if length <= _MOST_CELLS:
        return cells
    return np.concatenate([cells[: _MOST_CELLS - 4], [np.nan], cells[-3:]])


def errors(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """The share of each kernel's output that differs: in all, and by the kernel's own doing.

    Between twins, where every kernel differs, it shows each one's SNR instead.
    """
    table = comparison.table
    if comparison.is_of_twins:
        return _snr(comparison, ax)
    ax = labelled(ax, "kernel_index", "elements that differ (%)")
    for column, shift, colour, label in (
        ("mismatches", -0.2, SKY, "with inherited error"),
        ("own_mismatches", 0.2, ORANGE, "its own error"),
    ):
        shares = 100 * table[column] / table["elements"]
        ax.bar(table["kernel_index"] + shift, shares, 0.4, color=colour, label=label)
    if comparison.first_divergence is not None:
        ax.axvline(comparison.first_divergence, color=RED, linestyle=":", label="first divergence")
    if not table["mismatches"].any():
        ax.set_ylim(0, 1)
        ax.text(0.5, 0.5, "every element agrees", ha="center", transform=ax.transAxes)
    whole_numbers(ax.xaxis, 10)
    legend_above(ax, 3)
    return ax


def _snr(comparison: Comparison, ax: Axes | None) -> Axes:
    table = comparison.table.replace(math.inf, math.nan)  # An exact kernel gets no bar.
    ax = labelled(ax, "kernel_index", "SNR (dB; lower is worse)")
    ax.bar(table["kernel_index"] - 0.2, table["snr_db"], 0.4, color=SKY, label="with inherited")
    ax.bar(table["kernel_index"] + 0.2, table["own_snr_db"], 0.4, color=ORANGE, label="its own")
    if comparison.worst_kernel is not None:
        ax.axvline(comparison.worst_kernel, color=RED, linestyle=":", label="loses most")
    whole_numbers(ax.xaxis, 10)
    legend_above(ax, 3)
    return ax
