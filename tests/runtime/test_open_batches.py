"""An open batch size is fixed at 1 as a model is opened."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.formats.circle_reader import parse_model
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.open_sizes import at_batch_of_one
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.training.stacking import most_runs
from tests.open_batches import FOLDER, LABELS, NAMES, ONE_STEP, all_weights, recorded
from tests.runtime.test_placeholder_shapes import KERAS_FILE, as_converted, declared, reloaded
from tests.support import RECORDINGS, assert_agrees, litert_reference, tflite_micro_outputs

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")


def unfixed(name):
    return parse_model((FOLDER / f"{name}.tflite").read_bytes(), name, om.Limits())


@pytest.mark.parametrize("name", NAMES)
def test_it_runs_and_takes_the_step_that_keras_takes(name):
    model, x, y, y_after_step = recorded(name)
    assert_agrees(om.predict(model, x), y)
    trained = om.train(model, (x, LABELS), all_weights(model), ONE_STEP, target="c").model
    assert_agrees(om.predict(trained, x), y_after_step)
    assert np.abs(y_after_step - y).max() > 0.01


@pytest.mark.parametrize("name", NAMES)
def test_the_saved_file_runs_in_litert_and_needs_no_more_fixing(name, tmp_path):
    model, x, y, _ = recorded(name)
    om.save(om.prepare(model).model, tmp_path / "ready.tflite")
    ready = om.load(tmp_path / "ready.tflite")
    assert model.fixed_on_load and not ready.fixed_on_load
    assert_agrees(litert_reference(ready)(x[:1])[0], y[:1])


def test_tflite_micro_is_judged_on_the_file_and_the_remedy_works():
    model, x, y, _ = recorded("stacked_lstm")
    cause = r"TFLite Micro cannot run the file.*FlexTensorListReserve.*om.prepare\(model\) mends"
    with pytest.warns(om.DeviceWarning, match=cause):
        om.predict(model, x, runtime="tflite-micro")
    assert_agrees(tflite_micro_outputs(om.prepare(model).model, [x[:, None]])[0], y)


def test_onert_micro_is_judged_on_the_file_and_the_remedy_works():
    model = om.load(KERAS_FILE)
    report, ready = om.check(model), om.prepare(model)
    assert report.verdict == "unsupported"
    assert "computes 10x4, where the file has the placeholder 1x1" in report.reasons[0]
    assert "om.prepare(model, target='onert-micro') mends this" in report.reasons[0]
    assert ready.verdict == "ok" and "fixed at a batch of 1" in ready.changes.change.tolist()
    x = np.random.default_rng(0).normal(size=(1, 10, 4)).astype("f")
    assert_agrees(om.predict(ready.model, x), litert_reference(as_converted())(x)[0])


def test_kernels_keep_the_indexes_that_they_have_in_the_file():
    pairs = zip(
        unfixed("stacked_lstm").operators, recorded("stacked_lstm").model.operators, strict=True
    )
    assert all(old.outputs == new.outputs for old, new in pairs)


def test_a_file_whose_placeholders_are_all_right_stays_as_it_is():
    model = parse_model(
        (RECORDINGS / "converted" / "har_f16.tflite").read_bytes(), "m", om.Limits()
    )
    entry = replace(model.tensors[model.inputs[0]], open_axes=(0,))
    model = model.with_tensors({entry.index: entry})
    assert at_batch_of_one(model) is model


@pytest.mark.parametrize(
    ("name", "layers"),
    [("gru", ["gru", "dense"]), ("two_way_gru", ["bidirectional", "dense"])],
)
def test_a_plan_names_loops_whose_own_names_the_converter_dropped(name, layers):
    model, x, _, y_after_step = recorded(name)
    plan = om.TrainPlan(dict.fromkeys(layers, "all"))
    trained = om.train(model, (x, LABELS), plan, ONE_STEP, target="c").model
    assert_agrees(om.predict(trained, x), y_after_step)


def test_a_masked_layer_has_its_weights_once():
    model = recorded("masked_gru").model
    assert [op.opcode for op in unfixed("masked_gru").operators].count("FULLY_CONNECTED") == 3
    assert [op.opcode for op in model.operators].count("FULLY_CONNECTED") == 1


@pytest.mark.parametrize("is_fixed", [False, True])
def test_weight_files_from_before_and_after_the_fixing_both_open(is_fixed, tmp_path):
    model, x = om.load(KERAS_FILE), np.ones((1, 10, 4), "f")
    source = model if is_fixed else as_converted()
    bias = source.tensors[source.operators[27].inputs[2]]
    changed = {bias.index: bias.data + np.arange(bias.size, dtype="f")}
    om.save(source.with_constants(changed), tmp_path / "m.circle", tmp_path / "m.wof")
    loaded = om.load(KERAS_FILE, tmp_path / "m.wof")
    assert_agrees(om.predict(loaded, x), om.predict(model.with_constants(changed), x))
    assert np.abs(om.predict(loaded, x) - om.predict(model, x)).max() > 0.01


def running_sum(reserved=None, last_operation="Stack"):
    """The sums over time of a 5x2 input, with all the lists that older converters leave."""
    carried = [{"shape": (), "dtype": np.int32}] * 2 + [declared(-1, 2)]
    carried += [{"shape": ()}] * 2  # The lists of the input and of the output.

    def start():
        graph = GraphBuilder()
        return graph, [graph.input(**fields) for fields in carried]

    condition, (step, steps, *_) = start()
    goes_on = condition.add("LESS", [step, steps], condition.tensor((), bool))

    body, (step, steps, total, rows, sums) = start()
    row = body.add("GetItem", [rows, step], body.tensor(**declared(-1, 2)))
    total = body.add("ADD", [total, row], body.tensor(**declared(-1, 2)))
    sums = body.add("SetItem", [sums, step, total], body.tensor(()))
    step = body.add("ADD", [step, body.constant(np.int32(1))], body.tensor((), np.int32))
    subgraphs = [condition.graph(goes_on), body.graph(step, steps, total, rows, sums)]

    main = GraphBuilder()
    order, item_shape = main.constant(np.int32([1, 0, 2])), main.constant(np.int32([-1, 2]))
    x = main.input(**declared(-1, 5, 2))
    by_time = main.add("TRANSPOSE", [x, order], main.tensor(**declared(5, -1, 2)))
    rows = main.add("FromTensor", [by_time, item_shape], main.tensor(()))
    steps = main.add("Length", [rows], main.tensor((), np.int32))
    length = steps if reserved is None else main.constant(np.int32(reserved))
    sums = main.add("Reserve", [item_shape, length], main.tensor(()))
    first = [main.constant(np.int32(0)), steps, main.constant(np.zeros((1, 2), "f")), rows, sums]
    ends = [main.tensor(**fields) for fields in carried]
    main.add("WHILE", first, *ends, cond_subgraph_index=1, body_subgraph_index=2)
    y = main.add(last_operation, [ends[4], item_shape], main.tensor(**declared(-1, -1, 2)))
    return Model(tuple(map(with_flex_operators, (main.graph(y), *subgraphs))))


def with_flex_operators(graph):
    operators = (
        op
        if op.opcode.isupper()
        else replace(op, opcode="CUSTOM", custom_code=f"FlexTensorList{op.opcode}")
        for op in graph.operators
    )
    return replace(graph, operators=tuple(operators))


def test_every_operation_on_lists_and_a_computed_number_of_steps(tmp_path):
    model = reloaded(running_sum(), tmp_path)
    x = np.random.default_rng(0).normal(size=(3, 5, 2)).astype("f")
    assert_agrees(om.predict(model, x), x.cumsum(axis=1))
    assert_agrees(litert_reference(model)(x[:1])[0], x[0].cumsum(axis=0))
    assert compile_model(model).kernels[4].recurrence.rounds == 5


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reserved": -1}, r"kernel 3 .* cannot have a length of \[-1\]"),
        ({"reserved": 2**31 - 1}, "past the limit"),
        ({"last_operation": "PopBack"}, "FlexTensorListPopBack.*does not have this operation"),
    ],
)
def test_lists_that_cannot_be_fixed_open_and_say_why(changes, cause, tmp_path):
    model = reloaded(running_sum(**changes), tmp_path)
    with pytest.raises(om.ToolkitError, match=cause):
        om.predict(model, np.zeros((1, 5, 2), "f"))


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_a_layer_learns_from_a_first_state_that_all_samples_share(activation):
    """As in an unrolled recurrent layer. The same model with the state as an input is the truth."""

    def trained_weights(is_input):
        rng, graph = np.random.default_rng(0), GraphBuilder()
        x, y, w, u = (rng.normal(size=shape).astype("f") for shape in [(4, 3)] * 2 + [(3, 3)] * 2)
        driven = graph.add(
            "FULLY_CONNECTED", [graph.input((1, 3)), graph.constant(w), None], graph.tensor((1, 3))
        )
        ones = [graph.constant(np.int32([1, 3])), graph.constant(np.float32(1))]
        state = graph.input((1, 3)) if is_input else graph.add("FILL", ones, graph.tensor((1, 3)))
        weights, recalled = graph.constant(u), graph.tensor((1, 3))
        inputs = [state, weights, None]
        graph.add("FULLY_CONNECTED", inputs, recalled, fused_activation_function=activation)
        model = graph.build(graph.add("ADD", [driven, recalled], graph.tensor((1, 3))))
        assert (most_runs(compile_model(model), 0, 4) > 1) == is_input
        data = ((x, np.ones_like(x)) if is_input else x, y)
        run = om.train(model, data, all_weights(model), replace(ONE_STEP, loss="mse"), target="any")
        return run.model.tensors[weights].data - u

    expected = trained_weights(is_input=True)
    assert expected.any()
    assert_agrees(trained_weights(is_input=False), expected)
