"""Reading a file, and writing one whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omtoolkit.runtime.errors import ToolkitError, concerning
from omtoolkit.runtime.limits import Limits

PathLike = str | os.PathLike[str]


@contextmanager
def opened(path: PathLike) -> Iterator[Path]:
    """Every failure inside becomes a `ToolkitError` that names the file."""
    if not isinstance(path, str | os.PathLike):
        raise ToolkitError(f"expected the path of a file, not a {type(path).__name__}")
    with concerning(os.fspath(path)):
        try:
            yield Path(path).expanduser()
        except OSError as error:
            raise ToolkitError(error.strerror or str(error)) from error


@contextmanager
def reading(path: PathLike, limits: Limits | None = None) -> Iterator[bytes]:
    """The file's bytes. Errors raised while they are parsed name the file."""
    with opened(path) as file:
        size_bytes = file.stat().st_size
        if size_bytes == 0:
            raise ToolkitError("the file is empty")
        (limits or Limits()).enforce("file_bytes", size_bytes, "bytes")
        yield file.read_bytes()


def write_atomically(path: PathLike, content: bytes) -> None:
    with opened(path) as file:
        file = file.resolve()  # Write through a link, not over it.
        draft = file.parent / f".omtoolkit-{secrets.token_hex(6)}.part"
        try:
            with draft.open("xb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            if file.exists():
                shutil.copymode(file, draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def require_writable(output: PathLike, *others: PathLike | None) -> None:
    """Before long work: the output's folder exists, and the output is none of the other files."""
    with opened(output) as target:
        if target.is_dir() or not target.parent.is_dir():
            raise ToolkitError("this is not the name of a file in a folder that exists")
        for other in (Path(path).expanduser() for path in others if path):
            both_exist = target.exists() and other.exists()
            if target.samefile(other) if both_exist else target.resolve() == other.resolve():
                raise ToolkitError(
                    "this file is in use as an input or another output; choose another"
                )
