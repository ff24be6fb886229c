from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.ops.base.windows import Window
from omtoolkit.validation.layer.layers import OPCODES, TYPES
from omtoolkit.validation.layer.options import layer_from_options
from omtoolkit.validation.tolerance import Tolerance
from tests.support import assert_agrees, tflite_micro_outputs
from tests.validation.random_layers import random_layer

COMBINATIONS = [(k, t) for k in OPCODES for t in TYPES if k != "l2-pool" or t.startswith("F")]


@pytest.mark.parametrize(("kind", "type_name"), COMBINATIONS)
def test_random_layers_pass_far_inside_arms_tolerances(kind, type_name):
    rng, bound = np.random.default_rng(7), {"F32": 1e-4, "F16": 2e-3}.get(type_name, 0)
    for _ in range(15):
        layer, runtime = (
            random_layer(rng, kind, type_name),
            rng.choice(["onert-micro", "tflite-micro"]),
        )
        report = om.validate_layer(
            layer, rel_tolerance=bound, abs_tolerance=bound, tolerance_num=0, runtime=str(runtime)
        )
        assert report.passed, (layer, report)
        assert len(report.model.operators) == 1


@pytest.mark.parametrize(("kind", "type_name"), COMBINATIONS)
def test_the_defaults_pass_and_mean_something(kind, type_name):
    report = om.validate_layer(layer_from_options(kind, {"type": type_name}))
    assert report.passed
    assert not [text for text in report.warnings if "proves nothing" in text]


@pytest.mark.parametrize("type_name", TYPES)
def test_a_broken_kernel_fails(type_name, monkeypatch):
    sources = Window.sources.func
    monkeypatch.setattr(Window, "sources", property(lambda self: sources(self)[:, ::-1].copy()))
    span = {"range_low": 0 if type_name == "QASYMM8" else -8, "range_high": 8}
    source, weights = om.TensorParams(7, 7, 2, **span), om.TensorParams(3, 3, 2, **span)
    report = om.validate_layer(om.Layer("conv", source, weights, type=type_name))
    assert not report.passed
    assert f"FAIL: conv {type_name}, {len(report.mismatches)} of 50" in repr(report)


def test_files_in_nchw_with_manual_padding_by_hand(tmp_path):
    arrays = {
        "x": [[[[1, 2]], [[10, 20]]]],  # Two channels of 1x2.
        "w": [[[[1, 2]], [[3, 4]]]],
        "b": [100],
        "y": [[[[142, 215]]]],  # 100 + 2 * 1 + 4 * 10, and 100 + (1 + 4) + (30 + 80).
    }
    for name, values in arrays.items():
        np.save(tmp_path / f"{name}.npy", values)
    layer = om.Layer(
        "conv",
        om.TensorParams(2, 1, 2, npy=tmp_path / "x.npy"),
        om.TensorParams(2, 1, 1, npy=tmp_path / "w.npy"),
        om.TensorParams(npy=tmp_path / "b.npy"),
        layout="NCHW",
        padding_mode="Manual",
        padding_left=1,
    )
    assert om.validate_layer(layer).expected.tolist() == arrays["y"]
    assert om.validate_layer(layer, tmp_path / "y.npy").passed
    assert om.validate_layer(layer, [[[[142, 220]]]]).mismatches.tolist() == [[0, 0, 0, 1]]
    assert om.validate_layer(layer, [[[[142, 220]]]], tolerance_num=0.5).passed


def test_the_tolerance_rule():
    ours, theirs = (
        np.float32([100.9, 0.05, 1.2, np.nan, 1]),
        np.float32([100, 0, 1, np.nan, np.inf]),
    )
    assert Tolerance(0.01, 0.1).mismatches(ours, theirs).tolist() == [
        False,
        False,
        True,
        True,
        True,
    ]
    assert Tolerance(1, 0).mismatches(np.uint8([101, 102]), np.uint8([100, 100])).tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"type": "QASYMM8", "output_scale": 0.01}, "wholly saturated"),
        ({"weights_range_high": 0}, "constant"),
    ],
)
def test_a_pass_that_proves_nothing_says_so(options, warning):
    assert warning in om.validate_layer(layer_from_options("conv", options)).warnings[0]


def test_the_built_model_is_real():
    layer = layer_from_options(
        "depthwise", {"type": "QASYMM8_SIGNED", "channels": 3, "stride_x": 2}
    )
    model, x = om.build_layer(layer)
    assert om.check(model).verdict == "ok"
    assert model.tensors[model.outputs[0]].shape == (1, 7, 4, 3)
    assert_agrees(om.validate_layer(layer).expected, tflite_micro_outputs(model, [x[None]])[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"padding_top": 1}, "only when padding_mode is Manual"),
        ({"stride_x": 0}, "stride_x"),
        ({"weights": om.TensorParams(12, 12)}, "no output"),
        ({"output": om.TensorParams(9, 9)}, "the output is"),
        ({"input": om.TensorParams(9000, 9000)}, "limits"),
        ({"type": "QASYMM8", "input": om.TensorParams(9, 9, range_low=-1)}, "cannot hold"),
    ],
)
def test_bad_layers(change, message):
    with pytest.raises(om.ToolkitError, match=message):
        om.validate_layer(replace(layer_from_options("conv", {}), **change))


def padded_pool(kind, tmp_path, **settings):
    """A 2x2 window on [[-1, -2], [-3, -4]], with one pixel of padding above and left."""
    np.save(tmp_path / "x.npy", -np.arange(1, 5).reshape(1, 2, 2, 1))
    padding = {"padding_mode": "Manual", "padding_top": 1, "padding_left": 1} | settings
    return om.Layer(
        kind, om.TensorParams(2, 2, npy=tmp_path / "x.npy"), om.TensorParams(2, 2), **padding
    )


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("max-pool", {}, [-1, -1, -1, -1]),
        ("max-pool", {"type": "QASYMM8_SIGNED"}, [-1, -1, -1, -1]),
        ("average-pool", {}, [-0.25, -0.75, -1, -2.5]),
        ("average-pool", {"exclude_padding": True}, [-1, -1.5, -2, -2.5]),
    ],
)
def test_padding_in_a_pool_by_hand(tmp_path, kind, settings, expected):
    layer = padded_pool(kind, tmp_path, **settings)
    report = om.validate_layer(layer)
    assert report.actual.ravel().tolist() == report.expected.ravel().tolist() == expected
    assert not om.validate_layer(layer, np.zeros(4)).passed


@pytest.mark.parametrize("type_name", ["F32", "F16", "QASYMM8", "QASYMM8_SIGNED"])
@pytest.mark.parametrize("exclude_padding", [False, True])
def test_both_rules_of_an_average_on_random_layers(type_name, exclude_padding):
    rng = np.random.default_rng(0)
    for _ in range(12):
        layer = random_layer(rng, "average-pool", type_name)
        layer = replace(layer, weights=om.TensorParams(3, 3), exclude_padding=exclude_padding)
        assert om.validate_layer(layer).passed


def test_default_inputs_have_negatives_where_the_type_does():
    def lowest(type_name, **span):
        layer = om.Layer("max-pool", om.TensorParams(9, 9, **span), type=type_name)
        return om.build_layer(layer).input.min()

    assert max(lowest("F32"), lowest("QASYMM8_SIGNED")) < -8
    assert min(lowest("QASYMM8"), lowest("F32", range_high=1)) >= 0
