"""A comparison claims no more than it knows, and shows the place that differs."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.plots.style import new_axes
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.widgets import Comparer
from tests.converted import converted, samples
from tests.support import needs
from tests.validation.test_comparison import board
from tests.widgets.test_widgets import shown


def test_each_output_of_a_kernel_has_its_row_and_its_map():
    graph, x = GraphBuilder(), np.float32([[1, 2, 3, 4]])
    halves = [graph.tensor((1, 2)), graph.tensor((1, 2))]
    graph.add("SPLIT", [graph.constant(np.int32(1)), graph.input((1, 4))], *halves, num_splits=2)
    comparer = Comparer(graph.build(*halves), x, {"kernel_0": [1, 2], "kernel_0_1": [3, 9]})
    assert comparer.table.column("mismatches") == ["0", "1"]
    assert [bar.get_height() for bar in comparer.map.axes.patches] == [0, -5]
    comparer.table.selected = comparer.table.content["keys"][0]
    assert [bar.get_height() for bar in comparer.map.axes.patches] == [0, 0]


@pytest.mark.parametrize("peer", ["litert", "tflite-micro"])
def test_a_keras_lstm_is_compared(peer):
    needs({"litert": "ai_edge_litert", "tflite-micro": "tflite_micro"}[peer])
    comparer = Comparer(converted("lstm_f32"), samples("lstm_f32", "test", 2), peer)
    assert not comparer.error and "no kernel diverges, of 5 compared" in shown(comparer)


@pytest.mark.parametrize("value", [3, np.nan])
def test_the_map_shows_a_late_channel(value):
    difference = np.zeros((1, 4, 4, 128))
    difference[0, 1, 2, [7, 100]] = -1, value
    axes = om.plots.feature_map(difference, centred=True, ax=new_axes())
    assert "2 of 128 channels of 4x4\nlargest first: 100, 7\n" in axes.get_xlabel()
    pixels = axes.images[0].get_array().reshape(-1, 4)
    assert len(np.unique(pixels[pixels[:, 3] > 0], axis=0)) == 3


def test_the_map_of_a_long_vector_keeps_a_lone_difference():
    axes = om.plots.feature_map(np.eye(1, 25_600, 20_050), centred=True, ax=new_axes())
    (pixels,) = axes.images[0].get_array()
    assert np.flatnonzero((pixels != pixels[0]).any(axis=1)).tolist() == [200]
    assert axes.get_xlim() == (-0.5, 25_599.5)


def test_the_headline_names_the_whole_gap(int8_model, int8_input):
    dump = board(int8_model, int8_input, lambda _, y: y ^ 8, at=6)
    found = om.compare(int8_model, int8_input, {key: dump[key] for key in ("kernel_4", "kernel_8")})
    assert repr(found).startswith("first divergence: somewhere in kernels 5 to 8, in ")
    assert "dump kernels 5 to 7 too" in repr(found) and "another sample" not in repr(found)


def test_a_dump_of_another_sample_gets_a_hint(int8_model, int8_input):
    dump = board(int8_model, int8_input[5:6])
    assert "may be of another sample" in repr(om.compare(int8_model, int8_input[:1], dump))
    swapped = board(int8_model, int8_input[[0, 2, 1]])
    assert "its sample 1 is just what sample 2" in repr(
        om.compare(int8_model, int8_input[:3], swapped)
    )
    comparer = Comparer(int8_model, int8_input, dump)
    comparer.samples.value = 1
    comparer.compare()
    assert "just what sample 5 of the data gives" in shown(comparer)
    comparer.first_sample.value = 5
    comparer.compare()
    assert "no kernel diverges" in shown(comparer) and "for sample 5," in shown(comparer)


@pytest.mark.parametrize(
    "fault", [lambda _, y: y ^ 1, lambda _, y: y ^ 64 * np.eye(1, 12, dtype="b")]
)
def test_a_fault_in_the_first_kernel_is_not_taken_for_another_sample(int8_model, int8_input, fault):
    found = om.compare(int8_model, int8_input, board(int8_model, int8_input, fault, at=0))
    assert found.first_divergence == 0 and "another sample" not in repr(found)


def test_the_float_twin_needs_no_path_and_a_path_may_be_quoted(watch, int8_model, tmp_path):
    comparer = Comparer(int8_model, watch.test)
    comparer.twin_button.click()
    expected = comparer.comparison.table
    om.save(om.dequantize(int8_model), tmp_path / "my twin.circle")
    comparer.other.value = f' "{tmp_path / "my twin.circle"}"'
    comparer.compare()
    assert comparer.comparison.is_of_twins and comparer.comparison.table.equals(expected)
    assert "all float32 already" in Comparer(watch.model, watch.test, "float twin").error
