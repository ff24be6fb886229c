"""Loops that are recurrent layers: their results, their gradients, and their trained models."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.formats.checkpoint import serialize_checkpoint
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.rewrites.loop_weights import with_lifted_weights
from tests.random_loops import LOOP, STEM, loop_data, loop_model, random_form
from tests.support import RECORDINGS, assert_agrees, litert_reference

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
SEEDS = range(12)
ONE_STEP = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.5, batch_size=4, epochs=1)


def litert_outputs(model, x):
    reference = litert_reference(model)
    return np.stack([np.ravel(reference(sample.reshape(1, -1))) for sample in x])


def changed_weights(model, run):
    """By tensor index, in the model with the loop's weights lifted."""
    tensors = with_lifted_weights(compile_model(model)).model.tensors
    found = run._checkpoint.weights.items()
    return {i: array for i, array in found if not np.array_equal(array, tensors[i].data)}


@pytest.mark.parametrize("seed", SEEDS)
def test_litert_gives_the_same_before_and_after_training(seed):
    model, (x, y) = loop_model(random_form(seed), seed), loop_data(seed)
    assert compile_model(model).kernels[LOOP].recurrence
    trained = om.train(model, (x, y), om.TrainPlan({LOOP: "all"}), ONE_STEP, target="c").model
    before, after = (om.predict(item, x).reshape(4, -1) for item in (model, trained))
    assert np.abs(after - before).max() > 1e-3
    assert_agrees(before, litert_outputs(model, x))
    assert_agrees(after, litert_outputs(trained, x))
    assert [op.inputs for op in trained.operators] == [op.inputs for op in model.operators]


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_equal_finite_differences(seed):
    model, (x, y) = loop_model(random_form(seed), seed), loop_data(seed)
    run = om.train(model, (x, y), om.TrainPlan({STEM: "all", LOOP: "all"}), ONE_STEP, target="any")
    lifted, rng = with_lifted_weights(compile_model(model)).model, np.random.default_rng(seed)
    assert len(changed_weights(model, run)) == 2 + 4  # Two equal biases learn apart.
    for index, after in changed_weights(model, run).items():
        before = lifted.tensors[index].data
        gradient, nudge = (before - after) / ONE_STEP.learning_rate, rng.normal(size=before.shape)
        nudged = (
            lifted.with_constants({index: (before + size * nudge).astype("f")})
            for size in (2e-3, -2e-3)
        )
        above, below = (np.mean((om.predict(m, x).reshape(y.shape) - y) ** 2.0) for m in nudged)
        assert np.sum(gradient * nudge) == pytest.approx((above - below) / 4e-3, rel=5e-3, abs=2e-3)


def test_only_bias_leaves_the_weights():
    model, data = loop_model(random_form(1)), loop_data(1)
    run = om.train(model, data, om.TrainPlan({LOOP: "only_bias"}), ONE_STEP, target="c")
    assert {array.ndim for array in changed_weights(model, run).values()} == {1}
    with pytest.raises(om.ToolkitError, match="has no halves"):
        om.check(model, om.TrainPlan({LOOP: "up_half"}), target="c")


def test_training_resumes_from_a_checkpoint(tmp_path):
    model, data, plan = loop_model(random_form(0)), loop_data(0), om.TrainPlan({LOOP: "all"})
    config = om.TrainConfig(loss="mse", batch_size=2, epochs=1)
    om.train(model, data, plan, config, target="c").save_checkpoint(tmp_path / "half")
    resumed = om.train(model, data, plan, config, resume=tmp_path / "half", target="c")
    whole = om.train(model, data, plan, replace(config, epochs=2), target="c")
    assert np.array_equal(om.predict(resumed.model, data[0]), om.predict(whole.model, data[0]))


def test_a_checkpoint_without_the_loops_weights_still_opens(tmp_path):
    """Earlier releases wrote a place for each of the file's own tensors, and no more."""
    model, data, plan = loop_model(random_form(0)), loop_data(0), om.TrainPlan({"head": "all"})
    first = om.train(model, data, plan, ONE_STEP, target="c")
    (tmp_path / "old").write_bytes(serialize_checkpoint(first._checkpoint, model))
    resumed = om.train(model, data, plan, ONE_STEP, resume=tmp_path / "old", target="c")
    whole = om.train(model, data, plan, replace(ONE_STEP, epochs=2), target="c")
    assert np.array_equal(om.predict(resumed.model, data[0]), om.predict(whole.model, data[0]))


@pytest.mark.parametrize("name", ["lstm_f16", "gru_dyn"])
def test_float16_and_int8_weights_learn_as_floats(name):
    model = om.load(RECORDINGS / "converted" / f"{name}.tflite")
    loop = next(op.index for op in model.operators if op.opcode == "WHILE")
    x = np.random.default_rng(0).normal(size=(4, 64, 6)).astype("f")
    config = om.TrainConfig(learning_rate=0.02, batch_size=4, epochs=6)
    run = om.train(model, (x, np.arange(4)), om.TrainPlan({loop: "all"}), config, target="c")
    assert run.verdict == "ok" and run.history["loss"].is_monotonic_decreasing


def test_onert_micro_is_not_told_to_fix_a_batch_size_that_is_fixed():
    model = loop_model(random_form(0)._replace(steps=4, units=3))
    (reason,) = (text for text in om.check(model).reasons if "CONCATENATION" in text)
    assert "change from one round" in reason and "target='c' runs it" in reason
    assert "batch_size" not in str(om.check(model))
