"""Reading recorded runs of the real runtime, and what each verdict promises about one."""

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.formats.circle_reader import parse_model
from omtoolkit.runtime.formats.wof import merge_weights
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from tests.support import RECORDINGS, assert_agrees

_MEMORY_FAULTS = {"crash", "hang", "overrun", "right by overread", "wrong by overread"}
ALLOWED = {
    "ok": {"right"},
    "wrong_result": {"wrong", "wrong by overread"},
    "unsafe": _MEMORY_FAULTS,
    "unsupported": {"refused", "error", "crash"},
    "unverified": {"right", "wrong", *_MEMORY_FAULTS},
}


def recorded(name):
    cases = {}
    for key, array in np.load(RECORDINGS / name).items():
        case, field = key.split("/")
        cases.setdefault(case, {})[field] = array
    return cases


def recorded_inputs(model, case):
    return [case[f"input{i}"] for i in range(len(model.inputs))]


def device_behaviour(model, case):
    """The recorded outcome or, if the device ran to the end, "right" or "wrong"."""
    if case["outcome"] == "overread":
        return f"{device_behaviour(model, case | {'outcome': 'ran'})} by overread"
    if case["outcome"] != "ran":
        return str(case["outcome"])
    # The default preset imitates two of the faults, so it is no judge of those.
    is_imitated = any(
        op.opcode == "SVDF"
        or (op.opcode == "FULLY_CONNECTED" and model.tensors[op.inputs[1]].type_name == "int16")
        for op in model.operators
    )
    program = compile_model(model, "tflite-micro" if is_imitated else "onert-micro")
    outputs = infer(program, recorded_inputs(model, case))
    try:
        for position, output in enumerate(outputs):
            assert_agrees(output, case[f"output{position}"])
    except AssertionError:
        return "wrong"
    return "right"


def parse(content, weight_file=None):
    model = parse_model(content.tobytes())
    return model if weight_file is None else merge_weights(model, weight_file.tobytes())


def training_behaviour(model, case, config):
    """As `device_behaviour`, by the weights after training."""
    if case["outcome"] != "ran":
        return str(case["outcome"])
    plan = om.TrainPlan.parse(str(case["plan"]))
    ours = om.train(model, (case["x"], case["y"]), plan, config).model
    try:
        theirs = parse(case["trained"], case.get("trained_wof"))
        compile_model(theirs)
    except om.ToolkitError:  # Training wrote over the file's tables.
        return "wrong"
    pairs = zip(ours.tensors, theirs.tensors, strict=True)
    agrees = all(np.allclose(a.data, b.data, rtol=0, atol=1e-4) for a, b in pairs if a.is_constant)
    return "right" if agrees else "wrong"
