"""The `omtoolkit` command. It exits 0 on success, 1 on a finding and 2 on bad input."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omtoolkit import __version__
from omtoolkit.cli import checking, demo, firmware, models, serving, studies, training
from omtoolkit.cli.parsing import INTERRUPTED, Parser
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.search.sweeping import SweepFailure


def build_parser() -> Parser:
    parser = Parser(
        prog="omtoolkit",
        description="Inspect, retrain and deploy neural networks for microcontrollers.",
    )
    parser.add_argument("--version", action="version", version=f"omtoolkit {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")
    for module in (demo, serving, models, studies, training, firmware, checking):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for name in ("stdout", "stderr"):
        if getattr(getattr(sys, name), "closed", True):  # One closed before the start is None.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may be beyond the terminal's alphabet.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(words)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except (ToolkitError, OSError) as error:
        if "--traceback" in words:
            raise
        if isinstance(error, OSError):  # Of stdout, which would fail again as Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # As after `| head`.
            return 0
        print(f"omtoolkit: {' '.join(str(error).split())}", file=sys.stderr)
        return 2


def _run(words: list[str]) -> int:
    parser = build_parser()
    args, unknown = parser.parse_known_args(words)
    if unknown and "server_options" not in args:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if "run" not in args:
        parser.print_help()
        return 0
    args.server_options = unknown
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("ignore", SweepFailure)  # The command ends with it as an error.
        return int(args.run(args) or 0)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
