"""How much the guided search gives up, and how it copes with real networks."""

import math
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import omtoolkit as om
from benchmarks.measuring import (
    CORPUS,
    Measured,
    converted,
    duration,
    fastest,
    heading,
    isolated,
    noise,
    published,
    report,
)
from omtoolkit.examples import Example
from omtoolkit.runtime.model import Model
from omtoolkit.search.trials import Trial
from scripts.networks import Network


def _pretrained(network: Network, data: tuple, classes: int) -> Model:
    config = om.TrainConfig(learning_rate=0.003, epochs=15, shuffle=True)
    return om.train(network.classify(classes), data, om.TrainPlan.last(0), config).model


def _rotated_sensor() -> Example:
    """A dense net learns the watch windows, and then the sensor is mounted at another angle."""
    _, (x, y), (test_x, test_y) = om.examples.watch()
    network = Network(50, 6, 1, seed=1).dense(32).dense(24).dense(24).dense(16)
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)) + 1.5 * np.eye(3))[0]
    both = np.kron(np.eye(2), turn).astype(np.float32)
    return Example(
        _pretrained(network, (x, y), 7), (both @ x[:512], y[:512]), (both @ test_x, test_y)
    )


def _new_patterns() -> Example:
    """A CNN learns five noisy patterns, and then gets few samples of five related ones."""
    rng = np.random.default_rng(2)
    old = rng.normal(size=(5, 12, 12, 1))

    def draw(patterns: np.ndarray, count: int) -> tuple:
        labels = rng.integers(0, 5, count)
        return patterns[labels] + rng.normal(0, 2, (count, 12, 12, 1)), labels

    network = Network(12, 12, 1, seed=2).conv(8, (3, 3)).pool(2, 2).dense(24).dense(16).dense(12)
    new = 0.5 * old + 0.87 * rng.normal(size=old.shape)
    return Example(_pretrained(network, draw(old, 2048), 5), draw(new, 384), draw(new, 512))


def _tumours() -> Example:
    """A dense net learns the corpus's table of tumours, and then its columns are offset."""
    stored = np.load(CORPUS / "converted" / "tumours.npz")
    old, *new = (
        (stored[f"x_{part}"].astype("f"), stored[f"y_{part}"].ravel())
        for part in ("old", "train", "test")
    )
    return Example(_pretrained(Network(30, seed=3).dense(24).dense(16).dense(8), old, 2), *new)


def _wider_motion() -> Example:
    model, train, test = converted("har_dyn", "motion")
    return Example(om.with_classes(model, 9), test, train)


_SHORT = om.TrainConfig(learning_rate=0.003, batch_size=16, epochs=12)
# The last two played no part in tuning the search.
TASKS: dict[str, tuple[Callable[[], Any], om.TrainConfig, str]] = {
    "watch": (om.examples.watch, om.TrainConfig(), "onert-micro"),
    "rotated sensor": (_rotated_sensor, om.TrainConfig(), "onert-micro"),
    "new patterns": (_new_patterns, om.TrainConfig(), "onert-micro"),
    "motion under SGD": (
        lambda: converted("har_f16", "motion"),
        replace(_SHORT, optimizer="sgd", learning_rate=0.02, epochs=8),
        "c",
    ),
    "watch under SGD": (
        om.examples.watch,
        replace(_SHORT, optimizer="sgd", learning_rate=0.03, epochs=9),
        "onert-micro",
    ),
    "motion, int8": (
        lambda: om.examples.motion(int8=True)[:3],
        om.TrainConfig(learning_rate=0.01, batch_size=8, epochs=3),
        "c",
    ),
    "tumours": (_tumours, om.TrainConfig(), "c"),
    "autoencoder": (
        lambda: converted("ae_f32", "digits8"),
        replace(_SHORT, loss="binary_cross_entropy"),
        "c",
    ),
    "motion, widened": (
        _wider_motion,
        replace(_SHORT, learning_rate=0.002, batch_size=24, shuffle=True),
        "c",
    ),
}


def _best(trials: Iterable[Trial], metric: str) -> float:
    """Turned so that less is better."""
    return min((replace(trial, metric=metric).cost for trial in trials), default=math.inf)


def _regret(found: list[Trial], fitting: list[Trial], metric: str) -> float:
    return _best(found, metric) - _best(fitting, metric)


