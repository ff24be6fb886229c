"""Few samples, new classes, layer names, and data that is sorted by class."""

import warnings

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.plots.style import new_axes
from scripts.networks import Network
from tests.converted import NAMES, as_input, converted, samples
from tests.support import tflite_micro_outputs

HEAD = om.TrainPlan({7: "all"})


def test_few_shot_draws_each_class_equally(watch):
    model, (x, y), test = watch
    labels = np.argmax(y, axis=1) if y.ndim > 1 else y
    rows = np.concatenate([np.flatnonzero(labels == label)[:3] for label in range(7)])
    config, train = om.TrainConfig(learning_rate=0.01, epochs=5), (x[rows], y[rows])
    table = om.few_shot(model, train, test, HEAD, config, shots=(3, 1), repeats=4)
    assert table[["shots", "samples", "draws"]].to_numpy().tolist() == [[1, 7, 4], [3, 21, 4]]
    # With all three of each class in one batch, every draw is the same run.
    whole = om.train(model, train, HEAD, config, test).scores["cross_entropy"]
    assert table["cross_entropy"][1] == pytest.approx(whole, rel=1e-3)
    assert table["cross_entropy_std"][1] < 1e-3 < table["cross_entropy_std"][0]
    assert table.equals(om.few_shot(model, train, test, HEAD, config, shots=(1, 3), repeats=4))
    mean, untrained = om.plots.few_shot(table, ax=new_axes()).lines
    assert mean.get_ydata().tolist() == (100 * table["accuracy"]).tolist()
    assert untrained.get_ydata()[0] == pytest.approx(26.4, abs=0.1)
    with pytest.raises(om.ToolkitError, match="only 3 training samples"):
        om.few_shot(model, train, test, HEAD, config)


def test_few_shot_needs_classes():
    model, data = Network(3).dense(2, "NONE").build(), (np.ones((4, 3)), np.full((4, 2), 0.7))
    with pytest.raises(om.ToolkitError, match="one class"):
        om.few_shot(model, data, data, om.TrainPlan({0: "all"}), shots=1)


@pytest.mark.parametrize(
    ("labels", "settings", "warns"),
    [
        (np.repeat([0, 1, 2], 20), {}, True),
        (np.repeat([2, 0, 1], 20), {"batch_size": 1}, True),
        (np.repeat([0, 1, 2] * 2, 10), {}, True),  # One recording after another.
        (np.repeat([0, 1, 2], 20), {"shuffle": True}, False),
        (np.repeat([0, 1, 2], 20), {"batch_size": 60}, False),
        (np.arange(60) % 3, {}, False),
        (np.random.default_rng(0).choice(3, 60, p=[0.9, 0.05, 0.05]), {}, False),
        (np.zeros(60, int), {}, False),
    ],
)
def test_data_that_is_sorted_by_class_gives_a_warning(labels, settings, warns):
    model, data = Network(2).classify(3), (np.ones((60, 2)), labels)
    config = om.TrainConfig(**{"batch_size": 4, "epochs": 1} | settings)
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = om.train(model, data, om.TrainPlan({0: "all"}), config)
        om.sweep(model, data, data, config)
    assert sum("by class" in str(item.message) for item in caught) == 2 * warns
    assert ("shuffle=True" in repr(run)) == warns


def real_outputs(model, x):
    y = om.predict(model, as_input(model, x), runtime="tflite-micro")
    return om.dequantize_output(model, y) if y.dtype.kind != "f" else y


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("ae")])
def test_more_classes_change_no_answer(name, tmp_path):
    model, x = converted(name), samples(name, "old", 24)[0]
    before = real_outputs(model, x)
    known = before.shape[1]
    om.save(om.with_classes(model, known + 2), tmp_path / "wider.tflite")
    wider = om.load(tmp_path / "wider.tflite")
    after, tolerance = real_outputs(wider, x), 0.03 if "int8" in name else 1e-5
    assert after.shape == (24, known + 2)
    assert [op.name for op in wider.operators] == [op.name for op in model.operators]
    if known == 1:
        np.testing.assert_allclose(after[:, :1], before, atol=tolerance)
        assert after[:, 1:].max() < 0.05
    else:
        shares = after[:, :known] / after[:, :known].sum(axis=1, keepdims=True)
        np.testing.assert_allclose(shares, before, atol=tolerance)
        assert after.argmax(axis=1).max() < known
    np.testing.assert_array_equal(real_outputs(om.with_classes(wider, known), x), before)


