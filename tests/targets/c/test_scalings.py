"""Scales, offsets and slopes learn on the host and in generated C."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.program import compile_model
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

SHAPE = (1, 3, 4)
STEP = om.TrainConfig(epochs=1, batch_size=4, optimizer="sgd", learning_rate=0.1, loss="mse")
RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(4, *SHAPE[1:])).astype("f"), RNG.normal(size=(4, *SHAPE[1:])).astype("f")
CONSTANTS = RNG.uniform(0.3, 1, (4, 4)).astype("f")
KERNELS = (("MUL", "norm/mul"), ("ADD", "norm/add"), ("PRELU", "prelu/add"), ("SUB", "from/sub"))
EVERY = om.TrainPlan({"norm": "all", "prelu": "all", "from": "all"})


def chain(constants=CONSTANTS, *, is_int8=False, is_merged=False):
    """A scale, an offset, slopes, and an offset from which all that is taken."""
    builder = GraphBuilder()
    kind = (np.int8, quantization([0.05], 0, 0)) if is_int8 else (np.float32,)
    x, constant = builder.input(SHAPE, *kind), None
    for (opcode, name), values in zip(KERNELS, constants, strict=True):
        if constant is None or not is_merged:
            stored = np.round(values / 0.05).astype(np.int8) if is_int8 else values
            constant = builder.constant(stored, *kind[1:])
        inputs = [constant, x] if opcode == "SUB" else [x, constant]
        x = builder.add(opcode, inputs, builder.tensor(SHAPE, *kind, name=f"model/{name}"))
    return builder.build(x)


def constants_of(model):
    inputs = (model.tensors[index] for op in model.operators for index in op.inputs)
    return np.array([tensor.data for tensor in inputs if tensor.is_constant])


def loss_by_hand(constants):
    scale, offset, slopes, start = constants
    x = DATA[0] * scale + offset
    return np.mean(np.square(start - np.where(x > 0, x, x * slopes) - DATA[1]))


def test_a_step_follows_finite_differences():
    nudges = 1e-6 * np.eye(16).reshape(16, 4, 4)
    slopes = [(loss_by_hand(CONSTANTS + n) - loss_by_hand(CONSTANTS - n)) / 2e-6 for n in nudges]
    moved = CONSTANTS - constants_of(om.train(chain(), DATA, EVERY, STEP, target="c").model)
    np.testing.assert_allclose(moved.ravel(), 0.1 * np.array(slopes), atol=1e-6)


CASES = {
    "sums": (chain(), EVERY, STEP),
    "single": (chain(), EVERY, om.TrainConfig(epochs=1, batch_size=1, optimizer="sgd", loss="mse")),
    "offset": (chain(), om.TrainPlan({"norm": "only_bias"}), om.TrainConfig(epochs=2, loss="mse")),
    "int8": (chain(is_int8=True), om.TrainPlan({1: "all", "prelu": "all"}), STEP),
    "merged": (chain(is_merged=True), om.TrainPlan({"prelu": "all"}), STEP),
}


def exported(folder, case):
    return (Firmware(folder, *CASES[case]),)


@pytest.mark.parametrize("case", CASES)
def test_generated_c_trains_them_as_the_host_does(built_together, case):
    (firmware,) = built_together(exported)
    assert_trains_as_the_toolkit(firmware, om.load_data(CASES[case][0], *DATA, quantize="floats"))


def test_a_merged_constant_changes_for_the_named_layer_alone():
    model, plan, _ = CASES["merged"]
    trained = constants_of(om.train(model, DATA, plan, STEP, target="c").model)
    assert (trained != CONSTANTS[0]).any(axis=1).tolist() == [False, False, True, False]
    with pytest.raises(om.ToolkitError, match=r"in layer 'norm', which would change too.*'c'"):
        om.train(model, DATA, plan, STEP, target="any")


def test_a_scale_and_an_offset_of_one_layer_are_not_tied():
    model = chain(is_merged=True)
    tied = om.train(model, DATA, EVERY, STEP, target="c").model
    apart = om.train(chain(CONSTANTS[[0, 0, 0, 0]]), DATA, EVERY, STEP, target="c").model
    np.testing.assert_array_equal(constants_of(tied), constants_of(apart))


def test_onert_micro_says_that_it_cannot():
    report = om.check(chain(), om.TrainPlan({"norm": "all"}), STEP)
    assert report.verdict == "unsupported"
    assert any("cannot train its scale" in text and "'c'" in text for text in report.reasons)


@pytest.mark.parametrize(
    ("opcode", "values", "is_learned"),
    [
        ("ADD", [1e-5], False),
        ("ADD", [0, -1e9, -1e9, 0], False),
        ("MUL", [1, 0, 0, 1], False),
        ("ADD", [0, 0.5, 0.5, 0], True),
        ("MUL", [1, 1, 1, 1], True),
        ("PRELU", [0.25], True),
    ],
)
def test_scalars_and_masks_are_not_learned(opcode, values, is_learned):
    builder = GraphBuilder()
    inputs = [builder.input(SHAPE), builder.constant(np.float32(values))]
    model = builder.build(builder.add(opcode, inputs, builder.tensor(SHAPE)))
    assert bool(compile_model(model).scalings) == is_learned
