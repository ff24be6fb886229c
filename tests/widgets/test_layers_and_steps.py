"""Inspect by layer, the steps of generated C, and models with several ends."""

import html

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.widgets import Inspector, Stepper
from scripts.networks import Network
from tests.support import RECORDINGS, tflite_micro_calls
from tests.targets.c.firmware import Firmware
from tests.widgets.test_shared_state import finish, go_to
from tests.widgets.test_widgets import shown

PLAN = om.TrainPlan({7: "all", 11: "all"})
SGD = om.TrainConfig(optimizer="sgd", batch_size=1, epochs=1, learning_rate=0.01)


@pytest.fixture(scope="module")
def motion():
    return om.examples.motion(int8=True)


def labels(graph):
    return [node["label"] for node in graph.content["nodes"]]


def test_only_the_selected_kernels_layer_is_open():
    inspector = Inspector(om.examples.transformer(), target="c")
    assert inspector.by_layer and labels(inspector.graph)[:6] == [
        *("input", "▾ stem", "0 RESHAPE", "1 CONV_2D", "2 RESHAPE", "▸ layer_normalization")
    ]
    assert inspector.graph.content["bars"]["14"][1] == "24,576"  # 6 x 16 x 16 x 16 in attention.
    inspector.list.selected = 14
    assert inspector.kernel_index == 14 and "▸ stem" in labels(inspector.graph)
    inspector.graph.selected = 26
    assert (inspector.kernel_index, inspector.list.selected) == (26, 14)
    inspector.filter.value = "softmax"
    assert inspector.list.column("#") == ["22", "48"]
    inspector.by_layer = False
    assert len(labels(inspector.graph)) == 1 + 49


def test_a_loop_opens():
    model = om.examples.gru()
    (loop,) = (op.index for op in model.operators if op.opcode == "WHILE")
    inspector, table = Inspector(model, loop, target="c"), om.tables.loop(model, loop)
    assert table["macs"].sum() == 2 * 16 * 48  # Three gates of 16, from the input and the state.
    assert len(inspector.loop.graph.content["bars"]) == len(table)
    assert "(FULLY_CONNECTED)" in shown(
        inspector.loop
    ) and "48x16" in inspector.loop.tensors.column("shape")
    inspector.kernel_index = 0
    assert inspector.loop.layout.display == "none"
    with pytest.raises(om.ToolkitError, match="is no loop"):
        om.tables.loop(model, 0)


def test_the_steps_are_the_functions_of_the_export(motion, tmp_path):
    config = om.TrainConfig(optimizer="sgd", batch_size=1, max_ram_bytes=24_000)
    for model, plan, settings in (
        (motion.model, PLAN, None),
        (om.examples.transformer(), om.TrainPlan.last(0), config),
    ):
        om.export(model, tmp_path, plan, settings, target="c")
        source, table = (tmp_path / "net.c").read_text(), om.tables.c_steps(model, plan, settings)
        functions = [
            code[code.rindex("\nSTEP ") :] for code in "\n" + table["code"][:-1] if code.strip()
        ]
        assert all(code in source for code in functions) and len(functions) == source.count(
            "\nSTEP "
        )
    assert "recompute" in table["phase"].tolist() and table["done_by"].notna().any()


def test_an_int8_models_gradients_are_those_that_its_c_applies(motion, tmp_path):
    model, (x, y) = motion.model, (array[:1] for array in motion.train)
    x = om.quantize_input(model, x)
    run = om.Interpreter(
        model, x, target=y, plan=PLAN, config=SGD, runtime="tflite-micro", device="c"
    )
    run.run()
    firmware = Firmware(tmp_path, model, PLAN, SGD)
    (saved,) = firmware.train(x, np.eye(7)[y]).save().results()[-1:]
    trained, twin = om.load_state(model, saved.tobytes(), PLAN, SGD), om.dequantize(model)
    for kernel in PLAN.ranks:
        index = model.operators[kernel].inputs[1]
        step = twin.tensors[index].data - trained.tensors[index].data
        assert np.abs(step).max() > 1e-4
        np.testing.assert_allclose(0.01 * run.gradient(index).reshape(step.shape), step, atol=1e-6)


