"""Fit the prices behind `om.footprint`: `python -m scripts.fit_prices`, after any change to the C.

Generated C is built and emulated for each core, which needs the extra [emulate], the cores' tools
and the corpus, and takes about ten minutes. What was measured is kept in the temporary folder, so
only C that has changed runs again. With the argument `missing` it prices only new routines, which
is quick. With the argument `onert-micro` it fits that runtime's recordings instead. The errors that
it prints are those on the seeded tasks that the fit has not seen, and on the corpus's.
"""

import argparse
import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial

import numpy as np

import omtoolkit as om
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.runtime.model import Array
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import estimates as c_costs, lowered
from omtoolkit.targets.c.learners import estimates as learner_costs
from omtoolkit.targets.costs import (
    ANY_ROUTINE,
    CODE,
    INSTRUCTIONS,
    STACK,
    Counts,
    Work,
    at_prices,
    counts_on,
    prices_of,
)
from omtoolkit.targets.hardware.cores import CORES, PRICED_CORES
from scripts.cost_tasks import Task, task
from scripts.price_measuring import (
    ROOT,
    Row,
    attention_tasks,
    learner_rows,
    real_tasks,
    recorded_rows,
    task_rows,
)
from tests.targets.c.operator_tasks import covering_learners, covering_tasks

SEEDED_TASKS = 240
HELD_OUT_ONE_IN = 6
_REAL_WEIGHT = 3  # They count for this many seeded networks each.
_LEAST_PRICE = 1e-6
_FEWEST_USES = 3  # A routine that fewer tasks call is fitted with the operators' own cases.
_TINY = 1e-10
# Where few tasks call a routine, this puts its cost on what is many, such as its values, and not on
# its one call, so that the estimate grows with the size.
_SHYNESS = 1e-8
_STACK_MARGIN = 1.1  # Over the most that was measured.
_C, _ONERT_MICRO = "omtoolkit.targets.c", "omtoolkit.targets.onert_micro"

Tasks = list[list[Row]]


def _not_negative(matrix: Array, wanted: Array) -> Array:
    """Least squares, by Lawson and Hanson's method. Each price adds `_SHYNESS` x its square."""
    products, pull = matrix.T @ matrix + _SHYNESS * np.eye(matrix.shape[1]), matrix.T @ wanted
    norms = np.sqrt(products.diagonal())
    products, pull = products / np.outer(norms, norms), pull / norms
    products += _TINY * np.eye(len(pull))  # Some counts are always equal.
    solution, is_free = np.zeros(len(pull)), np.zeros(len(pull), bool)
    for _ in range(5 * len(pull)):
        slopes = np.where(is_free, 0, pull - products @ solution)
        if slopes.max() < _TINY:
            break
        is_free[slopes.argmax()] = True
        while True:
            best = np.zeros(len(pull))
            best[is_free] = np.linalg.solve(products[np.ix_(is_free, is_free)], pull[is_free])
            if not (is_negative := best < 0).any():
                break
            shares = np.where(is_negative, solution / np.maximum(solution - best, _TINY), np.inf)
            solution += shares.min() * (best - solution)
            is_free[shares.argmin()] = False
        solution = best
    return solution / norms


def _fitted(tasks: Tasks, known: Work) -> Work:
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


def _stack_depths(tasks: Tasks) -> Work:
    """By routine and kind of firmware, the deepest stack that the routine is taken to cause.

    Only a whole task's stack is measured. It is put down to the routine that is least likely to be
    shallow: the one whose shallowest task is the deepest.
    """
    rows = sorted((row for rows in tasks for row in rows), key=lambda row: row.measured)
    shallowest: dict[tuple[str, str], float] = {}
    depths: Work = {}
    for row in rows:
        used = [(routine, kind) for routine in sorted(row.work) for kind in row.work[routine]]
        for routine, kind in used:
            shallowest.setdefault((routine, kind), row.measured)
            depths.setdefault(routine, {}).setdefault(kind, row.measured)
        routine, kind = max(used, key=shallowest.__getitem__)
        depths[routine][kind] = row.measured
    return depths


def _with_stack_bounds(tasks: Tasks, depths: Work) -> Work:
    """The bounds for all models of a kind, which can only rise."""
    bounds = dict(depths.get(ANY_ROUTINE, {}))
    for row in (row for rows in tasks for row in rows):
        for kind in {kind for kinds in row.work.values() for kind in kinds}:
            needed = 16 * math.ceil(row.measured * _STACK_MARGIN / 16)
            bounds[kind] = max(needed, bounds.get(kind, 0))
    return depths | {ANY_ROUTINE: bounds}


def _errors(tasks: Tasks, prices: Work) -> str:
    errors = []
    for rows in filter(None, tasks):
        with suppress(KeyError):  # A routine that only held-out tasks call has no price yet.
            errors.append(abs(_ratio(rows, prices) - 1))
    return f"median {np.median(errors):.1%}, worst {max(errors):.1%}" if errors else "none"


