"""Each verdict against what the real runtime did, on faulty models and their sound neighbours."""

import warnings

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, as_saved
from omtoolkit.search.candidates import Space
from omtoolkit.targets import ONERT_MICRO
from tests.runtime.device_runs import (
    ALLOWED,
    device_behaviour,
    parse,
    recorded,
    recorded_inputs,
    training_behaviour,
)
from tests.support import RECORDINGS, assert_agrees

KERNELS, FILES = recorded("inference_faults.npz"), recorded("file_faults.npz")
TRAINING = recorded("training_faults.npz")
CONFIG = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.05, batch_size=2, epochs=1)
PLAN = om.TrainPlan({1: "all"})

# Unsafe in general, but these runs show only a wrong result.
UNSAFE_BUT_SURVIVED = {
    "STRIDED_SLICE-short_bounds",  # It reads on in the model's file, which has no guard.
    "STRIDED_SLICE-ellipsis_stride_0",  # These bounds end the loop at once.
    *(f"SPLIT_V-axis_minus_{n}" for n in (1, 2, 3)),  # It reads past a shape on the stack.
    "behind_bias",  # A null pointer to a bias means that there is none.
}
# The verdict without a plan, the verdict with PLAN, and whether saving mends the fault.
VERDICT_FILES = {
    "while_then_dense": ("ok", "unsupported", False),
    "computed_weights": ("ok", "unsupported", False),
    "weights_elsewhere": ("ok", "wrong_update", True),
    "old_operator_codes": ("unsafe", "unsafe", True),
    "outside_buffers": ("unsafe", "unsafe", True),
    "dense_without_options": ("unsafe", "unsafe", True),
    "empty_data_vector": ("wrong_result", "wrong_result", True),
}
MISREAD_FILES = [
    *(name for name, case in FILES.items() if case["outcome"] != "ran"),
    *("empty_data_vector", "empty_vector_hidden", "empty_vector_all", "behind_bias"),
]


def verdict_file(name):
    path = RECORDINGS / "verdicts" / f"{name}.circle"
    weight_file = path.with_suffix(".wof")
    return om.load(path, wof=weight_file if weight_file.exists() else None)


def model_of(name, case):
    if "model" in case:
        return parse(case["model"], case.get("wof"))
    return verdict_file(name.split("-")[0])


@pytest.mark.parametrize("name", KERNELS | FILES)
def test_the_verdict_says_what_the_device_did_in_inference(name):
    case = (KERNELS | FILES)[name]
    model = model_of(name, case)
    verdict, behaviour = om.check(model).verdict, device_behaviour(model, case)
    if name in UNSAFE_BUT_SURVIVED:
        assert (verdict, behaviour) == ("unsafe", "wrong")
    else:
        assert behaviour in ALLOWED[verdict]
    # It allows almost any run, so it must stay with settings whose effect is not known in advance.
    assert verdict != "unverified" or "computed" in name or "declared_shape" in name


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("name", TRAINING)
def test_a_plan_is_ok_exactly_if_the_device_trained_it_correctly(name):
    case = TRAINING[name]
    model, plan = model_of(name, case), om.TrainPlan.parse(str(case["plan"]))
    is_right = training_behaviour(model, case, CONFIG) == "right"
    assert (om.check(model, plan, CONFIG).verdict == "ok") == is_right
    if is_right:
        assert om.memory(model, plan, CONFIG).peak_bytes == case["peak_bytes"]


@pytest.mark.parametrize("name", MISREAD_FILES)
def test_predict_warns_of_a_misread_file_and_saving_mends_it(name, tmp_path):
    model = model_of(name, FILES[name])
    inputs = [calls[0] for calls in recorded_inputs(model, FILES[name])]
    with pytest.warns(om.DeviceWarning, match="om.save mends"):
        before = om.predict(model, *inputs)
    om.save(model, tmp_path / "mended.circle")
    with warnings.catch_warnings(action="error"):
        after = om.predict(om.load(tmp_path / "mended.circle"), *inputs)
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("name", VERDICT_FILES)
def test_verdicts_with_and_without_a_plan(name):
    in_inference, in_training, is_mended = VERDICT_FILES[name]
    model = verdict_file(name)
    report = om.check(model, PLAN, CONFIG)
    assert (om.check(model).verdict, report.verdict) == (in_inference, in_training)
    assert ("om.save mends" in report.reasons[0]) == is_mended
    assert (om.check(as_saved(model), PLAN, CONFIG).verdict == "ok") == is_mended


@pytest.mark.parametrize("name", VERDICT_FILES)
def test_a_sweep_rejects_only_what_saving_does_not_mend(name):
    space = Space(ONERT_MICRO.job(verdict_file(name)), CONFIG, None, "mse")
    assert space.assess(PLAN).state == ("pending" if VERDICT_FILES[name][2] else "rejected")


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("is_computed_early", [True, False])
@pytest.mark.parametrize("opcode", ["FULLY_CONNECTED", "CONV_2D"])
def test_computed_weights_pass_the_same_gradient_as_constant_ones(opcode, is_computed_early):
    rng = np.random.default_rng(0)
    shape, options = (4, 4), {}
    if opcode == "CONV_2D":
        shape, options = (4, 1, 1, 4), {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    first, second = rng.normal(size=(2, *shape)).astype(np.float32)
    sample_shape = (1, *shape[1:])
    data = tuple(rng.normal(size=(2, 4, *shape[1:])).astype(np.float32))

    def trained_first_layer(is_computed):
        graph = GraphBuilder()

        def layer(source, weights):
            return graph.add(opcode, [source, weights], graph.tensor(sample_shape), **options)

        def second_weights():
            if is_computed:
                return graph.add("NEG", [graph.constant(-second)], graph.tensor(shape))
            return graph.constant(second)

        trained = graph.constant(first)
        early = second_weights() if is_computed_early else None
        hidden = layer(graph.input(sample_shape), trained)
        model = graph.build(layer(hidden, early or second_weights()))
        plan = om.TrainPlan({model.graphs[0].producers[hidden]: "all"})
        return om.train(model, data, plan, CONFIG).model.tensors[trained].data

    expected = trained_first_layer(is_computed=False)
    assert not np.allclose(expected, first)
    assert_agrees(trained_first_layer(is_computed=True), expected)
