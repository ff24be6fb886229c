"""The waits that a user feels, and how the work grows."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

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
from benchmarks.training import task
from scripts.networks import Network

_FIRST_CELL = (
    "import omtoolkit as om; model, train, test = om.examples.watch();"
    "om.train(model, train, om.TrainPlan({2: 'all', 7: 'all'}), test=test)"
)


def _python(code: str, repeats: int, **environment: str) -> float:
    command = [sys.executable, "-c", code]
    return fastest(
        lambda: subprocess.run(command, check=True, env=os.environ | environment), repeats
    ).seconds


def _plans() -> Measured:
    model, rng = published("vww_fp32"), np.random.default_rng(0)
    layers = om.tables.kernels(model).query("trainable")["kernel_index"]
    mixes = (rng.choice(layers, rng.integers(1, len(layers)), replace=False) for _ in range(1000))
    plans = [om.TrainPlan({i: rng.choice(["all", "only_bias"]) for i in mix}) for mix in mixes]
    config = om.TrainConfig()
    return fastest(
        lambda: [
            (om.memory(model, p, config).peak_bytes, om.check(model, p, config).verdict)
            for p in plans
        ],
        3,
    )


def _redraws(kind: str) -> Measured:
    """Each kernel in turn, at its best of three passes."""
    model = published("vww_int8")
    widget = om.widgets.Stepper(model) if kind == "step" else om.widgets.Inspector(model)
    trait = "position" if kind == "step" else "kernel_index"
    order = [*range(1, len(model.operators)), 0]
    passes = [
        [fastest(lambda i=i: setattr(widget, trait, i), 1).seconds for i in order] for _ in range(3)
    ]
    times = np.min(passes, axis=0)
    return Measured(times.max(), statistics.median(times))


def _large_inspector(_kind: str) -> Measured:
    network = Network(16)
    for _ in range(498):
        network.dense(16)
    inspector = om.widgets.Inspector(network.classify(4), target="c")
    times = [
        fastest(partial(setattr, inspector, "kernel_index", i), 1).seconds
        for i in range(1, 500, 25)
    ]
    return Measured(max(times), statistics.median(times))


def _lessons(_kind: str) -> Measured:
    player = om.widgets.Teacher(*om.examples.wearers(int8=True)).player
    times = [fastest(player.buttons["Next"].click, 1).seconds for _ in range(70)]
    return Measured(max(times), statistics.median(times))


def _stops(kind: str) -> Measured:
    model = published("vww_fp32")
    data = (noise(model, 256), np.arange(256) % 2)
    make: Callable = om.widgets.Trainer if kind == "training" else om.widgets.Sweeper
    terms = {"plan": om.TrainPlan.last(0)} if kind == "training" else {"target": "any"}
    om.train(model, data, om.TrainPlan.last(0), om.TrainConfig(epochs=1))  # Compiles the loops.
    widget, times = make(model, data, data, **terms), []
    for delay in np.linspace(0.3, 5, 8):
        widget.start()
        time.sleep(delay)
        started = time.perf_counter()
        widget.stop()
        while widget.state != "stopped":
            time.sleep(0.002)
        times.append(time.perf_counter() - started)
        widget.wait()
    return Measured(max(times), statistics.median(times))


def _growth(count: int) -> Measured:
    """The result is the most MiB allocated beyond the data."""
    model, x, labels = task("cnn", count)

    def work() -> None:
        om.train(model, (x, labels), om.TrainPlan({2: "all", 6: "all"}), om.TrainConfig(epochs=2))

    timed = fastest(work, 3)
    tracemalloc.start()
    work()
    return timed._replace(result=tracemalloc.get_traced_memory()[1] / 2**20)


def run() -> None:
    heading("Wait", "Time")
    report("`import omtoolkit`, with Python's start", duration(_python("import omtoolkit", 5)))
    opening = _python("import omtoolkit; omtoolkit.examples.watch()", 5)
    report("the same, and opening the example", duration(opening))
    with tempfile.TemporaryDirectory() as cache:
        for work in ("first training cell ever", "the same in a later process"):
            report(work, duration(_python(_FIRST_CELL, 1, NUMBA_CACHE_DIR=cache)))
    report("memory and verdict of 1,000 plans, 31 kernels", duration(isolated(_plans).seconds))
    for work, measure, kind in (
        ("slowest step redrawn on `vww_int8`", _redraws, "step"),
        ("slowest selection redrawn on `vww_int8`", _redraws, "selection"),
        ("slowest layer opened among 500 kernels", _large_inspector, ""),
        ("slowest sample played in Learn", _lessons, ""),
        ("slowest Stop of training all of `vww_fp32`", _stops, "training"),
        ("slowest Stop of a sweep of `vww_fp32`", _stops, "sweep"),
    ):
        timed = isolated(measure, kind)
        report(work, f"{duration(timed.seconds)} (median {duration(timed.result)})")


def run_growth() -> None:
    heading("Two epochs of the CNN", "Time", "Against the row above", "Beyond the data")
    earlier = None
    for count in (2_000, 20_000, 200_000):
        timed = isolated(_growth, count)
        ratio = f"{timed.seconds / earlier:.1f}x" if earlier else ""
        report(f"{count:,} samples", duration(timed.seconds), ratio, f"{timed.result:.0f} MiB")
        earlier = timed.seconds
