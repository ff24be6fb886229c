import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from scripts.networks import Network

MODEL = Network(3).classify(3)
X = np.float32([[0.5, -1.25, 3], [2, 0.125, -7.5], [1e-3, 40, 6], [8, 9, 10.5]])
NAMES = ["walk", "run", "sit", "run"]
ONE_HOT = np.eye(3, dtype=np.float32)[[2, 0, 1, 0]]
CLEAN = "ax,ay,az,label\n0.5,-1.25,3,walk\n2,0.125,-7.5,run\n1e-3,40,6,sit\n8,9,10.5,run\n"


def written(tmp_path, text, name="data.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


def assert_is_the_data(data):
    np.testing.assert_array_equal(data.inputs[0], X[:, None], strict=True)
    np.testing.assert_array_equal(data.targets[0], ONE_HOT, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", '","').replace("\n", '"\n"').replace(".", ",").join('""')[:-2],
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        "Export of label data, March\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("ax,ay,az,label", "AX,Ay,az, Label "),
        CLEAN.replace(",", ", ").replace("\n", " ,\n"),
        CLEAN.rstrip(),
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    data = om.load_data(MODEL, written(tmp_path, text))
    assert_is_the_data(data)
    assert "0 = run, 1 = sit, 2 = walk" in repr(data)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", ""), "line 3, column 'ay': expected a value, not an empty cell"),
        (
            "title\n\n" + CLEAN.replace("40", "NaN"),
            "line 6, column 'ay': expected a value, not NaN",
        ),
        (CLEAN.replace("40", "4o"), "line 4, column 'ay': expected a number, not '4o'"),
        (CLEAN.replace("40", "1e99"), "line 4, column 'ay': expected a finite float32"),
        (CLEAN.replace(",sit", ""), "line 4, column 'label'"),
        (CLEAN.replace("sit", "sit,1"), "line 4"),
        (CLEAN.replace("sit", "Run").replace("walk", "sit") + "1,1,1,walk", "'Run', 'run'"),
        (
            CLEAN.replace("walk", "3").replace("run", "0").replace("sit", "1"),
            "line 2 has the label 3",
        ),
        (CLEAN.replace("ay", "AX"), "two columns are named 'AX'"),
        (CLEAN.replace("label", "activity"), "label="),
        ("ax;ay;az;label\n1,234;2;3;0\n", "line 2, column 'ax': the comma in '1,234'"),
        ("ax;ay;az;label\n1.234;2;3;0\n", "line 2, column 'ax': the point in '1.234'"),
        ("ax;ay;az;label\n1.5;2,5;3;0\n", "decimal="),
        ("id,ax,ay,az,label\n7,1,2,3,0\n", "takes 3 values.*4 columns: 'id'"),
        ("0,1,2\n0.5,1,2\n", "pandas' header or a sample"),
        ("1,2,\n3,4,5\n6,7,8\n", "line 1, column '2'"),
        ("1,,2,3\n4,,5,6\n", "line 1, column '1'"),
        ("nan,inf,nan\n1,2,3\n", "line 1"),
        ("ax,ay,az,label\n", "no rows"),
        ("\n\n", "empty"),
    ],
)
def test_a_doubtful_csv_gets_its_cause_named(tmp_path, text, message):
    with pytest.raises(om.ToolkitError, match=f"data.csv: .*{message}"):
        om.load_data(MODEL, written(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused_with_the_remedy(tmp_path, encoding):
    with pytest.raises(om.ToolkitError, match="CSV UTF-8"):
        om.load_data(MODEL, written(tmp_path, CLEAN.replace("ax", "\u00e4x"), encoding=encoding))


@pytest.mark.parametrize(("decimal", "first"), [(",", 1.25), (".", 1250)])
def test_the_decimal_mark_can_be_stated(tmp_path, decimal, first):
    path = written(tmp_path, "ax;ay;az;label\n1,250;2;3;0\n")
    assert om.load_data(MODEL, path, decimal=decimal).inputs[0][0, 0, 0] == first


def test_every_kind_of_source_gives_the_same_arrays(tmp_path):
    labels = ONE_HOT.argmax(axis=1)
    X.tofile(tmp_path / "x.bin"), ONE_HOT.tofile(tmp_path / "y.bin")
    labels.astype("f4").tofile(tmp_path / "labels.bin")
    np.save(tmp_path / "x.npy", X.astype(float)), np.save(tmp_path / "y.npy", NAMES)
    np.savez(tmp_path / "both.npz", X=X, y=labels)
    np.savetxt(tmp_path / "x.csv", X, delimiter=","), np.savetxt(tmp_path / "y.csv", labels, "%d")
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    for sources in (
        *(("x.bin", "y.bin"), ("x.bin", "labels.bin"), ("x.npy", "y.npy"), ("x.csv", "y.csv")),
        ("both.npz",),
    ):
        assert_is_the_data(om.load_data(MODEL, *(tmp_path / name for name in sources)))
    assert_is_the_data(om.load_data(MODEL, frame.assign(Kind=NAMES), label="kind"))
    assert_is_the_data(om.load_data(MODEL, frame, pd.Series(NAMES, dtype="category")))
    assert_is_the_data(om.load_data(MODEL, X[:, None].tolist(), labels[:, None]))
    wide = frame.join(pd.DataFrame(ONE_HOT, columns=["p", "q", "r"]))
    assert_is_the_data(om.load_data(MODEL, wide, label=["p", "q", "r"]))


@pytest.mark.parametrize("name", ["x.bin", "x.npy"])
def test_loaded_data_outlives_its_file(tmp_path, name):
    path = tmp_path / name
    np.save(path, X) if name == "x.npy" else X.tofile(path)
    data = om.load_data(MODEL, path)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(data.inputs[0][:, 0], X)


def test_test_data_follows_the_training_datas_classes_and_columns(tmp_path):
    train = om.load_data(MODEL, written(tmp_path, CLEAN))
    path = written(tmp_path, "Label,az,AX,ay\nwalk,3,1,2\n", "test.csv")
    test = om.load_data(MODEL, path, like=train)
    assert (test.inputs[0].tolist(), test.targets[0].tolist()) == ([[[1, 2, 3]]], [[0, 0, 1]])
    run = om.train(MODEL, tmp_path / "data.csv", om.TrainPlan.last(0), test=path)
    assert run.classes == ("run", "sit", "walk")
    with pytest.raises(om.ToolkitError, match="classes="):
        om.load_data(MODEL, path)
    with pytest.raises(om.ToolkitError, match="line 2: the label 'jump' is none of"):
        om.load_data(MODEL, written(tmp_path, "ax,ay,az,label\n1,2,3,jump\n"), like=train)
    reordered = om.load_data(MODEL, X, NAMES, classes=["walk", "run", "sit"])
    assert reordered.targets[0].argmax(axis=1).tolist() == [0, 1, 2, 1]
    with pytest.raises(om.ToolkitError, match="differ in their classes"):
        om.train(MODEL, train, om.TrainPlan.last(0), test=reordered)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, ONE_HOT[:3], {}, "y: there are 4 samples but 3 targets"),
        (X, [0, 1, 2], {}, "y: there are 4 samples but 3"),
        (X, [0, 1, -1, 0], {}, "row 2 has the label -1"),
        (X, [0, 1.5, 1, 0], {}, "row 1 has the label 1.5"),
        (X, [0, 1, np.nan, 0], {}, "y: row 2: expected a finite"),
        (np.where(X == 6, np.nan, X), ONE_HOT, {}, "x: row 2: expected a finite"),
        (X, ONE_HOT, {"samples": 5}, "5 samples were asked for, of 4"),
        (X, ["a", None, "b", "c"], {}, "row 1: the label is missing"),
        (X, [0, 1, 2, 0], {"classes": ["a", "b"]}, "has 3 classes"),
        ([[1, 2, 3], [4]], [0, 1], {}, "not all of one shape"),
        ("data.xlsx", None, {}, "data files end in"),
    ],
)
def test_bad_arrays(x, y, options, message):
    with pytest.raises(om.ToolkitError, match=message):
        om.load_data(MODEL, x, y, **options)


