"""Sweeps of `har_f32` at the settings that microcontrollers use."""

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import omtoolkit as om
from benchmarks.measuring import (
    CORPUS,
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

ROOT = Path(__file__).parents[1]
_UNSTACKED_RELEASE = "c53a130"  # It trained each trial alone, and from the start.
_BATCH_OF_ONE = f"""
import time, numpy as np, omtoolkit as om
model = om.load({str(CORPUS / "converted" / "har_f32.tflite")!r})
stored = np.load({str(CORPUS / "converted" / "motion.npz")!r})
data = [(stored["x_" + part].astype("f"), stored["y_" + part]) for part in ("train", "test")]
config = om.TrainConfig(optimizer="sgd", learning_rate=0.01, batch_size=1, epochs=10)
started = time.perf_counter()
best = om.sweep(model, *data, config, target="any").best
print(time.perf_counter() - started, best.score)
"""


def _tuned(target: str) -> Measured:
    model, train, test = converted("har_f32", "motion")
    terms = {"budget": 64_000, "target": target, "tune": True}
    timed = fastest(lambda: om.sweep(model, train, test, om.TrainConfig(epochs=10), **terms), 1)
    best = timed.result.best
    again = om.train(model, train, best.plan, best.config, test, target=target)
    require(again.scores["cross_entropy"] == best.score, "the best trial and its own run")
    return timed._replace(result=best)


def run() -> None:
    heading("`tune=True`, 64,000 bytes", "Plan", "Settings", "Accuracy", "Time", "Target")
    for target, least in (("onert-micro", 0.82), ("c", 0.9)):
        seconds, best, _ = isolated(_tuned, target)
        is_met = best.scores["accuracy"] >= least and seconds <= 120
        found = (best.plan, settings_text(best.config), f"{best.scores['accuracy']:.1%}")
        goal = f"{least:.0%} in 120 s, {'met' if is_met else 'MISSED'}"
        report(target, *found, duration(seconds), goal)


def _batch_of_one(folder: Path | str) -> list[float]:
    """Seconds and the best score. Python imports the package from the folder that it starts in."""
    printed = subprocess.check_output([sys.executable, "-c", _BATCH_OF_ONE], cwd=folder, text=True)
    return [float(word) for word in printed.split()]


def run_batch_of_one() -> None:
    heading("SGD at a batch of 1", "Now", f"At `{_UNSTACKED_RELEASE}`", "Ratio", "Target")
    archive = subprocess.check_output(["git", "archive", _UNSTACKED_RELEASE, "omtoolkit"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        now, then = _batch_of_one(ROOT), _batch_of_one(folder)
    sides = (f"{duration(seconds)}, cross-entropy {score:.3f}" for seconds, score in (now, then))
    ratio = then[0] / now[0]
    report(
        "guided, any target", *sides, f"{ratio:.2f}x", f"3x, {'met' if ratio >= 3 else 'MISSED'}"
    )
