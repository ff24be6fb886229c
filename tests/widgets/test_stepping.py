"""The stepper's stops, and the words around them."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.support.markup import share_text
from omtoolkit.widgets import Stepper
from tests.widgets.test_widgets import shown


def test_a_stop_is_found_again_from_the_start(watch, int8_model):
    stepper = Stepper(int8_model, watch.test[0] * 30)
    stepper.stop_at, stops = "any saturation", []
    for button in ("Run to", "First", "Run to", "Run to", "First", "Run to"):
        stepper.buttons[button].click()
        stops.append(stepper.position)
    assert stops == [0, 0, 0, 1, 0, 0]
    stepper.position = 1  # As the slider does.
    stepper.buttons["Run to"].click()
    assert stepper.position == 1


def test_the_run_to_number_stays(watch):
    stepper = Stepper(watch.model, watch.test)
    stepper.run_target.value = 4
    stepper.sample, stepper.is_train_mode = 3, True
    assert stepper.run_target.value == 4


def test_one_saturated_value_in_thousands_is_not_shown_as_none():
    graph, shape, scale = GraphBuilder(), (1, 5000), quantization(1.0)
    output = graph.tensor(shape, np.int8, scale)
    model = graph.build(graph.add("QUANTIZE", [graph.input(shape)], output))
    stepper = Stepper(model, 500 * np.eye(*shape, dtype="f"))
    stepper.stop_at = "any saturation"
    stepper.buttons["Run to"].click()
    assert stepper.tensors.column("saturated") == ["0.0%", "<0.1%"]
    assert "Stopped: <0.1% of this step's output is saturated." in shown(stepper)


def test_a_stop_for_nan_does_not_speak_of_saturation(watch):
    bias = watch.model.tensors[watch.model.operators[5].inputs[2]]
    stepper = Stepper(watch.model.with_constants({bias.index: bias.data * np.float32("nan")}))
    stepper.stop_at = "NaN"
    stepper.run_to(8)
    assert "Stopped: 100.0% of this step's output is NaN." in shown(stepper)


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0.0%"), (0.25, "25.0%"), (0.9999, ">99.9%"), (1, "100.0%")]
)
def test_shares(share, text):
    assert share_text(share) == text


def test_a_plan_of_all_kernels_says_so(watch):
    everything = om.TrainPlan.last(0)
    assert str(everything) == "all"
    assert om.TrainPlan.parse("all") == om.TrainPlan.parse("last 0") == everything
    stepper = Stepper(watch.model, watch.test)
    stepper.is_train_mode = True
    assert "It trains every layer: kernels 0, 2, 4 to 7." in shown(stepper)
    stepper.num_train_layers = 2
    assert "It trains kernel 7." in shown(stepper)
