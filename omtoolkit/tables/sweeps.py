"""Other views of a sweep's table."""

import pandas as pd

from omtoolkit.search.results import SETTINGS, SweepResult


def by_layers(result: SweepResult) -> pd.DataFrame:
    """For each number of trained layers, the best-scoring plan that meets the sweep's terms.

    `plans` says how many were compared. Of two that score the same, the smaller wins.
    """
    table, allowed = result.table, {id(trial) for trial in result.allowed}
    table = table[[id(trial) in allowed for trial in result.rows]]  # The best score comes first.
    groups = table.groupby("trained_layers")
    best = groups.head(1).sort_values("trained_layers")
    scores = table.columns[table.columns.get_loc("state") + 1 : table.columns.get_loc("epochs")]
    sizes = ["peak_bytes", *("ram_bytes", "flash_bytes", "epoch_seconds") * bool(result.board)]
    columns = ["trained_layers", "plan", "trained_weights", *sizes, *scores, *SETTINGS, "last_n"]
    return best[columns].assign(plans=groups.size().to_numpy()).reset_index(drop=True)
