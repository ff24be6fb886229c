"""What a loaded data set holds, and what it says about its classes."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from scripts.networks import Network

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MODEL = Network(2).classify(3)
NAMES = ["walk", "run", "sit"]


@pytest.mark.parametrize("hold", [np.asarray, memoryview, lambda a: pd.DataFrame(a, copy=False)])
@pytest.mark.parametrize("samples", [None, 2])
def test_the_callers_arrays_are_copied(hold, samples):
    x, y = np.ones((3, 2), np.float32), np.eye(3, dtype=np.float32)
    data = om.load_data(MODEL, hold(x), hold(y), samples=samples)
    x[:], y[:] = 7, 7
    assert (data.inputs[0] == 1).all()
    assert data.targets[0].tolist() == np.eye(3)[:samples].tolist()


def test_class_numbers_take_no_row_each_until_a_batch_needs_them():
    count, classes = 10_000, 1_000
    model, rng = Network(2).classify(classes), np.random.default_rng(0)
    x, y = rng.normal(size=(count, 2)), rng.integers(classes, size=count)
    plan, config = om.TrainPlan.last(0), om.TrainConfig(epochs=1, batch_size=250)
    om.train(model, (x[:9], y[:9]), plan, config)  # Compiles the loops.
    tracemalloc.start()
    try:
        data = om.load_data(model, x, y)
        run = om.train(model, data, plan, config, test=data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    rows_bytes = count * classes * 4
    assert run.state == "trained"
    assert peak_bytes < rows_bytes / 2
    assert len(pickle.dumps(data)) < rows_bytes / 100  # As a sweep's workers get it.


def test_numbers_and_rows_train_alike_and_share_a_journal(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1500, 2)), rng.integers(3, size=1500)
    config = om.TrainConfig(epochs=1, batch_size=500, shuffle=True)
    histories = []
    for data in ((x, np.eye(3)[y]), (x, y)):
        histories.append(om.train(MODEL, data, om.TrainPlan.last(0), config, test=data).history)
        om.sweep(MODEL, data, data, config, journal=tmp_path / "journal.jsonl")
    pd.testing.assert_frame_equal(*histories)


def test_targets_are_still_a_tuple_of_arrays():
    data = om.load_data(MODEL, np.ones((3, 2)), [2, 0, 1])
    expected = np.eye(3, dtype=np.float32)[[2, 0, 1]]
    assert data.is_classification
    assert data.take(np.array([2, 0])).targets[0].tolist() == expected[[2, 0]].tolist()
    for same in (pickle.loads(pickle.dumps(data)), data, replace(data, targets=(expected,))):
        (rows,) = same.targets
        assert isinstance(same.targets, tuple)
        np.testing.assert_array_equal(rows, expected, strict=True)
    data.targets[0][0] = [0.5, 0.5, 0]
    assert data.take(slice(1)).targets[0].tolist() == [[0.5, 0.5, 0]]


def test_a_sorted_order_of_names_is_flagged_as_a_guess():
    x = np.ones((3, 2))
    with pytest.warns(UserWarning, match=r"guess.*0 = run, 1 = sit, 2 = walk.*classes="):
        train = om.load_data(MODEL, x, NAMES)
    assert om.load_data(MODEL, x, NAMES, like=train).classes == ("run", "sit", "walk")
    assert om.load_data(MODEL, x, NAMES, classes=NAMES).classes == tuple(NAMES)
    assert om.load_data(MODEL, x, ["2", "0", "1"]).classes is None


@pytest.mark.parametrize(
    ("labels", "classes", "advice"),
    [
        ([1, 2, 3], [1, 2, 3], r"count from 1, subtract 1.*classes= \(1, 2, 3\)"),
        ([1, 3, 3], [1, 2, 3], r"count from 1, subtract 1.*classes= \(1, 2, 3\)"),
        ([10, 20, 30], [10, 20, 30], r"classes= \(10, 20, 30\)"),
        ([-1, 0, 1], [-1, 0, 1], r"classes= \(-1, 0, 1\)"),
    ],
)
def test_labels_numbered_another_way_get_advice_that_works(labels, classes, advice):
    with pytest.raises(om.ToolkitError, match=advice):
        om.load_data(MODEL, np.ones((3, 2)), labels)
    data = om.load_data(MODEL, np.ones((3, 2)), labels, classes=classes)
    assert data.targets[0].argmax(axis=1).tolist() == [classes.index(label) for label in labels]


def test_a_new_class_is_not_taken_for_another_numbering():
    with pytest.raises(om.ToolkitError, match="0 to 2; if there are new classes"):
        om.load_data(MODEL, np.ones((4, 2)), [0, 1, 2, 3])


def test_one_output_with_the_labels_1_and_2():
    model, x = Network(2).dense(1).build(), np.ones((2, 2))
    config = om.TrainConfig(loss="binary_cross_entropy", from_logits=True)
    with pytest.raises(om.ToolkitError, match=r"count from 1.*\(1, 2\)"):
        om.train(model, (x, [2, 1]), om.TrainPlan.last(0), config)
    assert om.load_data(model, x, [2, 1], classes=[1, 2]).targets[0].tolist() == [[1], [0]]
