"""What each method must do, in Python and in its compiled C alike."""

import numpy as np
import pytest

import omtoolkit as om

METHODS = {
    "prototypes": om.Prototypes(),
    "replay": om.Replay(om.TrainPlan.last(0)),
    "replay by sgd": om.Replay(
        om.TrainPlan.last(3), om.TrainConfig(optimizer="sgd", batch_size=1, learning_rate=0.01), 4
    ),
}


@pytest.fixture(scope="module", params=METHODS)
def method(request):
    return METHODS[request.param]


@pytest.fixture(scope="module")
def pair(wearers, method, compiled):
    learner = om.Learner(wearers.model, [array[::2] for array in wearers.old], method)
    return learner, compiled(learner)


@pytest.fixture(params=["python", "c"])
def side(request):
    return request.param


@pytest.fixture
def learner(pair, side):
    return pair[0].fresh() if side == "python" else pair[1].restart()


@pytest.fixture
def made(method, side, compiled):
    def make(model, **options):
        learner = om.Learner(model, method=method, **options)
        return learner if side == "python" else compiled(learner)

    return make


def taught(learner, x, y):
    learner.learn(x, y)
    assert learner.practice() == 0
    return learner


def old_accuracy(learner, old):
    return np.mean(learner.predict(old[0][1::2]) == old[1][1::2])


def test_a_fresh_one_answers_as_the_model_does(wearers, users, learner, made):
    model, x = wearers.model, users[0].test_x
    stored = om.predict(model, om.quantize_input(model, x), runtime="tflite-micro")
    for each in (learner, made(model)):
        np.testing.assert_array_equal(each.scores(x), om.dequantize_output(model, stored))


def test_it_learns_a_user_class_by_class_and_keeps_the_old_data(wearers, users, learner, method):
    before = users[1].accuracy(learner)
    taught(learner, *users[1].first(10))
    assert users[1].accuracy(learner) > max(0.9, before + 0.1)
    # Two dense layers on a small store cannot hold both as well as the usual methods do.
    assert old_accuracy(learner, wearers.old) > (
        0.9 if method is METHODS["replay by sgd"] else 0.95
    )


def test_with_few_classes_taught_it_leans_on_the_model(wearers, users, learner, made):
    for each in (learner, made(wearers.model)):
        before = users[2].accuracy(each)
        taught(each, *users[2].first(3, [3]))
        assert users[2].accuracy(each) >= before - 0.05 and old_accuracy(each, wearers.old) > 0.9


def test_it_answers_while_work_is_owed(users, learner):
    before = users[1].accuracy(learner)
    learner.learn(*users[1].first(5))
    owed = learner.practice(0)
    assert learner.practice(40) == max(owed - 40, 0)
    assert users[1].accuracy(learner) > before + 0.1


def test_it_learns_new_classes_and_finds_them_novel_before(users, made):
    model, _, _, old = om.examples.wearers_fewer()
    learner, user = made(model, old=[array[::2] for array in old], classes=7), users[0]
    new, known = user.test_x[user.test_y >= 5], user.test_x[user.test_y < 5]
    taught(learner, *user.first(10, range(5)))
    assert learner.predict(new).max() < 5
    assert np.mean(learner.novelty(new)[:, None] > learner.novelty(known)) > 0.9
    taught(learner, *user.first(5, [5, 6]))
    assert np.mean(learner.predict(new) == user.test_y[user.test_y >= 5]) > 0.9
    assert old_accuracy(learner, old) > 0.9


def test_it_learns_a_new_task(wearers, users, made):
    learner, user = made(wearers.model, classes=3, keep_classes=False), users[3]
    np.testing.assert_allclose(learner.scores(user.test_x[:2]), 1 / 3)
    x, y = user.first(10, [6, 4, 1])
    renamed = {6: 0, 4: 1, 1: 2}
    taught(learner, x, [renamed[label] for label in y])
    rows = np.isin(user.test_y, [*renamed])
    assert (
        np.mean(learner.predict(user.test_x[rows]) == [*map(renamed.get, user.test_y[rows])]) > 0.9
    )


def test_forgetting_all_leaves_a_fresh_one(users, learner):
    fresh = learner.saved()
    taught(learner, *users[0].first(3)).forget()
    assert learner.saved() == fresh


def test_forgetting_a_class_undoes_its_wrong_samples(users, learner):
    user, others = users[1], [0, 1, 2, 4, 5, 6]
    expected = taught(learner, *user.first(4, others)).predict(user.test_x)
    taught(learner, user.first(10, [5])[0], [3] * 10)
    assert np.mean(learner.predict(user.test_x) == expected) < 0.95
    learner.forget(3)
    learner.practice()
    assert np.mean(learner.predict(user.test_x) == expected) >= 0.95


def test_what_is_refused_changes_nothing(users, made, side):
    learner, (x, y) = made(om.examples.wearers().model), users[0].first(1)
    saved, broken = taught(learner, x, y).saved(), np.stack([x[0]] * 3)
    broken[:, 0, 0] = np.nan, np.inf, 3e38
    for sample, label in (*((row, 0) for row in broken), (x[0], 7), (x[0], -1)):
        if side == "c":
            assert learner.learn(sample, label) == [5 if label == 0 else 4]
        else:
            with pytest.raises(om.ToolkitError):
                learner.learn(np.stack([x[1], sample]), [1, label])
    assert learner.saved() == saved


def test_python_and_c_agree_and_load_each_others_bytes(users, pair):
    ours, board, x = (
        pair[0].fresh(),
        pair[1].restart(),
        np.concatenate([u.test_x for u in users[:3]]),
    )
    for each in (ours, board):
        for label in range(7):
            each.learn(*users[0].first(6, [label]))
            each.practice(100)
        each.forget(2)
        each.practice(1000)
    assert np.mean(ours.predict(x) == board.predict(x)) >= 0.99
    np.testing.assert_allclose(ours.novelty(x), board.novelty(x), rtol=1e-3)
    from_board, scores = pair[0].fresh(), board.scores(x)
    from_board.load(board.saved())
    assert from_board.saved() == board.saved()
    np.testing.assert_allclose(from_board.scores(x), scores, atol=2e-3)
    assert board.restart().load(ours.saved()) == 0 and board.saved() == ours.saved()
    np.testing.assert_allclose(board.scores(x), ours.scores(x), atol=2e-3)


def test_damaged_bytes_are_refused_and_change_nothing(users, learner, side):
    good = taught(learner, *users[0].first(2)).saved()
    for place in (0, 5, 13, 16, 19, 40, len(good) - 1):
        damaged = bytearray(good)
        damaged[place] ^= 2
        if side == "c":
            assert learner.load(bytes(damaged)) in (1, 2, 3)
        else:
            with pytest.raises(om.ToolkitError):
                learner.load(damaged)
        assert learner.saved() == good


def test_an_export_starts_from_what_was_learned(users, pair, compiled):
    learner = taught(pair[0].fresh(), *users[0].first(2))
    board = compiled(learner)
    assert board.saved() == learner.saved()
    np.testing.assert_allclose(
        board.scores(users[0].test_x), learner.scores(users[0].test_x), atol=2e-3
    )


def test_a_new_user_gains_from_a_merge_of_others(users, pair):
    others = [taught(pair[0].fresh(), *user.first(4)) for user in users[4:]]
    merged, board = om.merge(others), pair[1].restart()
    before = np.mean([user.accuracy(board) for user in users[:4]])
    assert board.load(merged.saved()) == 0
    assert np.mean([user.accuracy(board) for user in users[:4]]) > before + 0.05
    assert users[1].accuracy(taught(merged, *users[1].first(10))) > 0.9
