"""The store, the slices of practice, and falling back."""

import ctypes

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.targets.c.learners.saved import read_saved

ALL = om.TrainPlan.last(0)


def fields(learner, saved):
    return read_saved(learner.design, saved)


@pytest.mark.parametrize(
    ("int8", "plan", "row_bytes"),
    [(True, ALL, 384), (False, ALL, 388), (True, om.TrainPlan.last(2), 24)],
)
def test_the_store_is_in_every_figure(int8, plan, row_bytes):
    """A window has 64 x 6 values, and the last layer reads 24. Floats take 4 bytes for a scale."""
    model = om.examples.wearers(int8=int8).model
    few, many = (om.Learner(model, method=om.Replay(plan, per_class=n)) for n in (4, 12))
    sizes = (
        lambda x: len(x.saved()),
        lambda x: om.memory(x).peak_bytes,
        lambda x: om.footprint(x).ram_bytes,
    )
    assert [size(many) - size(few) for size in sizes] == [7 * 8 * row_bytes] * 3


def test_the_input_is_stored_where_it_is_smaller(wearers):
    (stored,) = om.Learner(
        wearers.model, method=om.Replay(om.TrainPlan({3: "all"}))
    ).design.network.stored
    assert stored.tensor.index == wearers.model.inputs[0]


def test_each_class_keeps_its_last_samples_however_many_another_has(wearers, users, compiled):
    learner = om.Learner(wearers.model, method=om.Replay(ALL, per_class=4))
    board, x = compiled(learner), users[0].x
    stored = om.quantize_input(wearers.model, x).reshape(len(x), -1)
    for each in (learner, board):
        each.learn(x[:1], [2])
        each.learn(x[1:31], [5] * 30)
        store = fields(learner, each.saved())["store"].reshape(7, 4, -1)
        assert (store[2, 0] == stored[0]).all() and (store[5] == stored[[29, 30, 27, 28]]).all()


def test_the_slices_do_not_change_the_result(wearers, users, compiled):
    board = compiled(om.Learner(wearers.model, wearers.old, om.Replay(om.TrainPlan.last(3))))
    results = set()
    for steps in (1, 37, None):
        board.restart().learn(*users[0].first(4))
        while board.practice(steps):
            board.predict(users[0].x[:1])
        results.add(board.saved())
    assert len(results) == 1


@pytest.mark.parametrize("rate", [30, 1e30])
def test_a_ruinous_rate_leaves_it_as_good_as_its_prototypes(wearers, users, compiled, rate):
    config = om.TrainConfig(learning_rate=rate, batch_size=8)
    learner = om.Learner(wearers.model, wearers.old, om.Replay(om.TrainPlan.last(3), config))
    for each in (compiled(learner), learner):
        each.learn(*users[1].first(5))
        assert each.practice() == 0 and users[1].accuracy(each) > 0.85
        assert np.mean(each.predict(wearers.old[0]) == wearers.old[1]) > 0.93
        assert rate > 100 or fields(learner, each.saved())["failures"] > 0


def test_the_network_alone_learns_the_user(wearers, users):
    learner = om.Learner(wearers.model, wearers.old, om.Replay(ALL))
    learner.learn(*users[1].first(10))
    learner.practice()
    alone = learner.network.scores(learner.observe(users[1].test_x).stored).argmax(axis=1)
    assert np.mean(alone == users[1].test_y) > 0.9 and learner.network.fit > 0.9


def test_a_merge_averages_the_weights(wearers, users):
    fresh = om.Learner(wearers.model, method=om.Replay(om.TrainPlan.last(2)))
    taught = [fresh.fresh() for _ in "ab"]
    for learner, user in zip(taught, users, strict=False):
        learner.learn(*user.first(2))
        learner.practice()
    a, b, merged = (fields(fresh, each.saved()) for each in (*taught, om.merge(taught)))
    np.testing.assert_allclose(merged["weights"], (a["weights"] + b["weights"]) / 2, atol=1e-6)
    assert (a["weights"] != b["weights"]).any() and not merged["store"].any()


def test_net_set_rate_changes_the_rate_of_practice(wearers, users, compiled):
    def method(rate):
        return om.Replay(om.TrainPlan.last(2), om.TrainConfig(learning_rate=rate, batch_size=4))

    changed, built = (
        compiled(om.Learner(wearers.model, method=method(rate))) for rate in (0.5, 0.02)
    )
    for rate in (0.02, -1, np.nan):
        changed.library.net_set_rate(changed.state, ctypes.c_float(rate))
    for board in (changed, built):
        board.learn(*users[0].first(1))
        board.practice(50)
    assert changed.saved() == built.saved()


@pytest.mark.parametrize(
    "update",
    [
        {"method": om.Replay(om.TrainPlan.last(2)), "classes": 9},
        {"method": om.Replay(om.TrainPlan.last(2), per_class=3)},
        {"method": om.Prototypes()},
    ],
)
def test_its_prototypes_outlive_an_update_with_another_network(wearers, users, compiled, update):
    before = om.Learner(wearers.model, method=om.Replay(om.TrainPlan.last(2)))
    after, taught = (om.Learner(wearers.model, wearers.old, **update) for _ in "ab")
    board = compiled(after)
    for each in (after, board):
        each.learn(*users[1].first(1))  # Nothing of this may stay.
    for each in (before, taught):
        each.learn(*users[0].first(5))
    before.practice(100)
    with pytest.warns(UserWarning, match="its prototypes are kept"):
        after.load(before.saved())
    assert board.load(before.saved()) == 0 and board.saved() == after.saved()
    assert board.practice(0) == after.practice(0) == 0
    x = users[0].test_x
    np.testing.assert_allclose(after.scores(x), taught.scores(x), atol=1e-4)
    for each in (after, board):
        each.learn(*users[0].first(1, classes=[2]))
        each.practice()
        assert users[0].accuracy(each) > 0.9


def test_it_goes_on_from_what_prototypes_saved(wearers, users, compiled):
    before = om.Learner(wearers.model)
    before.learn(*users[0].first(5))
    after = om.Learner(wearers.model, method=om.Replay(om.TrainPlan.last(2)))
    board = compiled(after)
    after.load(before.saved())
    assert board.load(before.saved()) == 0 and board.saved() == after.saved()
    assert np.array_equal(after.predict(users[0].test_x), before.predict(users[0].test_x))
