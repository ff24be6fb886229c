"""export."""

from typing import Any

from omtoolkit.cli import parsing
from omtoolkit.cli.parsing import Args
from omtoolkit.exporting import export


def add_commands(commands: Any) -> None:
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
