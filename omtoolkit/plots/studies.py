"""Plots of studies."""

import numpy as np
from matplotlib.axes import Axes

from omtoolkit.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    SKY,
    labelled,
    legend_above,
    short,
    whole_numbers,
)
from omtoolkit.runtime.support.markup import counted
from omtoolkit.studies.results import StudyResult
from omtoolkit.tables import studies as tables

_ACCURACY = "test accuracy (%)"
_MOST_NAMED_USERS = 30


def by_user(study: StudyResult, *, ax: Axes | None = None) -> Axes:
    """Each user's accuracy before and after enrolment, the worst user first."""
    users = tables.checked_study(study).users.sort_values("accuracy", kind="stable")
    ax, places = labelled(ax, "user", _ACCURACY), np.arange(len(users))
    ax.vlines(places, 100 * users["no_learning"], 100 * users["accuracy"], color=GREY, lw=1)
    for column, label, colour, marker in (
        ("no_learning", "no learning", GREY, "s"),
        ("partial", "every second class", GREEN, "^"),
        ("accuracy", f"{counted(study.shots[-1], 'sample')} a class", BLUE, "o"),
        ("wrong_labels", "a fifth of labels wrong", ORANGE, "x"),
    ):
        ax.plot(places, 100 * users[column], marker, color=colour, label=label)
    named = places[:: -(-len(users) // _MOST_NAMED_USERS)]
    names = [short(user, 14) for user in users["user"].iloc[named]]
    ax.set_xticks(named, names, rotation=90 if len(names) * max(map(len, names)) > 60 else 0)
    ax.set_xlim(-0.5, len(users) - 0.5)
    legend_above(ax, 4)
    return ax


def by_shots(study: StudyResult, *, ax: Axes | None = None) -> Axes:
    """The table of `om.tables.by_shots`: the mean over users, its interval and the worst user."""
    table = tables.by_shots(study)
    ax, places = labelled(ax, "samples per class", _ACCURACY), np.arange(len(table))
    ax.plot(places, 100 * table["accuracy"], "o-", color=BLUE, label="mean over users")
    low, high = 100 * table["low"], 100 * table["high"]
    ax.fill_between(places, low, high, color=SKY, alpha=0.35, lw=0, label="95% interval")
    ax.plot(places, 100 * table["worst_user"], "v--", color=RED, label="worst user")
    ax.set_xticks(places, [f"{shots:,}" for shots in table["shots"]])
    legend_above(ax, 3)
    return ax


def learners(study: StudyResult, *, ax: Axes | None = None) -> Axes:
    """Each learner's mean accuracy against its RAM, with a star on the best."""
    table = tables.checked_study(study).table
    table = table[table["state"] == "played"]
    ax = labelled(ax, "all RAM (bytes, estimated)", _ACCURACY)
    is_learner, is_replay = table["method"].notna(), table["trained_layers"] > 0
    for is_shown, label, colour, marker in (
        (~is_learner, "no learning", GREY, "s"),
        (is_learner & ~is_replay, "Prototypes", BLUE, "o"),
        (is_replay, "Replay", ORANGE, "D"),
    ):
        if len(rows := table[is_shown]):
            ax.plot(rows["ram_bytes"], 100 * rows["accuracy"], marker, color=colour, label=label)
    for best in table[table["is_best"]].itertuples():
        label = f"best: {short(best.learner, 40)}"
        ax.plot(best.ram_bytes, 100 * best.accuracy, "*", color=RED, markersize=15, label=label)
    limit = study.board.ram_bytes
    if limit and len(table) and limit < 2 * table["ram_bytes"].max():
        ax.axvline(limit, color=GREY, linestyle=":", label="the board")
    ax.set_xlim(left=0)
    whole_numbers(ax.xaxis)
    if len(table):
        legend_above(ax, 5)
    return ax
