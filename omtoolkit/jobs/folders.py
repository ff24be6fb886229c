"""Writing exported files into a folder, in place of an earlier export."""

import re
from collections.abc import Mapping
from pathlib import Path

from omtoolkit.runtime.support import files
from omtoolkit.targets.templating import SIGNATURE


def write_files(contents: Mapping[str, str], folder: files.PathLike) -> list[Path]:
    """They replace all files of an earlier export that had the same name."""
    with files.opened(folder) as place:
        paths = [place / file_name for file_name in contents]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        stale = [path for path in earlier_files(place, contents) if path not in paths]
    for path in paths:
        files.require_writable(path)
    for path, content in zip(paths, contents.values(), strict=True):
        files.write_atomically(path, content.encode())
    for path in stale:
        with files.opened(path):
            path.unlink(missing_ok=True)
    return paths


def earlier_files(folder: Path, contents: Mapping[str, str]) -> set[Path]:
    """The files of the earlier export of this name, but for those that another export lists too."""
    replaced, others = set[str](), set[str]()
    for readme in folder.glob("README_*.md"):
        text = readme.read_text(errors="replace") if readme.is_file() else ""
        cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) if SIGNATURE in text else []
        listed = re.findall(r"`(\w+\.\w+|for_the_runtime/\w+)`", " ".join(cells))
        (replaced if readme.name in contents else others).update(listed)
    return {folder / file_name for file_name in replaced - others}
