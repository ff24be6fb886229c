"""Files that look fine and are easy to misread. Each gives the right arrays or a clear error."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from scripts.networks import Network

FILES = Path(__file__).parent / "files"
M4X3, M4X2, M2X3 = (om.load(FILES / f"{name}.circle") for name in ("m4x3", "m4x2", "m2x3"))
X = np.float32(
    [
        [0.13, -0.13, 0.64, 0.1],
        [-0.54, 0.36, 1.3, 0.95],
        [-0.7, -1.27, -0.62, 0.04],
        [-2.33, -0.22, -1.25, -0.73],
        [-0.54, -0.32, 0.41, 1.04],
        [-0.13, 1.37, -0.67, 0.35],
    ]
)
CLASSES = ["walk", "run", "sit"]
NAMES = CLASSES * 2


def labels(data):
    return data.targets[0].argmax(axis=1).tolist()


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(
    ("model", "names", "options", "message"),
    [
        (M4X3, ["first_row_gap.csv"], {"label": 4}, "line 1, column '1'"),
        (M4X3, ["x_nanrow.csv", "y_nanrow.csv"], {}, "empty rows in different places"),
        (M4X3, ["index_3feat.csv"], {}, "takes 4 values.* 3 columns"),
        (M2X3, ["default_hdr_2col.csv"], {}, "header=True"),
        (M4X3, ["ts.csv"], {}, "'ts'.*ignore="),
        (M4X3, ["ts.csv"], {"columns": ["ax", "time"]}, "no column 'time'"),
        (M4X3, ["keras.npz"], {}, "'x_train'.*keras.npz:"),
        (M4X3, ["keras.npz:x,y"], {}, "no array 'x'"),
        (M4X3, ["text.dat"], {}, "this is text"),
        (M4X3, ["npy_as.bin"], {}, "NumPy file"),
        (M4X3, ["onehot.csv"], {"label": CLASSES, "classes": ["run", "sit", "lie"]}, "not the cl"),
        (om.examples.watch().model, ["watch_2samples_f64.bin"], {}, "dtype='float64'"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(model, names, options, message):
    with pytest.raises(om.ToolkitError, match=message):
        om.load_data(model, *(FILES / name for name in names), **options)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("onehot.csv", {"label": CLASSES}, [0, 1, 2]),
        ("onehot.csv", {"label": CLASSES, "classes": ["sit", "walk", "run"]}, [1, 2, 0]),
        ("onehot.csv", {"classes": ["run", "sit", "walk"]}, [2, 0, 1]),
        ("mixednames.csv", {}, [0, 1, 2]),
        ("mixednames.csv", {"classes": ["other", 2, 1]}, [2, 1, 0]),
        ("cls_null.csv", {}, [2, 1, 0]),
        ("cls_null.csv", {"classes": ["walk", "run", "null"]}, [0, 1, 2]),
        ("ts.csv", {"ignore": "ts"}, [0, 1, 2]),
        ("ts.csv", {"columns": ["ax", "AY", "az", "gx"]}, [0, 1, 2]),
    ],
)
def test_labels_and_columns_are_matched_by_name(name, options, expected):
    data = om.load_data(M4X3, FILES / name, **options)
    np.testing.assert_array_equal(data.inputs[0][:, 0], X)
    assert labels(data) == expected * 2


def test_pandas_own_index_and_header_are_no_data(tmp_path):
    assert om.load_data(M4X2, X, FILES / "y2_target_idx.csv").targets[0].tolist() == [
        [1, 0] if label == 0 else [0, 1] for label in (0, 1, 0, 0, 1, 0)
    ]
    pd.DataFrame(X).to_csv(tmp_path / "x.csv")
    sources = (tmp_path / "x.csv", pd.read_csv(tmp_path / "x.csv"), FILES / "st.txt")
    for source in sources:
        np.testing.assert_array_equal(om.load_data(M4X3, source).inputs[0][:, 0], X)
    with_header = om.load_data(M2X3, FILES / "default_hdr_2col.csv", header=True)
    np.testing.assert_array_equal(with_header.inputs[0][:, 0], X[:, :2])
    assert len(om.load_data(M2X3, FILES / "default_hdr_2col.csv", header=False)) == 7


def test_savetxt_with_a_header(tmp_path):
    for name, gap in (("a.txt", " "), ("a.csv", ",")):
        header = gap.join(["a", "b", "c", "d", "label"])
        np.savetxt(tmp_path / name, np.c_[X, [0, 1, 2] * 2], delimiter=gap, header=header)
        data = om.load_data(M4X3, tmp_path / name)
        assert (data.columns, labels(data)) == (tuple("abcd"), [0, 1, 2] * 2)


def test_empty_rows_in_the_same_places_or_in_one_file_are_skipped(tmp_path):
    for text in ('label\nwalk\n""\nsit\nwalk\nrun\nsit\n', "label\nwalk\nsit\nwalk\nrun\nsit\n"):
        data = om.load_data(M4X3, FILES / "x_nanrow.csv", written(tmp_path, "y.csv", text))
        assert labels(data) == [2, 1, 2, 0, 1]
    last_is_empty = written(tmp_path, "y.csv", 'label\nwalk\nrun\nsit\nwalk\nrun\n""\n')
    with pytest.raises(om.ToolkitError, match="empty rows in different places"):
        om.load_data(M4X3, FILES / "x_nanrow.csv", last_is_empty)


def test_an_archive_takes_a_choice_of_arrays():
    stored, path = np.load(FILES / "keras.npz"), FILES / "keras.npz"
    for data in (
        om.load_data(M4X3, f"{path}:test"),
        om.load_data(M4X3, f"{path}:x_test,y_test"),
        om.load_data(M4X3, f"{path}:x_test", f"{path}:y_test"),
        om.load_data(M4X3, path, columns="x_test", label="y_test"),
    ):
        np.testing.assert_array_equal(data.inputs[0][:, 0], stored["x_test"])
        assert labels(data) == stored["y_test"].tolist()


def test_one_hot_columns_follow_their_headers():
    dummies = pd.get_dummies(pd.Series(NAMES), prefix="label")  # Sorted: run, sit, walk.
    assert labels(om.load_data(M4X3, X, dummies, classes=CLASSES)) == [0, 1, 2] * 2
    train = om.load_data(M4X3, X, NAMES, classes=CLASSES)
    assert labels(om.load_data(M4X3, X, dummies, like=train)) == [0, 1, 2] * 2
    train = om.load_data(M4X3, X, dummies[["label_sit", "label_walk", "label_run"]])
    assert labels(om.load_data(M4X3, X, NAMES, like=train)) == labels(train) == [1, 2, 0] * 2
    as_text = pd.get_dummies(pd.Series(range(12)).astype(str))  # Sorted: 0, 1, 10, 11, 2.
    assert labels(om.load_data(Network(1).classify(12), np.ones((12, 1)), as_text)) == [*range(12)]


def test_classes_as_a_dict_or_as_bools():
    for classes in ({"sit": 2, "walk": 0, "run": 1}, {2: "sit", 0: "walk", 1: "run"}):
        assert labels(om.load_data(M4X3, X, NAMES, classes=classes)) == [0, 1, 2] * 2
    truths = np.array([True, False, False] * 2)
    for held in (truths, truths.astype(int), truths.astype(str), pd.Series(truths)):
        assert labels(om.load_data(M4X2, X, held, classes=[True, False])) == [0, 1, 1] * 2
    for unclear in ({"walk": 1, "run": 2, "sit": 3}, {0: 1, 1: 2, 2: 0}, set(CLASSES)):
        with pytest.raises(om.ToolkitError, match="order"):
            om.load_data(M4X3, X, NAMES, classes=unclear)


def test_test_labels_that_are_all_numbers_follow_mixed_classes(tmp_path):
    train = om.load_data(M4X3, FILES / "mixednames.csv")
    path = written(tmp_path, "t.csv", "ax,ay,az,gx,label\n1,1,1,1,2\n1,1,1,1,1.0\n")
    assert labels(om.load_data(M4X3, path, like=train)) == [1, 0]


def test_an_int8_model_reads_6_as_it_reads_6_point_0(tmp_path):
    graph = GraphBuilder()
    x = graph.input((1, 2), np.int8, quantization(0.5, 1))
    model = graph.build(graph.add("RELU", [x], graph.tensor((1, 2), np.int8, quantization(0.5))))
    for text in ("a,b\n6,-3\n", "a,b\n6.0,-3.0\n"):
        path = written(tmp_path, "x.csv", text)
        assert om.load_data(model, path).inputs[0].ravel().tolist() == [6, -3]
        assert om.load_data(model, path, quantize=True).inputs[0].ravel().tolist() == [13, -5]
    assert om.load_data(model, [[6, -3]], quantize=True).inputs[0].ravel().tolist() == [13, -5]
    np.int8([6, -3, 4, 5]).tofile(tmp_path / "x.bin")
    assert om.load_data(model, tmp_path / "x.bin", dtype="int8").inputs[0].ravel()[1] == -3
    with pytest.raises(om.ToolkitError, match="dtype="):
        om.load_data(model, tmp_path / "x.bin")


def test_raw_files_of_other_types(tmp_path):
    path, numbers = tmp_path / "y.bin", np.array([0, 1, 2] * 2)
    for dtype in ("int32", "int64", "float64"):
        numbers.astype(dtype).tofile(path)
        assert labels(om.load_data(M4X3, X, path, label_dtype=dtype)) == numbers.tolist()
        with pytest.raises(om.ToolkitError, match="label_dtype="):
            om.load_data(M4X3, X, path)
    X.astype(float).tofile(path)
    np.testing.assert_array_equal(om.load_data(M4X3, path, dtype="float64").inputs[0][:, 0], X)
    with pytest.raises(om.ToolkitError, match="float64"):
        om.load_data(M4X3, path)


def test_thousands_are_grouped_only_once_the_decimal_mark_is_stated(tmp_path):
    path = written(tmp_path, "x.csv", "a;b\n" + "0,5;2\n" * 60 + "1.234,5;1.500\n")
    assert om.load_data(M2X3, path, decimal=",").inputs[0][-1, 0].tolist() == [1234.5, 1500]
    with pytest.raises(om.ToolkitError, match=r"line 62.*decimal="):
        om.load_data(M2X3, path)
