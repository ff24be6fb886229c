"""Fit the prices behind `om.footprint`: `python -m scripts.fit_prices`, after any change to the C.

Generated C is built and emulated here, which needs the extra [emulate] and the corpus, and takes
about ten minutes. With the argument `missing` it prices only new routines, which is quick.
With the argument `onert-micro` it fits that runtime's recordings instead. The
errors that it prints are those on the tasks that the fit has not seen.
"""

import argparse
import json
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import omtoolkit as om
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.targets import GENERATED_C, ONERT_MICRO
from omtoolkit.targets.c import estimates as c_costs, lowered
from omtoolkit.targets.c.emulated import EmulatedLibrary
from omtoolkit.targets.c.learners import estimates as learner_costs
from omtoolkit.targets.c.learners.emulated import EmulatedLearner
from omtoolkit.targets.c.packages import Library
from omtoolkit.targets.costs import ANY_ROUTINE, Counts, Work, at_prices, counts_on, prices_of
from omtoolkit.targets.hardware.cores import CORES, PRICED_CORES
from omtoolkit.targets.onert_micro import estimates as onert_costs
from omtoolkit.targets.protocol import Order
from omtoolkit.targets.retraining import Retraining
from scripts.cost_tasks import Task, task
from tests.targets.c.operator_tasks import covering_learners, covering_tasks

ROOT = Path(__file__).parents[1]
RECORDINGS = ROOT / "tests" / "recordings"
CORPUS = Path(os.environ.get("OMTOOLKIT_CORPUS", ROOT.parent / "shared"))
C_SEEDS = range(240)
HELD_OUT_ONE_IN = 6
_REAL_MODELS = ("converted/*.tflite", "models/*_int8.tflite", "models/*_fp32.tflite")
_REAL_WEIGHT = 3  # They count for this many seeded networks each.
_LEAST_PRICE = 1e-6
_MOST_SOFT_FLOAT_MACS = 1_500_000


class Row(NamedTuple):
    """One step of one task."""

    core: str
    unit: str
    work: Work
    measured: float


def real_tasks() -> Iterator[Task]:
    for path in sorted(path for pattern in _REAL_MODELS for path in CORPUS.glob(pattern)):
        model = om.load(path)
        if om.check(model, target="c").verdict == "ok":
            yield Task(model, None, om.TrainConfig())
            layers = [*GENERATED_C.training_program(GENERATED_C.program(model)).trainable]
            plan = om.TrainPlan(dict.fromkeys(layers[-3:] or [0], "all"))
            if layers and om.check(model, plan, target="c").verdict == "ok":
                loss = GENERATED_C.job(model, plan).require_training().config.loss
                yield Task(model, plan, om.TrainConfig(loss=loss, batch_size=2))


def invented_targets(job: Retraining, count: int) -> Array:
    head, rng = signature(job.program).main_head, np.random.default_rng(0)
    if LOSSES[job.config.loss].metric != "cross_entropy":
        return rng.uniform(size=(count, head.size)).astype(np.float32)
    labels = rng.integers(head.classes, size=(count, head.cells))
    return head.from_cells((labels[..., None] == np.arange(head.classes)).astype(np.float32))


def _emulated(source: int | Task) -> list[Row]:
    warnings.simplefilter("ignore")
    model, plan, config = task(source, "c") if isinstance(source, int) else source
    program, rows = GENERATED_C.program(model), []
    resolved = GENERATED_C.job(model, plan, config)
    job = resolved.training
    lowering, count = lowered(resolved), config.batch_size if job else 1
    steps, table_bytes = c_costs.workload(lowering)
    x = random_samples((job.program if job else program).inputs[0], count)
    x = x if x.dtype == program.inputs[0].dtype else om.quantize_input(model, x)
    float_macs = sum(kernel.macs for kernel in program.kernels) * bool(job or x.dtype.kind == "f")
    for core in PRICED_CORES:
        if core == "cortex-m3" and float_macs > _MOST_SOFT_FLOAT_MACS:
            continue
        firmware = EmulatedLibrary(Library(lowering, Order()), core)
        if job:
            targets = job.device_targets(invented_targets(job, count))
            for sample in zip(x, targets, strict=True):
                firmware.train(*sample)
        else:
            firmware.predict(x[0])
        machine = firmware.machine
        left = {"instructions": machine.counts.total() / count}
        left["code_bytes"] = machine.flash_bytes - table_bytes
        for step in steps:
            name, seen = step.function, dict(left)
            if name:
                seen["instructions"] = machine.counts[name] / count
                seen["code_bytes"] = machine.function_bytes.get(name, 0)
            left = {unit: left[unit] - seen[unit] for unit in left}
            rows.append(Row(core, "instructions", step.instructions, seen["instructions"]))
            rows.append(Row(core, "code_bytes", step.code, seen["code_bytes"]))
    return rows


