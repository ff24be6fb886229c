"""The closed form's own promises, its features, and the learner's arguments."""

import ctypes

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from scripts.networks import Network
from tests.converted import converted, samples
from tests.support import RECORDINGS, assert_agrees


def passing(size):
    """A model whose features are its input."""
    graph = GraphBuilder()
    return graph.build(graph.add("RESHAPE", [graph.input((1, size))], graph.tensor((1, size))))


def described(x):
    length = np.linalg.norm(x, axis=1, keepdims=True)
    return np.hstack([x / length, 0.5 * np.log(length)])


def test_novelty_is_the_mahalanobis_distance_to_the_nearest_mean(compiled):
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 1, (60, 4)).astype("f"), np.arange(60) % 3
    learner, asked = om.Learner(passing(4), classes=3, keep_classes=False), x[:9] + 1
    board = compiled(learner)
    z = described(x.astype(float))
    means = np.array([z[y == label].mean(axis=0) for label in range(3)])
    # The prior counts as 10 samples with a variance of 0.05 in all, and each class's first as none.
    covariance = ((z - means[y]).T @ (z - means[y]) + 10 * 0.05 / 5 * np.eye(5)) / (10 + 57)
    gaps = described(asked)[:, None] - means
    distances = np.einsum("ncd,de,nce->nc", gaps, np.linalg.inv(covariance), gaps) / 5
    for each in (learner, board):
        each.learn(x, y)
        np.testing.assert_allclose(each.novelty(asked), distances.min(axis=1), rtol=1e-3)
        assert (each.predict(asked) == distances.argmin(axis=1)).all()


def test_the_order_does_not_matter(wearers, users):
    ours, shuffled = (om.Learner(wearers.model, wearers.old) for _ in "ab")
    (x, y), order = users[0].first(10), np.random.default_rng(0).permutation(70)
    ours.learn(x, y)
    for row in order:
        shuffled.learn(x[row], y[row])
    np.testing.assert_allclose(
        ours.scores(users[0].test_x), shuffled.scores(users[0].test_x), atol=1e-3
    )


def test_it_stays_sound_after_a_million_samples_with_dead_and_equal_features(compiled):
    rng, y = np.random.default_rng(0), np.arange(10_000) % 2
    x = np.zeros((len(y), 6), np.float32)
    x[:, 0] = x[:, 1] = rng.normal(5 + 2 * y, 0.3)
    x[:, 2], x[:, 3] = rng.normal(4, 1, len(y)), 1
    learner = om.Learner(passing(6), classes=2, keep_classes=False)
    board = compiled(learner)
    stored, learn = board.quantized(x), board.library.net_learn
    addresses = [
        *zip((row.ctypes.data_as(ctypes.c_void_p) for (row,) in stored), y.tolist(), strict=True)
    ]
    assert not any(learn(board.state, row, label) for _ in range(100) for row, label in addresses)
    learner.load(board.saved())
    assert learner.counts.tolist() == [500_000] * 2
    for each in (board, learner):
        assert np.mean(each.predict(x[:500]) == y[:500]) > 0.99
    np.testing.assert_allclose(board.novelty(x[:99]), learner.novelty(x[:99]), rtol=0.01)


def test_saved_bytes_outlive_an_update_that_leaves_the_features_alone(wearers, users, compiled):
    before = om.Learner(wearers.model)
    before.learn(*users[0].first(10))
    after = om.Learner(om.with_classes(wearers.model, 8), wearers.old, classes=9)
    board = compiled(after)
    after.load(before.saved())
    assert board.load(before.saved()) == 0 and board.saved() == after.saved()
    assert after.counts.tolist() == [10] * 7 + [0, 0] and users[0].accuracy(board) > 0.9
    with pytest.raises(om.ToolkitError, match="it has 9 classes, and this learner only 7"):
        before.load(after.saved())
    with pytest.raises(om.ToolkitError, match="another model or feature kernel"):
        om.Learner(wearers.model, method=om.Prototypes(3)).load(before.saved())
    with pytest.raises(om.ToolkitError, match="another model"):
        om.Learner(om.examples.wearers_fewer().model, classes=7).load(before.saved())


@pytest.mark.parametrize("name", ["prototypes", "replay"])
def test_a_saved_state_of_version_1_opens(wearers, users, compiled, name):
    """Each was saved by the compiled C, after the first wearer's first 3 samples of each class."""
    method = om.Replay(om.TrainPlan.last(2), per_class=3) if name == "replay" else None
    learner, expected = (om.Learner(wearers.model, method=method) for _ in "ab")
    path, board = RECORDINGS / "formats" / f"learner_{name}_v1.bin", compiled(learner)
    expected.learn(*users[0].first(3))
    expected.practice()
    learner.load(path)
    assert board.load(path.read_bytes()) == 0 and learner.counts.tolist() == [3] * 7
    for each in (learner, board):
        assert np.mean(each.predict(users[0].test_x) == expected.predict(users[0].test_x)) > 0.97


