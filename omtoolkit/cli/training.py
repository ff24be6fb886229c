"""The commands train, sweep and configure."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs, raise_any, require_png, write_all
from omtoolkit.cli.parsing import INTERRUPTED, Args, Parser
from omtoolkit.jobs.train import train
from omtoolkit.runtime.model_files import model_file, save, save_weights, weight_file
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.metrics import METRICS
from omtoolkit.runtime.training.plan import require_plan_path
from omtoolkit.search.configuring import TrainData, configure
from omtoolkit.search.results import SweepResult
from omtoolkit.search.sweeping import SEARCHES, sweep

_PRINTED_ROWS = 12
_DATA_HELP = "inputs and targets, or one .npz or .csv file with both"
_CONFIGURE_PATHS = "MODEL [WOF] OUT TRAIN_X TRAIN_Y TEST_X TEST_Y N_TRAIN N_TEST"


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "train", _train)
    _add_task(parser, needs_test=False)
    parser.add_argument("--plan", required=True, help=parsing.PLAN_HELP)
    parser.add_argument("-o", "--output", help="write the trained model")
    parser.add_argument("--weights-out", help="write the trained weights as a weight-only file")
    parser.add_argument("--checkpoint", help="write a checkpoint, also after Ctrl-C")
    parser.add_argument("--resume", help="go on from a checkpoint")
    parsing.add_target(parser)

    parser = parsing.command(commands, "sweep", _sweep)
    _add_task(parser, needs_test=True)
    _add_terms(parser, budget=None, metric=None)
    parsing.add_board(parser)
    parser.add_argument("--tune", action="store_true", help="search optimizer, rate and batch too")
    parser.add_argument("--max-drop", type=float, help="the accuracy that may be lost on --keep")
    parser.add_argument("--holdout", type=float, help="the share of the test data to set aside")
    parser.add_argument("--repeats", type=int, default=1, help="seeds per plan, with --shuffle")
    parser.add_argument("-o", "--output", help="write the best plan; .h makes it a C header")
    parser.add_argument("--table", help="write every row as CSV")
    parser.add_argument("--plot", help="write a PNG of score against RAM")

    parser = parsing.command(commands, "configure", _configure)
    parser.usage = f"%(prog)s [options] {_CONFIGURE_PATHS}"
    parser.add_argument("words", nargs="+", metavar="ARGUMENT", help=_CONFIGURE_PATHS)
    _add_terms(parser, budget=300_000, metric="cross_entropy")
    parsing.add_config(parser)


def _add_task(parser: Parser, needs_test: bool) -> None:
    parsing.add_model(parser)
    parser.add_argument("--train", nargs="+", required=True, metavar="FILE", help=_DATA_HELP)
    parser.add_argument(
        "--test", nargs="+", required=needs_test, metavar="FILE", help="test data, in the same form"
    )
    parser.add_argument("--keep", nargs="+", metavar="FILE", help="old data, to show forgetting")
    parsing.add_table_options(parser)
    parsing.add_formats(parser)
    parsing.add_config(parser)


def _add_terms(parser: Parser, budget: int | None, metric: str | None) -> None:
    group = parser.add_argument_group("search")
    group.add_argument(
        "--budget",
        type=int,
        default=budget,
        help="the most bytes of live buffers; --ram-bytes bounds all RAM",
    )
    group.add_argument(
        "--metric", choices=METRICS, default=metric, help="what plans are compared by"
    )
    group.add_argument(
        "--acceptable-diff",
        type=float,
        default=0.02,
        help="how much of the metric a smaller plan may give up",
    )
    group.add_argument("--search", choices=SEARCHES, default=SEARCHES[0], help="which plans to try")
    parsing.add_target(group)
    group.add_argument("--n-jobs", type=int, default=1, help="workers; -1 for all cores")
    group.add_argument("--journal", help="keep finished trials in this file, and resume from it")


def _terms(args: Args) -> dict[str, Any]:
    shared = {name: getattr(args, name) for name in ("search", "target", "n_jobs", "journal")}
    return shared | {"progress": sys.stderr.isatty()}


def _open_task(args: Args, outputs: list[str | None], *others: str | None) -> tuple[Any, ...]:
    """The model, and the data to train on, to test on and to keep."""
    paths = (*args.train, *(args.test or ()), *(args.keep or ()))
    guard_outputs(outputs, args.model, args.wof, *paths, *others)
    return parsing.read_task(args, quantize="floats")


def _train(args: Args) -> int:
    """train one plan"""
    outputs = [args.output, args.weights_out]
    model, data, test, keep = _open_task(args, [*outputs, args.checkpoint], args.plan)
    guard_outputs(outputs, args.resume)  # A checkpoint may replace the one it resumes.
    # A model that these files cannot hold is refused before the training, not after it.
    if args.output:
        model_file(model, args.output)
    if args.weights_out:
        weight_file(model)
    plan, config = parsing.read_plan(args.plan), parsing.read_config(args, model)
    run = train(model, data, plan, config, test, args.resume, target=args.target, keep=keep)
    writers: dict[str | None, Callable[[str], None]] = {
        args.checkpoint: run.save_checkpoint,
        args.output: partial(save, run.model),
        args.weights_out: partial(save_weights, run.model),
    }
    failures = write_all(writers) if run.state != "diverged" else ["the run had diverged"]
    parsing.print_table(args, run.history if args.json or args.csv else run.history.round(4))
    if not (args.json or args.csv):
        print(f"\n{run!r}")
    raise_any(failures)
    return 0 if run.state == "trained" else INTERRUPTED


def _sweep(args: Args) -> int:
    """find which layers to retrain within a RAM budget"""
    if args.output:
        require_plan_path(args.output)
    require_png(args.plot)
    model, data, test, keep = _open_task(args, [args.output, args.table, args.plot, args.journal])
    result = sweep(
        model,
        data,
        test,
        parsing.read_config(args, model),
        budget=args.budget or None,
        metric=args.metric,
        acceptable_diff=args.acceptable_diff,
        holdout=args.holdout,
        repeats=args.repeats,
        board=parsing.read_board(args),
        tune=args.tune,
        keep=keep,
        max_drop=args.max_drop,
        **_terms(args),
    )
    failures = write_result(result, args.output, args.table, args.plot)
    if args.json or args.csv:
        parsing.print_table(args, result.table.astype({"plan": str}).drop(columns="config"))
    else:
        print_result(result)
    return exit_status(result, failures)


def _configure(args: Args) -> int:
    """stand in for ONE's train_config_tool"""
    words: list[Any] = (
        args.words if len(args.words) == 9 else [args.words[0], None, *args.words[1:]]
    )
    if len(words) != 9 or not all(str(word).isdecimal() and int(word) for word in words[7:]):
        raise ToolkitError(f"expected {_CONFIGURE_PATHS}, with two counts above 0 at the end")
    fields: list[Any] = [
        *words[:7],
        *map(int, words[7:]),
        args.metric,
        args.acceptable_diff,
        args.budget,
    ]
    result = configure(TrainData(*fields), parsing.read_config(args), **_terms(args))
    print_result(result)
    if result.is_complete:
        print(f"wrote {words[2]}")
    return exit_status(result, [])