def _emulated_learner(number: int) -> list[Row]:
    """The learner's own work, which is all but the kernels' steps."""
    job, rows = LearnerJob(next(islice(covering_learners(), number, None))), []
    work, x = learner_costs.workload(job.lowering), random_samples(job.lowering.input, 3)
    for core in PRICED_CORES:
        firmware = EmulatedLearner(job.library(), core)
        for sample in x:
            firmware.learn(sample, 0)
        firmware.practice(1)
        firmware.classify(x[0])
        for name, activity in zip(("learn", "classify", "practice"), work, strict=False):
            counts = firmware.calls[name][-1]
            measured = counts.total() - sum(counts[step.name] for step in work.steps)
            rows += [Row(core, "instructions", activity.own, measured)] * bool(activity.own)
        in_steps = sum(firmware.machine.function_bytes.get(step.name, 0) for step in work.steps)
        measured = firmware.machine.flash_bytes - work.table_bytes - in_steps
        rows.append(Row(core, "code_bytes", work.own_code, measured))
    return rows


def recorded_task(seen: dict[str, Any]) -> Task:
    if "seed" in seen:
        return task(seen["seed"], "onert-micro")
    return Task(
        om.prepare(om.load(om.examples.MOTION_FOLDER / seen["model"])).model, None, om.TrainConfig()
    )


def _recorded(line: str) -> list[Row]:
    warnings.simplefilter("ignore")
    seen = json.loads(line)
    model, plan, config = recorded_task(seen)
    job = ONERT_MICRO.job(model, plan, config).training
    measured = {("forward", index): count for index, count in enumerate(seen["forward"])}
    if job:
        backward = enumerate(seen["backward"], job.selection.first)
        measured |= {("backward", index): count for index, count in backward}
        measured["loss", None] = seen["loss"]
        measured["update", None] = seen["sums"] + seen["update"] / config.batch_size
    measured["input", None] = seen["instructions_per_sample"] - sum(measured.values())
    work = onert_costs.work(ONERT_MICRO.program(model), job)
    linked = onert_costs.linked(ONERT_MICRO.program(model), job)
    rows = [Row(seen["core"], "instructions", work[key], measured[key]) for key in work]
    return [*rows, Row(seen["core"], "code_bytes", linked, seen["code_bytes"])]


def _not_negative(matrix: Array, wanted: Array) -> Array:
    """Least squares, by descent along one coordinate at a time."""
    products, pull = matrix.T @ matrix, matrix.T @ wanted
    solution = np.zeros(len(pull))
    for _ in range(1500):
        for column, own in enumerate(products.diagonal()):
            change = (pull[column] - products[column] @ solution) / own
            solution[column] = max(solution[column] + change, 0)
    return solution


def _fitted(tasks: list[list[Row]], known: Work) -> Work:
    """The known prices, and prices for the tasks' other routines."""
    rows = [row for steps in tasks for row in steps]
    used = [{r: counts for r, counts in row.work.items() if r not in known} for row in rows]
    names = sorted({(r, n) for work in used for r, c in work.items() for n in c if c[n]})
    names = [(r, n) for r, n in names if counts_on(n, CORES[rows[0].core].extensions)]
    if not names:
        return known
    matrix = np.array([[work.get(r, {}).get(n, 0) for r, n in names] for work in used], float)
    explained = [at_prices({r: c for r, c in x.work.items() if r in known}, known) for x in rows]
    measured = np.array([row.measured for row in rows])
    totals = np.array([sum(row.measured for row in steps) for steps in tasks for _ in steps])
    # Relative errors count, and more for a step that is much of its task. The second round takes
    # them relative to the first's estimates, since the measured figures would favour low prices.
    sizes = np.maximum(measured, 0)
    for _ in range(2):
        weights = 1 / np.sqrt((sizes + 0.01 * totals) * totals)
        solution = _not_negative(matrix * weights[:, None], (measured - explained) * weights)
        sizes = matrix @ solution + explained
    prices: Work = {routine: {} for routine, _ in names}
    for (routine, name), price in zip(names, solution, strict=True):
        if price > _LEAST_PRICE:
            prices[routine][name] = float(f"{price:.3g}")
    return dict(sorted((known | prices).items()))


