"""demo: the bundled smartwatch tasks, from a study and from a sweep to firmware."""

import sys
from pathlib import Path
from typing import Any

from omtoolkit import examples
from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs, raise_any
from omtoolkit.cli.parsing import INTERRUPTED, Args
from omtoolkit.cli.studies import write_study
from omtoolkit.cli.training import exit_status, print_result, write_result
from omtoolkit.jobs.export import export
from omtoolkit.jobs.footprint import footprint
from omtoolkit.jobs.train import train
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.markup import duration_text
from omtoolkit.search.sweeping import SEARCHES, sweep
from omtoolkit.search.trials import Trial
from omtoolkit.studies.personalizing import personalize
from omtoolkit.targets import DEVICES
from omtoolkit.targets.hardware.boards import Board

_BOARD = Board(ram_bytes=16_384)


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "demo", _demo)
    parser.add_argument("--out", default="omtoolkit-demo", help="the folder for its files")
    parser.add_argument("--budget", type=int, default=14_000, help="bytes of peak, not of all RAM")
    parser.add_argument("--search", choices=SEARCHES, default="exhaustive", help=" ")


def _demo(args: Args) -> int:
    """study and sweep the bundled smartwatch tasks, and write firmware for them"""
    with files.opened(args.out) as folder:
        folder.mkdir(parents=True, exist_ok=True)
    of_study = [str(folder / name) for name in ("learners.csv", "users.csv", "users.png")]
    of_sweep = [str(folder / name) for name in ("plan.bin", "plans.csv", "accuracy_vs_ram.png")]
    guard_outputs([*of_study, *of_sweep])
    return _study(folder, of_study) or _sweep(args, folder, of_sweep)


def _study(folder: Path, paths: list[str]) -> int:
    print(
        "1. A watch learned 7 shoulder exercises. Each new wearer shows it every exercise a few "
        f"times.\nWhich learner serves them best in {_BOARD.ram_bytes:,} bytes of RAM?\n",
        flush=True,
    )
    task, firmware = examples.wearers(int8=True), str(folder / "firmware-learner")
    study = personalize(*task, board=_BOARD, progress=sys.stderr.isatty())
    failures = write_study(study, firmware, *paths)
    print(repr(study))
    raise_any(failures)
    if not study.is_complete:
        return INTERRUPTED
    print(f"\nThe learner's firmware is in {firmware}.\n")
    return 0


def _sweep(args: Args, folder: Path, paths: list[str]) -> int:
    print(
        "2. Another watch learned them on the right arm, and can train on 1,024 stored samples of "
        "the left.\n"
        f"Which layers should it retrain, if its buffers may peak at {args.budget:,} bytes?\n",
        flush=True,
    )
    task = examples.watch()
    result = sweep(*task, budget=args.budget, search=args.search, progress=sys.stderr.isatty())
    failures = write_result(result, *paths)
    if not (result.is_complete and result.has_best):
        print_result(result)
        return exit_status(result, failures)
    best, firmware = result.best, [folder / f"firmware-{target}" for target in DEVICES]
    for target, place in zip(DEVICES, firmware, strict=True):
        export(task.model, place, best.plan, best.config, target=target, data=task.train)
    print_result(result)
    print(f"\n{_side_by_side(task, best)}\n\nThe firmware is in {firmware[0]} and {firmware[1]}.")
    return exit_status(result, failures)


def _side_by_side(task: Any, best: Trial) -> str:
    import pandas as pd

    columns = {}
    for target in DEVICES:
        run = train(task.model, task.train, best.plan, best.config, task.test, target=target)
        cost = footprint(task.model, best.plan, best.config, target=target)
        columns[target] = {
            "accuracy": f"{run.scores['accuracy']:.1%}",
            "all RAM (bytes)": f"{cost.ram_bytes:,}",
            "flash (bytes)": f"{cost.flash_bytes:,}",
            "instructions a sample": f"{cost.instructions:,}",
            f"time a sample at {cost.board.clock_mhz:g} MHz": duration_text(cost.seconds),
        }
    return (
        "A board needs more than the peak: the allocator, the trained weights, the samples and the "
        f"stack.\nEstimates for '{best.plan}' on a Cortex-M4F:\n{pd.DataFrame(columns).to_string()}"
    )
