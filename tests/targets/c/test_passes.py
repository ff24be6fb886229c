"""Each pass alone, on the first steps of a small model."""

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.schedule import Buffer, Schedule
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c.passes import noting, pruning, sharing, widening
from omtoolkit.targets.c.passes.starting import Subject, first_steps
from omtoolkit.targets.c.steps import MASK, Argument, buffers, scheduled


def small_model():
    """0 dense with RELU, 1 an unused TANH, 2 RESHAPE, 3 LEAKY_RELU, 4 LOGISTIC."""
    graph = GraphBuilder()
    inputs = [graph.input((1, 3)), graph.constant(np.ones((40, 3), np.float32)), None]
    tip = graph.add(
        "FULLY_CONNECTED", inputs, graph.tensor((1, 40)), fused_activation_function="RELU"
    )
    graph.add("TANH", [tip], graph.tensor((1, 40)))
    tip = graph.add("RESHAPE", [tip], graph.tensor((1, 5, 8)))
    tip = graph.add("LEAKY_RELU", [tip], graph.tensor((1, 5, 8)), alpha=0.1)
    return graph.build(graph.add("LOGISTIC", [tip], graph.tensor((1, 5, 8))))


def started(model, ranks=None):
    job = GENERATED_C.job(model, om.TrainPlan(ranks) if ranks else None)
    subject = Subject(job.source, job.training)
    return subject, first_steps(subject)


def by_key(steps):
    return {(step.phase, step.kernel_index): step for step in steps}


def test_the_first_steps_are_the_runtimes_own():
    _, steps = started(small_model(), {0: "all"})
    phases = [step.phase for step in steps]
    assert phases == [*["forward"] * 5, "loss", *["backward"] * 5]
    assert [set(step.wanted) for step in steps[6:]] == [{0}, {0}, {0}, set(), {1}]


def test_what_no_output_needs_is_dropped():
    _, steps = started(small_model())
    kept = [step.kernel_index for step in pruning.drop_unused(steps) if step.emitter]
    assert kept == [0, 2, 3, 4]


def test_a_reshape_shares_its_inputs_buffer_and_gradient():
    steps = by_key(sharing.share_reshapes(started(small_model(), {0: "all"})[1]))
    assert steps["forward", 3].inputs[0] == steps["forward", 0].outputs[0]
    assert steps["backward", 3].dx[0] == steps["backward", 0].dy[0]
    assert not steps["backward", 2].emitter


def test_the_callers_memory_is_not_copied():
    subject, steps = started(small_model())
    steps = sharing.leave_to_caller(steps, [subject.buffer(0)], writes_outputs=True)
    assert (steps[0].inputs[0], steps[4].outputs[0]) == (Argument(0), Argument(1))


def test_a_gradient_keeps_a_bit_where_that_is_all_it_reads():
    steps = by_key(noting.keep_what_gradients_read(started(small_model(), {0: "all"})[1]))
    for index, part in ((0, MASK), (3, "signs")):
        assert steps["forward", index].notes == {part: Buffer("scratch", index, 8, part)}
        assert steps["backward", index].notes == steps["forward", index].notes
    assert not buffers(*steps["backward", 3].inputs.values(), *steps["backward", 3].outputs)
    assert steps["backward", 4].outputs == steps["forward", 4].outputs


def test_only_the_last_reader_overwrites():
    _, steps = started(small_model())
    steps = sharing.overwrite_in_place(sharing.share_reshapes(steps))
    assert [bool(step.overwrites) for step in steps[:5]] == [False, False, False, True, True]
    assert Schedule((), tuple(scheduled(steps))).step_bytes[3:5] == [12 + 160] * 2


def test_an_int8_result_is_widened_once_before_its_first_float_reader(int8_model):
    subject, steps = started(int8_model, {3: "all"})
    before = {b for step in steps if step.kernel_index < 3 for b in buffers(*step.outputs)}
    steps = widening.widen(steps, subject)
    readers = [s for s in steps if s.kernel_index >= 3 and before & {*buffers(*s.inputs.values())}]
    assert readers and all(step.widens for step in readers)
    assert len({step.widens.index for step in readers}) == len(readers)
    assert all(step.outputs[0].size_bytes == 4 * step.widens.size for step in readers)


def test_a_padded_int8_window_gets_scratch(int8_model):
    steps = noting.add_scratch(started(int8_model)[1])
    weights = int8_model.tensors[int8_model.operators[0].inputs[1]]
    # Two windows in whole words, since another step needs more RAM anyway.
    assert steps[0].scratch.size_bytes == 2 * -(-weights.size // weights.shape[0] // 4) * 4


def test_a_peak_where_the_output_is_widened_can_be_described():
    graph = GraphBuilder()
    scale = om.examples.watch_int8().tensors[0].quantization
    model = graph.build(
        graph.add(
            "RELU", [graph.input((1, 8), np.int8, scale)], graph.tensor((1, 8), np.int8, scale)
        )
    )
    assert "the loss" in repr(om.memory(model, om.TrainPlan.last(0), target="c"))
