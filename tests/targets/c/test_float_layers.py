"""Each variant of the float routines passes the same cases, on a core that takes it."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.host.loop import infer
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.protocol import Order
from scripts.networks import Network
from tests.support import assert_agrees, needs_emulator, program_named
from tests.targets.c.firmware import Firmware, assert_same_weights, assert_trains_as_the_toolkit
from tests.targets.c.float_layer_tasks import float_layer_task

pytestmark = pytest.mark.filterwarnings("ignore:the model has hybrid layers")

ALL = om.TrainPlan.last(0)


def emulated(job, core, compiler="gcc"):
    needs_emulator(core), program_named(compiler)
    return EmulatedLibrary(Library(lowered(job), Order()), core, compiler=compiler)


def learned(job, firmware):
    return GENERATED_C.trained_model(job.training, firmware.learned_weights())


def test_on_the_host_no_access_leaves_its_buffer(tmp_path):
    model, data, plan, config = float_layer_task()
    assert_trains_as_the_toolkit(Firmware(tmp_path, model, plan, config), data)


@pytest.mark.parametrize("core", ["cortex-m3", "cortex-m4f", "cortex-m55"])
def test_layers_learn_as_the_toolkits(core):
    model, (x, y), plan, config = float_layer_task()
    job = GENERATED_C.job(model, plan, config)
    firmware = emulated(job, core)
    assert_agrees(firmware.predict(x[0]).ravel(), infer(job.source, [x[:1, None]])[0].ravel())
    for sample in zip(x, y, strict=True):
        firmware.train(*sample)
    expected = om.train(model, (x, y), plan, config, target="c")
    assert_same_weights(learned(job, firmware), expected.model)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 2},
        {"optimizer": "sgd", "batch_size": 2},
        {"optimizer": "sgd", "batch_size": 1},
    ],
    ids=["adam", "sgd", "sgd on the spot"],
)
def test_helium_drops_bad_samples_and_learns_from_the_others(settings):
    model = Network(3, 3, 4).depthwise((2, 2)).dense(9).classify(3)
    config = om.TrainConfig(loss="cross_entropy", learning_rate=0.05, epochs=1, **settings)
    job = GENERATED_C.job(model, ALL, config)
    firmware, y = emulated(job, "cortex-m55"), np.eye(3, dtype="f")[[0, 1, 2, 0]]
    x = np.random.default_rng(0).normal(size=(4, 3, 3, 4)).astype("f")
    with_nan = x[0].copy()
    with_nan[1, 1, 3] = np.nan
    assert np.isnan(firmware.predict(with_nan)).all() and np.isnan(firmware.train(with_nan, y[0]))
    for size in (1e25, 1e37):
        firmware.train(x[0] * size, np.ones(3))
        firmware.flush()
    x[2] *= 1e-39  # Helium takes these for 0.
    for sample in zip(x, y, strict=True):
        firmware.train(*sample)
    expected = om.train(model, (x, y), ALL, config, target="c")
    assert_same_weights(learned(job, firmware), expected.model)


@pytest.mark.parametrize(("core", "most"), [("cortex-m4f", 500_000), ("cortex-m55", 250_000)])
def test_training_the_motion_example_stays_within_its_instructions(core, most):
    model, (x, labels), *_ = om.examples.motion()
    job, counts, losses = GENERATED_C.job(model, ALL, om.TrainConfig(batch_size=8)), [], []
    batch = np.linspace(0, len(x) - 1, 8, dtype=int)
    for compiler in ("gcc", "clang"):
        firmware = emulated(job, core, compiler)
        losses.append([firmware.train(x[n], np.eye(7)[labels[n]]) for n in batch])
        counts.append(firmware.machine.counts.total() / len(batch))
        losses[-1].append(firmware.train(x[0], np.eye(7)[labels[0]]))  # After the update.
    assert_agrees(*map(np.float32, losses))
    assert counts[0] <= most and counts[1] <= 1.3 * counts[0], counts
