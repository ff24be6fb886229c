"""How close `om.footprint` comes to the emulator, and how its time grows with the model."""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import omtoolkit as om
from benchmarks.measuring import Measured, duration, heading, isolated, report
from omtoolkit.runtime.model import Model
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import estimates, lowered
from omtoolkit.targets.costs import CODE, INSTRUCTIONS, STACK
from omtoolkit.targets.hardware.cores import CORES
from scripts.cost_tasks import Task
from scripts.networks import Network
from scripts.price_measuring import real_tasks, task_rows

_PROMISED_ERROR = 0.15


def _errors(task: Task) -> dict[str, list[float]]:
    """By core: of the instructions, the flash and the RAM. It reuses what a fit has measured."""
    lowering, rows, errors = lowered(GENERATED_C.job(*task)), task_rows(task, [*CORES]), {}
    exact = {
        INSTRUCTIONS: 0,
        CODE: estimates.workload(lowering).table_bytes,
        STACK: sum(part.size_bytes for part in estimates.exact_ram(lowering)),
    }
    for core in {row.core for row in rows}:
        cost = om.footprint(*task, target="c", board=om.Board(core=core))
        estimated = (cost.instructions, cost.flash_bytes, cost.ram_bytes)
        counted = [
            known + sum(row.measured for row in rows if (row.core, row.unit) == (core, unit))
            for unit, known in exact.items()
        ]
        errors[core] = [ours / theirs - 1 for ours, theirs in zip(estimated, counted, strict=True)]
    return errors


def run_errors() -> None:
    with ProcessPoolExecutor() as pool:
        tasks = [*pool.map(_errors, real_tasks())]
    figures = ("Instructions", "Flash", "RAM")
    heading("Median error (lowest, highest)", "Tasks", *figures, "Beyond 15%")
    for core in CORES:
        errors = np.array([task[core] for task in tasks if core in task]).T
        cells = (f"{np.median(abs(e)):.1%} ({e.min():+.0%}, {e.max():+.0%})" for e in errors)
        beyond = ", ".join(map(str, (abs(errors) > _PROMISED_ERROR).sum(axis=1)))
        report(f"`{core}`", str(errors.shape[1]), *cells, beyond)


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