def _worst_count(found: list[Trial], fitting: list[Trial], metric: str) -> float:
    def having(trials: list[Trial], count: int) -> list[Trial]:
        return [trial for trial in trials if trial.trained_layers == count]

    counts = {trial.trained_layers for trial in fitting}
    return max(_regret(having(found, n), having(fitting, n), metric) for n in counts)


def _epochs(trials: Iterable[Trial]) -> int:
    return sum(trial.epochs for trial in trials)


def _against_exhaustive(name: str) -> Measured:
    make, config, target = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        # With one journal, no trial is trained twice.
        terms = {"target": target, "acceptable_diff": 0, "journal": Path(folder, "journal.jsonl")}
        search = partial(om.sweep, *make(), config, **terms)
        whole, guided = search(search="exhaustive"), search()
        sizes = sorted(trial.peak_bytes for trial in whole.allowed)
        budgets = (sizes[len(sizes) // 3], sizes[2 * len(sizes) // 3], sizes[-1])
        metrics = [metric for metric in (whole.metric, "accuracy") if metric in whole.metrics]
        bounded = {
            metric: [(search(budget=b, metric=metric), whole.under(budget=b)) for b in budgets]
            for metric in metrics
        }
    slack = min(
        0.03 + 1.05 * t.score - _best(guided.under(budget=t.peak_bytes).allowed, whole.metric)
        for t in whole.front
    )
    shares = [_epochs(a.trials) / _epochs(b.allowed) for row in bounded.values() for a, b in row]
    cells = [
        f"{slack:.3f}",
        f"{len(guided.allowed)} of {len(sizes)}",
        f"{_epochs(guided.trials) / _epochs(whole.trials):.0%}, {max(shares):.0%}",
    ]
    for metric, pairs in bounded.items():
        worst = (
            max(measure(a.allowed, b.allowed, metric) for a, b in pairs)
            for measure in (_regret, _worst_count)
        )
        cells.append(", ".join(f"{regret:.3f}" for regret in worst))
    return Measured(0, (*cells, "no classes")[:5])


def _times(name: str) -> Measured:
    make, config, target = TASKS[name]
    search = partial(om.sweep, *make(), config, target=target)
    whole, guided = fastest(partial(search, search="exhaustive"), 1), fastest(search, 1)
    return Measured(0, (duration(guided.seconds), f"{guided.seconds / whole.seconds:.0%}"))


def run() -> None:
    regrets = ("Regrets in loss", "Regrets in accuracy")
    heading("Task", "Least slack", "Trained to the end", "Epochs, of exhaustive", *regrets)
    for name in TASKS:
        report(name, *isolated(_against_exhaustive, name).result)
    heading("Without a budget", "Time", "Of exhaustive")
    for name in ("watch", "tumours"):
        report(name, *isolated(_times, name).result)


def _chain(kernels: int) -> Measured:
    network = Network(8)
    for _ in range(kernels - 2):
        network.dense(8)
    model = network.classify(4)
    data = (noise(model, 16), np.arange(16) % 4)
    return fastest(lambda: len(om.sweep(model, data, data).trials), 1)


def run_depths() -> None:
    heading("A guided sweep on 16 samples", "Time", "Plans")
    for kernels in (30, 100, 300):
        timed = isolated(_chain, kernels)
        report(f"{kernels} kernels", duration(timed.seconds), timed.result)


def _real_network(name: str) -> Measured:
    model = published(name)
    x = noise(model, 384)
    classes = model.tensors[model.outputs[0]].size
    y, loss = (x, "mse") if name == "ad01_fp32" else (np.arange(len(x)) % classes, "cross_entropy")
    task = (model, (x[:256], y[:256]), (x[256:], y[256:]), om.TrainConfig(loss=loss, epochs=5))
    timed = fastest(lambda: om.sweep(*task, target="any"), 1)
    return timed._replace(result=timed.result.summary().splitlines()[0])


def run_networks() -> None:
    heading("256 samples, 5 epochs, any target", "Time", "Peak memory", "Plans")
    for name in ("ad01_fp32", "resnet8_fp32", "vww_fp32"):
        timed = isolated(_real_network, name)
        report(f"`{name}`", duration(timed.seconds), f"{timed.peak_mib:.0f} MiB", timed.result)
