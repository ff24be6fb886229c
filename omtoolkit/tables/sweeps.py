"""Tables of runs, and other views of a sweep's table."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from omtoolkit.runs import Run
from omtoolkit.runtime.support.errors import require_choice
from omtoolkit.search.results import SETTINGS, SweepResult
from omtoolkit.search.trials import Trial, by_score


def runs(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run, with its settings, verdict and scores. `loss` is the last whole epoch's."""
    rows = []
    for run in runs:
        history = run.history
        facts: dict[str, object] = {"target": run.target, "plan": run.plan, "state": run.state}
        facts |= {name: getattr(run.config, name) for name in SETTINGS}
        figures = {
            "epochs": len(history),
            "peak_bytes": run.peak_bytes,
            "verdict": run.verdict.value,
        }
        scores = {"loss": history["loss"].iloc[-1]} | run.scores if len(history) else {}
        rows.append(facts | figures | scores)
    return pd.DataFrame(rows)


def trials(result: SweepResult, selected: Trial | None = None) -> pd.DataFrame:
    """The sweep's table for a spreadsheet, with what was chosen and within which bounds."""
    table, best = result.table.drop(columns="config"), result.best if result.has_best else None
    for name, chosen in (("is_best", best), ("is_selected", selected or best)):
        table[name] = [bool(chosen and trial.key == chosen.key) for trial in result.rows]
    allowed, board = {id(trial) for trial in result.allowed}, result.board
    return table.assign(
        is_allowed=[id(trial) in allowed for trial in result.rows],
        target=result.target,
        budget_bytes=result.budget,
        board_ram_bytes=board and board.ram_bytes,
        board_flash_bytes=board and board.flash_bytes,
        max_drop=result.max_drop,
    )


def by_layers(result: SweepResult, metric: str | None = None) -> pd.DataFrame:
    """For each number of trained layers, the best-scoring plan that meets the sweep's terms.

    Plans are compared by `metric`, which is the sweep's by default. `plans` says how many were
    compared. Of two that score the same, the smaller wins. The index is that of `result.table`.
    """
    metric = result.metric if metric is None else metric
    require_choice("metric", metric, result.metrics)
    positions = {trial.key: position for position, trial in enumerate(result.rows)}
    ranked = by_score(replace(trial, metric=metric) for trial in result.allowed)
    table = result.table.iloc[[positions[trial.key] for trial in ranked]]
    groups = table.groupby("trained_layers")
    best = groups.head(1).sort_values("trained_layers")
    scores = table.columns[table.columns.get_loc("state") + 1 : table.columns.get_loc("epochs")]
    sizes = ["peak_bytes", *("ram_bytes", "flash_bytes", "epoch_seconds") * bool(result.board)]
    columns = ["trained_layers", "plan", "trained_weights", *sizes, *scores, *SETTINGS, "last_n"]
    return best[columns].assign(plans=groups.size().to_numpy())