def print_result(result: SweepResult) -> None:
    table = result.table
    trained = table[table["state"] == "trained"]
    is_shown = (trained.index < _PRINTED_ROWS) | trained["last_n"].notna()
    if len(trained):
        text = result.readable(trained[is_shown]).drop(columns="state")
        text["last_n"] = trained["last_n"].astype(object).fillna("")
        print(f"The best scores, and the last-n plans:\n{text.to_string(index=False)}\n")
    print(result.summary())


def write_result(
    result: SweepResult, plan: str | None, table: str | None, plot: str | None
) -> list[str]:
    """Write the output files, and return what failed.

    Call it before anything is printed, since a closed pipe ends the command.
    """

    def write_table(path: str) -> None:
        from omtoolkit.tables import save_csv, trials

        save_csv(trials(result), path)

    def write_plot(path: str) -> None:
        from omtoolkit import plots
        from omtoolkit.plots.style import new_axes, save_png

        save_png(plots.sweep(result, ax=new_axes()), path)

    # An unfinished sweep's leader must not replace a finished one's plan.
    plan = plan if result.is_complete else None
    return write_all(
        {plan: lambda path: result.best.plan.save(path), table: write_table, plot: write_plot}
    )


def exit_status(result: SweepResult, failures: list[str]) -> int:
    raise_any([*filter(None, [result.failure]), *failures])
    if result.is_complete and not result.has_best:
        raise ToolkitError(result.why_no_best)
    return 0 if result.is_complete else INTERRUPTED
