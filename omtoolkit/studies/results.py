"""What a study found."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from omtoolkit.data.block import some
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import captioned, counted, duration_text, share_text
from omtoolkit.runtime.training.dataset import class_order
from omtoolkit.studies.candidates import FITS, Candidate
from omtoolkit.studies.enrolments import (
    CLEAN,
    NO_ENROLMENT,
    PARTIAL,
    WRONG_LABELS,
    Enrolment,
    enrolments_of,
    lessons,
    ready_learner,
)
from omtoolkit.studies.scores import Scores
from omtoolkit.targets.hardware.boards import Board

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 12
_FEW_USERS = {
    1: "one user tells nothing about others, so the interval is 0% to 100%. Each half of this "
    "user's test samples was scored with the learner that the other half chose",
    2: "each of the two users was scored with the learner that the other chose. Two users say "
    "little about others, so do not rely on the interval",
}
_MANY_USERS = "each user was scored with the learner that the other users chose"
_MISHAPS = {WRONG_LABELS: "a fifth of the labels wrong", PARTIAL: "every second class taught"}


@dataclass(frozen=True, repr=False, eq=False)
class StudyResult:
    scores: Scores
    shots: tuple[int, ...]
    board: Board
    is_complete: bool
    failure: str = ""  # What ended the study early, other than its user.

    @property
    def has_best(self) -> bool:
        return bool(self.scores.contenders)

    def require_best(self) -> Scores:
        if not self.has_best:
            raise ToolkitError("the study ended before all users had tried any one learner")
        return self.scores

    @cached_property
    def best(self) -> Learner:
        """It has learned nothing. `best.fresh()` gives another for each user."""
        return ready_learner(self.scores.task, self.require_best().choice.method, self.shots[-1])

    @property
    def accuracy(self) -> float:
        """At the most shots: the mean over users, each with the learner that the others chose."""
        return float(self.require_best().held_out(self.scores.deciding).mean())

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% confidence interval for that mean. Single users lie outside it; see `users`."""
        return self.require_best().interval(self.scores.deciding)

    @property
    def _columns(self) -> dict[str, Enrolment]:
        by_shots = {f"accuracy_{count}": Enrolment(CLEAN, count) for count in self.shots}
        return by_shots | {x.kind: x for x in enrolments_of(self.shots) if x.kind != CLEAN}

    def _state(self, candidate: Candidate) -> str:
        if candidate.state != FITS:
            return candidate.state
        is_played = np.isfinite(self.scores.accuracy(candidate, self.scores.deciding)).all()
        return "played" if is_played else "pending"

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each learner, with its means over all users. The most accurate comes first."""
        import pandas as pd

        scores, rows = self.scores, []
        old_before = scores.old_accuracy(scores.candidates[0]).mean()
        for candidate in scores.candidates:
            # A journal may know a learner that is too large for this board.
            known = 1 if candidate.state == FITS else np.nan
            accuracy = known * scores.accuracy(candidate, scores.deciding)
            old = known * scores.old_accuracy(candidate).mean()
            row: dict[str, Any] = {"learner": candidate.name, "state": self._state(candidate)}
            row |= {"is_best": self.has_best and candidate is scores.choice}
            row |= {"accuracy": accuracy.mean(), "worst_user": accuracy.min()}
            for column, enrolment in self._columns.items():
                row[column] = known * scores.accuracy(candidate, enrolment).mean()
            row |= {"old_accuracy": old, "drop": old_before - old}
            sizes = "ram_bytes flash_bytes learn_seconds classify_seconds recompute_share"
            for name in f"{sizes} feature_kernel trained_layers reason method".split():
                row[name] = getattr(candidate, name)
            rows.append(row)
        table = pd.DataFrame(rows).astype({"feature_kernel": "Int64"})
        return table.sort_values("accuracy", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def users(self) -> "pd.DataFrame":
        """A row for each user, scored with the learner that the other users chose."""
        import pandas as pd

        scores, task = self.require_best(), self.scores.task
        taught = [lessons(task.train, n, scores.deciding, 0)[1] for n in range(len(task.users))]
        chosen = (dict.fromkeys(c.name for c in halves) for halves in scores.choices_without)
        return pd.DataFrame(
            {
                "user": task.users,
                "no_learning": scores.held_out(NO_ENROLMENT),
                "accuracy": scores.held_out(scores.deciding),
                **{column: scores.held_out(x) for column, x in self._columns.items()},
                "old_accuracy": scores.held_out_old(),
                "drop": scores.old_accuracy(scores.candidates[0]) - scores.held_out_old(),
                "samples": [len(labels) for labels in taught],
                "classes": [len(set(labels)) for labels in taught],
                "test_samples": scores.sizes.sum(axis=1),
                "learner": ["; ".join(names) for names in chosen],
            }
        )

    @property
    def no_gain_warning(self) -> str:
        """Empty unless users do no better than with the model as it is."""
        if not self.has_best:
            return ""
        before = float(self.scores.held_out(NO_ENROLMENT).mean())
        if not self.accuracy <= before:
            return ""
        return (
            f"learning does not help these users: they get {share_text(self.accuracy)} with it and "
            f"{share_text(before)} without. Consider shipping the model as it is"
        )

    def summary(self) -> str:
        scores, task = self.scores, self.scores.task
        states = Counter(map(self._state, scores.candidates[1:]))
        counts = ", ".join(f"{n} {state.replace('_', ' ')}" for state, n in states.items())
        lines = [
            f"{counted(len(task.users), 'user')} and {counted(states.total(), 'learner')}: {counts}"
            + " (unfinished)" * (not self.is_complete)
        ]
        if self.has_best:
            lines += [*self._about_best(), *self._about_users(), self.no_gain_warning]
        names = None if isinstance(task.classes, int) else task.classes
        return "\n".join(filter(None, (*lines, *self._about_data(), class_order(names))))

    def headline(self) -> list[str]:
        """The lines of `summary` with the best learner, the promise and the worst user."""
        promise, how, *worst = [*self._about_users()][: 2 + (len(self.scores.task.users) > 1)]
        unfinished = "the study did not finish, so there may be better learners" * (
            not self.is_complete
        )
        lines = ["; ".join((promise, *worst)), *self._about_best(), self.no_gain_warning]
        return [*filter(None, (*lines, how * (how != _MANY_USERS), unfinished))]

    def _about_best(self) -> Iterator[str]:
        scores, best = self.scores, self.scores.choice
        yield (
            f"best: {best.name}. On a {self.board.core} it takes about {best.ram_bytes:,} bytes of "
            f"RAM, {best.flash_bytes:,} of flash, and {duration_text(best.learn_seconds)} to learn "
            "a sample"
        )
        means = {c: scores.accuracy(c, scores.deciding).mean() for c in scores.contenders}
        leader = max(means, key=means.__getitem__)
        if (gain := means[leader] - means[best]) > 1e-9:
            yield (
                f"{leader.name} scored {100 * gain:.2g} points more, which is within the noise, "
                f"and takes {leader.ram_bytes:,} bytes of RAM"
            )

    def _about_users(self) -> Iterator[str]:
        scores, users = self.scores, self.scores.task.users
        before, after = scores.held_out(NO_ENROLMENT), scores.held_out(scores.deciding)

        def harm(enrolment: Enrolment) -> str:
            count = int(np.sum(scores.held_out(enrolment) < before))
            return f"; {counted(count, 'user')} did worse than without learning" * bool(count)

        low, high = map(share_text, self.interval)
        yield (
            f"{'a new user can expect' if len(users) > 1 else 'this user gets'} "
            f"{share_text(self.accuracy)} (95% interval over users: {low} to {high}) from "
            f"{counted(self.shots[-1], 'sample')} a class, against {share_text(before.mean())} "
            + ("without learning" if scores.task.keep_classes else "from always naming one class")
        )
        yield _FEW_USERS.get(len(users), _MANY_USERS)
        if len(users) > 1:
            worst = f"{users[after.argmin()]!r}, got {share_text(after.min())}"
            yield f"the worst user, {worst}{harm(scores.deciding)}"
        for enrolment in enrolments_of(self.shots)[1:]:
            if np.isfinite(mean := scores.held_out(enrolment).mean()):
                how = _MISHAPS.get(enrolment.kind, f"{counted(enrolment.shots, 'sample')} a class")
                yield f"with {how}: {share_text(mean)}{harm(enrolment)}"
        if scores.old_size:
            yield (
                f"on {counted(scores.old_size, 'old sample')} that the learner was not given: "
                f"{share_text(scores.old_accuracy(scores.candidates[0]).mean())} before, and "
                f"{share_text(scores.held_out_old().mean())} after"
            )
        elif scores.task.keep_classes:
            yield "forgetting was not measured; that needs old=, with two samples a class or more"

    def _about_data(self) -> Iterator[str]:
        task, most = self.scores.task, self.shots[-1]
        counts = np.zeros((len(task.users), task.class_count), int)
        np.add.at(counts, (task.train.users, task.train.labels), 1)
        for are_short, what in (
            (counts == 0, "no samples of some class"),
            ((counts > 0) & (counts < most), f"fewer than {most} samples of some class"),
        ):
            if count := int(are_short.any(axis=1).sum()):
                yield f"{counted(count, 'user')} had {what}, and taught what they had"
        if task.left_out:
            yield f"left out, for being in only one of train and test: {some(task.left_out)}"

    def readable(self, most_rows: int = _SHOWN_ROWS) -> "pd.DataFrame":
        """The main columns of `table` as text, for the learners that were played."""
        table = self.table[self.table["state"] == "played"]
        text = table[["learner"]].copy()
        text.loc[table["is_best"], "learner"] += " *"
        shares = ["accuracy", "worst_user", WRONG_LABELS, PARTIAL]
        for column in shares + ["old_accuracy"] * bool(self.scores.old_size):
            text[column] = table[column].map(share_text, na_action="ignore")
        text["ram_bytes"] = table["ram_bytes"].map("{:,.0f}".format)
        text["learning"] = table["learn_seconds"].map(duration_text, na_action="ignore")
        is_shown = (table.index < most_rows) | table["is_best"] | table["method"].isna()
        return text[is_shown].astype(object).fillna("")

    def __repr__(self) -> str:
        if not self.has_best:
            return self.summary()
        return f"{self.readable().to_string(index=False)}\n\n{self.summary()}"

    def _repr_html_(self) -> str:
        return captioned(self.summary(), self.readable().to_html(index=False))
