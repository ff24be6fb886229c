"""Several inputs and outputs, and those of other types than float32 and int8."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from tests.support import assert_agrees, program_named
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit
from tests.targets.c.operator_tasks import passing_through
from tests.targets.c.sanitized import STRICT, run
from tests.targets.c.test_rate_and_quantize import address, loaded

RNG = np.random.default_rng(0)
X = tuple(RNG.normal(size=(4, 1, size)).astype("f") for size in (3, 5, 2))
LABELS = np.array([0, 3, 1, 2])


def tangle(*names):
    """A model with the outputs of these names. It never reads its second input."""
    graph, rng = GraphBuilder(), np.random.default_rng(1)

    def dense(x, units):
        weights = rng.normal(0, 0.5, (units, graph.tensors[x].size)).astype("f")
        inputs = [x, graph.constant(weights), graph.constant(np.full(units, 0.1, "f"))]
        return graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, units)))

    a, _, b = (graph.input(x.shape[1:]) for x in X)
    made = {
        "input": a,
        "hidden": dense(a, 2),
        "frozen": graph.add("TANH", [b], graph.tensor((1, 2))),
    }
    total = graph.add("ADD", [made["hidden"], made["frozen"]], graph.tensor((1, 2)))
    made["classes"] = graph.add("SOFTMAX", [dense(total, 4)], graph.tensor((1, 4)), beta=1.0)
    made["after"] = dense(made["classes"], 1)
    made["value"] = dense(total, 1)
    made["column"] = graph.add("RESHAPE", [made["hidden"]], graph.tensor((1, 2, 1)))
    return graph.build(*(made[name] for name in names))


TANGLES = {
    "value classes": "cross_entropy",
    "classes value frozen": "sparse_cross_entropy",
    "classes classes": "cross_entropy",
    "after classes": "sparse_cross_entropy",
    "input hidden value hidden": "mse",
    "column hidden classes input input": "mae",
}
PLAN = om.TrainPlan({0: "all"})


def task(names, loss=None):
    model, rng = tangle(*names.split()), np.random.default_rng(2)
    targets = tuple(
        LABELS if name == "classes" else rng.normal(size=(4, model.tensors[index].size))
        for name, index in zip(names.split(), model.outputs, strict=True)
    )
    config = om.TrainConfig(
        optimizer="sgd", loss=loss or TANGLES[names], learning_rate=0.1, batch_size=4, epochs=1
    )
    return model, (X, targets), config


def inferring(folder, names):
    return (Firmware(folder, tangle(*names.split())),)


@pytest.mark.parametrize("names", TANGLES)
def test_every_output_is_written_whatever_else_it_is(built_together, names):
    (firmware,) = built_together(inferring)
    expected = om.predict(firmware.task[0], *X, runtime="tflite-micro")
    for ours, theirs in zip(firmware.outputs(X), expected, strict=True):
        assert_agrees(ours, theirs)


def training(folder, names):
    model, data, config = task(names)
    return Firmware(folder, model, PLAN, config), data


@pytest.mark.parametrize("names", TANGLES)
def test_c_trains_on_all_outputs_as_the_toolkit_does(built_together, names):
    firmware, data = built_together(training)
    assert_trains_as_the_toolkit(firmware, data)
    saved = firmware.save().results()[0]
    for position in range(len(X)):
        spoiled = tuple(x[:1] + (np.nan if n == position else 0) for n, x in enumerate(X))
        targets = tuple(np.zeros((1, size)) for size in firmware.job.training.target_sizes)
        loss, after = firmware.train(spoiled, targets).flush().save().results()
        assert np.isnan(loss) and after.tobytes() == saved.tobytes()


@pytest.mark.parametrize("names", TANGLES)
def test_a_step_follows_the_slope_of_the_summed_losses(names):
    model, (_, targets), config = task(names)

    def loss(bias):
        total, outputs = (
            0,
            om.predict(model.with_constants({index: bias}), *X, runtime="tflite-micro"),
        )
        for y, t in zip(outputs, targets, strict=True):
            if t is LABELS and "entropy" in config.loss:
                total -= np.log(y[range(4), t]).mean()
            else:
                errors = y.reshape(4, -1) - (np.eye(4)[t] if t is LABELS else t)
                total += np.mean(np.abs(errors) if config.loss == "mae" else errors**2)
        return total

    index = model.operators[0].inputs[2]
    bias, run_ = model.tensors[index].data, om.train(model, (X, targets), PLAN, config, target="c")
    slopes = [(loss(bias + step) - loss(bias - step)) / 2e-3 for step in np.eye(2, dtype="f") / 1e3]
    assert run_.history["loss"].iloc[0] == pytest.approx(loss(bias), rel=1e-5)
    np.testing.assert_allclose((bias - run_.model.tensors[index].data) / 0.1, slopes, atol=2e-3)


def test_scores_of_classes_leave_out_the_regression():
    model, data, config = task("value classes")
    trained = om.train(model, data, PLAN, config, test=data, target="c")
    scores = om.predict(trained.model, *X, runtime="tflite-micro")[1]
    last = trained.scores
    assert last["accuracy"] == np.mean(scores.argmax(axis=1) == LABELS)
    assert last["cross_entropy"] == pytest.approx(-np.log(scores[range(4), LABELS]).mean())


KINDS = [
    (np.float32, None),
    (np.uint8, quantization(0.5, 128)),
    (np.int16, quantization(0.25)),
    (np.uint8, None),
    (np.int32, None),
    (np.int64, None),
    (np.bool_, None),
]


@pytest.mark.parametrize("case", ["types", "training"])
def test_the_example_builds_and_its_selftest_sees_every_output(tmp_path, case):
    model, _, config = task("classes value frozen")
    job = (passing_through(*KINDS),) if case == "types" else (model, PLAN, config)
    om.export(job[0], tmp_path, *job[1:], target="c")
    build = (program_named("cc"), *STRICT, "net.c", "net_selftest.c", "net_main.c", "-lm")
    run(*build, cwd=tmp_path)
    assert b"the self-test passed" in run(tmp_path / "a.out")
    source = (tmp_path / "net.c").read_text()
    (tmp_path / "net.c").write_text(
        source.replace("copy_bytes(output_2, ", "copy_bytes(output_2, 1 + ")
    )
    run(*build, "-w", cwd=tmp_path)
    with pytest.raises(AssertionError, match="check 1 of"):
        run(tmp_path / "a.out")


def test_each_input_has_its_own_quantize(tmp_path):
    library, _ = loaded(tmp_path, passing_through(*KINDS))
    real = np.float32([0.25, -0.75, 2.5, 300, -1e5, 3e9, -np.inf, np.nan])
    lowest = -(2**31)
    expected = [
        real,
        [129, 126, 133, 255, 0, 255, 0, 0],
        [1, -3, 10, 1200, -32768, 32767, -32768, -32768],
        [0, 0, 3, 255, 0, 255, 0, 0],
        *[[0, -1, 3, 300, -100_000, 2**31 - 1, lowest, lowest]] * 2,
        [0, 0, 1, 1, 0, 1, 0, 0],
    ]
    for position, (dtype, _) in enumerate(KINDS):
        library[f"net_quantize_{position}"](address(real), address(stored := np.zeros(8, dtype)))
        np.testing.assert_array_equal(stored, expected[position])
    header = (tmp_path / "net.h").read_text()
    assert "#define NET_INPUT_1_ZERO_POINT (128)" in header and "NET_INPUT_3_SCALE" not in header
    assert "typedef int16_t net_output_2_t;" in header


def test_the_emulator_passes_more_arguments_than_there_are_registers():
    program_named("arm-none-eabi-gcc")
    model, data, config = task("classes value frozen")
    assert om.emulate(model, data, PLAN, config).equals_toolkit
    inference = om.emulate(model, data)
    assert inference.equals_toolkit and [y.shape for y in inference.outputs] == [
        (4, 4),
        (4, 1),
        (4, 2),
    ]
