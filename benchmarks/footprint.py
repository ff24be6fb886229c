"""How close `om.footprint` comes to the emulator, and how its time grows with the model."""

import time
from dataclasses import replace

import numpy as np

import omtoolkit as om
from benchmarks.measuring import Measured, duration, heading, isolated, noise, report
from omtoolkit.runtime.model import Model
from omtoolkit.targets import GENERATED_C
from scripts.networks import Network
from scripts.price_measuring import invented_targets, real_tasks

_FIGURES = ("instructions", "flash_bytes", "ram_bytes")


def _estimates_and_counts() -> Measured:
    """The result's axes are the figure, the estimate or the count, and the task."""
    rows = []
    for model, plan, config in real_tasks():
        config, data = replace(config, epochs=1), None
        if training := GENERATED_C.job(model, plan, config).training:
            data = (noise(model, config.batch_size), invented_targets(training, config.batch_size))
        estimated = om.footprint(model, plan, config, target="c")
        counted = om.emulate(model, data, plan, config)
        rows.append([[getattr(side, name) for name in _FIGURES] for side in (estimated, counted)])
    return Measured(0, np.array(rows).T)


def run_errors() -> None:
    instructions, flash, ram = isolated(_estimates_and_counts).result
    heading(f"{ram.shape[1]} tasks on the corpus's models", "Median error", "Lowest", "Highest")
    for name, (estimated, counted) in (("instructions", instructions), ("flash", flash)):
        own = estimated / counted - 1
        report(name, f"{np.median(abs(own)):.1%}", f"{own.min():+.1%}", f"{own.max():+.1%}")
    own = ram[0] - ram[1]  # Only the stack is estimated, so a share would say little.
    report("RAM, in bytes", f"{np.median(abs(own)):.0f}", f"{own.min():+.0f}", f"{own.max():+.0f}")


def _chain(kernels: int) -> Model:
    network = Network(8)
    for _ in range(kernels - 2):
        network.dense(8)
    return network.classify(4)


def _cpu_time(kernels: int, target: str, plan: om.TrainPlan | None) -> Measured:
    """The best of three. Each has a new model, since a model remembers what was worked out."""
    om.footprint(_chain(3), plan, target=target)  # Imports the modules and reads the prices.
    times = []
    for _ in range(3):
        model, started = _chain(kernels), time.process_time()
        om.footprint(model, plan, target=target)
        times.append(time.process_time() - started)
    return Measured(min(times), None)


def run_growth() -> None:
    heading("`om.footprint`, CPU time", "200 kernels", "2,000 kernels", "Ratio")
    for target in ("c", "onert-micro"):
        for work, plan in (("inference", None), ("all layers trained", om.TrainPlan.last(0))):
            few, many = (isolated(_cpu_time, count, target, plan).seconds for count in (200, 2000))
            report(f"{target}, {work}", duration(few), duration(many), f"{many / few:.1f}x")
