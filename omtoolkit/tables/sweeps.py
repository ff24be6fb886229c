"""Tables of runs, and other views of a sweep's table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from omtoolkit.jobs.runs import Run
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
    `too_few_trials` marks a number whose best plan the search has not sought: it was stopped,
    or `repick` has set other bounds that change the choice.
    """
    metric = result.metric if metric is None else metric
    require_choice("metric", metric, result.metrics)
    leaders = _leaders(result, metric)
    swept = result.under(budget=result.swept_budget, max_drop=result.swept_max_drop)
    sought = {trial.key for trial in _leaders(swept, metric)} if result.is_complete else set()
    has_untried = any(trial.state in ("pruned", "pending") for trial in result.trials)
    positions = {trial.key: position for position, trial in enumerate(result.rows)}
    table = result.table.iloc[[positions[trial.key] for trial in leaders]]
    scores = table.columns[table.columns.get_loc("state") + 1 : table.columns.get_loc("epochs")]
    sizes = ["peak_bytes", *("ram_bytes", "flash_bytes", "epoch_seconds") * bool(result.board)]
    columns = ["trained_layers", "plan", "trained_weights", *sizes, *scores, *SETTINGS, "last_n"]
    compared = Counter(trial.trained_layers for trial in result.allowed)
    return table[columns].assign(
        plans=[compared[trial.trained_layers] for trial in leaders],
        too_few_trials=[has_untried and trial.key not in sought for trial in leaders],
    )


def _leaders(result: SweepResult, metric: str) -> list[Trial]:
    """The best for each number of layers, the fewest layers first."""
    ranked = by_score(replace(trial, metric=metric) for trial in result.allowed)
    best = {trial.trained_layers: trial for trial in reversed(ranked)}
    return [best[count] for count in sorted(best)]
