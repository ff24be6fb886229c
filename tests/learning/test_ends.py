"""Learners on models with several inputs and outputs, ids or raw pixels."""

import os

import numpy as np
import pytest

import omtoolkit as om
from tests.support import RECORDINGS, needs_emulator, program_named
from tests.targets.c.sanitized import SANITIZED, STRICT, run

CONFIG = om.TrainConfig(optimizer="sgd", learning_rate=0.02, batch_size=2)
FROM_STEM = om.Replay(om.TrainPlan({"stem": "all", "head": "all"}), CONFIG)
LAST_LAYER = om.Replay(om.TrainPlan.last(3), CONFIG)
CASES = [
    ("fusion_f32", None),
    ("fusion_int8", FROM_STEM),
    ("tokens_f32", FROM_STEM),
    ("camera_int8", LAST_LAYER),
]


def opened(name):
    return om.load(RECORDINGS / "modern" / f"{name}.tflite")


def samples(model, count, seed):
    """Two classes, which lie in different halves of every input's range."""
    rng, labels, inputs = np.random.default_rng(seed), np.arange(count) % 2, []
    for tensor in (model.tensors[index] for index in model.inputs):
        shares = (rng.random((count, tensor.size)) + labels[:, None]) / 2
        top = {"uint8": 256, "int32": 20}.get(tensor.type_name)
        inputs.append((shares * top if top else 4 * shares - 2).astype(tensor.dtype))
    return tuple(inputs) if inputs[1:] else inputs[0], labels


@pytest.mark.parametrize(("name", "method"), CASES)
def test_python_and_c_learn_the_same(compiled, name, method):
    model = opened(name)
    learner = om.Learner(model, method=method, classes=2, keep_classes=False)
    board, (x, y) = compiled(learner), samples(model, 20, 1)
    for side in (learner, board):
        side.learn(*samples(model, 8, 0))
        side.practice(60)
    np.testing.assert_allclose(board.scores(x), learner.scores(x), atol=2e-3)
    np.testing.assert_allclose(board.novelty(x), learner.novelty(x), rtol=2e-3)
    assert np.mean(board.predict(x) == y) >= 0.9


def test_it_starts_from_the_output_that_gives_classes():
    model = opened("fusion_f32")
    x, _ = samples(model, 6, 0)
    scores = max(om.predict(model, *x, runtime="tflite-micro"), key=np.size)
    np.testing.assert_allclose(om.Learner(model).scores(x), scores, atol=1e-5)


def test_an_unknown_id_is_refused_and_changes_nothing(compiled):
    model = opened("tokens_f32")
    learner, (x, _) = om.Learner(model, method=FROM_STEM), samples(model, 1, 0)
    board, saved = compiled(learner), learner.saved()
    for unknown in (-(10**6), 10**6):
        x[0, 3] = unknown
        with pytest.raises(om.ToolkitError, match="these are ids"):
            learner.learn(x, [0])
        assert board.learn(x, [0]) == [5]
    assert board.saved() == learner.saved() == saved


def test_the_example_passes_its_selftest_under_the_sanitizers(tmp_path):
    model = opened("fusion_f32")
    om.export(om.Learner(model, samples(model, 12, 0), FROM_STEM), tmp_path)
    sources = ("net.c", "net_selftest.c", "net_main.c")
    run(program_named("cc"), *STRICT, *SANITIZED, *sources, "-lm", cwd=tmp_path)
    printed = run(tmp_path / "a.out", env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"})
    assert b"the self-test passed" in printed


def test_a_study_and_the_emulator_take_two_inputs():
    model, users = opened("fusion_int8"), np.repeat(["a", "b", "c"], 4)
    train, test = ((*samples(model, 12, seed), users) for seed in (0, 1))
    study = om.personalize(model, train, test, shots=[2], classes=2, keep_classes=False)
    assert study.accuracy >= 0.9
    needs_emulator()
    assert om.emulate(study.best, samples(model, 2, 2)).equals_toolkit
