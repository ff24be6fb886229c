"""Sweeps over settings, with old data to keep, and by the number of layers."""

from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.plots.style import new_axes
from omtoolkit.search import workers
from scripts.networks import Network

CONFIG = om.TrainConfig(epochs=4)
CONFIGS = [
    replace(CONFIG, optimizer="sgd", learning_rate=0.05, batch_size=1),
    replace(CONFIG, optimizer="sgd", learning_rate=0.01, batch_size=1),
    replace(CONFIG, learning_rate=0.03, batch_size=5, shuffle=True),
]


@pytest.fixture(scope="module")
def task():
    """A net that knows three clusters, with samples of them and of a new order of their labels."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(3, 6))

    def draw(count, shift):
        labels = np.arange(count) % 3
        return centres[labels] + rng.normal(0, 0.5, (count, 6)), (labels + shift) % 3

    config = om.TrainConfig(learning_rate=0.02, batch_size=8, epochs=10)
    fresh = Network(6).dense(8).dense(6).classify(3)
    model = om.train(fresh, draw(96, 0), om.TrainPlan.last(0), config).model
    return model, draw(48, 1), draw(60, 1), draw(60, 0)


def accuracy(model, data):
    return np.mean(om.predict(model, data[0]).argmax(axis=1) == data[1])


@pytest.mark.parametrize("target", ["onert-micro", "c"])
def test_tuning_beats_the_default_and_its_config_reproduces_it(task, target):
    model, train, test, _ = task
    plain, tuned = (
        om.sweep(model, train, test, CONFIG, budget=1500, target=target, tune=tune)
        for tune in (False, True)
    )
    assert tuned.best.scores["accuracy"] > 0.9 > 0.5 > plain.best.scores["accuracy"]
    assert {config.epochs for config in tuned.table["config"]} == {4}
    for trial in tuned.front:
        run = om.train(model, train, trial.plan, trial.config, test, target=target)
        assert run.scores["cross_entropy"] == trial.score
        assert (
            om.memory(model, trial.plan, trial.config, target=target).peak_bytes == trial.peak_bytes
        )
    assert "flattered" in tuned.summary()
    assert "flattered" not in plain.summary()
    for words in ("stored, shuffled samples", "picked on the test data", "om.personalize"):
        assert words in plain.summary()


def test_a_holdout_is_not_flattered(task):
    result = om.sweep(*task[:3], CONFIGS, search="last", holdout=0.5)
    assert "on the holdout" in result.summary()
    assert "flattered" not in result.summary()


def test_stacked_and_resumed_trials_score_as_they_do_alone(task, monkeypatch):
    stacked = []
    train = workers.Stack.train
    monkeypatch.setattr(workers.Stack, "train", lambda *args: stacked.append(train(*args)))
    result = om.sweep(*task[:3], CONFIGS, target="c")
    assert stacked
    assert set(result.table["config"]) == set(CONFIGS)
    scored = [trial for trial in result.trials if trial.scores]
    assert len({trial.epochs for trial in scored}) > 1
    for trial in scored[::7]:
        config = replace(trial.config, epochs=trial.epochs)
        run = om.train(*task[:2], trial.plan, config, task[2], target="c")
        assert run.scores["cross_entropy"] == trial.score


def test_a_journal_tells_configs_apart(task, tmp_path, monkeypatch):
    terms = {"search": "last", "journal": tmp_path / "journal.jsonl"}
    om.sweep(*task[:3], CONFIGS[0], **terms)
    first = om.sweep(*task[:3], CONFIGS, **terms).table
    assert first.equals(om.sweep(*task[:3], CONFIGS, search="last").table)
    monkeypatch.setattr(workers.Workbench, "run_stack", None)
    assert om.sweep(*task[:3], CONFIGS, **terms).table.equals(first)


@pytest.mark.parametrize(
    ("terms", "problem"),
    [
        ({"config": []}, "one om.TrainConfig or more"),
        ({"config": CONFIGS, "tune": True}, "either"),
        ({"config": [CONFIG, replace(CONFIG, loss="mse")]}, "share their loss"),
        ({"tune": "yes"}, "tune must be"),
        ({"max_drop": 0.1}, "keep="),
    ],
)
def test_bad_terms(task, terms, problem):
    with pytest.raises(om.ToolkitError, match=problem):
        om.sweep(*task[:3], **terms)


def test_a_run_scores_the_old_data_and_warns_of_a_drop(task):
    model, train, test, old = task
    with pytest.warns(UserWarning, match="forgets more than max_drop=0.05"):
        run = om.train(
            model, train, om.TrainPlan.last(0), CONFIGS[0], test, keep=old, max_drop=0.05
        )
    assert run.scores["keep_accuracy"] == accuracy(run.model, old)
    assert run.history["keep_accuracy"].iloc[-1] == accuracy(run.model, old)
    assert run.drop == pytest.approx(accuracy(model, old) - accuracy(run.model, old))
    assert "on the data to keep, accuracy goes from" in repr(run)
    line = om.plots.forgetting(run, ax=new_axes()).lines[0]
    assert line.get_xydata()[0].tolist() == [100 * accuracy(model, data) for data in (old, test)]
    with pytest.raises(om.ToolkitError, match="keep="):
        om.plots.forgetting(om.train(model, train, run.plan, CONFIG, test), ax=new_axes())


@pytest.mark.parametrize(
    "terms", [{"config": [*CONFIGS, CONFIG]}, {"config": CONFIG, "tune": True}]
)
def test_max_drop_bounds_the_best_plan(task, terms):
    model, train, test, old = task
    result = om.sweep(model, train, test, keep=old, max_drop=0.1, **terms)
    trained = om.train(model, train, result.best.plan, result.best.config).model
    assert accuracy(model, old) - accuracy(trained, old) == pytest.approx(result.best.drop)
    assert max(trial.drop for trial in result.front) <= 0.1 + 1e-9
    free = result.under(max_drop=None)
    assert free.best.drop > 0.1
    assert free.best.score < result.best.score
    labels = om.plots.forgetting(result, ax=new_axes()).get_legend_handles_labels()[1]
    assert labels == ["plan", "best", "max_drop", "untrained"]


def test_when_every_plan_forgets_it_says_so(task):
    model, train, test, old = task
    result = om.sweep(model, train, test, CONFIGS[0], search="last", keep=old, max_drop=0)
    with pytest.raises(om.ToolkitError, match="every plan forgets"):
        result.best  # noqa: B018


def test_layers_are_counted_as_people_count_them(task):
    result = om.sweep(*task[:3], CONFIGS[0], search="last")
    table = om.tables.by_layers(result)
    assert table["trained_layers"].tolist() == [1, 2, 3]
    assert table["trained_weights"].tolist() == [*np.cumsum([6 * 3 + 3, 8 * 6 + 6, 6 * 8 + 8])]
    assert table["last_n"].tolist() == [2, 3, 4]
    texts = [text.get_text() for text in om.plots.by_layers(result, ax=new_axes()).texts]
    assert [text.splitlines()[0] for text in texts] == [f"{a:.1%}" for a in table["accuracy"]]
    half = om.Sweep(*task[:3], target="c")._table.space.assess(om.TrainPlan({0: "up_half"}))
    assert (half.trained_layers, half.trained_weights) == (1, 4 * 6 + 8)
