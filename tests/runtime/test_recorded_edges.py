"""More runs of the real runtime: every operator, and training where its rules are thin."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.formats.circle_reader import parse_model
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets.onert_micro.operators import TYPES
from tests.runtime.device_runs import recorded, recorded_inputs
from tests.support import assert_agrees

OPERATORS, TRAINING = recorded("operators.npz"), recorded("training_edges.npz")
CONFIG = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.05, batch_size=2, epochs=1)


def test_the_registry_has_the_devices_80_operators():
    on_device = {name for name, types in TYPES.items() if types}
    assert len(on_device) == 80
    assert on_device <= {name.split("-")[0] for name in OPERATORS}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_default_preset_equals_the_device(name):
    case = OPERATORS[name]
    model = parse_model(case["model"].tobytes())
    assert om.check(model).verdict == "ok"
    assert om.memory(model).peak_bytes == case["peak_bytes"]
    outputs = infer(compile_model(model), recorded_inputs(model, case))
    for position, output in enumerate(outputs):
        assert_agrees(output, case[f"output{position}"])


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("name", TRAINING)
def test_the_verdict_says_what_the_device_did(name):
    case = TRAINING[name]
    model, plan = parse_model(case["model"].tobytes()), om.TrainPlan.parse(str(case["plan"]))
    verdict = om.check(model, plan, CONFIG).verdict
    if "trained" not in case:  # It crashed or returned an error.
        assert verdict == "unsupported"
        return
    assert om.memory(model, plan, CONFIG).peak_bytes == case["peak_bytes"]
    ours = om.train(model, (case["x"], case["y"]), plan, CONFIG).model
    pairs = zip(ours.tensors, parse_model(case["trained"].tobytes()).tensors, strict=True)
    agrees = all(np.allclose(a.data, b.data, rtol=0, atol=1e-4) for a, b in pairs if a.is_constant)
    assert verdict == ("ok" if agrees else "wrong_update")
