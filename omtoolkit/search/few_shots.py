"""How the score grows with the number of samples of each class."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from omtoolkit.data import load_labelled
from omtoolkit.jobs import resolve
from omtoolkit.jobs.train import training_data, warn_of_verdict
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, require_count, warn
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.runtime.training.cached_data import CachedData
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.preconditions import idle_warnings
from omtoolkit.runtime.training.sample_classes import sample_classes
from omtoolkit.targets import DEFAULT_TARGET

if TYPE_CHECKING:
    import pandas as pd


def few_shot(
    model: Model,
    train: Any,
    test: Any,
    plan: TrainPlan,
    config: TrainConfig | None = None,
    *,
    shots: int | Iterable[int] = (1, 2, 5, 10),
    repeats: int = 5,
    target: str = DEFAULT_TARGET,
    keep: Any = None,
) -> "pd.DataFrame":
    """A row for each number of samples per class: the mean scores over `repeats` random draws.

    Each score has a column `_std`, `_min` and `_max` too, and `attrs["untrained"]` has the scores
    without training. `config.seed` decides the draws.
    """
    import pandas as pd

    job = resolve(model, target=target)
    train, config = training_data(job, train, config)
    job = job.with_plan(plan, config)
    program, selection = job.trained_form, job.require_training().selection
    given = shots if isinstance(shots, Iterable) else [shots]
    counts = sorted({require_count("each of shots", count) for count in given})
    members = _members(sample_classes(program, train), train, counts)
    repeats = require_count("repeats", repeats)

    def cached(data: Dataset) -> CachedData:
        return CachedData(program, data, source=job.source)

    scored = {"": cached(load_labelled(model, test, train))}
    if keep is not None:
        scored["keep_"] = cached(load_labelled(model, keep, train))
    untouched = EpochLoop(cached(train), plan, config)
    metrics = untouched.scorer(scored[""]).usual_metrics
    warn_of_verdict(job)
    for warning in idle_warnings(program, selection):
        warn(warning, stacklevel=2)

    rows = []
    with single_blas_thread():
        untrained = untouched.score_each(scored, metrics)
        for count, draw in ((count, draw) for count in counts for draw in range(repeats)):
            chosen = _drawn(members, count, np.random.default_rng((config.seed, draw)))
            loop = EpochLoop(cached(train.take(chosen)), plan, config)
            try:
                for _ in loop.batches(config.epochs):
                    pass
                rows.append({"shots": count} | loop.score_each(scored, metrics))
            except DivergedError as error:
                warn(f"a draw of {count} per class is left out: {error}", stacklevel=2)
                rows.append({"shots": count} | dict.fromkeys(untrained, math.nan))
    groups = pd.DataFrame(rows).groupby("shots")
    table = groups.agg(["mean", "std", "min", "max"])
    table.columns = [f"{name}_{kind}".removesuffix("_mean") for name, kind in table.columns]
    table.insert(0, "draws", groups[metrics[0]].count())
    table.insert(0, "samples", table.index * len(members))
    table = table.reset_index()
    table.attrs["untrained"] = untrained
    return table


def _members(classes: Array | None, data: Dataset, counts: list[int]) -> list[Array]:
    """The rows of each class that the data has."""
    if classes is None:
        raise ToolkitError("few_shot needs targets that give each sample one class")
    if not counts:
        raise ToolkitError("shots must list at least one number of samples per class")
    members = {int(label): np.flatnonzero(classes == label) for label in np.unique(classes)}
    rarest = min(members, key=lambda label: len(members[label]))
    if (most := len(members[rarest])) < counts[-1]:
        name = repr(data.classes[rarest]) if data.classes else rarest
        raise ToolkitError(
            f"class {name} has only {counted(most, 'training sample')}, "
            f"so shots cannot reach {counts[-1]}"
        )
    return list(members.values())


def _drawn(members: list[Array], count: int, rng: np.random.Generator) -> Array:
    """A shuffled draw of rows from each class. With equal seeds a larger one includes a smaller."""
    return rng.permutation(np.concatenate([rng.permutation(rows)[:count] for rows in members]))
