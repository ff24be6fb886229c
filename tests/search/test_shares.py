"""A share that is given as a percentage is refused, with the share that was meant."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from scripts.networks import Network
from tests.support import RECORDINGS

QUICK = om.TrainConfig(epochs=1)
ADVICE = r"is a share from 0 to 1, not 10; for 10%, give 0\.1"


@pytest.mark.parametrize("name", ["max_drop", "acceptable_diff", "holdout"])
@pytest.mark.parametrize("ten", [10, np.float32(10)])
def test_a_sweep_refuses_a_percentage(mlp, mlp_data, name, ten):
    with pytest.raises(om.ToolkitError, match=f"{name} {ADVICE}"):
        om.sweep(mlp, mlp_data, mlp_data, QUICK, keep=mlp_data, metric="accuracy", **{name: ten})


def test_a_run_and_a_repick_refuse_a_percentage(mlp, mlp_data):
    with pytest.raises(om.ToolkitError, match=ADVICE):
        om.train(mlp, mlp_data, om.TrainPlan.last(2), QUICK, keep=mlp_data, max_drop=10)
    result = om.sweep(mlp, mlp_data, mlp_data, QUICK, keep=mlp_data, search="last")
    for terms in ({"max_drop": 10}, {"metric": "accuracy", "acceptable_diff": 10}):
        with pytest.raises(om.ToolkitError, match=ADVICE):
            result.repick(**terms)


def test_the_command_line_refuses_a_percentage(capsys):
    model, data = (
        str(RECORDINGS / "training" / f"mlp_classifier.{suffix}") for suffix in ("circle", "npz")
    )
    words = [word for flag in ("--train", "--test", "--keep") for word in (flag, data)]
    assert main(["sweep", model, *words, "--max-drop", "10"]) != 0
    assert "for 10%, give 0.1" in capsys.readouterr().err


def test_a_bound_on_a_loss_may_exceed_one():
    rng = np.random.default_rng(0)
    data, model = (rng.normal(size=(8, 4)), rng.normal(size=(8, 2))), Network(4).dense(2, "NONE")
    config = om.TrainConfig(loss="mse", epochs=1)
    result = om.sweep(model.build(), data, data, config, keep=data, max_drop=10, acceptable_diff=10)
    assert (result.max_drop, result.acceptable_diff) == (10, 10)
