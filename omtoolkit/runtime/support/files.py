"""Reading a file, and writing one whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.limits import Limits

PathLike = str | os.PathLike[str]

_ANYONE_WRITES = 0o222  # The superuser may write to any file, but should heed its mode.


def expanded(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's own raises for "~nobody")


def is_file(name: str) -> bool:
    """Also for typed text that is no possible file name, being too long for one."""
    return os.path.isfile(expanded(name))  # noqa: PTH113  (Path's own raises for those)


@contextmanager
def opened(path: PathLike) -> Iterator[Path]:
    """Every failure inside becomes a `ToolkitError` that names the file."""
    if not isinstance(path, str | os.PathLike):
        raise ToolkitError(f"expected the path of a file, not a {type(path).__name__}")
    with concerning(os.fspath(path)):
        try:
            yield expanded(path)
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


def _draft_beside(file: Path) -> Path:
    """A new name to write under first. Renaming ignores what the file is, so that is checked."""
    if file.is_dir() or not file.parent.is_dir():
        raise ToolkitError("this is not the name of a file in a folder that exists")
    if file.exists() and not file.is_file():
        raise ToolkitError("this is a pipe or a device, and is never replaced; name a file")
    if file.exists() and not (file.stat().st_mode & _ANYONE_WRITES and os.access(file, os.W_OK)):
        raise ToolkitError("this file is read-only; make it writable, or choose another")
    return file.parent / f".omtoolkit-{secrets.token_hex(6)}.part"


def _resolved(file: Path) -> Path:
    """To write through a link, not over it. One to a pipe, like /dev/stdout, leads to no path."""
    return file if file.exists() and not file.is_file() else Path(os.path.realpath(file))


def write_atomically(path: PathLike, content: bytes) -> None:
    with opened(path) as file:
        file = _resolved(file)
        draft = _draft_beside(file)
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
    """Before long work: the output can be written, and is none of the other files."""
    with opened(output) as target:
        target = _resolved(target)
        draft = _draft_beside(target)
        draft.touch()
        draft.unlink()
        for other in (expanded(path) for path in others if path):
            both_exist = target.exists() and is_file(str(other))
            if target.samefile(other) if both_exist else str(target) == os.path.realpath(other):
                raise ToolkitError(
                    "this file is in use as an input or another output; choose another"
                )