def fit_anew(package: str, seeded: Tasks, real: Tasks) -> None:
    held_out = seeded[::HELD_OUT_ONE_IN]
    seen = [*real * _REAL_WEIGHT, *(rows for n, rows in enumerate(seeded) if n % HELD_OUT_ONE_IN)]
    for core in sorted({row.core for rows in seen for row in rows}):
        prices = {STACK: _stack_depths(_only([*seeded, *real], core, STACK))}
        for unit in (INSTRUCTIONS, CODE):
            found = _fitted(_only(seen, core, unit), {})
            found |= {ANY_ROUTINE: _usual(found)} if package == _ONERT_MICRO else {}
            unseen, corpus = (_errors(_only(x, core, unit), found) for x in (held_out, real))
            print(f"{core}, {unit}: held out, {unseen}; the corpus, {corpus}")
            if package == _C:  # Its tests need no held-out task, so those are put to use too.
                found = _fitted(_only([*seen, *held_out], core, unit), {})
                uses = _uses(_only([*seeded, *real], core, unit))
                found = {name: own for name, own in found.items() if uses[name] >= _FEWEST_USES}
            prices[unit] = found
        _write(package, core, prices)


def _uses(tasks: Tasks) -> Counter[str]:
    """How many of the tasks call each routine."""
    return Counter(name for rows in tasks for name in {name for row in rows for name in row.work})


def _write(package: str, core: str, prices: dict[str, Work]) -> None:
    lines = sorted((r, unit, own) for unit, work in prices.items() for r, own in work.items())
    path = ROOT.joinpath(*package.split("."), "prices", f"{core}.jsonl")
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    prices_of.cache_clear()


def _only(tasks: Tasks, core: str, unit: str) -> Tasks:
    return [[row for row in rows if row[:2] == (core, unit)] for rows in tasks]


def add_missing_prices(pool: Executor, cores: Sequence[str], measured: Tasks) -> None:
    """The operators' cases have odd shapes, so they price only what the other tasks could not."""
    tasks = [Task(*item) for item in covering_tasks()]
    measuring = [
        pool.submit(task_rows, item, lacking)
        for item in tasks
        if (lacking := _lacking(cores, _task_work(item)))
    ]
    learners = _learners()
    if lacking := _lacking(cores, [work for item in learners for work in _learner_work(item)]):
        measuring += [pool.submit(_learner_rows, n, lacking) for n in range(len(learners))]
    covering = [*measured, *(each.result() for each in measuring)]
    for core in cores:
        known = prices_of(_C, core)
        prices = {u: _fitted(_only(covering, core, u), known[u]) for u in (INSTRUCTIONS, CODE)}
        stack = _with_stack_bounds(_only(covering, core, STACK), known.get(STACK, {}))
        _write(_C, core, prices | {STACK: stack})


def _add_common_prices(cores: Sequence[str], measured: Tasks) -> None:
    """Those that are missing, of the routines that enough of these tasks call."""
    for core in cores:
        prices = dict(prices_of(_C, core))
        for unit in (INSTRUCTIONS, CODE):
            own = _only(measured, core, unit)
            found, uses = _fitted(own, prices[unit]), _uses(own)
            prices[unit] = {r: p for r, p in found.items() if uses[r] >= _FEWEST_USES} | prices[
                unit
            ]
            print(f"{core}, {unit}: {_errors(own, found)}")
        _write(_C, core, prices)


def _rows_if_lacking(seed: int, cores: Sequence[str]) -> list[Row]:
    item = task(seed, "c")
    return task_rows(item, _lacking(cores, _task_work(item)))


def _learner_rows(number: int, cores: Sequence[str]) -> list[Row]:
    return learner_rows(_learners()[number], cores)


@cache
def _learners() -> list[om.Learner]:
    return [*covering_learners()]


def _task_work(item: Task) -> list[tuple[str, Work]]:
    steps = c_costs.workload(lowered(GENERATED_C.job(*item))).steps
    return [pair for s in steps for pair in ((INSTRUCTIONS, s.instructions), (CODE, s.code))]


def _learner_work(learner: om.Learner) -> list[tuple[str, Work]]:
    work = learner_costs.workload(LearnerJob(learner).lowering)
    own = [(INSTRUCTIONS, activity.own) for activity in (work.learn, work.classify, work.step)]
    return [*own, (CODE, work.own_code)]


def _lacking(cores: Iterable[str], needed: list[tuple[str, Work]]) -> list[str]:
    """The cores that lack a price for some of this work, which comes with its unit."""
    return [
        core
        for core in cores
        if any(work.keys() - prices_of(_C, core).get(unit, {}).keys() for unit, work in needed)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("missing", "onert-micro"))
    parser.add_argument("--core", choices=PRICED_CORES, action="append", help="by default, all")
    parser.add_argument(
        "--tasks", type=int, help=f"seeded ones; by default {SEEDED_TASKS}, or none for `missing`"
    )
    parser.add_argument("--workers", type=int, help="by default, one for each processor")
    args = parser.parse_args()
    cores = args.core or PRICED_CORES
    with ProcessPoolExecutor(args.workers) as pool:
        if args.part == "onert-micro":
            lines = (ROOT / "tests/recordings/cortex_m_tasks.jsonl").read_text().splitlines()
            seeded, real = ([x for x in lines if ('"seed"' in x) == has] for has in (True, False))
            fit_anew(_ONERT_MICRO, [*pool.map(recorded_rows, seeded)], [*map(recorded_rows, real)])
            return
        measured: Tasks = []
        if args.part is None:
            measure = partial(task_rows, cores=cores)
            count = args.tasks or SEEDED_TASKS
            measured = [*pool.map(measure, [*range(count), *real_tasks(), *attention_tasks()])]
            fit_anew(_C, measured[:count], measured[count:])
        elif args.tasks:
            measured = [*pool.map(partial(_rows_if_lacking, cores=cores), range(args.tasks))]
            _add_common_prices(cores, measured)
        add_missing_prices(pool, cores, measured)


if __name__ == "__main__":
    main()
