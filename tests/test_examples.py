"""The bundled task with many users."""

import numpy as np
import pytest

import omtoolkit as om


@pytest.mark.parametrize("int8", [False, True])
def test_wearers_has_ten_users_whom_the_model_serves_worse_than_its_own_data(int8):
    model, train, (x, y, users), old = om.examples.wearers(int8=int8)
    assert np.unique(train[2], return_counts=True)[1].tolist() == [70] * 10
    assert set(users) == set(train[2])
    learner = om.Learner(model)
    assert np.mean(learner.predict(x) == y) == pytest.approx(0.594, abs=0.02)
    assert np.mean(learner.predict(old[0]) == old[1]) > 0.9


def test_wearers_fewer_has_two_classes_that_only_the_users_show():
    model, train, _, old = om.examples.wearers_fewer()
    assert om.Learner(model, old).classes == 5
    assert set(train[1]) == set(range(7))
