"""Recurrent layers in generated C, against the host."""

import numpy as np
import pytest

import omtoolkit as om
from tests.random_loops import LOOP, STEM, loop_data, loop_model, random_form
from tests.support import assert_agrees
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit

PLANS = [{STEM: "all", LOOP: "all"}, {LOOP: "only_bias"}, {STEM: "up_half"}, {LOOP: "all"}]


def exported_loop(folder, seed):
    model, plan = loop_model(random_form(seed), seed), om.TrainPlan(PLANS[seed % 4])
    optimizer, batch_size = ("sgd", 1) if seed % 5 < 2 else ("adam", 3)
    config = om.TrainConfig(
        optimizer=optimizer, loss="mse", learning_rate=0.02, batch_size=batch_size, epochs=2
    )
    return Firmware(folder, model, plan, config), loop_data(seed)


@pytest.mark.parametrize("seed", range(12))
def test_it_trains_as_the_host_does(built_together, seed):
    firmware, (x, y) = built_together(exported_loop)
    expected = om.predict(firmware.task[0], x)
    assert_agrees(np.stack(firmware.predict(x).results()), expected.reshape(len(x), -1))
    assert_trains_as_the_toolkit(firmware, (x, y))


def test_the_loop_stays_a_loop_and_keeps_only_its_states(tmp_path):
    sources, peaks_bytes = [], []
    for steps in (100, 200):
        model = loop_model(random_form(0)._replace(steps=steps, units=5, write="last"))
        task = (om.TrainPlan({LOOP: "all"}), om.TrainConfig(loss="mse"))
        om.export(model, tmp_path / str(steps), *task, target="c")
        lines = (tmp_path / str(steps) / "net.c").read_text().splitlines()
        sources.append(sum(line.endswith(";") for line in lines))
        peaks_bytes.append(om.memory(model, *task, target="c").peak_bytes)
    assert sources[0] == sources[1]
    # Each round has two states of 5 floats, and an input row of 3.
    assert peaks_bytes[1] - peaks_bytes[0] == 100 * 4 * (2 * 5 + 3)
