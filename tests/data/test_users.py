"""The loader's user column."""

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om

MODEL = om.build_layer(om.Layer("fully-connected", om.TensorParams(2), om.TensorParams(fm=2))).model
X, Y = np.arange(6, dtype=np.float32).reshape(3, 2), np.array([0, 1, 0])


@pytest.fixture
def table(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_user_column_is_text_and_no_input(table):
    path = table("a,Who,b,label\n0,07,1,0\n\n2,7,3,1\n4,NA,5,0\n")
    data = om.load_data(MODEL, path, user="who")
    assert data.users.tolist() == ["07", "7", "NA"]
    assert data.inputs[0].reshape(3, 2).tolist() == X.tolist()
    assert "3 users" in repr(data)
    assert om.load_data(MODEL, path, user="who", samples=2).users.tolist() == ["07", "7"]


def test_users_come_from_a_frame_a_file_of_labels_or_a_list(table):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": Y, "user": [5, 5, 9]})
    assert om.load_data(MODEL, frame, user="user").users.tolist() == [5, 5, 9]
    labels = table("user,kind\nann,0\nann,1\nbo,0\n")
    assert om.load_data(MODEL, X, labels, user="user").users.tolist() == ["ann", "ann", "bo"]
    assert om.load_data(MODEL, X, Y, user=[b"ann", 2, 2.0]).users.tolist() == ["ann", "2", "2"]
    assert om.load_data(MODEL, X, Y).users is None


@pytest.mark.parametrize(
    ("keys", "choice", "user"),
    [
        ("x y user", "", "user"),
        ("x y users", "", "user"),
        ("x_train y_train user_train", ":train", "user"),
        ("a b who", ":a,b", "who"),
    ],
)
def test_users_come_from_an_archive(tmp_path, keys, choice, user):
    np.savez(tmp_path / "a.npz", **dict(zip(keys.split(), (X, Y, ["p", "q", "p"]), strict=True)))
    data = om.load_data(MODEL, f"{tmp_path / 'a.npz'}{choice}", user=user)
    assert data.users.tolist() == ["p", "q", "p"]


def test_labels_with_users_may_go_beyond_the_models_classes(table):
    numbered = om.load_data(MODEL, X, [0, 3, 1], user=[1, 1, 1])
    assert numbered.targets[0].argmax(axis=1).tolist() == [0, 3, 1]
    path = table("a,b,label,user\n0,1,hop,p\n2,3,walk,p\n")
    named = om.load_data(MODEL, path, user="user", classes=["walk", "run", "hop"])
    assert named.targets[0].tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(om.ToolkitError, match="another model"):
        om.train(MODEL, named, om.TrainPlan.last(0))


def test_bad_users_are_refused(table):
    with pytest.raises(om.ToolkitError, match=r"data\.csv: line 3: the user is missing"):
        om.load_data(MODEL, table("a,b,label,user\n0,1,0,p\n2,3,1,\n"), user="user")
    with pytest.raises(om.ToolkitError, match=r"no column or array 'user'.*'who'"):
        om.load_data(MODEL, table("a,b,label,who\n0,1,0,1\n"), user="user")
    with pytest.raises(om.ToolkitError, match=r"no column or array 'user'.*'who'"):
        om.load_data(MODEL, table("a,b,label,who\n0,1,0,ann\n"), user="user")
    with pytest.raises(om.ToolkitError, match="a user for each of 3 samples, but got 2"):
        om.load_data(MODEL, X, Y, user=["p", "q"])
    with pytest.raises(om.ToolkitError, match="row 1: the user is missing"):
        om.load_data(MODEL, X, Y, user=[1, np.nan, 2])


@pytest.mark.parametrize("slip", ["Walk", "walk.", "\uff57alk"])
def test_a_slip_in_a_label_does_not_become_a_class(slip):
    labels, users = ["walk", "run", slip], [1, 1, 1]
    with pytest.raises(om.ToolkitError, match="look like one class"):
        om.load_data(MODEL, X, labels, user=users)
    assert om.load_data(MODEL, X, labels, user=users, classes=labels).classes == tuple(labels)
