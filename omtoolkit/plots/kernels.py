"""Plots about a model's kernels."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from omtoolkit import tables
from omtoolkit.jobs.predict import kernel_at
from omtoolkit.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    SKY,
    labelled,
    legend_above,
    whole_numbers,
)
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.validation.compare.comparison import Comparison

_MOST_CELLS = 13  # Of the input, along each axis of the window drawing.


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
    if len(comparison.suspects) > 1:
        for place, index in enumerate(comparison.suspects):
            label = "" if place else "first divergence"
            ax.axvspan(index - 0.5, index + 0.5, color=RED, alpha=0.15, linewidth=0, label=label)
    elif comparison.first_divergence is not None:
        ax.axvline(comparison.first_divergence, color=RED, linestyle=":", label="first divergence")
    if not table["mismatches"].any():
        ax.set_ylim(0, 1)
        ax.text(0.5, 0.5, "every element agrees", ha="center", transform=ax.transAxes)
    whole_numbers(ax.xaxis, 10)
    legend_above(ax, 3)
    return ax


def _snr(comparison: Comparison, ax: Axes | None) -> Axes:
    # Of several outputs the worst counts, and an exact kernel gets no bar.
    table = comparison.table.groupby("kernel_index", as_index=False)[["snr_db", "own_snr_db"]].min()
    table = table.replace(math.inf, math.nan)
    ax = labelled(ax, "kernel_index", "SNR (dB; lower is worse)")
    ax.bar(table["kernel_index"] - 0.2, table["snr_db"], 0.4, color=SKY, label="with inherited")
    ax.bar(table["kernel_index"] + 0.2, table["own_snr_db"], 0.4, color=ORANGE, label="its own")
    if comparison.worst_kernel is not None:
        ax.axvline(comparison.worst_kernel, color=RED, linestyle=":", label="loses most")
    whole_numbers(ax.xaxis, 10)
    legend_above(ax, 3)
    return ax
