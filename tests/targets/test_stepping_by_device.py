"""The interpreter keeps buffers as the chosen device does, and computes the same on each."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder

X, WEIGHTS = np.float32([[1, -2]]), np.float32([[1, 0], [2, 3]])


def test_only_onert_micro_leaks_the_second_input_of_a_kernel_that_runs_in_place():
    graph = GraphBuilder()
    first, second = graph.input((1, 2)), graph.input((1, 2))
    total = graph.add("ADD", [first, second], graph.tensor((1, 2)))
    result = graph.add("NEG", [total], graph.tensor((1, 2)))
    model = graph.build(result)
    default, generated = om.Interpreter(model, X, X), om.Interpreter(model, X, X, device="c")
    assert default.run().tolist() == generated.run().tolist() == [[-2, 4]]
    assert (set(default.storage), set(generated.storage)) == ({second, result}, {result})


@pytest.mark.parametrize(("device", "keeps_output"), [("onert-micro", True), ("c", False)])
def test_training_gives_the_same_gradient_with_the_devices_buffers(device, keeps_output):
    graph = GraphBuilder()
    source, weights = graph.input((1, 2)), graph.constant(WEIGHTS)
    result = graph.add("FULLY_CONNECTED", [source, weights], graph.tensor((1, 2)))
    config = om.TrainConfig(loss="mse")
    run = om.Interpreter(graph.build(result), X, target=[[0, 0]], config=config, device=device)
    run.seek(2)  # Past the loss.
    assert (result in run.storage) == keeps_output
    run.run()
    np.testing.assert_allclose(run.gradient(weights), (X @ WEIGHTS.T).T @ X)


def test_an_unknown_device_is_refused_by_that_name(watch):
    with pytest.raises(om.ToolkitError, match="device"):
        om.Interpreter(watch.model, watch.test[0][:1], device="tflite")
