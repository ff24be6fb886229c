"""Sweeps of `har_f32` at the settings that microcontrollers use."""

import omtoolkit as om
from benchmarks.measuring import (
    Measured,
    converted,
    duration,
    fastest,
    heading,
    isolated,
    report,
    require,
)
from omtoolkit.runtime.training.config import settings_text


def _tuned(target: str) -> Measured:
    model, train, test = converted("har_f32", "motion")
    terms = {"budget": 64_000, "target": target, "tune": True}
    timed = fastest(lambda: om.sweep(model, train, test, om.TrainConfig(epochs=10), **terms), 1)
    best = timed.result.best
    again = om.train(model, train, best.plan, best.config, test, target=target)
    require(again.scores["cross_entropy"] == best.score, "the best trial and its own run")
    return timed._replace(result=best)


def run() -> None:
    heading("`tune=True`, 64,000 bytes", "Plan", "Settings", "Accuracy", "Time")
    for target in ("onert-micro", "c"):
        seconds, best, _ = isolated(_tuned, target)
        found = (best.plan, settings_text(best.config), f"{best.scores['accuracy']:.1%}")
        report(target, *found, duration(seconds))


def _batch_of_one() -> Measured:
    task = converted("har_f32", "motion")
    config = om.TrainConfig(optimizer="sgd", learning_rate=0.01, batch_size=1, epochs=10)
    return fastest(lambda: om.sweep(*task, config, target="any").best.score, 1)


def run_batch_of_one() -> None:
    heading("SGD at a batch of 1", "Time", "Best cross-entropy")
    timed = isolated(_batch_of_one)
    report("guided, any target", duration(timed.seconds), f"{timed.result:.3f}")
