"""How much the guided search gives up, and how it copes with real networks."""

from collections.abc import Iterator

import numpy as np

import omtoolkit as om
from benchmarks.measuring import (
    Measured,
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


TASKS = {
    "watch": (om.examples.watch, (14_000, 32_000, 300_000)),
    "rotated sensor": (_rotated_sensor, (8_000, 30_000, 300_000)),
    "new patterns": (_new_patterns, (10_000, 20_000, 300_000)),
}


def _regret_rows(name: str) -> Iterator[tuple]:
    make, budgets = TASKS[name]
    task = make()
    whole = fastest(lambda: om.sweep(*task, search="exhaustive", acceptable_diff=0), 1)
    for budget in budgets:
        guided = fastest(lambda budget=budget: om.sweep(*task, budget=budget, acceptable_diff=0), 1)
        best = whole.result.repick(budget=budget).best.score
        fitting = whole.result.table.query("state == 'trained' and peak_bytes <= @budget")
        trained = sum(guided.result.table["state"] == "trained")
        yield (
            f"{name}, {budget:,} bytes",
            f"{best:.4f}",
            f"{guided.result.best.score - best:.4f}",
            f"{trained} of {len(fitting)}",
            f"{duration(guided.seconds)}, {guided.seconds / whole.seconds:.0%}",
        )


def _regret(name: str) -> Measured:
    return Measured(0, list(_regret_rows(name)))


def run() -> None:
    heading(
        "Guided search", "Best cross-entropy", "Regret", "Trained to the end", "Time, of exhaustive"
    )
    for name in TASKS:
        for cells in isolated(_regret, name).result:
            report(*cells)


def _real_network(name: str) -> Measured:
    model = published(name)
    x = noise(model, 384)
    classes = model.tensors[model.outputs[0]].size
    y, loss = (x, "mse") if name == "ad01_fp32" else (np.arange(len(x)) % classes, "cross_entropy")
    task = (model, (x[:256], y[:256]), (x[256:], y[256:]), om.TrainConfig(loss=loss, epochs=5))
    timed = fastest(lambda: om.sweep(*task, target="any"), 1)
    return timed._replace(result=timed.result.summary().splitlines()[0])


def run_networks() -> None:
    heading("256 samples, 5 epochs, any target", "Time (target 300 s)", "Peak memory", "Plans")
    for name in ("ad01_fp32", "resnet8_fp32", "vww_fp32"):
        timed = isolated(_real_network, name)
        report(f"`{name}`", duration(timed.seconds), f"{timed.peak_mib:.0f} MiB", timed.result)
