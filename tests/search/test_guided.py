"""The guided search against the exhaustive one, by each metric and for each number of layers."""

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.plots.style import new_axes
from scripts.networks import Network
from tests.search.test_sweep import REFERENCE


@pytest.mark.parametrize(
    ("metric", "budget"), [("accuracy", 11_800), ("accuracy", 14_000), ("cross_entropy", 14_000)]
)
def test_every_count_gets_its_best(watch, metric, budget):
    result = om.sweep(*watch, budget=budget, metric=metric, acceptable_diff=0)
    fitting = pd.DataFrame([row for row in REFERENCE.values() if row["peak_bytes"] <= budget])
    by_count = fitting.groupby(fitting["ranks"].map(len))
    wanted = by_count.agg({"accuracy": "max", "cross_entropy": "min"})
    for name in {metric, "accuracy"}:
        found = om.tables.by_layers(result, name)
        assert found["trained_layers"].tolist() == wanted.index.tolist()
        np.testing.assert_allclose(found[name], wanted[name], atol=0.02)
    leader = wanted[metric].max() if metric == "accuracy" else wanted[metric].min()
    assert result.best.score == pytest.approx(leader, abs=0.02)
    assert result.table["epochs"].sum() < len(fitting) * result.best.epochs / 2


def test_the_plot_picks_by_the_metric_that_it_shows(mlp, mlp_data):
    config = om.TrainConfig(epochs=2, batch_size=4, learning_rate=0.01)
    result = om.sweep(mlp, mlp_data, mlp_data, config, search="exhaustive")
    by_count = result.table.query("state == 'trained'").groupby("trained_layers")
    wanted = {None: 100 * by_count["accuracy"].max(), "mae": by_count["mae"].min()}
    assert (100 * om.tables.by_layers(result)["accuracy"].to_numpy() < wanted[None]).any()
    for metric, scores in wanted.items():
        line = om.plots.by_layers(result, metric, ax=new_axes()).lines[0]
        np.testing.assert_allclose(line.get_ydata(), scores)
    table = om.tables.by_layers(result, "accuracy")
    assert table["plan"].equals(result.table["plan"][table.index])
    labels = om.plots.sweep(result, ax=new_axes()).get_legend_handles_labels()[1]
    assert "best by cross_entropy" in labels


@pytest.mark.parametrize("search", ["guided", "exhaustive"])
def test_a_count_whose_best_was_not_sought_is_marked(mlp, mlp_data, search):
    result = om.sweep(mlp, mlp_data, mlp_data, om.TrainConfig(epochs=3), search=search)
    table = om.tables.by_layers(result)
    assert not table["too_few_trials"].any()
    narrower = result.under(budget=int(table["peak_bytes"].max()) - 1)
    after = om.tables.by_layers(narrower)
    is_new = ~after["plan"].isin(list(table["plan"]))
    assert is_new.any() and not is_new.all()
    assert after["too_few_trials"].tolist() == (is_new & (search == "guided")).tolist()
    legend = om.plots.by_layers(narrower, result.metric, ax=new_axes()).get_legend()
    assert any("too few" in text.get_text() for text in legend.texts) == (search == "guided")


def test_a_deep_model_under_a_budget_has_a_plan_for_every_count():
    network = Network(8)
    for _ in range(23):
        network.dense(8)
    model, config = network.classify(4), om.TrainConfig(epochs=2)
    data = (np.random.default_rng(0).normal(size=(16, 8)), np.arange(16) % 4)
    biases = om.TrainPlan(dict.fromkeys(range(24), "only_bias"))
    budget = om.memory(model, biases, config).peak_bytes
    result = om.sweep(model, data, data, config, budget=budget)
    assert om.tables.by_layers(result)["trained_layers"].tolist() == [*range(1, 25)]
