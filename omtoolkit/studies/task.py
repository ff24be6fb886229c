"""A study's model and data: each user's samples, and the old ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from omtoolkit.data import load_data, load_with_users, sources
from omtoolkit.data.block import some
from omtoolkit.data.labels import MOST_CLASSES
from omtoolkit.data.users import USER_COLUMN, checked_users
from omtoolkit.learning.designing import model_classes
from omtoolkit.learning.features import inputs_of
from omtoolkit.learning.labels import Names, class_numbers, classes_of, main_labels
from omtoolkit.learning.learner import Learner
from omtoolkit.learning.methods import Method
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.targets import GENERATED_C


class Samples(NamedTuple):
    x: Dataset  # Without targets.
    labels: Array
    users: Array  # Positions in the task's `users`. All of `old` has 0.

    def take(self, rows: Array) -> "Samples":
        return Samples(self.x.take(rows), self.labels[rows], self.users[rows])

    def places(self) -> Array:
        """For each sample, how many of the same user and class came before it."""
        groups = self.users * MOST_CLASSES + self.labels
        order, places = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
        places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        return places

    def halves(self) -> Array:
        """0 or 1 for each sample. A user's samples take turns, class by class."""
        halves = np.empty(len(self.labels), int)
        halves[np.lexsort((self.labels, self.users))] = np.arange(len(halves)) % 2
        return halves

    def sizes(self) -> Array:
        """(users, 2): the number of samples in each half."""
        cells = 2 * self.users + self.halves()
        return np.bincount(cells, minlength=2 * self.users.max() + 2).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Task:
    model: Model
    classes: int | tuple[str, ...]
    keep_classes: bool
    users: tuple[int | str, ...]
    train: Samples
    test: Samples
    old: Samples | None
    left_out: tuple[str, ...]  # Users who have no samples to learn, or none to be scored on.
    token: str = field(default_factory=lambda: uuid4().hex)

    @property
    def class_count(self) -> int:
        return self.classes if isinstance(self.classes, int) else len(self.classes)

    def learner(self, method: Method | None, old: Samples | None) -> Learner:
        given = old and (old.x, old.labels)
        return Learner(self.model, given, method, self.classes, self.keep_classes)

    def split_old(self) -> tuple[Samples | None, Samples | None]:
        """What a learner is given during the study, and what its forgetting is scored on."""
        if self.old is None or not self.keep_classes:
            return self.old, None
        is_scored = self.old.places() % 2 == 1
        return self.old.take(~is_scored), self.old.take(is_scored) if is_scored.any() else None


class _Given(NamedTuple):
    """Data as it was loaded, with its labels as numbers, names or rows."""

    data: Dataset
    labels: Any


def task_of(model: Model, train: Any, test: Any, old: Any, classes: Any, keep: bool) -> Task:
    own = model_classes(GENERATED_C.program(model), keep)
    count, names = classes_of(classes, own, keep)
    with concerning("train"):
        train = _with_users(model, train, names, None)
    found = train.data.classes
    if found and not names and classes in (None, len(found)):
        count, names = classes_of(found, own, keep)
    with concerning("test"):
        test = _with_users(model, test, names, train.data)
    users, left_out = _common_users(train.data.users, test.data.users)
    positions = {str(user): position for position, user in enumerate(users)}

    def samples(given: _Given, name: str, count: int, names: Names) -> Samples:
        data = given.data
        with concerning(name):
            x = Dataset(tuple(inputs_of(model, Dataset(data.inputs))))
            labels = class_numbers(given.labels, len(x), count, names)
        if name == "old":
            return Samples(x, labels, np.zeros(len(x), int))
        whose = np.array([positions.get(str(user), -1) for user in np.asarray(data.users).tolist()])
        return Samples(x, labels, whose).take(whose >= 0)

    order = names or found
    if old is not None:
        with concerning("old"):
            old = _old(model, old, like_for_old(train.data, keep), order if keep else None)
        old = samples(old, "old", *((count, order) if keep else (MOST_CLASSES, None)))
    train, test = samples(train, "train", count, order), samples(test, "test", count, order)
    return Task(model, names or count, keep, users, train, test, old, left_out)


def classes_with_room(
    model: Model, data: Sequence[Dataset], spare: int, keep_classes: bool, least: int
) -> int | tuple[str, ...]:
    """All classes of the model and of these labels, and so many empty ones behind them."""
    own = model_classes(GENERATED_C.program(model), keep_classes) * keep_classes
    labels = (_from_loaded(model, part, has_names=False).labels for part in data)
    count = max(own, least, 2, *(int(numbers.max()) + 1 for numbers in labels))
    if names := data[0].classes:
        return (*names, *(f"spare {number + 1}" for number in range(spare)))
    return count + spare


def like_for_old(train: Dataset, keep_classes: bool) -> Dataset:
    """In a new task `old` has the columns of `train`, but classes of its own."""
    return train if keep_classes else replace(train, targets=(), classes=None, target_columns=None)


def _from_arrays(model: Model, x: Any, y: Any, like: Dataset | None) -> _Given:
    is_loaded = isinstance(x, Dataset)
    data = x if is_loaded else load_data(model, x, like=like, quantize="floats")
    return _Given(replace(data, targets=(), classes=None), main_labels(model, y))


def _from_loaded(model: Model, data: Dataset, has_names: bool) -> _Given:
    if not data.targets:
        raise ToolkitError("it has no labels; give them in a column 'label' or an array 'y'")
    numbers = class_numbers(main_labels(model, data.targets), len(data), MOST_CLASSES)
    return _Given(data, np.array(data.classes)[numbers] if has_names and data.classes else numbers)


def _with_users(model: Model, given: Any, names: Names, like: Dataset | None) -> _Given:
    if isinstance(given, tuple | list) and len(given) == 3:
        data, labels = _from_arrays(model, given[0], given[1], like)
        return _Given(replace(data, users=checked_users(given[2], len(data))), labels)
    if sources.is_path(given) or sources.is_frame(given):
        given = load_with_users(model, given, classes=names, like=like)
    if not isinstance(given, Dataset) or given.users is None:
        raise ToolkitError(
            "a study needs to know whose each sample is; give (x, y, users), a file with a column "
            f"'{USER_COLUMN}', or what om.load_data(..., user=) returned"
        )
    return _from_loaded(model, given, bool(names or not like or like.classes))


def _old(model: Model, given: Any, like: Dataset, names: Names) -> _Given:
    if isinstance(given, tuple | list) and len(given) in (2, 3):
        return _from_arrays(model, given[0], given[1], like)
    if sources.is_path(given) or sources.is_frame(given):
        given = load_data(
            model, given, classes=names, like=like, quantize="floats", ignore=USER_COLUMN
        )
    if not isinstance(given, Dataset):
        raise ToolkitError("expected a pair (x, y), or a file that holds both")
    return _from_loaded(model, given, bool(names))


def _common_users(train: Array, test: Array) -> tuple[tuple[int | str, ...], tuple[str, ...]]:
    """Those in both, in the order of `train`, and the others. The user 7 is also "7"."""
    learning, scored = ({str(user): user for user in users.tolist()} for users in (train, test))
    common: Sequence[int | str] = [user for name, user in learning.items() if name in scored]
    if not common:
        raise ToolkitError(
            f"train has the users {some([*learning])}, and test has {some([*scored])}; a study "
            "needs samples of the same user in both, some to learn and others to be scored on"
        )
    return tuple(common), tuple(sorted(learning.keys() ^ scored.keys()))
