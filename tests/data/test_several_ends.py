"""Data for models with several inputs and outputs, ids or raw pixels."""

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.runtime.builder import GraphBuilder

IDS, REALS = np.int32([[0], [4], [2], [1]]), np.float32([[1, 2], [3, 4], [5, 6], [7, 8]]) / 8
VALUES, LABELS = np.float32([0.5, 1.5, -2, 0]), np.array([2, 0, 1, 1])
TABLE = pd.DataFrame(
    {"word": IDS[:, 0], "a": REALS[:, 0], "b": REALS[:, 1], "speed": VALUES, "kind": LABELS}
)


@pytest.fixture(scope="module")
def model():
    """It takes an id and two reals, and gives a value and one of three classes."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)

    def dense(x, units):
        inputs = [x, graph.constant(rng.normal(size=(units, 2)).astype("f")), None]
        return graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, units)))

    ids, reals = graph.input((1,), np.int32), graph.input((1, 2))
    table = graph.constant(rng.normal(size=(5, 2)).astype("f"))
    rows = graph.add("GATHER", [table, ids], graph.tensor((1, 2)), axis=0)
    total = graph.add("ADD", [rows, reals], graph.tensor((1, 2)))
    value = dense(total, 1)
    return graph.build(
        value, graph.add("SOFTMAX", [dense(total, 3)], graph.tensor((1, 3)), beta=1.0)
    )


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("all.csv", index=False)
    np.savez("all.npz", x0=IDS, x1=REALS, y0=VALUES, y1=LABELS)
    np.savez("named.npz", kind=LABELS, words=IDS, speed=VALUES, reals=REALS)
    IDS.astype("<i2").tofile("ids.bin")
    REALS.tofile("reals.bin")


@pytest.mark.parametrize(
    ("x", "options"),
    [
        ((IDS, REALS), {"y": (VALUES, LABELS)}),
        ((IDS.astype(float), REALS), {"y": (VALUES, LABELS)}),
        (("ids.bin", "reals.bin"), {"y": (VALUES, LABELS), "dtype": ["int16", "float32"]}),
        ("all.npz", {}),
        ("named.npz:words,reals,speed,kind", {}),
        ("all.csv", {"label": ["speed", "kind"]}),
        (TABLE, {"label": ["speed", "kind"]}),
    ],
)
def test_every_form_gives_the_same(model, files, x, options):
    data = om.load_data(model, x, **options)
    np.testing.assert_array_equal(data.inputs[0], IDS, strict=True)
    np.testing.assert_array_equal(data.inputs[1][:, 0], REALS, strict=True)
    assert data.targets[0].ravel().tolist() == VALUES.tolist()
    assert data.targets[1].argmax(axis=1).tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ((IDS + 1, REALS), {}, "has the value 5, but these are ids.* 0 to 4"),
        ((IDS / 2, REALS), {}, "has the value 0.5, but the model takes whole numbers"),
        ((IDS[:3], REALS), {}, "unequal counts"),
        (("ids.bin", "reals.bin"), {"dtype": ["int16"]}, "one type, or a list of 2"),
        ("named.npz", {}, "choose the inputs and the targets"),
        ("all.csv", {}, r"take 1 \+ 2 values.* these 5"),
        ("all.csv", {"label": ["speed", "kind", "b"]}, "a column for each of the model's 2"),
    ],
)
def test_what_does_not_fit_is_named(model, files, x, options, message):
    with pytest.raises(om.ToolkitError, match=message):
        om.load_data(model, x, **options)


def test_only_a_learner_does_with_the_classifiers_labels_alone(model):
    table = TABLE.drop(columns="speed").rename(columns={"kind": "label"})
    with pytest.raises(om.ToolkitError, match="2 outputs; give y for each"):
        om.train(model, table, om.TrainPlan({3: "all"}), target="c")
    assert om.Learner(model, table).classes == 3


def test_the_commands_train_sweep_and_export(model, files, capsys):
    om.save(model, "model.tflite")
    task = "model.tflite --train all.csv --label speed --label kind --target c --epochs 2"
    assert main(f"train {task} --plan 2:all,3:all -o trained.tflite".split()) == 0
    config = om.TrainConfig(epochs=2)
    expected = om.train(model, "all.npz", om.TrainPlan({2: "all", 3: "all"}), config, target="c")
    assert [t.buffer for t in om.load("trained.tflite").tensors] == [
        t.buffer for t in expected.model.tensors
    ]
    assert main(f"sweep {task} --test all.csv -o plan.bin".split()) == 0
    assert 3 in om.TrainPlan.load("plan.bin").ranks  # Only that layer changes the classes.
    assert main(["export", "model.tflite", "firmware", "--target=c", "--data=all.npz"]) == 0
    assert "firmware/net_selftest.c" in capsys.readouterr().out
