"""int8 values that change although a kernel only moves them."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization


def test_the_devices_int8_padding_moves_some_values_a_step():
    graph, scale = GraphBuilder(), quantization(0.047, 0)
    inputs = [graph.input((256,), np.int8, scale), graph.constant(np.int32([[0, 1]]))]
    model = graph.build(graph.add("PAD", inputs, graph.tensor((257,), np.int8, scale)))
    x = np.arange(-128, 128).astype(np.int8)
    assert om.predict(model, x, runtime="tflite-micro").tolist() == [*x, 0]
    padded = om.predict(model, x)[:-1]
    moved = x != padded
    assert x[moved & (x > 0)].tolist() == [31, 55, 62, 103, 110, 117, 124]  # As recorded.
    np.testing.assert_array_equal(padded[moved], x[moved] - np.sign(x[moved]))


def test_concatenation_rescales_what_the_device_would_copy():
    graph, scale = GraphBuilder(), quantization(0.5, 1)
    inputs = [graph.input((1,), np.int8, scale), graph.input((1,), np.int8, quantization(1, -2))]
    model = graph.build(graph.add("CONCATENATION", inputs, graph.tensor((2,), np.int8, scale)))
    with pytest.warns(om.DeviceWarning, match="quantized unlike its output"):
        assert om.predict(model, [7], [3]).tolist() == [7, 11]
