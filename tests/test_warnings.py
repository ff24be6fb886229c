"""Warnings pass through other people's tools, and keep what a widget needs."""

import pickle

import execnet
import pytest

import omtoolkit as om
from omtoolkit.widgets.wording import on_screen


def test_a_warning_can_leave_a_worker_of_pytest_xdist():
    model = om.build_layer(
        om.Layer("fully-connected", om.TensorParams(2), om.TensorParams(fm=2))
    ).model
    with pytest.warns(UserWarning, match="classes=") as caught:
        om.load_data(model, [[0.0, 1.0], [1.0, 0.0]], ["walk", "run"])
    (item,) = caught
    assert item.filename == __file__
    assert execnet.loads(execnet.dumps(item.message.args)) == (str(item.message),)
    copy = pickle.loads(pickle.dumps(item.message))
    assert "the field 'class names'" in on_screen(copy, in_dashboard=True)