def test_features_are_a_kernels_real_output_averaged_over_time(wearers, users):
    model, x = wearers.model, users[0].x[:5]
    run = om.Interpreter(model, om.quantize_input(model, x), runtime="tflite-micro")
    run.run()
    mean = next(op.index for op in model.operators if op.opcode == "MEAN")
    for at, given in ((mean, None), (1, 1)):
        tensor = model.tensors[model.operators[at].outputs[0]]
        real = (run.tensor(tensor.index).astype(float) - tensor.zero_point) * tensor.scale
        expected = real.reshape(5, -1, tensor.shape[-1]).mean(axis=1)
        assert_agrees(om.features(model, x, given), expected)
    assert om.features(model, x, "dense").shape[0] == 5


@pytest.mark.parametrize(
    ("model", "opcode"),
    [
        (converted("har_f32"), "MEAN"),
        (converted("gru_f32"), "WHILE"),
        (Network(6, 6, 1).conv(2, (3, 3)).dense(9).dense(5).classify(3), "FULLY_CONNECTED"),
    ],
)
def test_the_default_features(model, opcode):
    found = om.Learner(model).design.features
    assert model.operators[found.kernel_index].opcode == opcode
    assert opcode != "FULLY_CONNECTED" or found.channels == 9


@pytest.mark.parametrize("name", ["har_f16", "har_int8", "gru_f32", "lstm_f32"])
def test_keras_models_learn_the_same_in_c(compiled, name):
    (x, y), asked = samples("har", "train", 40), samples("har", "test", 40)[0]
    for method in (None, om.Replay(om.TrainPlan.last(2), per_class=3)):
        learner = om.Learner(converted(name), (x[20:], y[20:]), method)
        board = compiled(learner)
        for each in (learner, board):
            each.learn(x[:20], y[:20])
            each.practice(200)
        np.testing.assert_allclose(board.scores(asked), learner.scores(asked), atol=0.01)


def test_labels_may_be_names_or_one_hot_rows(wearers, users):
    names, (x, y) = list("abcdefg"), users[0].first(2)
    saved = set()
    for labels in (
        y,
        y.astype(float),
        np.eye(7)[y],
        [names[n] for n in y],
        pd.Series(y).map(names.__getitem__),
    ):
        learner = om.Learner(wearers.model, classes=names)
        learner.learn(x, labels)
        saved.add(learner.saved())
    assert len(saved) == 1
    learner.forget("c")
    learner.learn(x[0], "c")
    assert learner.counts.tolist() == [2, 2, 1, 2, 2, 2, 2]
    assert "13 samples of 7 of its 7 classes" in repr(learner)


def test_the_suggested_threshold_passes_most_known_samples(wearers, users, tmp_path):
    learner = om.Learner(wearers.model, wearers.old)
    assert np.mean(learner.novelty(wearers.old[0]) > learner.novelty_threshold) == pytest.approx(
        0.05, abs=0.01
    )
    learner.novelty_threshold = learner.suggest_threshold(users[0].test_x)
    assert np.mean(learner.novelty(users[0].test_x) > learner.novelty_threshold) == pytest.approx(
        0.05, abs=0.02
    )
    om.export(learner, tmp_path)
    assert (
        f"NET_NOVELTY_THRESHOLD {np.float32(learner.novelty_threshold)!s}f"
        in (tmp_path / "net.h").read_text()
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: om.Learner(m, classes=3), "the model has 7 classes.*keep_classes=False"),
        (lambda m: om.Learner(m, classes=["a"] * 7), "a name twice"),
        (lambda m: om.Learner(m, classes=10**6), "classes must be a whole number from 2 to 1000"),
        (lambda m: om.Learner(m, method="replay"), "method must be"),
        (lambda m: om.Learner(m, method=om.Prototypes(99)), "at must be a whole number from 0"),
        (
            lambda m: om.Learner(m, method=om.Prototypes("nothing")),
            "no layer with weights is named",
        ),
        (
            lambda m: om.Learner(m, None, om.Replay(om.TrainPlan({1: "all"})), 8),
            "train all of kernel",
        ),
        (lambda m: om.Replay("all"), "Replay needs a plan"),
        (lambda m: om.Learner(m).learn(np.ones((2, 64, 6)), [1]), "a class for each of 2 samples"),
        (lambda m: om.Learner(m).learn(np.ones((64, 6)), 1.5), "has the label 1.5"),
        (lambda m: om.Learner(m).forget("a"), "has the label 'a'"),
        (lambda m: om.merge([]), "one or more learners"),
        (lambda m: om.merge([om.Learner(m), om.Learner(m, classes=8)]), "learner 1 differs"),
        (lambda m: om.memory(om.Learner(m), om.TrainPlan.last(1)), "a learner takes no plan"),
    ],
)
def test_what_cannot_work_is_explained(wearers, make, message):
    with pytest.raises(om.ToolkitError, match=message):
        make(wearers.model)
