"""The commands lab and dashboard."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import omtoolkit
from omtoolkit import examples
from omtoolkit.cli import parsing
from omtoolkit.cli.parsing import Args
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C

_LOOPBACK = "127.0.0.1"
_TEMPLATES = Path(__file__).parents[1] / "widgets" / "static"
_PASSED_ON = "Other options, such as --port=8899 or --no-browser, go to the server."


def add_commands(commands: Any) -> None:
    parser = parsing.command(commands, "lab", _lab)
    parser.add_argument("--dir", default="omtoolkit-notebooks", help="the folder for the notebooks")
    parser.epilog = _PASSED_ON
    parser.set_defaults(server_options=[])

    parser = parsing.command(commands, "dashboard", _dashboard)
    parsing.add_model(parser, nargs="?")
    parser.add_argument("--train", nargs="+", metavar="FILE", help="training inputs and targets")
    parser.add_argument("--test", nargs="+", metavar="FILE", help="test inputs and targets")
    parser.add_argument("--keep", nargs="+", metavar="FILE", help="old data, to show forgetting")
    parser.add_argument("--user", help="the column that says whose each sample is, for Learn")
    parsing.add_target(parser)
    parser.set_defaults(target=None)  # The example is for generated C.
    parsing.add_board(parser)
    parser.add_argument("--port", type=int, default=8866, help=" ")
    parsing.add_table_options(parser)
    parser.epilog = _PASSED_ON
    parser.set_defaults(server_options=[])


def copy_notebooks(destination: files.PathLike) -> list[Path]:
    """Copy only the notebooks that are missing, so that a user's edits are never lost."""
    packaged = Path(examples.__file__).parent / "notebooks"
    source = packaged if packaged.is_dir() else packaged.parents[2] / "notebooks"  # In a checkout.
    with files.opened(destination) as folder:
        folder.mkdir(parents=True, exist_ok=True)
    copies = []
    for notebook in sorted(source.glob("*.ipynb")):
        copies.append(folder / notebook.name)
        if not copies[-1].exists():
            files.write_atomically(copies[-1], notebook.read_bytes())
    return copies


def _lab(args: Args) -> int:
    """open JupyterLab on a copy of the notebooks"""
    first = copy_notebooks(args.dir)[0]
    return _serve(
        "jupyterlab",
        f"--ServerApp.ip={_LOOPBACK}",
        f"--ServerApp.root_dir={first.parent.resolve()}",
        f"--LabApp.default_url=/lab/tree/{first.name}",
        *args.server_options,
    )


def _subject(args: Args) -> tuple[Any, ...]:
    """The dashboard's model, and its data to train on, to test on and to keep."""
    if args.model is None:
        if args.train or args.test or args.keep:
            raise ToolkitError("name the model that the data belongs to")
        return examples.wearers(int8=True)
    if not args.user:
        return parsing.read_task(args, quantize=True)
    model, for_old = parsing.open_model(args), copy(args)
    for_old.ignore = ",".join(filter(None, (args.ignore, args.user)))  # Old data needs no users.
    read = partial(parsing.read_data, model=model, quantize=True)
    train = args.train and read(args, paths=args.train, user=args.user)
    test = args.test and read(args, paths=args.test, user=args.user, like=train)
    return model, train, test, args.keep and read(for_old, paths=args.keep, like=train)


def dashboard_for(args: Args) -> object:
    """The dashboard's notebook calls this."""
    *subject, keep = _subject(args)
    target, board = (
        (DEFAULT_TARGET, None) if args.model else (GENERATED_C.name, examples.WEARERS_BOARD)
    )
    board = parsing.read_board(args) or board
    return omtoolkit.explore(*subject, keep=keep, target=args.target or target, board=board)


def _dashboard(args: Args) -> int:
    """serve the dashboard alone, by default on the task of a smartwatch's ten wearers"""
    _subject(args), parsing.read_board(args)  # So that bad input is reported here, and not there.
    settings = {name: value for name, value in vars(args).items() if name != "run"}
    # Each page load runs this again in the same kernel.
    source = (
        "import argparse, os, omtoolkit.cli.serving\n"
        "if 'dashboard' not in globals():\n"
        f"    os.chdir({str(Path.cwd())!r})\n"
        f"    dashboard = omtoolkit.cli.serving.dashboard_for(argparse.Namespace(**{settings!r}))\n"
        "dashboard"
    )
    cell = {"cell_type": "code", "id": "dashboard", "metadata": {}, "source": source}
    notebook = {
        "cells": [cell | {"execution_count": None, "outputs": []}],
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "omtoolkit.ipynb"
        path.write_text(json.dumps(notebook), encoding="utf-8")
        # The dashboard reads and writes files, so other users of the machine need the token.
        options = (f"--Voila.ip={_LOOPBACK}", f"--port={args.port}", "--token")
        templates = filter(None, (str(_TEMPLATES), os.environ.get("JUPYTER_PATH")))
        words = (str(path), "--template=omtoolkit", *options, *args.server_options)
        return _serve(
            "omtoolkit.cli.dashboard_server", *words, JUPYTER_PATH=os.pathsep.join(templates)
        )


def _serve(module: str, *options: str, **environment: str) -> int:
    server = subprocess.Popen(
        [sys.executable, "-m", module, *options], env=os.environ | environment
    )
    # Ctrl-C reaches the server too, and it decides when to end.
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: server.terminate()),
    }
    try:
        return server.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