def test_tflite_micro_runs_a_wider_int8_head(int8_model, int8_input):
    for model in (om.with_classes(int8_model, 9), om.with_classes(int8_model, 3)):
        (expected,) = tflite_micro_outputs(model, [int8_input[:4, None]])
        ours = om.predict(model, int8_input[:4], runtime="tflite-micro")
        np.testing.assert_array_equal(ours, expected[:, 0])


def test_a_pointwise_conv_behind_a_mean_is_cut():
    net = Network(4, 4, 2).conv(5, (1, 1), activation="NONE")
    net.kernel("MEAN", [net.integers(1, 2)], (1, 1, 5), table="ReducerOptions", keep_dims=True)
    model = net.kernel("RESHAPE", [net.integers(1, 5)], (5,)).build()
    x = np.random.default_rng(0).normal(size=(3, 4, 4, 2))
    cut, whole = om.predict(om.with_classes(model, 2), x), om.predict(model, x)
    np.testing.assert_allclose(cut, whole[:, :2], atol=1e-6)


def test_new_classes_are_learned(watch):
    model, (x, y), _ = watch
    labels = np.argmax(y, axis=1) if y.ndim > 1 else y
    x, labels = np.concatenate([x[:90], 0 * x[:10]]), np.append(labels[:90], [7] * 10)
    config = om.TrainConfig(learning_rate=0.01, batch_size=8, epochs=20, shuffle=True)
    for given in (labels, np.eye(8)[labels], [f"move {label}" for label in labels]):
        with pytest.raises(om.ToolkitError, match=r"om.with_classes\(model, 8\)"):
            om.train(model, (x, given), HEAD, config)
    run = om.train(om.with_classes(model, 8), (x, labels), om.TrainPlan.last(5), config)
    assert om.predict(run.model, x[-1]).argmax() == 7


@pytest.mark.parametrize(
    ("model", "classes", "problem"),
    [
        (Network(4).classify(3), 1, "classes must be"),
        (Network(4).classify(3), 10**9, "classes must be"),
        (Network(4, 4, 1).conv(2, (3, 3)).build(), 3, r"found kernel 0 \(CONV_2D\)"),
    ],
)
def test_what_has_no_such_head(model, classes, problem):
    with pytest.raises(om.ToolkitError, match=problem):
        om.with_classes(model, classes)


def test_layer_names_hold_across_conversions(tmp_path):
    plan = om.TrainPlan.parse("conv1d_1:only_bias, dense_1:ALL")
    assert (
        plan
        == om.TrainPlan({"dense_1": "all", "conv1d_1": "only_bias"})
        == om.TrainPlan.parse(str(plan))
    )
    assert om.as_ranks(converted("har_int8"), plan).ranks == {7: "only_bias", 11: "all"}
    assert om.as_ranks(om.dequantize(converted("har_f16")), plan).ranks == {
        15: "only_bias",
        19: "all",
    }
    model = converted("har_f32")
    layers = om.tables.kernels(model).query("trainable")["layer"]
    assert layers.tolist() == ["conv1d", "conv1d_1", "dense", "dense_1"]
    assert om.as_ranks(
        model, om.TrainPlan({"batch_normalization": "all", 10: "all"})
    ).ranks.keys() == {1, 10}
    run = om.train(model, samples("har", "train", 8), plan, om.TrainConfig(epochs=1), target="c")
    run.plan.save(tmp_path / "plan.bin")
    assert om.TrainPlan.load(tmp_path / "plan.bin") == om.as_ranks(model, plan)
    with pytest.raises(om.ToolkitError, match="as_ranks"):
        plan.save(tmp_path / "plan.bin")


def test_named_plans_give_the_same_firmware(watch, tmp_path):
    for target in ("c", "onert-micro"):
        named, numbered = (
            [p.read_text() for p in om.export(watch.model, tmp_path, plan, target=target)]
            for plan in (om.TrainPlan({"fc7": "all"}), HEAD)
        )
        assert named == numbered


@pytest.mark.parametrize(
    ("ranks", "problem"),
    [
        ({"dense_2": "all"}, r"no layer.*'dense_1' \(kernel 11\)"),
        ({"sequential": "all"}, "several layers"),
        ({"dense": "all", 10: "all"}, "twice"),
    ],
)
def test_names_that_pick_no_one_layer(ranks, problem):
    with pytest.raises(om.ToolkitError, match=problem):
        om.check(converted("har_f32"), om.TrainPlan(ranks))