def _usual(prices: Work) -> Counts:
    """What to assume of one of onert-micro's kernels that was never recorded."""
    return {
        name: float(f"{np.median([own[name] for own in prices.values() if name in own]):.3g}")
        for name in ("calls", "inputs", "outputs", "macs")
        if any(name in own for own in prices.values())
    }


def _ratio(rows: list[Row], prices: Work) -> float:
    return sum(at_prices(row.work, prices) for row in rows) / sum(row.measured for row in rows)


def write_prices(folder: str, seeded: list[list[Row]], real: list[list[Row]]) -> None:
    held_out = seeded[::HELD_OUT_ONE_IN]
    seen = [*real * _REAL_WEIGHT, *(rows for n, rows in enumerate(seeded) if n % HELD_OUT_ONE_IN)]
    prices: dict[str, dict[str, Work]] = {core: {} for core in PRICED_CORES}
    for core, unit in sorted({row[:2] for rows in seen for row in rows}):
        own = [_only(tasks, core, unit) for tasks in (seen, held_out)]
        found = _fitted(own[0], {})
        prices[core][unit] = found if folder == "c" else {ANY_ROUTINE: _usual(found)} | found
        errors = np.abs([_ratio(rows, prices[core][unit]) - 1 for rows in own[1] if rows])
        print(f"{folder}, {core}, {unit}: median {np.median(errors):.1%}, worst {errors.max():.1%}")
    _write(folder, prices)


def _write(folder: str, prices: dict[str, dict[str, Work]]) -> None:
    for core, units in prices.items():
        lines = sorted((r, unit, own) for unit, work in units.items() for r, own in work.items())
        path = ROOT / "omtoolkit" / "targets" / folder / "prices" / f"{core}.jsonl"
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    prices_of.cache_clear()


def add_missing_prices(covering: list[list[Row]]) -> None:
    """These tasks have odd shapes, so they price only the routines that no other task calls."""
    prices = {core: prices_of("omtoolkit.targets.c", core) for core in PRICED_CORES}
    for core, units in prices.items():
        for unit, known in units.items():
            units[unit] = _fitted(_only(covering, core, unit), known)
    _write("c", prices)


def _only(tasks: list[list[Row]], core: str, unit: str) -> list[list[Row]]:
    return [[row for row in rows if row[:2] == (core, unit)] for rows in tasks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("missing", "onert-micro"))
    part = parser.parse_args().part
    with ProcessPoolExecutor() as pool:
        if part == "onert-micro":
            lines = (RECORDINGS / "cortex_m_tasks.jsonl").read_text().splitlines()
            seeded, real = ([x for x in lines if ('"seed"' in x) == has] for has in (True, False))
            write_prices("onert_micro", [*pool.map(_recorded, seeded)], [*map(_recorded, real)])
            return
        if part is None:
            write_prices("c", [*pool.map(_emulated, C_SEEDS)], [*pool.map(_emulated, real_tasks())])
        known = prices_of("omtoolkit.targets.c", PRICED_CORES[0])["code_bytes"].keys()
        tasks = (Task(*item) for item in covering_tasks())
        unpriced = [item for item in tasks if not _routines(item) <= known]
        learners = pool.map(_emulated_learner, range(len([*covering_learners()])))
        add_missing_prices([*pool.map(_emulated, unpriced), *learners])


def _routines(item: Task) -> set[str]:
    steps = c_costs.workload(lowered(GENERATED_C.job(*item))).steps
    return {name for step in steps for name in step.code}


if __name__ == "__main__":
    main()