def test_bad_binary_files(tmp_path):
    X.ravel()[:-1].tofile(tmp_path / "x.bin")
    with pytest.raises(om.ToolkitError, match=r"x\.bin: its 44 bytes do not divide.*12 bytes"):
        om.load_data(MODEL, tmp_path / "x.bin")
    pickled = np.array([{"a": 1}], object)
    np.save(tmp_path / "x.npy", pickled), np.savez(tmp_path / "x.npz", x=pickled)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(om.ToolkitError, match="pickled objects are never loaded"):
            om.load_data(MODEL, tmp_path / name)


def test_an_accent_is_one_class_however_it_is_encoded():
    data = om.load_data(MODEL, X, ["caf\u00e9", "cafe\u0301", "sit", "run"])
    assert data.targets[0].argmax(axis=1).tolist() == [0, 0, 2, 1]


def test_class_numbers_are_numbers_however_they_are_held():
    model, labels = Network(1).classify(12), np.arange(12)
    for held in (labels.astype(object), labels.astype(str), labels.astype(bytes)):
        assert om.load_data(model, np.zeros((12, 1)), held).targets[0].argmax(axis=1).tolist() == [
            *labels
        ]
    assert_is_the_data(om.load_data(MODEL, X, [1, 3, 2, 3], classes=[3, 2, 1]))


def test_one_output_takes_two_names():
    data = om.load_data(Network(3).dense(1).build(), X, ["yes", "no", "no", "yes"])
    assert data.targets[0].ravel().tolist() == [1, 0, 0, 1]


def test_separate_files_with_a_title_and_without_a_header(tmp_path):
    rows = "".join(f"{a},{b},{c}\n" for a, b, c in X)
    names = written(tmp_path, "run\nsit\nwalk\nrun\n", "y.csv")
    for top in ("March export\nax,ay,az\n", "Watch 3, left arm\n", ""):
        data = om.load_data(MODEL, written(tmp_path, top + rows), names)
        assert (data.inputs[0][:, 0].tolist(), data.targets[0].argmax(axis=1).tolist()) == (
            X.tolist(),
            [0, 1, 2, 0],
        )


def test_target_columns_follow_the_training_data():
    frame = pd.DataFrame(ONE_HOT, columns=["p", "q", "r"])
    train = om.load_data(MODEL, X, frame)
    assert_is_the_data(om.load_data(MODEL, X, frame[["r", "p", "q"]], like=train))
    with pytest.raises(om.ToolkitError, match="training labels are not"):
        om.load_data(MODEL, X, NAMES, like=train)


def test_raw_integers_and_negative_probabilities_are_refused(tmp_path):
    ONE_HOT.astype(np.int32).tofile(tmp_path / "y.bin")
    with pytest.raises(om.ToolkitError, match=r"y\.bin: it holds integers"):
        om.load_data(MODEL, X, tmp_path / "y.bin")
    with pytest.raises(om.ToolkitError, match="targets from 0 to 1"):
        om.train(MODEL, (X, 2 * ONE_HOT - 1), om.TrainPlan.last(0))


def test_nchw_is_named():
    with pytest.raises(om.ToolkitError, match="NCHW"):
        om.load_data(Network(4, 5, 3).classify(2), np.zeros((7, 3, 4, 5)))
