"""Plots of sweeps."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from omtoolkit import tables
from omtoolkit.jobs.runs import Run
from omtoolkit.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    SERIES,
    SKY,
    labelled,
    legend_above,
    metric_axis,
    plain_log_ticks,
    whole_numbers,
)
from omtoolkit.plots.training import Runs, named_runs
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.runtime.training.forgetting import kept_metric
from omtoolkit.runtime.training.metrics import higher_is_better, score_text
from omtoolkit.search.results import SweepResult
from omtoolkit.search.trials import Trial, by_size, pareto_front
from omtoolkit.targets import target_named
from omtoolkit.targets.verdicts import Verdict

_MOST_LABELS = 7


def _shown_metric(result: SweepResult, metric: str | None) -> str:
    if metric is None:
        return "accuracy" if "accuracy" in result.metrics else result.metric
    require_choice("metric", metric, result.metrics)
    return metric


def _size_label(result: SweepResult) -> str:
    if result.board:
        return "all RAM (bytes, estimated)"
    modelled = ", modelled" if target_named(result.target).is_modelled(Verdict.OK) else ""
    return f"peak of buffers (bytes{modelled})"


def _spans_widely(values: Sequence[float]) -> bool:
    return bool(values) and 0 < 6 * min(values) < max(values)


def _log_ticks_for(axis: Axis, values: Sequence[float], style: str) -> None:
    plain_log_ticks(axis, (1, 2, 5) if max(values) < 60 * min(values) else (1,), style)


def _scale_scores(ax: Axes, metric: str, scores: list[float], result: SweepResult) -> None:
    """Use a log scale if the scores, with the untrained model's, span a wide range."""
    scores = [*scores, *filter(None, [result.untrained.get(metric)])]
    if not higher_is_better(metric) and _spans_widely(scores):
        ax.set_yscale("log")
        _log_ticks_for(ax.yaxis, scores, "{:g}")


def _lift_scores(ax: Axes, most: float) -> None:
    """Leave room below the scores for bars, and above them for labels, with no ticks in it."""
    ax.margins(y=0.1)
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if max(low, 0) <= tick <= min(high, most)])
    ax.minorticks_off()
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform([low, high])
    span = top - bottom
    ax.set_ylim(*scale.inverted().transform([bottom - 0.7 * span, top + 0.45 * span]))


