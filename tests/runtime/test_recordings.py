"""Verdicts, heaps and weights against what the real runtime did."""

import json
from functools import cache
from itertools import groupby

import numpy as np
import pytest

import omtoolkit as om
from tests.support import RECORDINGS, assert_agrees

FOLDER = RECORDINGS / "training"


def rows(name):
    return [json.loads(line) for line in (FOLDER / name).read_text().splitlines()]


@cache
def model_and_data(name):
    return om.load(FOLDER / name), dict(np.load((FOLDER / name).with_suffix(".npz")))


def plan_and_config(case):
    ranks = {int(index): rank for index, rank in case["plan"].get("ranks", {}).items()}
    settings = {key: case[key] for key in ("optimizer", "loss", "learning_rate", "batch_size")}
    plan = om.TrainPlan(ranks) if ranks else om.TrainPlan.last(case["plan"]["last"])
    return plan, om.TrainConfig(**settings, epochs=1)


def trace(schedule):
    events = [buffer.size_bytes for buffer in schedule.inputs]
    for step in schedule.steps:
        events += [buffer.size_bytes for buffer in step.allocates]
        events += [-buffer.size_bytes for buffer in step.frees]
    return events


def runs(events):
    """Neighbouring allocations, or frees, come in no fixed order."""
    return [sorted(run) for _, run in groupby(events, key=lambda size: size > 0)]


@pytest.mark.filterwarnings("ignore::omtoolkit.DeviceWarning")
@pytest.mark.parametrize("case", rows("cases.jsonl"), ids=lambda case: case["id"])
def test_training_equals_the_devices(case):
    model, data = model_and_data(case["model"])
    plan, config = plan_and_config(case)
    assert om.check(model, plan, config).verdict == case["verdict"]
    if "peak_bytes" in case:
        assert om.memory(model, plan, config).peak_bytes == case["peak_bytes"]
        ours = runs(trace(om.memory(model, plan, config)._schedule))[:-1]
        assert ours == runs(case["heap_trace"])[: len(ours)]
    prefix = case["id"].split("/")[1] + "/"
    changed = {int(key[len(prefix) :]): data[key] for key in data if key.startswith(prefix)}
    if not changed and plan.num_train_layers is not None and case["verdict"] == "unsupported":
        return  # No weights are recorded for a last-n plan that spans a depthwise conv.
    count = case["steps"] * case["batch_size"]
    run = om.train(model, (data["x"][:count], data["y"][:count]), plan, config)
    for before, after in zip(model.tensors, run.model.tensors, strict=True):
        if before.index in changed:
            np.testing.assert_allclose(after.data, changed[before.index], rtol=0, atol=1e-4)
        else:
            assert after.buffer == before.buffer


@pytest.mark.parametrize("case", rows("inference.jsonl"), ids=lambda case: case["id"])
def test_inference_equals_the_devices(case):
    model, data = model_and_data(case["model"])
    assert om.memory(model).peak_bytes == case["peak_bytes"]
    assert runs(trace(om.memory(model)._schedule)) == runs(case["heap_trace"])
    assert_agrees(om.predict(model, data["x"][0]), data["output_of_first_sample"])
