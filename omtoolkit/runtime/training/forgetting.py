"""How much worse a model has become on the data that it should keep knowing."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import argument
from omtoolkit.runtime.training.metrics import higher_is_better, score_text


def kept_metric(scores: Collection[str], metric: str) -> str:
    """The metric in which forgetting is measured: accuracy, wherever there is one."""
    return "accuracy" if "keep_accuracy" in scores else metric


def drop_from(before: Mapping[str, float], after: Mapping[str, float], metric: str) -> float:
    """How much worse the score on the data to keep has become. NaN if either side lacks it."""
    name = kept_metric(before, metric)
    change = after.get(f"keep_{name}", math.nan) - before.get(f"keep_{name}", math.nan)
    return -change if higher_is_better(name) else change


def drop_text(before: Mapping[str, float], after: Mapping[str, float], metric: str) -> str:
    name = kept_metric(before, metric)
    old, new = (
        score_text(name, scores.get(f"keep_{name}", math.nan)) for scores in (before, after)
    )
    return f"on the data to keep, {name} goes from {old} to {new}"


def checked_drop(max_drop: Any, has_keep: bool, metrics: Collection[str]) -> float | None:
    """`metrics` are those that are scored. With an accuracy among them, a drop is a share."""
    if max_drop is None:
        return None
    if not has_keep:
        raise ToolkitError(argument("max_drop") + " needs the data to keep; give that as keep=")
    if not isinstance(max_drop, Real) or not float(max_drop) >= 0:
        raise ToolkitError(
            argument("max_drop") + f" must be 0 or more, as 0.05 for five points, not {max_drop!r}"
        )
    if any(map(higher_is_better, metrics)):
        refuse_percent("max_drop", float(max_drop))
    return float(max_drop)


def refuse_percent(name: str, share: float) -> None:
    """Refuse a share above 1, which is probably a percentage. Infinity means no bound."""
    if 1 < share < math.inf:
        advice = f"; for {share:g}%, give {share / 100:g}" if share <= 100 else ""
        raise ToolkitError(argument(name) + f" is a share from 0 to 1, not {share:g}{advice}")
