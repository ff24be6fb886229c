"""personalize."""

import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from omtoolkit.cli import parsing
from omtoolkit.cli.outputs import guard_outputs, raise_any, require_png, write_all
from omtoolkit.cli.parsing import INTERRUPTED, Args
from omtoolkit.data.users import USER_COLUMN
from omtoolkit.jobs.export import export
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.studies.personalizing import SHOTS, personalize
from omtoolkit.studies.results import StudyResult
from omtoolkit.studies.task import like_for_old
from omtoolkit.targets.templating import require_c_name


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "personalize", _personalize)
    parsing.add_model(parser)
    paths: dict[str, Any] = {"nargs": "+", "metavar": "FILE"}
    parser.add_argument("--train", required=True, help="samples, labels and users", **paths)
    parser.add_argument("--test", required=True, help="other samples of the same users", **paths)
    parser.add_argument("--old", help="samples of the model's own training data", **paths)
    parser.add_argument("--user", default=USER_COLUMN, help="the column or array with the users")
    parser.add_argument(
        "--shots", default=",".join(map(str, SHOTS)), help="numbers of samples a class, with commas"
    )
    parser.add_argument("--class-count", type=int, help="how many classes, if they have no names")
    parser.add_argument(
        "--new-task", action="store_true", help="drop the model's classes, and keep its features"
    )
    parsing.add_table_options(parser)
    parsing.add_board(parser)
    parser.add_argument("--n-jobs", type=int, default=1, help="workers; -1 for all cores")
    parser.add_argument("--journal", help="keep finished enrolments here, and resume from them")
    group = parser.add_argument_group("outputs")
    group.add_argument("--export", metavar="FOLDER", help="write the best learner's firmware")
    group.add_argument("--name", default="net", help="what its files and functions start with")
    group.add_argument("--table", help="write a row for each learner as CSV")
    group.add_argument("--users", help="write a row for each user as CSV")
    group.add_argument("--plot", help="write a PNG of each user's accuracy")
    parsing.add_formats(parser)


def _personalize(args: Args) -> int:
    """find the learner to ship, and what a new user can expect of it"""
    require_png(args.plot)
    inputs = (args.model, args.wof, *args.train, *args.test, *(args.old or ()))
    guard_outputs([args.table, args.users, args.plot, args.journal], *inputs)
    if args.export:
        require_c_name(args.name)
        if files.is_file(args.export):
            raise ToolkitError(f"{args.export}: this is a file, and --export takes a folder")
    if not all(word.strip().isdecimal() for word in args.shots.split(",")):
        raise ToolkitError(f"--shots must be numbers with commas, as 1,5,10, not {args.shots!r}")
    model, keep_classes = parsing.open_model(args), not args.new_task
    read = partial(parsing.read_data, model=model, quantize="floats")
    train = read(args, paths=args.train, user=args.user)
    test = read(args, paths=args.test, user=args.user, like=train)
    for_old = copy(args)  # It needs no users, and in a new task it has classes of its own.
    for_old.ignore = ",".join(filter(None, (args.ignore, args.user)))
    for_old.classes = args.classes if keep_classes else None
    study = personalize(
        model,
        train,
        test,
        args.old and read(for_old, paths=args.old, like=like_for_old(train, keep_classes)),
        parsing.read_board(args),
        [int(word) for word in args.shots.split(",")],
        args.class_count,
        keep_classes,
        n_jobs=args.n_jobs,
        journal=args.journal,
        progress=sys.stderr.isatty(),
    )
    failures = write_study(study, args.export, args.table, args.users, args.plot, args.name)
    table = study.table.drop(columns="method")
    if args.json:
        names = ("accuracy", "interval") * study.has_best
        found = {name: getattr(study, name) for name in ("is_complete", *names)}
        users = parsing.records(study.users) if study.has_best else []
        parsing.print_json(found | {"table": parsing.records(table), "users": users})
    elif args.csv:
        parsing.print_table(args, table)
    else:
        print(repr(study))
    raise_any([*filter(None, [study.failure]), *failures])
    return 0 if study.is_complete else INTERRUPTED


def write_study(
    study: StudyResult,
    firmware: str | None,
    table: str | None,
    users: str | None,
    plot: str | None,
    name: str = "net",
) -> list[str]:
    """Before anything is printed, since a closed pipe ends the command. Returns what failed."""
    from omtoolkit import plots
    from omtoolkit.plots.style import new_axes, save_png
    from omtoolkit.tables import save_csv

    def write_firmware(folder: str) -> None:
        task = study.scores.task
        own = task.train.take(task.train.users == 0)  # The self-test learns one user's samples.
        export(study.best, folder, name=name, data=(own.x, own.labels))

    writers: dict[str | None, Callable[[str], None]] = {
        table: partial(save_csv, study.table.drop(columns="method"))
    }
    if study.has_best:
        writers[users] = partial(save_csv, study.users)
        writers[plot] = lambda path: save_png(plots.by_user(study, ax=new_axes()), path)
    if study.is_complete:  # An unfinished study's leader must not replace earlier firmware.
        writers[firmware] = write_firmware
    return write_all(writers)
