"""What a sweep found."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_count, warn
from omtoolkit.runtime.support.markup import captioned, counted, duration_text
from omtoolkit.runtime.support.messages import argument, joined
from omtoolkit.runtime.training.config import settings_text, unbounded
from omtoolkit.runtime.training.forgetting import (
    checked_drop,
    drop_from,
    drop_text,
    kept_metric,
    refuse_percent,
)
from omtoolkit.runtime.training.metrics import higher_is_better, score_text, scores_text
from omtoolkit.runtime.training.selection import COMPUTED_WEIGHTS
from omtoolkit.search.candidates import Space
from omtoolkit.search.trials import Trial, by_score, by_size, pareto_front, smallest_near_best
from omtoolkit.targets import target_named
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd

_STATE_ORDER = ("trained", "pruned", "diverged", "pending", "over_budget", "rejected")
SETTINGS = ("optimizer", "learning_rate", "batch_size")  # What tuning changes.
_FLATTERED = (
    "the settings were chosen on the test data, so that score is flattered; "
    "set aside a holdout for a fair one"
)
_ASSUMPTIONS = (
    "the best score assumes stored, shuffled samples, and was picked on the test data; "
    "om.personalize shows what a device makes of one user's few samples"
)
_TOO_FORGETFUL = "it forgets more than max_drop allows"
_UNCHANGED: Any = object()


def checked_budget(budget: Any) -> int | None:
    return None if budget is None else require_count("budget, in bytes,", budget)


def checked_diff(acceptable_diff: Any, metric: str) -> float:
    if not isinstance(acceptable_diff, Real) or not float(acceptable_diff) >= 0:
        raise ToolkitError(
            argument("acceptable_diff") + f" must be 0 or more, not {acceptable_diff!r}"
        )
    if higher_is_better(metric):
        refuse_percent("acceptable_diff", float(acceptable_diff))
    return float(acceptable_diff)


def nothing_fits(trials: list[Trial], space: Space) -> ToolkitError:
    too_large, target = [trial for trial in trials if trial.state != "rejected"], space.target
    if too_large:
        least = min(too_large, key=lambda trial: trial.peak_bytes)
        if space.budget and least.peak_bytes > space.budget:
            return ToolkitError(
                f"no plan fits in {space.budget:,} bytes; the smallest budget that would is "
                f"{least.peak_bytes} bytes, for '{least.plan}'"
            )
        least = min(too_large, key=lambda trial: trial.size_bytes)
        return ToolkitError(
            f"no plan fits the board; the smallest, '{least.plan}', takes about "
            f"{least.ram_bytes:,} bytes of RAM and {least.flash_bytes:,} of flash, which is "
            f"{least.reason}. A smaller batch may help"
        )
    with_weights = [trial for trial in trials if trial.plan.ranks]
    if not with_weights:
        return ToolkitError("the model has no weights to train; " + COMPUTED_WEIGHTS)
    nearest = max(with_weights, key=lambda trial: min(trial.plan.ranks))
    advice = "; " + target.way_out if target.way_out else ""
    return ToolkitError("no plan can be trained: " + nearest.reason + advice)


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
    board: Board | None = None
    max_drop: float | None = None
    swept_max_drop: float | None = None

    @cached_property
    def _candidates(self) -> list[Trial]:
        return [t for t in self.trials if t.state == "trained" and not t.forgets_too_much]

    @cached_property
    def front(self) -> list[Trial]:
        """The Pareto front of score against RAM, among the plans that were trained to the end.

        The RAM is the peak or, with a board, all of it. A plan that forgets too much is left out.
        """
        return pareto_front(self._candidates)

    def _fitting(self, trials: Iterable[Trial]) -> list[Trial]:
        return [t for t in trials if self.budget is None or t.peak_bytes <= self.budget]

    @property
    def allowed(self) -> list[Trial]:
        """The trials that `best` is chosen from: trained to the end, and within all bounds."""
        return self._fitting(self._candidates)

    @property
    def has_best(self) -> bool:
        return bool(self.allowed)

    @property
    def best(self) -> Trial:
        """The smallest plan that fits and is within `acceptable_diff` of the best that fits."""
        if self.has_best:
            return smallest_near_best(self.allowed, self.acceptable_diff)
        raise ToolkitError(self.why_no_best)

    @cached_property
    def is_tuned(self) -> bool:
        """Whether its trials have several configs."""
        return len({unbounded(trial.config) for trial in self.trials}) > 1

    @property
    def has_keep(self) -> bool:
        return any(name.startswith("keep_") for name in self.untrained)

    @property
    def why_no_best(self) -> str:
        if forgetful := [t for t in self._fitting(self.trials) if t.state == "trained"]:
            least = min(forgetful, key=lambda trial: trial.drop)
            return (
                "every plan forgets more than "
                + argument("max_drop", f"={self.max_drop:g}")
                + f" allows, '{least.plan}' "
                f"least: {drop_text(self.untrained, least.scores, self.metric)}. Try a lower "
                "learning rate or "
                + argument("tune", "=True")
                + ", or mix old samples into the training data"
            )
        if self.front:
            return (
                f"no plan that was trained fits in {self.budget:,} bytes (the smallest takes "
                f"{min(t.peak_bytes for t in self.front):,}); sweep again with this budget"
            )
        failed = [trial.reason for trial in self.trials if trial.state == "diverged"]
        return f"no plan was trained to the end{f': {failed[0]}' if failed else ''}"

    @property
    def no_gain_warning(self) -> str:
        """A warning if the best plan scores worse than the untrained model. Otherwise ""."""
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
        max_drop: float | None = _UNCHANGED,
    ) -> "SweepResult":
        """The same trials under other terms. Nothing is trained again."""
        terms = {
            "budget": budget,
            "acceptable_diff": acceptable_diff,
            "metric": metric,
            "max_drop": max_drop,
        }
        result = self.under(**{name: v for name, v in terms.items() if v is not _UNCHANGED})
        if result.caution and result.caution != self.caution:
            warn(result.caution, stacklevel=2)
        return result

    def under(self, **terms: Any) -> "SweepResult":
        """`repick` without its warning."""
        metric, max_drop = terms.get("metric", self.metric), terms.get("max_drop", self.max_drop)
        require_choice("metric", metric, self.metrics)
        max_drop, trials = checked_drop(max_drop, self.has_keep, self.metrics), self.trials
        if (metric, max_drop) != (self.metric, self.max_drop):
            trials = tuple(
                replace(
                    t,
                    metric=metric,
                    max_drop=max_drop,
                    drop=drop_from(self.untrained, t.scores, metric),
                )
                for t in trials
            )
        return replace(
            self,
            trials=trials,
            metric=metric,
            max_drop=max_drop,
            budget=checked_budget(terms.get("budget", self.budget)),
            acceptable_diff=checked_diff(
                terms.get("acceptable_diff", self.acceptable_diff), metric
            ),
        )

    @property
    def caution(self) -> str:
        """A warning if `repick` has asked for something that the search did not look for, or "".

        A guided search with a bound trains plans near that bound, and few far below it.
        """
        finished = len(self.allowed)
        unfinished = len(self._fitting(t for t in self.trials if t.state in ("pruned", "pending")))
        sought_whole_front = not (self.swept_budget or (self.board and self.board.is_bounded))
        has_lost_leader = bool(self.front) and not self._fitting(self.front[-1:])
        is_unsought = self.max_drop != self.swept_max_drop or (
            has_lost_leader and not (sought_whole_front and self.is_complete)
        )
        if not (is_unsought and finished and unfinished):
            return ""
        return (
            f"this choice rests on too few trials: {finished} that fit these terms were trained to "
            f"the end, and {unfinished} more were not; sweep again with these terms"
        )

    @cached_property
    def rows(self) -> list[Trial]:
        """The trials in the order of `table`: the trained ones first, best score first."""
        trials = by_score(t for t in self.trials if t.epochs)
        trials += by_size(t for t in self.trials if not t.epochs)
        return sorted(trials, key=lambda trial: _STATE_ORDER.index(trial.state))

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row per plan and config."""
        import pandas as pd

        found = dict.fromkeys(name for trial in self.trials for name in trial.scores)
        scores = list(dict.fromkeys((*self.metrics, *found)))
        on_front = {id(trial) for trial in self.front}
        trials = self.rows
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
            "reason": [_TOO_FORGETFUL if t.forgets_too_much else t.reason for t in trials],
            "trained_layers": [t.trained_layers for t in trials],
            "trained_weights": [t.trained_weights for t in trials],
            **{name: [getattr(t.config, name) for t in trials] for name in SETTINGS},
            "config": pd.Series([t.config for t in trials], dtype=object),
        }
        for name in ("ram_bytes", "flash_bytes", "epoch_seconds") * bool(self.board):
            columns[name] = [getattr(t, name) or math.nan for t in trials]
        if any(t.max_ram_bytes for t in trials):
            columns["recompute_share"] = [t.recompute_share for t in trials]
        if self.has_keep:
            columns["drop"] = [t.drop for t in trials]
        return pd.DataFrame(columns)

    def _is_modelled(self, trial: Trial) -> bool:
        return target_named(self.target).is_modelled(trial.verdict)

    def summary(self) -> str:
        counts = {s: sum(trial.state == s for trial in self.trials) for s in _STATE_ORDER}
        states = ", ".join(f"{n:,} {state.replace('_', ' ')}" for state, n in counts.items() if n)
        lines = [
            f"{counted(len(self.trials), 'plan')}: {states}"
            f"{'' if self.is_complete else ' (unfinished)'}"
        ]
        reasons = Counter(trial.reason for trial in self.trials if trial.state == "rejected")
        lines += [f"{n:,} rejected for " + reason for reason, n in reasons.most_common(1) if n > 1]
        if self.untrained:
            lines.append(f"untrained: {scores_text(self._leading(self.untrained))}")
        if not self.has_best:
            lines.append(self.why_no_best)
        else:
            best = self.best
            modelled = " (modelled)" if self._is_modelled(best) else ""
            scores = scores_text(self._leading(best.scores))
            settings = f" with {settings_text(best.config)}" * self.is_tuned
            peak = f"{best.peak_bytes:,} bytes{modelled} of peak"
            lines.append(f"best: '{best.plan}'{settings} at {peak}, {scores}")
            if (holdout := best.scores.get(f"holdout_{self.metric}")) is not None:
                lines[-1] += f"; on the holdout {score_text(self.metric, holdout)}"
            elif self.is_tuned:
                lines.append(_FLATTERED)
            if self.board:
                lines.append(
                    f"on the board that is about {best.ram_bytes:,} bytes of RAM, "
                    f"{best.flash_bytes:,} of flash and {duration_text(best.epoch_seconds)} "
                    "an epoch"
                )
            if best.max_ram_bytes:
                lines.append(
                    f"it fits by recomputing activations, which takes about "
                    f"{best.recompute_share:.0%} of its time; export it with its own config, which "
                    f"has max_ram_bytes={best.max_ram_bytes}"
                )
            if self.has_keep:
                lines.append(drop_text(self.untrained, best.scores, self.metric))
            if best.verdict != Verdict.OK:
                lines.append(f"not for the device ({best.verdict}): " + best.reason)
            lines.append(_ASSUMPTIONS)
        lines += [self.no_gain_warning, self.caution]
        if self.swept_budget and (self.budget or math.inf) > self.swept_budget:
            lines.append(f"no plan above {self.swept_budget:,} bytes was trained; sweep again")
        return joined("\n", filter(None, (*lines, self.class_order)))

    def _leading(self, scores: Mapping[str, float]) -> dict[str, float]:
        return {name: scores[name] for name in (self.metric, *self.metrics) if name in scores}

    def readable(self, table: "pd.DataFrame") -> "pd.DataFrame":
        """Rows of `table` as text, with accuracy in percent and without the rarer columns."""
        shown = list(dict.fromkeys((self.metric, *self.metrics)))[:2]
        text = table[["plan"]].astype(str)
        if self.is_tuned:
            text["settings"] = [*map(settings_text, table["config"])]
        for name in ("peak_bytes", *("ram_bytes", "flash_bytes") * bool(self.board)):
            text[name] = table[name].map("{:,.0f}".format, na_action="ignore")
        if "recompute_share" in table:
            text["recomputing"] = [f"{s:.0%}" if s else "" for s in table["recompute_share"]]
        metrics = {name: name for name in shown}
        metrics |= dict.fromkeys((f"{self.metric}_std", f"holdout_{self.metric}"), self.metric)
        kept = kept_metric(self.untrained, self.metric)
        for column, metric in (metrics | {f"keep_{kept}": kept}).items():
            if column in table:
                text[column] = [
                    "" if math.isnan(v) else score_text(metric, v) for v in table[column]
                ]
        return text.join(table[["epochs", "verdict", "state"]])

    def _front_text(self) -> "pd.DataFrame":
        return self.readable(self.table[self.table["on_front"]].iloc[::-1])

    def __repr__(self) -> str:
        if not self.front:
            return self.summary()
        front = self._front_text().to_string(index=False, max_rows=12)
        return f"{self.summary()}\n\nThe Pareto front:\n{front}"

    def _repr_html_(self) -> str:
        caption = f"{self.summary()}\nThe Pareto front (every plan is in .table):"
        return captioned(caption, self._front_text().to_html(index=False, max_rows=12))
