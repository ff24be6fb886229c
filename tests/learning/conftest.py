from typing import NamedTuple

import numpy as np
import pytest

import omtoolkit as om
from scripts.compiled_learner import CompiledLearner
from tests.support import program_named


class User(NamedTuple):
    x: np.ndarray  # The enrolment, class by class.
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray

    def first(self, shots, classes=range(7)):
        rows = np.concatenate([np.flatnonzero(self.y == label)[:shots] for label in classes])
        return self.x[rows], self.y[rows]

    def accuracy(self, learner):
        return np.mean(learner.predict(self.test_x) == self.test_y)


@pytest.fixture(scope="session")
def wearers():
    return om.examples.wearers(int8=True)


@pytest.fixture(scope="session")
def users(wearers):
    _, train, test, _ = wearers
    return [
        User(*(part[n][part[2] == user] for part in (train, test) for n in (0, 1)))
        for user in np.unique(train[2])
    ]


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    program_named("cc")
    return lambda learner: CompiledLearner(learner, tmp_path_factory.mktemp("learner"))
