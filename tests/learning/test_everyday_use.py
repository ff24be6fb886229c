"""Learners beside pandas, pickle, other exports and later firmware."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from tests.support import program_named
from tests.targets.c.sanitized import STRICT, run

METHODS = {"prototypes": None, "replay": om.Replay(om.TrainPlan.last(3))}
NAMES = [*"gfedcba"]


@pytest.fixture(scope="module", params=METHODS)
def design(request, wearers):
    old = [array[::8] for array in wearers.old]
    return om.Learner(wearers.model, old, METHODS[request.param], NAMES)


@pytest.fixture
def learner(design):
    return design.fresh()


def test_it_goes_on_learning_after_pickling(learner, users):
    om.memory(learner)  # This leaves caches behind.
    learner.learn(*users[0].first(1))
    learner.practice(16)
    other = pickle.loads(pickle.dumps(learner))
    for each in (learner, other):
        each.learn(*users[1].first(1))
        each.practice(32)
    assert other.saved() == learner.saved() and other.counts.tolist() == [2] * 7
    assert other.novelty_threshold == learner.novelty_threshold
    np.testing.assert_array_equal(other.scores(users[2].x[:3]), learner.scores(users[2].x[:3]))


def test_check_takes_a_learner(learner):
    assert om.check(learner).verdict == "ok"
    with pytest.raises(om.ToolkitError, match="takes no plan"):
        om.check(learner, om.TrainPlan.last(1))


def test_a_row_of_a_table_is_one_sample(learner, users):
    x, other = users[0].x[:2], learner.fresh()
    learner.learn(pd.DataFrame(x.reshape(2, -1)).iloc[1], 3)
    other.learn(x[1], 3)
    assert learner.saved() == other.saved()


@pytest.mark.parametrize("labels", [["f", "b", "b"], [1, 5, 5]])
def test_one_hot_columns_are_read_by_their_names(learner, users, labels):
    learner.learn(users[0].x[:3], pd.get_dummies(labels))
    assert learner.counts.tolist() == [0, 1, 0, 0, 0, 2, 0]


def test_a_list_of_classes_to_forget_is_not_taken_for_a_one_hot_row(learner, users):
    learner.learn(*users[0].first(1))
    with pytest.raises(om.ToolkitError, match="one class"):
        learner.forget([0, 1])
    assert learner.counts.all()


def test_its_lines_fit_in_100_columns(learner, tmp_path):
    om.export(learner, tmp_path)
    lines = [line for path in tmp_path.glob("*.[ch]") for line in path.read_text().splitlines()]
    assert lines and [line for line in lines if len(line) > 100] == []


def test_exports_with_awkward_names_link_into_one_program(wearers, tmp_path):
    names = ("store", "restore", "check")
    for name in names:
        om.export(om.Learner(wearers.model), tmp_path, name=name)
    sources = sorted(tmp_path.glob("*.c"))
    flags = [f"-D{name.upper()}_EXAMPLE_STORE" for name in names]
    run(program_named("cc"), *STRICT, *flags, *sources, "-lm", "-o", "all", cwd=tmp_path)
    assert b"the state is stored" in run(tmp_path / "all")


@pytest.mark.parametrize("method", METHODS)
def test_the_flash_store_outlives_an_update_that_adds_classes(wearers, tmp_path, method):
    old = [array[::8] for array in wearers.old]
    later = om.Learner(wearers.model, old, METHODS[method], classes=9)
    om.export(om.Learner(wearers.model, None, METHODS[method]), tmp_path, name="first")
    om.export(later, tmp_path, name="later")
    sources = ("first.c", "first_store.c", "later.c", "later_store.c", "later_selftest.c")
    update = Path(__file__).with_name("update.c")
    run(program_named("cc"), *STRICT, "-I.", *sources, update, "-lm", "-o", "all", cwd=tmp_path)
    later.load(run(tmp_path / "all"))
    assert later.counts.tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("method", METHODS)
def test_classes_that_old_lacks_are_kept(wearers, users, compiled, method):
    x, y = wearers.old
    learner = om.Learner(wearers.model, (x[y < 3], y[y < 3]), METHODS[method])
    firmware, lacking, labels = compiled(learner), x[y >= 3][::2], y[y >= 3][::2]
    for each in (learner, firmware):
        each.learn(*users[0].first(3, [0, 3, 5]))
        each.practice()
        assert np.mean(each.predict(lacking) == labels) > 0.9
    np.testing.assert_allclose(firmware.scores(lacking), learner.scores(lacking), atol=0.02)
