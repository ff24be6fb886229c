"""What a sensor or a user gets wrong leaves the firmware's weights as they were."""

import struct
import zlib

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from scripts.networks import Network
from tests.support import assert_agrees, program_named
from tests.targets.c.firmware import Firmware
from tests.targets.c.sanitized import run

MODEL, PLAN = Network(4).dense(5).classify(3), om.TrainPlan.last(0)
GOOD = np.random.default_rng(0).normal(size=(4, 4)).astype("f")
CONFIGS = {
    "adam": {"batch_size": 2},
    "sgd": {"optimizer": "sgd", "batch_size": 2},
    "sgd on the spot": {"optimizer": "sgd", "batch_size": 1},
}


@pytest.fixture(scope="module", params=CONFIGS)
def firmware(request, tmp_path_factory):
    config = om.TrainConfig(loss="sparse_cross_entropy", **CONFIGS[request.param])
    return Firmware(tmp_path_factory.mktemp("firmware"), MODEL, PLAN, config)


def floats_of(saved):
    return np.frombuffer(saved.tobytes(), "<f4", offset=20)


def test_a_bad_sample_returns_nan_and_changes_nothing(firmware):
    expected = firmware.train(GOOD, [0, 1, 2, 0]).save().results()[-1]
    inputs = [np.float32([0, value, 1, 1]) for value in (np.nan, np.inf, -np.inf)]
    labels = [3, -1, 0.5, 1e20, np.nan, np.inf]
    firmware.train(GOOD[:1], [0]).train(inputs, [0] * 3).train([GOOD[0]] * len(labels), labels)
    *losses, saved = firmware.train(GOOD[1:], [1, 2, 0]).save().results()
    assert np.isnan(np.ravel(losses)).tolist() == [False, *[True] * 9, False, False, False]
    assert saved.tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [1e25, 1e30, 3e38])
def test_an_update_that_could_overflow_is_dropped(firmware, size):
    huge = [np.float32([size, -size, size, size])] * 6
    before, *_, after = firmware.save().train(huge, [0, 1, 2] * 2).flush().save().results()
    assert floats_of(after).tobytes() == floats_of(before).tobytes()
    learned = firmware.train(huge, [0, 1, 2] * 2).train(GOOD, [0] * 4).save().results()[-1]
    assert np.isfinite(floats_of(learned)).all() and (floats_of(learned) != floats_of(before)).any()


@pytest.mark.parametrize("settings", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.filterwarnings("ignore:the self-test cannot check training")
def test_no_rate_makes_a_weight_infinite(tmp_path, settings):
    config = om.TrainConfig(loss="mse", learning_rate=1e37, **settings)
    device = Firmware(tmp_path, Network(4).dense(3, "NONE").build(), PLAN, config)
    for _ in range(30):
        device.train(GOOD * 100, np.ones((4, 3)))
    assert np.isfinite(floats_of(device.save().results()[-1])).all()


def resealed(saved, position, value):
    content = bytearray(saved.tobytes())
    struct.pack_into("<f", content, 20 + 4 * position, value)
    struct.pack_into("<I", content, 12, zlib.crc32(content[16:]))
    return bytes(content)


def test_a_saved_state_with_weights_that_are_not_finite_is_refused(firmware):
    (saved,) = firmware.save().results()
    last = len(floats_of(saved)) - 1
    for position, value in ((0, np.nan), (7, np.inf), (42, -np.inf), (last, np.nan)):
        content = resealed(saved, position, value)
        error, after = firmware.load(content).save().results()
        assert error == 3 and after.tobytes() == saved.tobytes()
        with pytest.raises(om.ToolkitError, match="NaN or infinite weights"):
            om.load_state(MODEL, content, *firmware.task[1:])
    assert firmware.load(resealed(saved, 0, 3e38)).results() == [0]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_guards_hold_where_the_compiler_assumes_finite_values(tmp_path, compiler):
    om.export(MODEL, tmp_path, PLAN, om.TrainConfig(batch_size=1), target="c")
    (tmp_path / "probe.c").write_text(
        '#include <math.h>\n#include <string.h>\n#include "net.h"\nstatic net_state a, b;\n'
        "int main(void) { float x[4] = {NAN}, y[3] = {1}, big[4] = {3e38f, 3e38f, 3e38f, 3e38f};\n"
        "net_init(&a); net_init(&b); float loss = net_train(&a, x, y); net_train(&a, big, y);\n"
        "return !isnan(loss) || memcmp(&a.saved, &b.saved, sizeof a.saved); }\n"
    )
    run(program_named(compiler), "-O2", "-ffinite-math-only", "-c", "net.c", cwd=tmp_path)
    run(program_named(compiler), "probe.c", "net.o", "-lm", "-o", "probe", cwd=tmp_path)
    run(tmp_path / "probe")


def confident(ending, logits, *, transposed=False):
    """One input of 1 gives these logits."""
    graph, count = GraphBuilder(), len(logits)
    constants = [np.float32(logits)[:, None], np.zeros(count, np.float32)]
    inputs = [graph.input((1, 1)), *map(graph.constant, constants)]
    tip = graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, count)))
    shape = (1, 2, count // 2) if transposed else (1, count)
    tip = graph.add("RESHAPE", [tip], graph.tensor(shape))
    tip = graph.add(
        ending, [tip], graph.tensor(shape), **{"beta": 2.0} if ending == "SOFTMAX" else {}
    )
    if transposed:
        order = graph.constant(np.int32([0, 2, 1]))
        tip = graph.add("TRANSPOSE", [tip, order], graph.tensor((1, count // 2, 2)))
    return graph.build(tip), inputs[2]


@pytest.mark.parametrize(
    ("model", "loss", "target", "bias_gradient"),
    [
        (confident("LOGISTIC", [17]), "binary_cross_entropy", [0], [1]),
        (confident("LOGISTIC", [200, -200]), "binary_cross_entropy", [0, 1], [0.5, -0.5]),
        (confident("SOFTMAX", [100, 0, -100]), "cross_entropy", [0, 0, 1], [2, 0, -2]),
        (confident("SOFTMAX", [100, 0, -100]), "sparse_cross_entropy", [0, 1, 0], [2, -2, 0]),
        (
            confident("SOFTMAX", [90, 0, 0, 0, 90, 0], transposed=True),
            "cross_entropy",
            [0, 0, 1, 1, 0, 0],
            [2, -2, 0, 0, 0, 0],
        ),
    ],
)
def test_a_confident_mistake_is_unlearned(tmp_path, model, loss, target, bias_gradient):
    """The gradient at the logits is beta * (probability - target), over the count for sigmoids."""
    (model, bias), plan = model, om.TrainPlan({0: "only_bias"})
    config = om.TrainConfig(optimizer="sgd", loss=loss, learning_rate=0.25, batch_size=1, epochs=1)
    data = np.float32([[1]]), np.float32([target])
    on_host = om.train(model, data, plan, config, target="c").model
    for trained in (on_host, Firmware(tmp_path, model, plan, config).trained(data)[0]):
        assert_agrees(trained.tensors[bias].data, -0.25 * np.float32(bias_gradient))
