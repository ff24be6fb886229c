"""The files that a command writes: all checked before the work, and all tried after it."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from omtoolkit.data.sources import file_of
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError


def guard_outputs(outputs: list[str | None], *inputs: str | None) -> None:
    for position, output in enumerate(outputs):
        if output:
            files.require_writable(output, *map(file_of, filter(None, inputs)), *outputs[:position])


def require_png(path: str | None) -> None:
    if path and Path(path).suffix.lower() != ".png":
        raise ToolkitError(f"{path}: the plot's name must end in .png")


def write_all(writers: Mapping[str | None, Callable[[str], None]]) -> list[str]:
    """Call the writer of each path that was given, and return what went wrong."""
    written, failures = [], []
    for path, write in writers.items():
        try:
            if path:
                write(path)
                written.append(path)
        except ToolkitError as error:
            failures.append(str(error))
    if written:
        print(f"wrote {', '.join(written)}", file=sys.stderr)
    return failures


def raise_any(failures: list[str]) -> None:
    if failures:
        raise ToolkitError("; ".join(failures))
