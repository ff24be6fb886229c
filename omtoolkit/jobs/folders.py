"""Writing exported files into a folder, in place of an earlier export."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.templating import SIGNATURE

_FILE_TABLE = re.compile(r"^\| File \| Is \|\n((?:\|.*\n)*)", re.MULTILINE)
_PATH = re.compile(r"`(\w+(?:/\w+)*(?:\.\w+)?)`")  # It cannot lead out of the folder.


def write_files(
    contents: Mapping[str, str], folder: files.PathLike, *, is_package: bool = False
) -> list[Path]:
    """They replace all files of an earlier export that had the same name.

    A package has files that any project may have, such as CMakeLists.txt, so it replaces no others.
    """
    with files.opened(folder) as place:
        paths, earlier = [place / name for name in contents], earlier_files(place, contents)
        if is_package:
            _require_own([path for path in paths if path not in earlier], place)
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        files.require_writable(path)
    for path, content in zip(paths, contents.values(), strict=True):
        files.write_atomically(path, content.encode())
    for path in earlier.difference(paths):
        with files.opened(path):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # The folder has other files.
            for parent in path.relative_to(place).parents[:-1]:
                (place / parent).rmdir()
    return paths


def _require_own(paths: list[Path], folder: Path) -> None:
    for path in paths:
        if path.exists() and not _listed_by(path):
            raise ToolkitError(
                f"{folder} already has a {path.relative_to(folder)} that is not this export's; "
                "give each package a folder of its own"
            )


def earlier_files(folder: Path, contents: Mapping[str, str]) -> set[Path]:
    """The files of the earlier export of this name, but for those that another export lists too."""
    replaced, others = set[str](), set[str]()
    for readme in folder.glob("README_*.md"):
        (replaced if readme.name in contents else others).update(_listed_by(readme))
    return {folder / file_name for file_name in replaced - others}


def _listed_by(readme: Path) -> list[str]:
    """Nothing, unless it is the README of an export."""
    text = readme.read_text(errors="replace") if readme.is_file() else ""
    table = _FILE_TABLE.search(text) if SIGNATURE in text else None
    first_cells = [row.split("|")[1] for row in table[1].splitlines()] if table else []
    return _PATH.findall(" ".join(first_cells))