def test_the_stepper_walks_them_with_their_code_and_values(motion):
    model, (x, y) = motion.model, motion.test
    stepper = Stepper(model, (x, y), SGD, target="c")
    stepper.workspace.change(plan=PLAN)
    stepper.is_train_mode = True
    table, titles = om.tables.c_steps(model, PLAN, SGD), []
    for position, step in table.iterrows():
        stepper.seek(position)
        titles.append(stepper.heading.value)
        assert not stepper.error and html.escape(step["code"]) in stepper.code.value
        assert (f"{step['total_bytes']:,} bytes live" in titles[-1]) == (step["phase"] != "update")
    assert sum("becomes float32" in title for title in titles) == 1 and "the update" in titles[-1]
    stepper.kernel_index = 1
    (expected,) = tflite_micro_calls(
        model, [om.quantize_input(model, x[:1])[:, None]], keep_tensors=True
    )
    _, tensor, values = stepper._arrays[-1]
    assert values.dtype == np.int8
    np.testing.assert_array_equal(values, expected.GetTensor(tensor.index, 0)["tensor_data"])


def test_a_recurrent_layers_training_can_be_stepped(motion):
    stepper = Stepper(om.examples.gru(), motion.test, target="c")
    stepper.is_train_mode = True
    steps = om.tables.c_steps(stepper.model, om.TrainPlan.last(0))
    stepper.seek(int(steps.query("phase == 'backward' and operator == 'WHILE'").index[0]))
    assert not stepper.error and "weights gradient" in stepper.tensors.column("role")


@pytest.mark.parametrize("form", ["f32", "int8"])
def test_several_inputs_and_outputs_work_in_every_tab(form):
    model, rng = om.load(RECORDINGS / "modern" / f"fusion_{form}.tflite"), np.random.default_rng(0)
    x = tuple(rng.normal(size=(24, *model.tensors[i].shape[1:])).astype("f") for i in model.inputs)
    sizes = [model.tensors[index].size for index in model.outputs]
    y = tuple(np.arange(24) % size if size == 7 else rng.normal(size=(24, size)) for size in sizes)
    users = np.arange(24) // 12
    dashboard = om.explore(
        model, (x, y, users), (x, y, users), om.TrainConfig(epochs=1), target="c"
    )
    stepper, deployer = dashboard.stepper, dashboard.deployer
    stepper.is_train_mode, dashboard.sweeper.search, dashboard.teacher.shots = True, "last", 1
    dashboard.teacher._terms["methods"] = [om.Prototypes()]
    for part in (dashboard.trainer, dashboard.sweeper, dashboard.teacher):
        finish(part)
        assert part.state in ("trained", "done"), part.error
    go_to(dashboard, stepper)
    stepper.seek(
        int(om.tables.c_steps(model, dashboard.setup.plan).query("phase == 'loss'").index[0])
    )
    assert stepper.tensors.column("role").count("output gradient") == 2
    for is_learner in (True, False):
        deployer.learner_box.value = is_learner
        deployer.build()
        assert "net_quantize_1" in deployer.files["net.h"]
    dashboard.comparer.other.value = "litert"
    dashboard.comparer.compare()
    assert dashboard.comparer.comparison
    for part in dashboard.tabs.children:
        go_to(dashboard, part)
        assert not part.error


def test_a_plan_that_recomputes_brings_its_bound_and_leaves_its_sweep_current():
    network = Network(24, 1, 4)
    for _ in range(4):
        network.conv(16, (3, 1))
    model, everything = network.classify(2), om.TrainPlan.last(0)
    data = (np.random.default_rng(0).normal(size=(8, 24, 1, 4)).astype("f"), np.arange(8) % 2)
    board = om.Board(ram_bytes=om.footprint(model, everything, SGD, target="c").ram_bytes - 500)
    dashboard = om.explore(model, data, data, SGD, target="c", board=board)
    sweeper, stepper = dashboard.sweeper, dashboard.stepper
    sweeper.search = "last"
    finish(sweeper)
    sweeper._pick(trial := next(t for t in sweeper.result.trials if t.config.max_ram_bytes))
    assert stepper.form.fields["max_ram_bytes"].value == trial.config.max_ram_bytes
    assert not sweeper.outcome.is_stale
    go_to(dashboard, stepper)
    stepper.is_train_mode = True
    steps = om.tables.c_steps(model, trial.plan, trial.config)
    stepper.seek(int(steps.query("phase == 'recompute'").index[0]))
    assert "computed again" in shown(stepper) and "_again_1(" in stepper.code.value
    finish(sweeper)
    assert sweeper.shelf.selected.setup.config == SGD
    stepper.form.fields["max_ram_bytes"].value = 10**6
    assert "Changed since: max ram bytes." in shown(sweeper)
