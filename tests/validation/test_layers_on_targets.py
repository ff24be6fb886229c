"""A layer passes for a target only if that target runs it."""

import json

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.validation.layer.options import layer_from_options
from omtoolkit.widgets import LayerCheck
from tests.support import tflite_micro_outputs
from tests.widgets.test_widgets import shown


@pytest.mark.parametrize(
    ("kind", "type_name", "lacking"),
    [
        ("l2-pool", "F32", set()),
        ("transpose-conv", "QASYMM8_SIGNED", {"onert-micro"}),
        ("conv", "F16", {"c", "onert-micro"}),
        ("conv", "F32", set()),
    ],
)
def test_a_layer_fails_where_the_target_lacks_it(kind, type_name, lacking):
    layer = layer_from_options(kind, {"type": type_name})
    for target in ("onert-micro", "c", "any"):
        report = om.validate_layer(layer, target=target)
        assert report.passed == (target not in lacking) == repr(report).startswith("PASS")
        assert not len(report.mismatches) and not report.warnings


def test_generated_c_has_tflite_micros_arithmetic():
    """The runtimes differ only near a tie, so look for an output scale at which they do."""
    options = {"type": "QASYMM8_SIGNED", "batch": 64, "num_outputs": 64, "input_scale": 0.1}
    layers = (
        layer_from_options(
            "fully-connected", options | {"weights_scale": 0.7, "output_scale": n / 100}
        )
        for n in range(10, 99)
    )
    layer = next(
        layer
        for layer in layers
        if (om.validate_layer(layer).output != om.validate_layer(layer, target="c").output).any()
    )
    report = om.validate_layer(layer, target="c")
    (expected,) = tflite_micro_outputs(report.model, [report.input[None]])
    np.testing.assert_array_equal(report.output, expected[0])


def test_the_command_takes_a_target(capsys):
    assert main(["validate", "conv", "--type=F16", "--target", "c", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["passed"], found["verdict"]) == (False, "unsupported")
    assert main(["validate", "conv", "--type=F16"]) == 0


def test_the_form_follows_the_dashboards_target(mlp):
    dashboard = om.explore(target="c")
    form = dashboard.layer_check
    form.kind, form.fields["type"].value = "conv", "F16"
    form.check()
    assert "FAIL: conv F16, verdict: unsupported (for generated C)" in shown(form)
    dashboard.show_model(mlp)
    form.kind, form.fields["type"].value = "transpose-conv", "QASYMM8_SIGNED"
    form.check()
    assert "PASS" in shown(form) and "onert-micro" not in shown(form)
    dashboard.target_form.fields["target"].value = "onert-micro"
    assert "Changed since: target." in shown(form)


def test_another_layer_keeps_the_entries(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 9, 5, 1)))
    entries = {"type": "QASYMM8", "width": "5", "stride_x": "2", "scale": "0.5"}
    form = LayerCheck("conv", **entries, input_image=f'"{tmp_path / "x.npy"}"')
    form.kind = "fully-connected"
    assert (form.fields["width"].value, form.fields["input_scale"].value) == ("5", "0.5")
    form.kind = "max-pool"
    assert {name: form.fields[name].value for name in entries} == entries
    form.check()
    assert form.report.actual.shape == (1, 7, 2, 1)
