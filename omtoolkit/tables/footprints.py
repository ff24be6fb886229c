"""What a model costs: kernel by kernel, and on each target."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from omtoolkit.data.block import folded, some
from omtoolkit.data.sources import is_path, origin_of
from omtoolkit.data.spreadsheets import read_figures
from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.footprint import Footprint, footprint_of
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEVICES, GENERATED_C
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import CheckReport, Finding, Verdict

_INDEX_NAMES = ("kernel_index", "kernel index", "kernel", "index")


def by_kernel(model: Model, figures: Any, *, decimal: str | None = None) -> pd.DataFrame:
    """A row per kernel, with a column for each figure. A kernel that has none gets NaN.

    `figures` is a footprint, an emulation, a CSV file, a DataFrame, a dict or a list. A table needs
    a column `kernel_index`, or else a row for each kernel. Rows of one kernel are averaged.
    """
    count = len(model.operators)
    with concerning(origin_of(figures, "figures")):
        table = read_figures(_as_table(figures), decimal)
        names = dict(zip(folded(table.columns), table.columns, strict=True))
        index_name = next((names[name] for name in _INDEX_NAMES if name in names), None)
        if index_name is None and len(table) != count:
            raise ToolkitError(
                f"it has {counted(len(table), 'row')} for {counted(count, 'kernel')}; "
                f"add a column 'kernel_index'"
            )
        indexes = table.pop(index_name).to_numpy() if index_name else np.arange(count)
        for wrong in indexes[~np.isin(indexes, range(count))][:1]:
            raise ToolkitError(f"there is no kernel {wrong:g}; the model has 0 to {count - 1}")
        if table.empty:
            raise ToolkitError(f"it has no column of numbers besides {some([*names.values()])}")
    means = table.groupby(indexes.astype(int)).mean().reindex(range(count))
    heads = {"kernel_index": range(count), "operator": [op.name for op in model.operators]}
    return pd.DataFrame(heads).join(means.drop(columns="operator", errors="ignore"))


def _as_table(figures: Any) -> Any:
    if isinstance(figures, Footprint):
        return figures.kernels.drop(columns="layer")
    if is_path(figures):
        return figures
    if isinstance(figures, pd.DataFrame):
        return figures.reset_index(drop=figures.index.name in (None, *figures.columns))
    if not (isinstance(figures, Mapping) or np.ndim(figures) == 1):
        raise ToolkitError(f"expected a figure for each kernel, not a {type(figures).__name__}")
    series = pd.Series(figures)
    table = pd.DataFrame({series.name or "value": series.to_numpy()})
    is_keyed = isinstance(figures, Mapping | pd.Series)
    return table.assign(kernel_index=series.index) if is_keyed else table


def targets(
    model: Model,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    board: Board | None = None,
) -> pd.DataFrame:
    """The footprint's totals on each target. One that gets the model wrong has only a reason."""
    return targets_with_footprints(
        lambda target: resolve(model, plan, config, target=target, board=board)
    )[0].infer_objects()


def targets_with_footprints(
    job_on: Callable[[str], Job],
) -> tuple[pd.DataFrame, dict[str, Footprint]]:
    """The table of `targets`, and by target the footprints behind its figures."""
    rows, reasons, costs = [], [], {}
    for target in DEVICES:
        try:
            job = job_on(target)
            report = check_job(job)
        except ToolkitError as error:  # As for a plan on float16 weights, which only C unpacks.
            check_job(job_on(GENERATED_C.name))  # A plan that suits neither raises.
            report = CheckReport((Finding(Verdict.UNSUPPORTED, None, str(error)),))
        figures: tuple[Any, ...] = (None, None, None, math.nan, None)
        if report.verdict == Verdict.OK:
            costs[target] = cost = footprint_of(job)
            figures = (cost.ram_bytes, cost.flash_bytes, cost.instructions, cost.seconds, cost.fits)
        rows.append((target, report.verdict.value, *figures))
        reasons.append(next(iter(report.reasons), ""))
    counts = ["ram_bytes", "flash_bytes", "instructions"]
    table = pd.DataFrame(rows, columns=["target", "verdict", *counts, "seconds", "fits"])
    table["reason"] = pd.Series(reasons, dtype=object)  # A column of text would drop the mentions.
    return table.astype(dict.fromkeys(counts, "Int64") | {"fits": "boolean"}), costs
