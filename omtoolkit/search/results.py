"""What a sweep found."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int
from omtoolkit.runtime.support.markup import captioned
from omtoolkit.runtime.training.metrics import higher_is_better, score_text, scores_text
from omtoolkit.runtime.training.selection import COMPUTED_WEIGHTS
from omtoolkit.search.trials import Trial, by_score, by_size, pareto_front, smallest_near_best
from omtoolkit.targets import target_named
from omtoolkit.targets.protocol import Target

if TYPE_CHECKING:
    import pandas as pd

_STATE_ORDER = ("trained", "pruned", "diverged", "pending", "over_budget", "rejected")
_UNCHANGED: Any = object()


def checked_budget(budget: Any) -> int | None:
    if isinstance(budget, float) and budget.is_integer():
        budget = int(budget)
    return None if budget is None else require_int("budget, in bytes,", budget, 1)


def checked_diff(acceptable_diff: Any) -> float:
    if not isinstance(acceptable_diff, Real) or not float(acceptable_diff) >= 0:
        raise ToolkitError(f"acceptable_diff must be 0 or more, not {acceptable_diff!r}")
    return float(acceptable_diff)


def nothing_fits(trials: list[Trial], budget: int | None, target: Target) -> ToolkitError:
    too_large = [trial for trial in trials if trial.state != "rejected"]
    if too_large:
        least = min(too_large, key=lambda trial: trial.peak_bytes)
        return ToolkitError(
            f"no plan fits in {budget:,} bytes; the smallest budget that would is "
            f"{least.peak_bytes} bytes, for '{least.plan}'"
        )
    with_weights = [trial for trial in trials if trial.plan.ranks]
    if not with_weights:
        return ToolkitError(f"the model has no weights to train; {COMPUTED_WEIGHTS}")
    nearest = max(with_weights, key=lambda trial: min(trial.plan.ranks))
    advice = f"; {target.way_out}" if target.way_out else ""
    return ToolkitError(f"no plan can be trained: {nearest.reason}{advice}")


@dataclass(frozen=True, repr=False)
class SweepResult:
    trials: tuple[Trial, ...]
    metrics: tuple[str, ...]
    metric: str
    budget: int | None
    acceptable_diff: float
    target: str
    untrained: Mapping[str, float]  # The scores of the model as it was given.
    is_complete: bool
    class_order: str
    swept_budget: int | None
    failure: str = ""  # What ended the sweep early, other than its user.

    @cached_property
    def front(self) -> list[Trial]:
        """The Pareto front of score against RAM, among the plans that were trained to the end."""
        return pareto_front(trial for trial in self.trials if trial.state == "trained")

    @property
    def has_best(self) -> bool:
        return bool(self.front) and (self.budget is None or self.front[0].peak_bytes <= self.budget)

    @property
    def best(self) -> Trial:
        """The smallest plan that fits and is within `acceptable_diff` of the best that fits."""
        fitting = [t for t in self.front if self.budget is None or t.peak_bytes <= self.budget]
        if fitting:
            return smallest_near_best(fitting, self.acceptable_diff)
        raise ToolkitError(self.why_no_best)

    @property
    def why_no_best(self) -> str:
        if self.front:
            return (
                f"no plan that was trained fits in {self.budget:,} bytes (the smallest takes "
                f"{self.front[0].peak_bytes:,}); sweep again with this budget"
            )
        failed = [trial.reason for trial in self.trials if trial.state == "diverged"]
        return f"no plan was trained to the end{f': {failed[0]}' if failed else ''}"

    @property
    def no_gain_warning(self) -> str:
        """Empty unless the best plan scores worse than the model as it was given."""
        if not self.has_best or self.metric not in self.untrained:
            return ""
        best, before = self.best, self.untrained[self.metric]
        if best.score >= before if higher_is_better(self.metric) else best.score <= before:
            return ""
        return (
            f"the best plan is worse than the untrained model: its {self.metric} is "
            f"{score_text(self.metric, best.score)} against {score_text(self.metric, before)}; "
            "try another learning rate or more data, or keep the model as it is"
        )

    def repick(
        self,
        *,
        budget: int | None = _UNCHANGED,
        acceptable_diff: float = _UNCHANGED,
        metric: str = _UNCHANGED,
    ) -> "SweepResult":
        """The same trials under other terms. Nothing is trained again."""
        result = self
        if budget is not _UNCHANGED:
            result = replace(result, budget=checked_budget(budget))
        if acceptable_diff is not _UNCHANGED:
            result = replace(result, acceptable_diff=checked_diff(acceptable_diff))
        if metric is not _UNCHANGED and metric != self.metric:
            require_choice("metric", metric, self.metrics)
            trials = tuple(replace(trial, metric=metric) for trial in self.trials)
            result = replace(result, metric=metric, trials=trials)
        return result

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row per plan: the trained ones first, best score first."""
        import pandas as pd

        found = dict.fromkeys(name for trial in self.trials for name in trial.scores)
        scores = list(dict.fromkeys((*self.metrics, *found)))
        on_front = {id(trial) for trial in self.front}
        trials = by_size(t for t in self.trials if not t.epochs)
        trials[:0] = by_score(t for t in self.trials if t.epochs)
        trials.sort(key=lambda trial: _STATE_ORDER.index(trial.state))
        columns: dict[str, Any] = {
            "plan": pd.Series([t.plan for t in trials], dtype=object),
            "peak_bytes": [t.peak_bytes or math.nan for t in trials],
            "verdict": [t.verdict.value for t in trials],
            "state": [t.state for t in trials],
            **{name: [t.scores.get(name, math.nan) for t in trials] for name in scores},
            "epochs": [t.epochs for t in trials],
            "on_front": [id(t) in on_front for t in trials],
            "backward_macs": [t.backward_macs for t in trials],
            "last_n": pd.array([t.last_n for t in trials], dtype="Int64"),
            "ram": ["modelled" if self._is_modelled(t) else "exact" for t in trials],
            "reason": [t.reason for t in trials],
        }
        return pd.DataFrame(columns)

    def _is_modelled(self, trial: Trial) -> bool:
        return target_named(self.target).is_modelled(trial.verdict)

    def summary(self) -> str:
        counts = {s: sum(trial.state == s for trial in self.trials) for s in _STATE_ORDER}
        states = ", ".join(f"{n:,} {state.replace('_', ' ')}" for state, n in counts.items() if n)
        lines = [
            f"{len(self.trials):,} plans: {states}{'' if self.is_complete else ' (unfinished)'}"
        ]
        reasons = Counter(trial.reason for trial in self.trials if trial.state == "rejected")
        lines += [f"{n:,} rejected for {reason}" for reason, n in reasons.most_common(1) if n > 1]
        if self.untrained:
            lines.append(f"untrained: {scores_text(self._leading(self.untrained))}")
        if not self.has_best:
            lines.append(self.why_no_best)
        else:
            best = self.best
            modelled = " (modelled)" if self._is_modelled(best) else ""
            scores = scores_text(self._leading(best.scores))
            lines.append(f"best: '{best.plan}' at {best.peak_bytes:,} bytes{modelled}, {scores}")
            if (holdout := best.scores.get(f"holdout_{self.metric}")) is not None:
                lines[-1] += f"; on the holdout {score_text(self.metric, holdout)}"
            if best.verdict != Verdict.OK:
                lines.append(f"not for the device ({best.verdict}): {best.reason}")
        lines.append(self.no_gain_warning)
        if self.swept_budget and (self.budget or math.inf) > self.swept_budget:
            lines.append(f"no plan above {self.swept_budget:,} bytes was trained; sweep again")
        return "\n".join(filter(None, (*lines, self.class_order)))

    def _leading(self, scores: Mapping[str, float]) -> dict[str, float]:
        return {name: scores[name] for name in (self.metric, *self.metrics) if name in scores}

    def readable(self, table: "pd.DataFrame") -> "pd.DataFrame":
        """Rows of `table` as text, with accuracy in percent and without the rarer columns."""
        shown = list(dict.fromkeys((self.metric, *self.metrics)))[:2]
        text = table[["plan"]].astype(str)
        text["peak_bytes"] = table["peak_bytes"].map("{:,.0f}".format, na_action="ignore")
        extras = (f"{self.metric}_std", f"holdout_{self.metric}")
        for column in (*shown, *(name for name in extras if name in table)):
            metric = column if column in shown else self.metric
            text[column] = ["" if math.isnan(v) else score_text(metric, v) for v in table[column]]
        return text.join(table[["epochs", "verdict", "state"]])

    def _front_text(self) -> "pd.DataFrame":
        return self.readable(self.table[self.table["on_front"]].sort_values("peak_bytes"))

    def __repr__(self) -> str:
        if not self.front:
            return self.summary()
        front = self._front_text().to_string(index=False, max_rows=12)
        return f"{self.summary()}\n\nThe Pareto front:\n{front}"

    def _repr_html_(self) -> str:
        caption = f"{self.summary()}\nThe Pareto front (every plan is in .table):"
        return captioned(caption, self._front_text().to_html(index=False, max_rows=12))
