"""The plain schedule, against lifetimes worked out by hand."""

import pytest

import omtoolkit as om
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.schedule import Batching, scheduler
from omtoolkit.runtime.training.selection import select
from scripts.networks import Network


def plain(model, ranks, batching):
    program = compile_model(model)
    return scheduler(program).training(select(program, om.TrainPlan(ranks)), batching)


def sizes(buffers):
    return [buffer.size_bytes // 4 for buffer in buffers]


def test_each_buffer_is_freed_after_its_last_read():
    """Dense 2-3 with a RELU, and dense 3-5 without one. Only the first layer's bias learns."""
    schedule = plain(
        Network(2).dense(3).dense(5, "NONE").build(), {0: "only_bias"}, Batching(False, 0)
    )
    assert [(sizes(step.allocates), sizes(step.frees)) for step in schedule.steps] == [
        ([3], [2]),  # The input is of no use to a bias's gradient.
        ([5], []),  # The RELU's output says where it was open.
        ([5], [5]),  # The loss is the output's last reader.
        ([3], [5]),
        ([3], [3, 3]),
    ]
    assert schedule.step_bytes == [20, 32, 52, 44, 36, 12]


@pytest.mark.parametrize(
    ("batching", "carried"),
    [(Batching(True, 0), 1), (Batching(False, 2), 2), (Batching(True, 2), 3)],
)
def test_sums_and_moments_are_live_in_every_step(batching, carried):
    model, ranks = Network(2).dense(4).build(), {0: "up_half"}
    bare, full = plain(model, ranks, Batching(False, 0)), plain(model, ranks, batching)
    added = {more - less for less, more in zip(bare.step_bytes, full.step_bytes, strict=True)}
    assert added == {carried * 4 * (2 * 2 + 4)}
    assert full.work[-1].phase == "update"


def test_a_gradient_is_set_by_its_last_reader_and_added_to_by_the_others():
    network = Network(2).dense(3)
    branch = network.tip
    schedule = plain(network.dense(3).add(branch).build(), {0: "all"}, Batching(False, 0))
    uses = [
        (
            "sets" * any(b.owner == branch for b in step.sets),
            "adds" * any(b.owner == branch for b in step.adds),
        )
        for step in schedule.steps
        if step.phase == "backward"
    ]
    assert uses == [("sets", ""), ("", "adds"), ("", "")]
