"""prepare and export."""

import sys
import warnings
from functools import partial
from typing import Any

from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs, raise_any, write_all
from omtoolkit.cli.parsing import Args
from omtoolkit.exporting import export
from omtoolkit.model_files import save
from omtoolkit.preparing import prepare
from omtoolkit.runtime.support.errors import DeviceWarning


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "prepare", _prepare)
    parsing.add_model(parser)
    parser.add_argument("output", nargs="?", help="a .circle, .tflite or .h file; else only report")
    parser.add_argument("-o", "--output", dest="named_output", metavar="OUTPUT", help="the same")
    parser.add_argument("--for-training", action="store_true", help="give it a float tail")
    parser.add_argument("--data", nargs="+", metavar="FILE", help="to compare on; else noise")
    parsing.add_target(parser)
    parsing.add_table_options(parser)
    parsing.add_formats(parser)

    parser = parsing.command(commands, "export", _export)
    parsing.add_model(parser)
    parser.add_argument("folder", help="where the files go")
    parser.add_argument("--plan", help=f"without one it only runs the model; {parsing.PLAN_HELP}")
    parser.add_argument("--name", default="net", help="what the files and functions start with")
    parser.add_argument("--data", nargs="+", metavar="FILE", help="for the self-test; else noise")
    parser.add_argument("--force", action="store_true", help="even if the verdict is not ok")
    parsing.add_target(parser)
    parsing.add_table_options(parser)
    parsing.add_config(parser)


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
    )
    print(f"wrote {', '.join(map(str, paths))}")
