"""Plots of what a model takes: RAM, flash and instructions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from omtoolkit import tables
from omtoolkit.jobs.footprint import Footprint
from omtoolkit.jobs.memory import MEMORY_KINDS, MemoryReport
from omtoolkit.link.timing import Timing
from omtoolkit.plots.style import (
    GREY,
    RED,
    SERIES,
    labelled,
    legend_above,
    literal,
    whole_numbers,
)
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.runtime.support.messages import setting
from omtoolkit.targets import target_named

_MOST_NAMED_KERNELS = 20
_LABEL_SHARE = 0.16  # How wide a bar's total is printed, as a share of the longest bar.


def memory(
    report: MemoryReport,
    *,
    cursor: int | None = None,
    budget: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The bytes that are live at each step, split by what they hold."""
    timeline = report.timeline
    ax = _over_steps(ax, report, "live buffers (bytes)")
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
    ax.set_ylim(0, max(report.peak_bytes, budget or 1) * 1.06)
    whole_numbers(ax.yaxis, 3)
    legend_above(ax, 6)
    return ax


def _over_steps(ax: Axes | None, report: MemoryReport, ylabel: str) -> Axes:
    timeline, is_training = report.timeline, report.plan is not None
    ax = labelled(ax, f"kernel_index{', forward and then backward' * is_training}", ylabel)
    kernels = timeline["kernel_index"].where(timeline["phase"] != "loss", -1).tolist()
    every = -(-len(kernels) // 9)
    ticks = range(kernels.index(-1) % every if is_training else 0, len(kernels), every or 1)
    ax.set_xticks(ticks, ["loss" if kernels[i] < 0 else str(kernels[i]) for i in ticks])
    ax.set_xlim(-0.5, max(len(kernels) - 0.5, 0.5))
    return ax


def arena(report: MemoryReport, *, ax: Axes | None = None) -> Axes:
    """The arena of generated C: each buffer at its offset, over the steps during which it lives."""
    if not target_named(report.target).keeps_model_in_flash:
        raise ToolkitError(
            f"{report.target} has no arena; use " + setting("target", "c") + ", or plots.memory"
        )
    ax = _over_steps(ax, report, "offset in the arena (bytes)")
    for kind, rows in report.arena.groupby("kind"):
        ax.bar(
            rows["first_step"] - 0.5,
            rows["size_bytes"],
            rows["last_step"] - rows["first_step"] + 1,
            rows["offset_bytes"],
            align="edge",
            color=SERIES[MEMORY_KINDS.index(str(kind))],
            edgecolor="white",
            linewidth=0.6,
            alpha=0.85,
            label=kind,
        )
    whole_numbers(ax.yaxis, 4)
    if ax.patches:
        legend_above(ax, 6)
    return ax


def footprint(
    costs: Footprint | Sequence[Footprint], figure: str = "RAM", *, ax: Axes | None = None
) -> Axes:
    """The parts of "RAM" or "flash" as a bar for each footprint, against the board's size."""
    require_choice("figure", figure, ("RAM", "flash"))
    costs, colours = [costs] if isinstance(costs, Footprint) else costs, dict[str, str]()
    ax = labelled(ax, f"{figure} (bytes, {' and '.join(sorted({c.basis for c in costs}))})", "")
    widest = max(cost.ram_bytes if figure == "RAM" else cost.flash_bytes for cost in costs)
    for row, cost in enumerate(costs):
        parts, left = cost.table.query("figure == @figure and part != 'total'"), 0
        for name, size_bytes in zip(parts["part"], parts["value"], strict=True):
            label = name if name not in colours else None
            colour = colours.setdefault(name, (*SERIES, GREY)[len(colours) % (len(SERIES) + 1)])
            ax.barh(row, size_bytes, 0.6, left, color=colour, label=label)
            left += size_bytes
        limit = (cost.board.ram_bytes if figure == "RAM" else cost.board.flash_bytes) or 0
        end = limit if left < limit < left + _LABEL_SHARE * widest else left  # Past the line.
        ax.annotate(
            f"{left:,.0f}", (end, row), (3, 0), textcoords="offset points", va="center", size=8
        )
    limits = {cost.board.ram_bytes if figure == "RAM" else cost.board.flash_bytes for cost in costs}
    for limit in filter(None, limits):
        ax.axvline(limit, color="black", linestyle="--", linewidth=1.2, label="the board")
    ax.set_yticks(range(len(costs)), [cost.target for cost in costs])
    ax.set(xlim=(0, ax.get_xlim()[1] * 1.14), ylim=(len(costs) - 0.5, -0.5))
    whole_numbers(ax.xaxis, 4)
    legend_above(ax, 3)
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
        names += ["recompute"] * bool(figures.recompute_instructions)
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


def timing(times: Timing, *, ax: Axes | None = None) -> Axes:
    """Each kernel's time on a board, from `device.time()`, beside its estimate."""
    if not isinstance(times, Timing):
        raise ToolkitError(f"expected what device.time() returned, not a {type(times).__name__}")
    table, ax = times.kernels, labelled(ax, "kernel_index", "time (ms)")
    for column, label, colour, shift in (
        ("seconds", times.basis, SERIES[0], -0.2),
        ("estimated_seconds", "estimate", GREY, 0.2),
    ):
        ax.bar(table["kernel_index"] + shift, 1000 * table[column], 0.4, color=colour, label=label)
    whole_numbers(ax.xaxis, 16)
    legend_above(ax, 2)
    return ax