def sweep(result: SweepResult, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Score against the peak or, with a board, all RAM. It marks the front and the last-n plans.

    By default it shows accuracy where there is one. The front is drawn for the metric shown.
    """
    metric = _shown_metric(result, metric)
    label, factor = metric_axis(metric)
    trained = [trial for trial in result.trials if trial.state == "trained"]
    ax = labelled(ax, _size_label(result), label)

    def draw(trials: Sequence[Trial], name: str, **look: Any) -> None:
        if trials:
            scores = [trial.scores[metric] * factor for trial in trials]
            ax.plot([trial.size_bytes for trial in trials], scores, label=name, **look)

    for forgets, name, marker in ((False, "plan", "o"), (True, "forgets", "x")):
        trials = [trial for trial in trained if trial.forgets_too_much == forgets]
        draw(trials, name, linestyle="", marker=marker, markersize=3.5, color=GREY)
    kept = (replace(trial, metric=metric) for trial in trained if not trial.forgets_too_much)
    draw(pareto_front(kept), "Pareto front", drawstyle="steps-post", marker=".", color=BLUE)
    last_n = by_size(trial for trial in trained if trial.last_n)
    draw(last_n, "last n", linestyle="--", linewidth=1, marker="s", markersize=4, color=ORANGE)
    if result.has_best:
        name = "best" if metric == result.metric else f"best by {result.metric}"
        draw([result.best], name, linestyle="", marker="*", markersize=14, color=GREEN)
    if metric in result.untrained:
        ax.axhline(result.untrained[metric] * factor, color=GREY, linestyle=":", label="untrained")
    limit, name = (result.board.ram_bytes, "board") if result.board else (result.budget, "budget")
    if limit:
        ax.axvline(limit, color=RED, linestyle="--", linewidth=1.2, label=name)
    sizes = [*(trial.size_bytes for trial in trained), *filter(None, [limit])] or [1]
    if _spans_widely(sizes):
        ax.set_xscale("log")
        _log_ticks_for(ax.xaxis, sizes, "{:,.0f}")
    else:
        whole_numbers(ax.xaxis)
    _scale_scores(ax, metric, [trial.scores[metric] for trial in trained], result)
    if ax.lines:
        legend_above(ax, 7)
    return ax


def by_layers(result: SweepResult, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Score and RAM against the number of trained layers. Each point names its kernels.

    By default it shows accuracy where there is one. Each plan is the best by the metric shown.
    """
    metric = _shown_metric(result, metric)
    table = tables.by_layers(result, metric)
    label, factor = metric_axis(metric)
    ax, counts = labelled(ax, "trained layers", label), table["trained_layers"]
    sizes = table["ram_bytes" if result.board else "peak_bytes"]
    ram: Any = ax.twinx()
    bars = ram.bar(counts, sizes, 0.5, color=SKY, alpha=0.45, label="RAM")
    ram.set(ylabel=_size_label(result), ylim=(0, 4 * max(sizes, default=1)))
    ram.spines[["top", "left"]].set_visible(False)
    whole_numbers(ram.yaxis, 4)
    # The scores lie over the bars.
    ax.set(zorder=ram.zorder + 1, facecolor="none", xlim=(0.4, max(counts, default=1) + 0.6))
    lines = ax.plot(counts, table[metric] * factor, marker="o", color=BLUE, label=metric)
    if metric in result.untrained:
        before = result.untrained[metric] * factor
        lines.append(ax.axhline(before, color=GREY, linestyle=":", label="untrained"))
    if len(unsure := table[table["too_few_trials"].astype(bool)]):
        look: dict[str, Any] = {"linestyle": "", "marker": "X", "markersize": 9, "color": RED}
        place = (unsure["trained_layers"], unsure[metric] * factor)
        lines += ax.plot(*place, label="too few trials; sweep again", **look)
    every = -(-len(table) // _MOST_LABELS) or 1
    ram.bar_label(bars, [f"{n:,.0f}" * (i % every == 0) for i, n in enumerate(sizes)], size=8)
    for _, row in table.iloc[::every].iterrows():
        width = max(64 // min(len(table), _MOST_LABELS), 13)
        plan = textwrap.fill(str(row["plan"]).replace(":all", ""), width, max_lines=3)
        place = (row["trained_layers"], row[metric] * factor)
        text = f"{score_text(metric, row[metric])}\n{plan}"
        ax.annotate(text, place, (0, 6), textcoords="offset points", ha="center", size=8)
    _scale_scores(ax, metric, table[metric].tolist(), result)
    _lift_scores(ax, factor if higher_is_better(metric) else math.inf)
    whole_numbers(ax.xaxis, 12)
    legend_above(ax, 4, handles=[*lines, bars])
    return ax


def forgetting(source: SweepResult | Runs, *, ax: Axes | None = None) -> Axes:
    """The score on the new data against that on the old: a sweep's plans, or runs by epoch."""
    named = {} if isinstance(source, SweepResult) else named_runs(source)
    results: list[SweepResult | Run] = (
        [source] if isinstance(source, SweepResult) else [*named.values()]
    )
    before = results[0].untrained if results else {}
    first = source.metric if isinstance(source, SweepResult) else next(iter(before), "")
    metric = kept_metric(before, first)
    kept = f"keep_{metric}"
    if not results or not all({metric, kept} <= item.untrained.keys() for item in results):
        raise ToolkitError("a plot of forgetting needs test data, and the old data as keep=")
    label, factor = metric_axis(metric)
    ax = labelled(ax, metric_axis(kept)[0], label)

    def draw(scores: Sequence[Mapping[Any, float]], name: str, **look: Any) -> None:
        if scores:
            old, new = ([item[key] * factor for item in scores] for key in (kept, metric))
            look = {"linestyle": "", "marker": "o"} | look
            ax.plot(old, new, label=name, **look)

    for position, item in enumerate(results):
        if isinstance(item, Run):
            path, colour = item.history.to_dict("records"), SERIES[position % len(SERIES)]
            name = [*named][position]
            draw([item.untrained, *path], name, linestyle="-", marker=".", color=colour)
            draw([item.scores], "_end", color=colour)
            continue
        trained = [t for t in item.trials if t.state == "trained" and kept in t.scores]
        draw([t.scores for t in trained], "plan", markersize=3.5, color=GREY)
        if item.has_best:
            draw([item.best.scores], "best", marker="*", markersize=14, color=GREEN)
        if item.max_drop is not None:
            bound = before[kept] + item.max_drop * (-1 if higher_is_better(metric) else 1)
            ax.axvline(bound * factor, color=RED, linestyle="--", linewidth=1.2, label="max_drop")
    draw([before], "untrained", marker="D", color="black")
    legend_above(ax, 4)
    return ax


def places(result: SweepResult, plot: Callable[..., Axes]) -> pd.DataFrame:
    """Where one of the three plots above puts each row of `result.table`, as `x` and `y`.

    The first two are taken to show the sweep's own metric.
    """
    table, metric = result.table.query("state == 'trained'"), result.metric
    if plot is forgetting:
        metric = kept_metric(result.untrained, result.metric)
    factor = metric_axis(metric)[1]
    if plot is by_layers:
        x = tables.by_layers(result)["trained_layers"]
    elif plot is forgetting:
        x = table[f"keep_{metric}"] * factor
    else:
        x = table["ram_bytes" if result.board else "peak_bytes"]
    return pd.DataFrame({"x": x, "y": table[metric] * factor}).dropna()


def few_shot(table: pd.DataFrame, metric: str = "accuracy", *, ax: Axes | None = None) -> Axes:
    """The table from `om.few_shot`: the mean score, and the range of the draws."""
    require_choice("metric", metric, [name for name in table if f"{name}_std" in table])
    label, factor = metric_axis(metric)
    ax, shots = labelled(ax, "samples per class", label), table["shots"]
    low, high = (table[f"{metric}_{end}"] * factor for end in ("min", "max"))
    ax.plot(shots, table[metric] * factor, marker="o", color=BLUE, label="mean")
    ax.fill_between(shots, low, high, color=SKY, alpha=0.35, lw=0, label="worst to best draw")
    if metric in (untrained := table.attrs.get("untrained", {})):
        ax.axhline(untrained[metric] * factor, color=GREY, linestyle=":", label="untrained")
    ax.set_xscale("log")
    ax.set_xticks(shots, [str(count) for count in shots])
    ax.minorticks_off()
    legend_above(ax, 3)
    return ax
