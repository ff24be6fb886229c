"""Options and output that the commands share."""

import argparse
import dataclasses
import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from omtoolkit.data import load_data
from omtoolkit.data.user_files import is_pattern, load_by_user
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model_files import load
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import ROUNDINGS, RUNTIMES
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice
from omtoolkit.runtime.support.limits import Limits
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import OPTIMIZERS, TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.losses import LOSSES
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, TARGETS
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.hardware.cores import CORES

Args = argparse.Namespace

INTERRUPTED = 130
PLAN_HELP = "a train config file, or a plan such as 2:all,dense_1:only_bias or last:3"
_CONFIG_HELP = {
    "from_logits": "the model has no final SOFTMAX or LOGISTIC",
    "shuffle": "take the samples in a new order in each epoch",
    "max_ram_bytes": "with --target c, recompute activations to stay within this peak",
    "seed": "for --shuffle",
}


class _Help(argparse.ArgumentDefaultsHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        is_plain = action.default is None or action.default is False or action.default == []
        return action.help if is_plain else super()._get_help_string(action)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Help, allow_abbrev=False, **options)
        self.add_argument("--traceback", action="store_true", help="show where an error arose")

    def error(self, message: str) -> NoReturn:
        raise ToolkitError(f"{message} (see {self.prog} --help)")


def command(commands: Any, name: str, run: Callable[[Args], int | None]) -> Parser:
    parser: Parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_model(parser: Parser, **options: Any) -> None:
    parser.add_argument("model", help="a .circle or .tflite file, or a C array of one", **options)
    parser.add_argument("--wof", help="its weight-only file")
    parser.add_argument(
        "--limit",
        action="append",
        default=[],
        metavar="NAME=N",
        help=f"raise one of {', '.join(vars(Limits()))}",
    )


def open_model(args: Args) -> Model:
    raised = {}
    for name, _, number in (text.partition("=") for text in args.limit):
        require_choice("a limit", name, vars(Limits()))
        raised[name] = int(number) if number.isdecimal() else number
    return load(args.model, args.wof, limits=Limits(**raised))


def read_plan(text: str) -> TrainPlan:
    is_file = files.is_file(text) or ("." in text and ":" not in text)
    return TrainPlan.load(text) if is_file else TrainPlan.parse(text)


def add_target(parser: Any) -> None:
    parser.add_argument(
        "--target", choices=TARGETS, default=DEFAULT_TARGET, help="what will run the model"
    )


def add_board(parser: Parser) -> None:
    group = parser.add_argument_group("board")
    group.add_argument("--ram-bytes", type=int, help="all the RAM that the network may take")
    group.add_argument("--flash-bytes", type=int, help="all the flash that the network may take")
    group.add_argument("--core", choices=CORES, help="by default cortex-m4f")
    group.add_argument("--clock-mhz", type=float, help="by default 64")
    group.add_argument("--cycles-per-instruction", type=float, help="by default 1.5")


def read_board(args: Args) -> Board | None:
    """The board that the options describe, or None if none of them was given."""
    given = {name: getattr(args, name) for name in vars(Board()) if getattr(args, name) is not None}
    return Board(**given) if given else None


def add_arithmetic(parser: Parser) -> None:
    parser.add_argument(
        "--runtime",
        choices=RUNTIMES,
        default=RUNTIMES[0],
        help="the runtime whose arithmetic to follow",
    )
    parser.add_argument(
        "--rounding",
        choices=ROUNDINGS,
        default=ROUNDINGS[0],
        help="how integer sums are rounded as they are rescaled",
    )


def add_config(parser: Parser) -> None:
    group = parser.add_argument_group("training")
    choices: dict[str, Any] = {"optimizer": OPTIMIZERS}
    for name, default in vars(TrainConfig()).items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(default, bool):
            group.add_argument(flag, action="store_true", help=_CONFIG_HELP[name])
        elif name == "loss":
            group.add_argument(flag, choices=LOSSES, help="by default one that suits the model")
        else:
            group.add_argument(
                flag,
                type=int if default is None else type(default),
                default=default,
                choices=choices.get(name),
                help=_CONFIG_HELP.get(name, " "),
            )


def read_config(args: Args, model: Model | None = None) -> TrainConfig:
    settings = {field.name: getattr(args, field.name) for field in dataclasses.fields(TrainConfig)}
    if settings["loss"] is None:
        # A model without probabilities is left to the error that asks for its loss.
        suited = model and config_or_default(compile_model(model), None).loss
        settings["loss"] = suited if suited and LOSSES[suited].link else TrainConfig().loss
    return TrainConfig(**settings)


def add_table_options(parser: Parser) -> None:
    parser.add_argument(
        "--label", action="append", help="a table's column of labels; by default 'label'"
    )
    parser.add_argument("--classes", help="class names in the order of the outputs, with commas")
    parser.add_argument(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="a table's decimal mark, where that is unclear",
    )
    parser.add_argument("--columns", help="the input columns to read, in order, with commas")
    parser.add_argument("--ignore", help="columns to leave out, with commas")
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a table has a header"
    )
    parser.add_argument(
        "--dtype", help="the type of raw inputs, if not float32; several with commas"
    )
    parser.add_argument("--label-dtype", help="the type of raw targets, if not float32")


def read_data(args: Args, model: Model, paths: list[str], **options: Any) -> Dataset:
    """`paths` has a file for each input, and then perhaps one for each output; or one for all."""
    inputs, targets = paths[: len(model.inputs)], paths[len(model.inputs) :]
    if len(targets) not in (0, len(model.outputs)):
        raise ToolkitError(
            f"the model's inputs and outputs do not match {counted(len(paths), 'data file')}"
        )
    x, y = (group[0] if len(group) == 1 else group or None for group in (inputs, targets))
    for name in ("classes", "columns", "ignore"):
        text = getattr(args, name)
        options[name] = text and [item.strip() for item in text.split(",")]
    for name in ("dtype", "label_dtype"):
        text = getattr(args, name)
        options[name] = text.split(",") if text and "," in text else text
    for name in ("label", "decimal", "header"):
        options[name] = getattr(args, name)
    if is_pattern(x):
        options.pop("user", None)  # The files' names say it.
        return load_by_user(model, str(x), y and str(y), **options)
    return load_data(model, x, y, **options)


def read_task(args: Args, *, quantize: bool | str) -> tuple[Any, ...]:
    """The model, and the data to train on, to test on and to keep."""
    model = open_model(args)
    read = partial(read_data, args, model, quantize=quantize)
    train = args.train and read(args.train)
    return model, train, *(paths and read(paths, like=train) for paths in (args.test, args.keep))


def add_formats(parser: Parser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--json", action="store_true", help="print JSON")
    group.add_argument("--csv", action="store_true", help="print CSV")


def records(table: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    known = table.astype(object).where(table.notna() & ~table.isin([math.inf, -math.inf]), None)
    return known.to_dict("records")


def _plain(value: Any) -> Any:
    return vars(value) if dataclasses.is_dataclass(value) else str(value)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, default=_plain))


def print_table(args: Args, table: Any) -> None:
    from omtoolkit.tables.saving import csv_text

    if args.json:
        print_json(records(table))
    elif args.csv:
        print(csv_text(table), end="")
    else:
        # A name with control characters could rewrite the terminal.
        text = table.astype(object).fillna("").to_string(index=False) if len(table) else "(no rows)"
        print("".join(char if char.isprintable() or char == "\n" else "?" for char in text))
