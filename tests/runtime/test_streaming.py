"""Streaming models, whose resource variables last from call to call, against TFLite Micro."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, as_saved, quantization
from omtoolkit.validation.compare.peers import peer_tensors
from tests.runtime.ops.cases.variables import delay_line, handle, resource
from tests.support import assert_agrees, needs, random_inputs, tflite_micro_outputs

pytestmark = pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")

MICRO = {"runtime": "tflite-micro"}
FEATURES, CHANNELS, CALLS = 10, 6, 9
STEP, WEIGHT_STEP = 1 / 32, 1 / 400


def wake_word(dtype):
    """A conv and a depthwise conv over time, each on a buffer of past frames, and a dense head.

    The float and the int8 model are twins.
    """
    rng, main, start = np.random.default_rng(0), GraphBuilder(), GraphBuilder()
    is_int8 = dtype == np.int8
    scale = quantization(STEP, -9) if is_int8 else None

    def constant(graph, shape, step, stored_type=np.int8, zero_point=0):
        steps = rng.integers(-100, 100, shape)
        if is_int8:
            stored = (steps + zero_point).astype(stored_type)
            return graph.constant(stored, quantization(step, zero_point))
        return graph.constant((steps * step).astype(np.float32))

    def activation(*shape):
        return main.tensor(shape, dtype, scale)

    def with_past(frame, name, frames):
        depth = main.tensors[frame].shape[-1]
        shape = (1, frames, 1, depth)
        first = constant(start, shape, STEP, zero_point=-9)
        start.add("ASSIGN_VARIABLE", [handle(start, name), first])
        variable = handle(main, name)
        past = main.add("READ_VARIABLE", [variable], activation(*shape))
        joined = activation(1, frames + 1, 1, depth)
        main.add("CONCATENATION", [past, frame], joined, axis=1)
        box = ([0, 1, 0, 0], [1, frames + 1, 1, depth], [1, 1, 1, 1])
        bounds = [main.constant(np.int32(item)) for item in box]
        newest = main.add("STRIDED_SLICE", [joined, *bounds], activation(*shape))
        main.add("ASSIGN_VARIABLE", [variable, newest])
        return joined

    def layer(opcode, x, weights_shape, output, **options):
        weights = constant(main, weights_shape, WEIGHT_STEP)
        bias = constant(main, main.tensors[output].shape[-1:], STEP * WEIGHT_STEP, np.int32)
        return main.add(opcode, [x, weights, bias], output, **options)

    window = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    main.add("CALL_ONCE", [], init_subgraph_index=1)
    x = with_past(main.input((1, 1, 1, FEATURES), dtype, scale), "stream/states", 2)
    x = layer("CONV_2D", x, (CHANNELS, 3, 1, FEATURES), activation(1, 1, 1, CHANNELS), **window)
    x, y = with_past(x, "stream_1/states", 4), activation(1, 1, 1, CHANNELS)
    layer("DEPTHWISE_CONV_2D", x, (1, 5, 1, CHANNELS), y, depth_multiplier=1, **window)
    y = layer("FULLY_CONNECTED", y, (2, CHANNELS), activation(1, 2))
    return main.build(y, subgraphs=[start.graph()])


def index_of(model, opcode, position=0):
    return [op.index for op in model.operators if op.opcode == opcode][position]


@pytest.fixture(params=[np.float32, np.int8], ids=["float32", "int8"])
def stream(request):
    """The model, frames for it, and what TFLite Micro makes of them as consecutive calls."""
    model = wake_word(request.param)
    (x,) = random_inputs(np.random.default_rng(1), model, CALLS)
    return model, x, tflite_micro_outputs(model, [x])[0]


def test_predict_takes_the_samples_as_calls_from_a_reset(stream):
    model, x, expected = stream
    for _ in range(2):
        assert_agrees(om.predict(model, x, **MICRO), expected)
    assert not np.allclose(om.predict(model, x[-1], **MICRO), expected[-1])


def test_feed_keeps_the_variables_and_reset_clears_them(stream):
    model, x, expected = stream
    interpreter = om.Interpreter(model, x[0], **MICRO)
    assert_agrees(interpreter.run(), expected[0])
    for calls in (slice(1, 2), slice(2, 6), slice(6, CALLS)):
        interpreter.feed(x[calls])
        assert_agrees(interpreter.run(), expected[calls])
    interpreter.reset()
    assert_agrees(interpreter.run(), tflite_micro_outputs(model, [x[6:]])[0])


def test_seeking_back_assigns_nothing_twice_and_feed_goes_on_from_the_position(stream):
    model, x, expected = stream
    interpreter = om.Interpreter(model, x[:3], **MICRO)
    interpreter.run()
    interpreter.seek(0)
    assert_agrees(interpreter.run(), expected[:3])
    interpreter.feed(x[-1])
    interpreter.run()
    interpreter.seek(index_of(model, "ASSIGN_VARIABLE"))  # As if that call had never been made.
    interpreter.feed(x[3])
    assert_agrees(interpreter.run(), expected[3])


@pytest.mark.parametrize(
    ("peer", "module"), [("tflite-micro", "tflite_micro"), ("litert", "ai_edge_litert")]
)
def test_it_agrees_with_a_peer_in_every_kernel(stream, peer, module):
    needs(module)
    model, x, _ = stream
    result = om.compare(model, x, peer, **MICRO)
    assert result.first_divergence is None and not result.skipped
    assert not result.table["mismatches"].any()
    assert result.table["operator"].tolist().count("READ_VARIABLE") == 2


def test_a_fault_that_flows_into_a_variable_is_blamed_on_its_source(stream):
    model, x, _ = stream
    conv = model.operators[index_of(model, "CONV_2D")]
    faulty = model.with_constants({conv.inputs[1]: model.tensors[conv.inputs[1]].data[::-1]})
    dump = {f"tensor_{i}": array for i, array in peer_tensors("tflite-micro", faulty, [x]).items()}
    result = om.compare(model, x, dump, **MICRO)
    assert result.table.query("own_mismatches > 0")["kernel_index"].tolist() == [conv.index]
    assert index_of(model, "READ_VARIABLE", 1) in set(
        result.table.query("mismatches > 0").kernel_index
    )


def test_a_dump_of_the_output_alone(stream):
    model, x, expected = stream
    name = f"tensor_{model.outputs[0]}"
    assert om.compare(model, x, {name: expected}, **MICRO).first_divergence is None
    result = om.compare(model, x, {name: expected[::-1]}, **MICRO)
    assert index_of(model, "READ_VARIABLE") in result.suspects and not result.causes


def test_nothing_is_read_from_a_variable_whose_value_an_unknown_operator_makes(stream):
    model, x, _ = stream
    graph, unknown = model.graphs[0], index_of(model, "STRIDED_SLICE", 1)
    operators = [
        replace(op, opcode="CUSTOM") if op.index == unknown else op for op in graph.operators
    ]
    broken = replace(model, graphs=(replace(graph, operators=tuple(operators)), model.graphs[1]))
    theirs = peer_tensors("tflite-micro", model, [x])
    del theirs[graph.operators[unknown].outputs[0]]
    result = om.compare(broken, x, {f"tensor_{i}": array for i, array in theirs.items()}, **MICRO)
    assert result.first_divergence is None
    assert index_of(model, "READ_VARIABLE", 1) in result.skipped


def test_twins_differ_by_their_rounding_alone():
    x = np.random.default_rng(2).normal(size=(CALLS, 1, 1, FEATURES)).astype(np.float32) / 2
    result = om.compare(wake_word(np.int8), x, wake_word(np.float32))
    assert result.first_divergence is None
    assert result.table.query("operator == 'CONCATENATION'")["own_max_error"].tolist() == [0, 0]


@pytest.mark.parametrize("suffix", [".circle", ".tflite"])
def test_it_survives_saving(stream, suffix, tmp_path):
    model, x, expected = stream
    om.save(model, tmp_path / f"again{suffix}")
    again = om.load(tmp_path / f"again{suffix}")
    assert_agrees(om.predict(again, x, **MICRO), expected)
    assert om.params(again, index_of(model, "VAR_HANDLE", 1)).shared_name == "stream_1/states"


def test_the_reports(stream):
    model, x, _ = stream
    table = om.tables.kernels(model).set_index("operator")
    stateful = ["CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"]
    assert set(table.loc[stateful, "device"]) == {"unsupported"}
    assert om.check(model).reasons[0] == (
        "kernel 0 (CALL_ONCE): onert-micro lacks this operator; target='c' runs it as it is"
    )
    assert om.check(model, target="any").verdict == "ok"
    memory = om.memory(model)
    for step in range(len(model.operators)):
        live = memory.live_buffers(step).query("holds == 'the variables'")
        assert live["size_bytes"].tolist() == [(2 * FEATURES + 4 * CHANNELS) * x.itemsize]


def test_training_is_refused_with_the_reason(stream):
    model, x, _ = stream
    plan, config = om.TrainPlan.last(1), om.TrainConfig(loss="mse")
    with pytest.raises(om.ToolkitError, match="streaming model cannot be trained"):
        om.train(model, (x, np.zeros((CALLS, 2), np.float32)), plan, config)
    assert "streaming model" in om.check(model, plan, config, target="any").reasons[0]
    assert om.check(model, plan, config).verdict == "unsupported"


def test_the_widgets_show_every_kernel(stream):
    model, x, _ = stream
    inspector, stepper = om.widgets.Inspector(model), om.widgets.Stepper(model, x)
    for op in model.operators:
        inspector.kernel_index = stepper.kernel_index = op.index
        assert str(op) in stepper.heading.value
        assert not inspector.error and not stepper.error


def test_a_model_without_an_initializer_can_be_dequantized():
    model = om.dequantize(delay_line(np.random.default_rng(0), np.int8, is_initialized=False))
    (x,) = random_inputs(np.random.default_rng(0), model)
    assert_agrees(om.predict(model, x)[0].reshape(x.shape)[1:], x[:-1])


def test_containers_keep_variables_of_one_name_apart():
    graph = GraphBuilder()
    first, second = handle(graph, "state", "a"), handle(graph, "state", "b")
    graph.add("ASSIGN_VARIABLE", [first, graph.input((1,))])
    graph.add("ASSIGN_VARIABLE", [second, graph.constant(np.float32([7]))])
    handles = (first, second, handle(graph, "state", None))
    model = graph.build(*(graph.add("READ_VARIABLE", [h], graph.tensor((1,))) for h in handles))
    assert [y.item() for y in om.predict(model, np.float32([3]))] == [3, 7, 3]


@pytest.mark.parametrize("is_passed_in", [False, True])
def test_a_loop_shares_the_variables(is_passed_in):
    """Each round adds the counter to a total, which the main graph reads."""
    main, condition, body = graphs = GraphBuilder(), GraphBuilder(), GraphBuilder()
    x, tested, counter = (graph.input((1,)) for graph in graphs)
    total = handle(main, "total")
    for graph in (condition, body):
        passed = graph.input((), np.int32)
        graph.tensors[passed] = replace(graph.tensors[passed], type_name="resource")
    limit = condition.constant(np.float32([4]))
    goes_on = condition.add("LESS", [tested, limit], condition.tensor((1,), bool))
    inner = passed if is_passed_in else handle(body, "total")
    before = body.add("READ_VARIABLE", [inner], body.tensor((1,)))
    body.add("ASSIGN_VARIABLE", [inner, body.add("ADD", [before, counter], body.tensor((1,)))])
    raised = body.add("ADD", [counter, body.constant(np.float32([1]))], body.tensor((1,)))
    indexes = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.add("WHILE", [x, total], main.tensor((1,)), resource(main), **indexes)
    y = main.add("READ_VARIABLE", [total], main.tensor((1,)))
    main.add("ASSIGN_VARIABLE", [total, y])
    model = main.build(y, subgraphs=[condition.graph(goes_on), body.graph(raised, passed)])
    starts, totals = np.float32([[1], [9], [3]]), [1 + 2 + 3, 6, 6 + 3]
    assert om.predict(model, starts).ravel().tolist() == totals
    assert om.Interpreter(model, starts).run().ravel().tolist() == totals


@pytest.mark.parametrize(("assigned", "reason"), [(0, "no ASSIGN_VARIABLE"), (3, "holds 12")])
def test_a_read_that_does_not_fit_its_variable_opens_but_does_not_run(assigned, reason):
    graph = GraphBuilder()
    variable, x = handle(graph, "state"), graph.input((3,))
    if assigned:
        graph.add("ASSIGN_VARIABLE", [variable, x])
    model = graph.build(graph.add("READ_VARIABLE", [variable], graph.tensor((2,))))
    assert reason in om.check(model, target="any").reasons[0]
    with pytest.raises(om.ToolkitError, match=reason):
        om.predict(model, np.zeros(3, np.float32))


def test_the_main_graph_still_needs_an_output():
    model = wake_word(np.float32)
    with pytest.raises(om.ToolkitError, match="no outputs"):
        as_saved(replace(model, graphs=model.graphs[::-1]))
