"""Plots of one step of an enrolment."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from omtoolkit.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    labelled,
    legend_above,
    plain_log_ticks,
    short,
    whole_numbers,
)
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.studies.playback import OLD, TAUGHT, UNTAUGHT, Playback

_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "test": ("test, right", {"marker": ".", "s": 42, "alpha": 0.6, "linewidths": 0}),
    "missed": ("test, wrong", {"marker": "x", "s": 20, "linewidths": 1}),
    "taught": ("taught", {"marker": "D", "s": 22, "linewidths": 0}),
    "latest": ("latest", {"marker": "D", "s": 70, "edgecolors": "black", "linewidths": 1.5}),
    "prototype": ("prototype", {"marker": "*", "s": 190, "edgecolors": "black", "linewidths": 0.7}),
}
_MOST_NAMED_CLASSES, _BINS, _LEAST_NOVELTY = 30, 40, 1e-3


def _checked(playback: object) -> Playback:
    if not isinstance(playback, Playback):
        raise ToolkitError(f"expected an om.Playback, not a {type(playback).__name__}")
    return playback


def prototypes(playback: Playback, *, ax: Axes | None = None) -> Axes:
    """The table `playback.features`: the samples and the prototypes, coloured by class."""
    table, names = _checked(playback).features, playback.class_names
    ax = labelled(ax, "the two directions in which this user's features spread most", "")
    colours = colormaps["tab10" if len(names) <= 10 else "tab20"]
    for kind, (label, look) in _LOOKS.items():
        rows = table[table["kind"] == kind]
        ax.scatter(rows["x"], rows["y"], c=colours(rows["label"] % colours.N), **look)
        in_legend: dict[str, Any] = look | {"s": min(look["s"], 70)}
        ax.scatter([], [], color=GREY, label=label, **in_legend)
    if len(names) <= _MOST_NAMED_CLASSES:
        for point in table[table["kind"] == "prototype"].itertuples():
            place: dict[str, Any] = {
                "xytext": (7, 5),
                "textcoords": "offset points",
                "weight": "bold",
            }
            ax.annotate(short(names[point.label], 12), (point.x, point.y), **place)
    ax.update_datalim(table[["x", "y"]].to_numpy())  # So the frame holds still as samples come.
    ax.margins(0.1)
    ax.set(xticks=[], yticks=[])
    legend_above(ax, 5)
    return ax


def novelty(playback: Playback, threshold: float | None = None, *, ax: Axes | None = None) -> Axes:
    """The table `playback.novelties`, and the share of each group that is above the threshold."""
    table = _checked(playback).novelties
    ax, values = (
        labelled(ax, "novelty, log scale", "samples"),
        table["novelty"].clip(_LEAST_NOVELTY),
    )
    edges = np.geomspace(values.min() / 1.05, values.max() * 1.05, _BINS).tolist()
    for group, colour in ((OLD, GREY), (TAUGHT, BLUE), (UNTAUGHT, ORANGE)):
        if len(own := table["novelty"][table["of"] == group]):
            above = "" if threshold is None else f": {np.mean(own > threshold):.0%} above"
            counts = np.histogram(values[own.index], edges)[0]
            ax.stairs(counts, edges, fill=True, color=colour, alpha=0.6, label=group + above)
    if threshold:
        ax.axvline(threshold, color=RED, label="threshold")
    ax.set_xscale("log")
    plain_log_ticks(ax.xaxis, (1, 3) if edges[-1] < 300 * edges[0] else (1,))
    whole_numbers(ax.yaxis)
    legend_above(ax, 4)
    return ax
