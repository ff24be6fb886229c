"""The commands prepare, footprint, emulate and export."""

import sys
import warnings
from functools import partial
from typing import Any

from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs, raise_any, write_all
from omtoolkit.cli.parsing import Args, Parser
from omtoolkit.jobs.emulate import MOST_INSTRUCTIONS, emulate
from omtoolkit.jobs.export import export
from omtoolkit.jobs.footprint import Footprint, footprint
from omtoolkit.jobs.prepare import prepare
from omtoolkit.runtime.model_files import save
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.verdicts import Verdict


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "prepare", _prepare)
    parsing.add_model(parser)
    parser.add_argument(
        "output",
        nargs="?",
        help="a .circle, .tflite or .h file; without one, only print the changes",
    )
    parser.add_argument(
        "-o",
        "--output",
        dest="named_output",
        metavar="OUTPUT",
        help="another way to name the output file",
    )
    parser.add_argument(
        "--for-training", action="store_true", help="make the trainable layers float32"
    )
    parser.add_argument(
        "--data",
        nargs="+",
        metavar="FILE",
        help="samples to compare the result on; by default noise",
    )
    parsing.add_target(parser)
    parsing.add_table_options(parser)
    parsing.add_formats(parser)

    parser = parsing.command(commands, "footprint", _footprint)
    _add_firmware(parser)
    parsing.add_target(parser)
    _add_figures(parser)

    parser = parsing.command(commands, "emulate", _emulate)
    _add_firmware(parser)
    parser.add_argument(
        "--data",
        "--train",
        nargs="+",
        metavar="FILE",
        help="samples, with targets if it trains; by default noise",
    )
    parser.add_argument("--samples", type=int, help="use only this many samples")
    parser.add_argument(
        "--max-instructions",
        type=int,
        default=MOST_INSTRUCTIONS,
        help="refuse work that takes more",
    )
    parsing.add_table_options(parser)
    _add_figures(parser)

    parser = parsing.command(commands, "export", _export)
    _add_firmware(parser)
    parser.add_argument("folder", help="where the files go")
    parser.add_argument("--name", default="net", help="the prefix of the files and functions")
    parser.add_argument(
        "--data", nargs="+", metavar="FILE", help="samples for the self-test; by default noise"
    )
    parser.add_argument(
        "--start-from", metavar="FILE", help="start from the weights that a board saved"
    )
    parser.add_argument(
        "--package", choices=GENERATED_C.packages, help="write generated C as a library for this"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="export despite a diverging rate or, for onert-micro, a bad verdict",
    )
    parsing.add_target(parser)
    parsing.add_table_options(parser)


def _add_firmware(parser: Parser) -> None:
    parsing.add_model(parser)
    parser.add_argument(
        "--plan", help=f"{parsing.PLAN_HELP}; without one, the firmware only runs the model"
    )
    parsing.add_config(parser)


def _add_figures(parser: Parser) -> None:
    parsing.add_board(parser)
    parser.add_argument("--kernels", action="store_true", help="list each kernel's instructions")
    parsing.add_formats(parser)


def _prepare(args: Args) -> int:
    """rewrite a model so that a target runs it correctly"""
    output = args.output or args.named_output
    guard_outputs([output], args.model, args.wof, *args.data or ())
    model = parsing.open_model(args)
    data = args.data and parsing.read_data(args, model, args.data, quantize="floats")
    with warnings.catch_warnings(action="ignore", category=DeviceWarning):  # It is printed below.
        ready = prepare(model, args.target, args.for_training, data=data)
    if args.json:
        names = ("verdict", "largest_difference", "same_top_class", "trainable_kernels", "problems")
        summary = {name: getattr(ready, name) for name in names}
        parsing.print_json(summary | {"changes": parsing.records(ready.changes)})
    else:
        parsing.print_table(args, ready.changes)
        print(f"\n{ready!r}", file=sys.stderr if args.csv else sys.stdout)
    raise_any(write_all({output: partial(save, ready.model)}))
    return int(bool(ready.problems))


def _footprint(args: Args) -> int:
    """estimate the RAM, flash and time that firmware takes of a board"""
    model = parsing.open_model(args)
    plan, config = args.plan and parsing.read_plan(args.plan), parsing.read_config(args, model)
    cost = footprint(model, plan, config, target=args.target, board=parsing.read_board(args))
    _print_figures(args, cost)
    return int(not cost.fits or cost.verdict != Verdict.OK)


def _emulate(args: Args) -> int:
    """build the generated C, and measure and check it on an emulated core"""
    model = parsing.open_model(args)
    plan, config = args.plan and parsing.read_plan(args.plan), parsing.read_config(args, model)
    if plan and not args.data:
        raise ToolkitError("training needs samples with their targets; give them with --data")
    data = args.data and parsing.read_data(
        args, model, args.data, quantize="floats", samples=args.samples
    )
    board, limit = parsing.read_board(args), args.max_instructions
    with warnings.catch_warnings(action="ignore", category=DeviceWarning):  # It is printed below.
        seen = emulate(
            model,
            data,
            plan,
            config,
            board=board,
            max_instructions=limit,
            progress=sys.stderr.isatty(),
        )
    more = ("loads", "stores", "stack_bytes", "largest_difference", "equals_toolkit")
    _print_figures(args, seen, *more)
    return int(not (seen.fits and seen.equals_toolkit))


def _print_figures(args: Args, cost: Footprint, *more: str) -> None:
    if args.json:
        names = "basis verdict ram_bytes heap_bytes flash_bytes instructions seconds fits"
        tables = {name: parsing.records(getattr(cost, name)) for name in ("table", "kernels")}
        parsing.print_json({name: getattr(cost, name) for name in (*names.split(), *more)} | tables)
        return
    table = cost.table if args.csv else cost.readable()
    parsing.print_table(args, cost.kernels if args.kernels else table)
    print(f"\n{cost.summary()}", file=sys.stderr if args.csv else sys.stdout)


def _export(args: Args) -> None:
    """write firmware that runs a model, or trains it"""
    model = parsing.open_model(args)
    paths = export(
        model,
        args.folder,
        parsing.read_plan(args.plan) if args.plan else None,
        parsing.read_config(args, model),
        target=args.target,
        name=args.name,
        data=args.data and parsing.read_data(args, model, args.data, quantize="floats"),
        force=args.force,
        start_from=args.start_from,
        package=args.package,
    )
    print(f"wrote {', '.join(map(str, paths))}")
