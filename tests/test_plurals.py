"""A count of one takes the singular."""

import re

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.support.markup import counted
from tests.widgets.test_widgets import shown


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        ((0, "kernel"), "0 kernels"),
        ((np.int64(1), "kernel"), "1 kernel"),
        ((1201, "kernel"), "1,201 kernels"),
        ((1.0, "step"), "1 step"),
        ((1.5, "step"), "1.5 steps"),
        ((2, "axis", "axes"), "2 axes"),
    ],
)
def test_a_count_and_its_noun(terms, text):
    assert counted(*terms) == text


def test_one_of_everything():
    graph = GraphBuilder()
    inputs = [graph.input((1, 1)), graph.constant(np.float32([[2]])), None]
    model = graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 1))))
    data, config = (np.float32([[1]]), np.float32([[3]])), om.TrainConfig(epochs=1, loss="mse")
    dashboard = om.explore(model, data, data, config)
    dashboard.trainer.start()
    dashboard.trainer.wait()
    results = (
        *(model, om.load_data(model, *data), dashboard.trainer.runs[0]),
        om.prepare(model, data=data),
        om.sweep(model, data, data, config, search="last"),
    )
    text = "\n".join((shown(dashboard), *map(repr, results)))
    for noun in ("kernel", "training sample", "epoch", "step", "layer", "MAC", "weight"):
        assert f"1 {noun}" in text
    assert not re.findall(r"(?<![\d,.])1 (?:\w+ )?(?:kernel|sample|epoch|step|layer|plan)s", text)
