"""An operator that is written once, in NumPy, runs and trains in generated C."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.kernel import REGISTRY, Reads, implements
from omtoolkit.runtime.ops.base.formulas import Activation
from omtoolkit.runtime.program import compile_model
from scripts.networks import Network
from tests.support import assert_agrees
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

X = np.random.default_rng(0).normal(0, 2, (6, 4)).astype("f")


@pytest.fixture
def model_with():
    """Puts a class in the place of SIN."""
    ours = REGISTRY["SIN"]["float32"]

    def build(kernel):
        implements("SIN", np.float32)(kernel)
        return Network(4).dense(9, "NONE").kernel("SIN", [], (9,)).build()

    yield build
    implements("SIN", np.float32)(ours)


class Tangle(Activation):
    """Brackets, signs, shared terms and choices, which a printer can get wrong."""

    def formula(self, x):
        inner = 1 - (x - 2) / (3 * (np.square(x) + 1))
        return np.where(x > 0, np.where(x < 1, np.negative(-inner), inner * inner), -2 * -x) + (
            x > 2
        )

    def gradient(self, slot, dy, y, x):
        shared = np.tanh(y) - (y - dy)
        return np.where(x > 0, shared * shared, dy / (2 / np.exp(-np.abs(y))))


def test_its_c_computes_what_numpy_does(tmp_path, model_with):
    model, plan = model_with(Tangle), om.TrainPlan({0: "all"})
    assert compile_model(model).kernels[1].backward_reads({0}) == Reads((), (0,), output=True)
    outputs = Firmware(tmp_path / "a", model).predict(X).results()
    assert_agrees(np.stack(outputs), om.predict(model, X, runtime="tflite-micro"))
    config = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.01, batch_size=3, epochs=1)
    assert_trains_as_the_toolkit(
        Firmware(tmp_path / "b", model, plan, config), (X, np.ones((6, 9)))
    )


def test_a_function_that_c_lacks_is_named(model_with):
    class Odd(Tangle):
        def gradient(self, slot, dy, y, x):
            return dy * np.arcsinh(x)

    model = model_with(Odd)
    assert om.check(model, target="c").verdict == "ok"
    assert (
        "lacks the function arcsinh"
        in om.check(model, om.TrainPlan({0: "all"}), target="c").reasons[0]
    )


def test_a_subclass_with_its_own_forward_is_not_traced(model_with):
    class Own(Tangle):
        def forward(self, x):
            return x + 1

    assert "lacks this operator" in om.check(model_with(Own), target="c").reasons[0]
