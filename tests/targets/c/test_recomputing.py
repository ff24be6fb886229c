"""`max_ram_bytes`: less RAM for more time, and the same results to the bit."""

import re
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.host.samples import random_samples
from tests.random_loops import LOOP, STEM, loop_data, loop_model, random_form
from tests.support import RECORDINGS, corpus
from tests.targets.c.firmware import Firmware, build_together
from tests.targets.c.random_graphs import random_task

SGD = om.TrainConfig(optimizer="sgd", loss="mse", learning_rate=0.01, batch_size=1, epochs=1)
ROWS, WIDTH = 256, 4
LAYER_BYTES = 4 * ROWS * WIDTH


def chain(layers):
    """Each layer's output has `LAYER_BYTES`, and its weights next to nothing."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)
    x = graph.input((1, ROWS, WIDTH))
    for _ in range(layers):
        weights = graph.constant((np.eye(WIDTH) + rng.normal(0, 0.1, (WIDTH, WIDTH))).astype("f"))
        y = graph.tensor((1, ROWS, WIDTH))
        x = graph.add("FULLY_CONNECTED", [x, weights, None], y, keep_num_dims=True)
    return graph.build(x)


def everything(model):
    return om.TrainPlan.last(len(model.operators))


def within(model, plan, config, bound_bytes):
    return om.memory(model, plan, replace(config, max_ram_bytes=bound_bytes), target="c")


def least_bytes(measure):
    with pytest.raises(om.ToolkitError, match="cannot be met") as error:
        measure(1)
    return int(re.search(r"is ([\d,]+) bytes", str(error.value))[1].replace(",", ""))


def repeats(report):
    return int((report.timeline["phase"] == "recompute").sum())


def test_a_chain_repeats_one_layer_for_each_that_it_drops_and_ends_at_three_buffers():
    model = chain(9)
    plan = everything(model)
    # Eight inputs wait for the backward pass, beside two gradients.
    beside_bytes = om.memory(model, plan, SGD, target="c").peak_bytes - 10 * LAYER_BYTES
    assert 0 < beside_bytes < LAYER_BYTES
    found = [within(model, plan, SGD, beside_bytes + n * LAYER_BYTES) for n in range(10, 2, -1)]
    assert [*map(repeats, found)][:4] == [0, 1, 2, 3]
    assert [*map(repeats, found)] == sorted(map(repeats, found))
    # Only the last layer's input is left, so the seven before it are each made from the start.
    assert repeats(found[-1]) == sum(range(1, 8))
    assert least_bytes(lambda n: within(model, plan, SGD, n)) == beside_bytes + 3 * LAYER_BYTES


@pytest.mark.parametrize("seed", range(30))
def test_the_least_that_it_names_can_be_met_and_no_less(seed):
    model, _, plan, config = random_task(seed)
    peak_bytes = om.memory(model, plan, config, target="c").peak_bytes
    least = least_bytes(lambda n: within(model, plan, config, n))
    for bound_bytes in (least, (least + peak_bytes) // 2, peak_bytes):
        assert (
            least <= (report := within(model, plan, config, bound_bytes)).peak_bytes <= bound_bytes
        )
    assert repeats(report) == 0
    with pytest.raises(om.ToolkitError, match=f"is {least:,} bytes"):
        within(model, plan, config, least - 1)


def with_noise(model, count=3):
    (x,), (y,) = ([model.tensors[i] for i in ends] for ends in (model.inputs, model.outputs))
    targets = np.random.default_rng(0).uniform(size=(count, y.size)).astype("f")
    return model, (random_samples(x, count), targets), everything(model), SGD


def tasks():
    for seed in range(7):
        model, data, _, config = random_task(seed)
        yield model, data, everything(model), config
    plan = om.TrainPlan({STEM: "all", LOOP: "all"})
    yield loop_model(random_form(0)._replace(steps=5)), loop_data(0), plan, SGD
    yield with_noise(chain(6))
    yield with_noise(om.load(RECORDINGS / "layers" / "two_blocks.tflite"))
    model, data, _, _ = with_noise(om.examples.motion(int8=True)[0])
    yield model, data, om.TrainPlan.last(len(model.operators) - 3), SGD


def test_compiled_c_learns_the_same_to_the_bit(tmp_path):
    pairs = []
    for number, (model, data, plan, config) in enumerate(tasks()):
        least = least_bytes(lambda n, task=(model, plan, config): within(*task, n))
        if repeats(within(model, plan, config, least)):
            configs = (config, replace(config, max_ram_bytes=least))
            both = [
                Firmware(tmp_path / f"{number}_{n}", model, plan, c) for n, c in enumerate(configs)
            ]
            pairs.append((*both, data))
    assert len(pairs) >= 8
    build_together([firmware for *both, _ in pairs for firmware in both])
    for plain, bounded, data in pairs:
        assert bounded.defined("RAM_BYTES") < plain.defined("RAM_BYTES")
        (first, first_loss), (second, second_loss) = plain.trained(data), bounded.trained(data)
        assert first_loss == second_loss
        assert [t.buffer for g in first.graphs for t in g.tensors] == [
            t.buffer for g in second.graphs for t in g.tensors
        ]


def test_all_of_the_keyword_spotter_trains_in_240_000_bytes_at_under_twice_the_instructions():
    model, config = om.load(corpus("models/kws_int8.tflite")), replace(SGD, loss="cross_entropy")
    plain, bounded = (
        om.footprint(model, everything(model), replace(config, max_ram_bytes=n), target="c")
        for n in (None, 240_000)
    )
    assert within(model, everything(model), config, 240_000).peak_bytes <= 240_000
    assert plain.instructions < bounded.instructions < 2 * plain.instructions
    assert bounded.kernels["recompute"].sum() == pytest.approx(bounded.recompute_instructions, 1e-4)
    assert "recompute" in bounded.summary() and "recompute" not in plain.summary()


def test_every_job_refuses_a_bound_that_cannot_be_met(tmp_path, capsys):
    model, data, plan, config = with_noise(chain(3))
    config = replace(config, max_ram_bytes=100)
    calls = [
        lambda: om.check(model, plan, config, target="c"),
        lambda: om.train(model, data, plan, config, target="c"),
        lambda: om.export(model, tmp_path / "out", plan, config, target="c"),
        lambda: om.emulate(model, data, plan, config),
    ]
    for call in calls:
        with pytest.raises(om.ToolkitError, match="max_ram_bytes=100 cannot be met"):
            call()
    assert not (tmp_path / "out").exists()
    om.save(model, tmp_path / "model.tflite")
    arguments = ["--plan", "last:3", "--loss", "mse", "--target", "c", "--max-ram-bytes", "100"]
    assert main(["footprint", str(tmp_path / "model.tflite"), *arguments])
    assert "cannot be met" in capsys.readouterr().err


def test_onert_micro_cannot_recompute_and_says_who_can():
    model, config = om.examples.watch()[0], om.TrainConfig(max_ram_bytes=100)
    with pytest.raises(om.ToolkitError, match="With target='c', activations are recomputed"):
        om.memory(model, om.TrainPlan.last(2), config)


@pytest.mark.parametrize("search", ["guided", "last"])
@pytest.mark.parametrize("by", ["board", "config"])
def test_a_sweep_fits_deeper_plans_and_shows_their_cost(search, by):
    model, data, plan, _ = with_noise(chain(5))
    cost = om.footprint(model, plan, SGD, target="c")
    bound_bytes = om.memory(model, plan, SGD, target="c").peak_bytes - LAYER_BYTES
    terms = {"config": replace(SGD, max_ram_bytes=bound_bytes)}
    if by == "board":
        terms = {"config": SGD, "board": om.Board(ram_bytes=cost.ram_bytes - LAYER_BYTES)}
    result = om.sweep(model, data, data, search=search, target="c", **terms)
    deepest = next(trial for trial in result.trials if trial.last_n == 5)
    assert deepest.state == "trained" and not result.is_tuned
    assert deepest.config == replace(SGD, max_ram_bytes=bound_bytes)
    assert om.memory(model, plan, deepest.config, target="c").peak_bytes == deepest.peak_bytes
    fitted = om.footprint(model, plan, deepest.config, target="c")
    assert deepest.recompute_share == pytest.approx(
        1 - cost.instructions / fitted.instructions, 0.05
    )
    assert result.table["recompute_share"].min() == 0


def test_a_budget_alone_recomputes_nothing():
    model, data, plan, _ = with_noise(chain(5))
    budget = om.memory(model, plan, SGD, target="c").peak_bytes - 1
    result = om.sweep(model, data, data, SGD, search="last", target="c", budget=budget)
    assert next(trial.state for trial in result.trials if trial.last_n == 5) == "over_budget"


def test_a_study_fits_a_learner_by_recomputing_and_its_bound_is_on_all_of_its_state():
    model, train, test, _ = om.examples.wearers(int8=True)
    train, test = ((*(a[np.isin(d[2], ["6L", "7R"])] for a in d),) for d in (train, test))
    method = om.Replay(everything(model), om.TrainConfig(batch_size=16), per_class=3)
    plain = om.Learner(model, method=method)
    board = om.Board(ram_bytes=om.footprint(plain).ram_bytes - 100)
    study = om.personalize(model, train, test, board=board, shots=(1,), methods=[method])
    (row,) = study.table[study.table["method"].notna()].itertuples()
    assert row.ram_bytes <= board.ram_bytes and row.recompute_share > 0
    assert row.method.config.max_ram_bytes == om.memory(plain).peak_bytes - 100
    assert (
        om.memory(om.Learner(model, method=row.method)).peak_bytes
        <= om.memory(plain).peak_bytes - 100
    )
    with pytest.raises(om.ToolkitError, match="cannot be met"):
        om.memory(om.Learner(model, method=replace(method, config=om.TrainConfig(max_ram_bytes=9))))
