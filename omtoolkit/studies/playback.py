"""One user's enrolment, to go through a sample at a time and to tamper with."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omtoolkit.data.block import some
from omtoolkit.learning.labels import class_numbers
from omtoolkit.learning.learner import Learner
from omtoolkit.learning.methods import Method
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, require_int
from omtoolkit.runtime.support.markup import counted, share_text
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.studies.enrolments import CLEAN, Enrolment, lessons
from omtoolkit.studies.task import Task, task_of

TAUGHT, UNTAUGHT, OLD = "a taught class", "a class not taught", "old data"


class Event(NamedTuple):
    label: int  # The class that the user names.
    row: int | None = None  # Of the sample that they show. Without one, the class is forgotten.


class Playback:
    """A user teaches a learner, one class after another, as in a study. Nothing is taught yet.

    `train`, `test`, `old`, `classes` and `keep_classes` are as for `om.personalize`. `user` is by
    default the first, and `shots` the most samples of each class.
    """

    def __init__(
        self,
        model: Model,
        train: Any,
        test: Any,
        old: Any = None,
        *,
        user: int | str | None = None,
        method: Method | None = None,
        shots: int = 10,
        classes: int | Sequence[str] | None = None,
        keep_classes: bool = True,
    ) -> None:
        self._open(task_of(model, train, test, old, classes, keep_classes), user, method, shots)

    def _open(self, task: Task, user: int | str | None, method: Method | None, shots: int) -> None:
        self._task = task
        users = [*map(str, task.users)]
        if user is not None and str(user) not in users:
            raise ToolkitError(f"there is no user {user!r}; the users are {some(users)}")
        number = 0 if user is None else users.index(str(user))
        self.user, self._method = task.users[number], method
        enrolment = Enrolment(CLEAN, require_int("shots", shots, 1))
        self._train = task.train.take(lessons(task.train, number, enrolment, task.class_count)[0])
        self._test = task.test.take(task.test.users == number)
        self._given_old, self._scored_old = task.split_old()
        self.reset()

    def reset(self) -> None:
        """Take back every change, and go to the start."""
        task = self._task
        self.class_names = [
            *map(str, range(task.classes) if isinstance(task.classes, int) else task.classes)
        ]
        self._true_train, self._true_test = self._train.labels.copy(), self._test.labels.copy()
        self._events = [Event(label, row) for row, label in enumerate(self._true_train.tolist())]
        self._design()
        self.seek(0)

    def _design(self) -> None:
        task, old = self._task, self._given_old
        given = old and (old.x, old.labels)
        self._fresh = fresh = Learner(
            task.model, given, self._method, self.class_names, task.keep_classes
        )
        self._seen_train, self._seen_test = (
            fresh.observe(self._train.x),
            fresh.observe(self._test.x),
        )
        self._seen_old = self._scored_old and fresh.observe(self._scored_old.x)

    def __len__(self) -> int:
        return len(self._events)

    def seek(self, position: int) -> None:
        """Go to where so many steps are done. `learner` has then done all its practice."""
        self.position = require_int("position", position, 0, len(self))
        self.learner = learner = self._fresh.fresh()
        with single_blas_thread():
            for label, row in self._events[: self.position]:
                if row is None:
                    learner.forget(label)
                else:
                    learner.learn(self._seen_train.take(np.array([row])), [label])
            learner.practice()

    def _number(self, label: int | str) -> int:
        return int(class_numbers(label, 1, len(self.class_names), tuple(self.class_names))[0])

    def mislabel(self, label: int | str) -> None:
        """Show the next sample under this label."""
        rows = [event.row for event in self._events[self.position :][:1]]
        if rows in ([], [None]):
            raise ToolkitError("no sample comes next; go back a step")
        self._events[self.position] = Event(self._number(label), rows[0])
        self.seek(self.position + 1)

    def skip(self, label: int | str) -> None:
        """Leave out every sample of this class, also those shown so far."""
        number = self._number(label)
        stays = [row is None or self._true_train[row] != number for _, row in self._events]
        if all(stays):
            raise ToolkitError(f"no sample of the class {self.class_names[number]} is left to skip")
        self._events = [
            event for event, is_kept in zip(self._events, stays, strict=True) if is_kept
        ]
        self.seek(sum(stays[: self.position]))

    def forget(self, label: int | str) -> None:
        """Have the learner forget this class, as the next step."""
        self._events.insert(self.position, Event(self._number(label)))
        self.seek(self.position + 1)

    def add_class(self, label: int | str) -> None:
        """Add a class that the model has never seen, and teach it next.

        This user's samples of `label` stand for it, in the enrolment and in the test.
        """
        number, new = self._number(label), len(self.class_names)
        (rows,) = np.nonzero(self._true_train == number)
        if not len(rows):
            raise ToolkitError(f"this user has no samples of the class {self.class_names[number]}")
        stays = [event.row not in rows for event in self._events]
        self._events = [
            event for event, is_kept in zip(self._events, stays, strict=True) if is_kept
        ]
        start = sum(stays[: self.position])
        self._events[start:start] = [Event(new, row) for row in rows.tolist()]
        self._true_train[rows], self._true_test[self._true_test == number] = new, new
        self.class_names.append(f"new {new}")
        self._design()
        self.seek(start + len(rows))

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each: its `action`, "learn" or "forget", the `label` and the `true` class."""
        names = self.class_names
        rows = [
            ("forget", names[label], "")
            if row is None
            else ("learn", names[label], names[self._true_train[row]])
            for label, row in self._events
        ]
        return pd.DataFrame(rows, columns=["action", "label", "true"])

    def _accuracies(self, learner: Learner) -> tuple[float, float]:
        own, old = float(np.mean(learner.predict(self._seen_test) == self._true_test)), np.nan
        if self._scored_old:
            old = np.mean(learner.predict(self._seen_old) == self._scored_old.labels)
        return float(own), float(old)

    @property
    def accuracy(self) -> float:
        """On this user's test samples, which are never taught."""
        return self._accuracies(self.learner)[0]

    @property
    def old_accuracy(self) -> float:
        """On the half of `old` that the learner was not given. NaN if there is none."""
        return self._accuracies(self.learner)[1]

    def confusion(self) -> pd.DataFrame:
        """The test samples: a row for each true class, and a column for each answer."""
        counts = np.zeros((len(self.class_names),) * 2, int)
        np.add.at(counts, (self._true_test, self.learner.predict(self._seen_test)), 1)
        return pd.DataFrame(counts, self.class_names, self.class_names)

    @cached_property
    def _plane(self) -> tuple[Array, Array]:
        """The middle of this user's features, and the two directions in which they spread most."""
        z = np.vstack([self._seen_train.z, self._seen_test.z]).astype(float)
        directions = np.linalg.svd(z - z.mean(axis=0))[2][:2]
        return z.mean(axis=0), np.pad(directions, ((0, 2 - len(directions)), (0, 0))).T

    @property
    def features(self) -> pd.DataFrame:
        """A row for each point on a map, which stays the same from step to step.

        `kind` is "test", "missed" for a test sample with a wrong answer, "taught", "latest",
        "waiting" or "prototype". A taught sample has the `label` that the user gave it.
        """
        labels, kinds = self._true_train.copy(), np.full(len(self._true_train), "waiting", object)
        for position, (label, row) in enumerate(self._events[: self.position], 1):
            if row is None:
                kinds[labels == label] = "waiting"
            else:
                labels[row], kinds[row] = label, "latest" if position == self.position else "taught"
        is_right = self.learner.predict(self._seen_test) == self._true_test
        (known,) = np.nonzero(self.learner.counts)
        points = np.vstack([self._seen_test.z, self._seen_train.z, self.learner.prototypes[known]])
        middle, directions = self._plane
        return pd.DataFrame((points - middle) @ directions, columns=["x", "y"]).assign(
            kind=[*np.where(is_right, "test", "missed"), *kinds, *["prototype"] * len(known)],
            label=np.concatenate([self._true_test, labels, known]),
        )

    @property
    def novelties(self) -> pd.DataFrame:
        """The `novelty` of each test sample and each scored old one, with what it is `of`."""
        is_taught = self.learner.counts[self._true_test] > 0
        values, groups = (
            [self.learner.novelty(self._seen_test)],
            [*np.where(is_taught, TAUGHT, UNTAUGHT)],
        )
        if self._seen_old:
            values.append(self.learner.novelty(self._seen_old))
            groups += [OLD] * len(values[-1])
        return pd.DataFrame({"of": groups, "novelty": np.concatenate(values)})

    @property
    def next_step(self) -> str:
        """In words. Empty at the end."""
        for action, label, true in self.steps[self.position :][:1].to_numpy():
            return f"next: forget {label}" if action == "forget" else f"next: a sample of {true}"
        return ""

    def _last_step(self) -> str:
        if not self.position:
            return "nothing is taught yet"
        action, label, true = self.steps.iloc[self.position - 1]
        if action == "forget":
            return f"it forgot the class {label}"
        return f"it learned a sample of the class {true}" + f", labelled {label}" * (label != true)

    def summary(self) -> str:
        now, before = self._accuracies(self.learner), self._accuracies(self._fresh)
        lines = [
            f"step {self.position} of {len(self)}: {self._last_step()}",
            f"{share_text(now[0])} of {counted(len(self._true_test), 'test sample')} of the user "
            f"{self.user} are right, against {share_text(before[0])} at the start",
        ]
        if self._scored_old:
            lines.append(f"old data: {share_text(now[1])}, against {share_text(before[1])}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()


def playback_of(task: Task, user: int | str, method: Method, shots: int) -> Playback:
    playback = object.__new__(Playback)
    playback._open(task, user, method, shots)
    return playback
