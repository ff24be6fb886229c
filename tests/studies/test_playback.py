"""One user's enrolment, against a learner that is taught the same by hand."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.plots.style import new_axes

USER, SHOTS = "7L", 3


@pytest.fixture(scope="module")
def task():
    return om.examples.wearers(int8=True)


@pytest.fixture
def playback(task):
    return om.Playback(*task, user=USER, shots=SHOTS)


def own(part):
    return (array[part[2] == USER] for array in part[:2])


def by_hand(task, lessons, classes=None):
    """`lessons` has (true class, number of the sample, label)."""
    x, y = own(task.train)
    given = np.concatenate([np.flatnonzero(task.old[1] == label)[::2] for label in range(7)])
    learner = om.Learner(task.model, [array[np.sort(given)] for array in task.old], classes=classes)
    for true, number, label in lessons:
        learner.learn(x[y == true][number], label)
    return learner


def whole(*classes):
    return [(label, number, label) for label in classes for number in range(SHOTS)]


def assert_same(playback, learner, task):
    x, _ = own(task.test)
    np.testing.assert_allclose(playback.learner.scores(x), learner.scores(x), atol=1e-5)


def test_it_goes_forward_and_back(task, playback):
    x, y = own(task.test)
    for position in (5, 21, 2, 0):
        playback.seek(position)
        learner = by_hand(task, whole(*range(7))[:position])
        assert_same(playback, learner, task)
        assert playback.accuracy == np.mean(learner.predict(x) == y)
        assert np.trace(playback.confusion()) == np.sum(learner.predict(x) == y)


@pytest.mark.parametrize("method", [om.Prototypes(), om.Replay(om.TrainPlan.last(2), per_class=3)])
def test_its_end_is_the_studys_enrolment(task, method):
    train, test = ([a[part[2] == USER] for a in part] for part in (task.train, task.test))
    study = om.personalize(task.model, train, test, task.old, shots=SHOTS, methods=[method])
    playback = om.Playback(*task, user=USER, method=method, shots=SHOTS)
    playback.seek(len(playback))
    row = study.table[study.table["is_best"]].iloc[0]
    assert (playback.accuracy, playback.old_accuracy) == (row["accuracy"], row["old_accuracy"])


def test_what_goes_wrong(task, playback):
    playback.seek(4)
    playback.mislabel(6)
    assert "a sample of the class 1, labelled 6" in playback.summary()
    assert_same(playback, by_hand(task, [*whole(0), (1, 0, 1), (1, 1, 6)]), task)
    playback.skip(0)
    assert (playback.position, len(playback)) == (2, 18)
    playback.forget(6)
    learner = by_hand(task, [(1, 0, 1), (1, 1, 6)])
    learner.forget(6)
    assert_same(playback, learner, task)
    playback.seek(2)
    assert playback.learner.counts[6] == 1 and playback.next_step == "next: forget 6"
    for call in (lambda: playback.mislabel(1), lambda: playback.skip(0), lambda: playback.skip(9)):
        with pytest.raises(om.ToolkitError):
            call()
    playback.reset()
    assert playback.steps["label"].tolist() == [str(label) for *_, label in whole(*range(7))]


def test_a_new_class(task, playback):
    playback.add_class(2)
    assert_same(playback, by_hand(task, [(2, n, 7) for n in range(SHOTS)], classes=8), task)
    assert playback.confusion().sum(axis=1).tolist() == [12, 12, 0, 12, 12, 12, 12, 12]


def test_the_map_holds_still_while_the_prototypes_move(playback):
    maps = []
    for position in (1, 2):
        playback.seek(position)
        maps.append(playback.features)
    samples, stars = (
        [t[(t["kind"] == "prototype") == is_star] for t in maps] for is_star in (0, 1)
    )
    assert samples[0][["x", "y"]].equals(samples[1][["x", "y"]])
    assert len(stars[0]) == len(stars[1]) == 1 and not stars[0].equals(stars[1])
    assert maps[1]["kind"].value_counts()[["taught", "latest"]].tolist() == [1, 1]
    assert [text.get_text() for text in om.plots.prototypes(playback, ax=new_axes()).texts] == ["0"]


def test_novelty_by_what_was_taught(task, playback):
    playback.seek(SHOTS)
    x, y = own(task.test)
    table, expected = playback.novelties, by_hand(task, whole(0)).novelty(x)
    np.testing.assert_allclose(
        table.query("of == 'a taught class'")["novelty"], expected[y == 0], 1e-4
    )
    legend = om.plots.novelty(playback, 2, ax=new_axes()).get_legend()
    share = np.mean(expected[y != 0] > 2)
    assert f"a class not taught: {share:.0%} above" in [text.get_text() for text in legend.texts]


def test_an_unknown_user_is_refused(task):
    with pytest.raises(om.ToolkitError, match="there is no user 'Z'; the users are"):
        om.Playback(*task, user="Z")
