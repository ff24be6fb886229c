"""Saving firmware to a folder that may hold other firmware, or files of the user's own."""

import itertools
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from omtoolkit.jobs.folders import earlier_files
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, warn
from omtoolkit.targets.templating import SIGNATURE
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import row, show
from omtoolkit.widgets.results import SaveBar

_NAMED_FILES = (
    "{}.h",
    "README_{}.md",
    *(f"{{}}{part}.{end}" for part in ("", "_selftest", "_main") for end in ("c", "cpp")),
)
_RUNTIME_FILES = ("KernelsToBuild.lst", "KernelsToTrain.lst", "for_the_runtime/iostream")
_MOVE, _KEEP = "Move them aside", "Keep both"


def _is_generated(header: Path) -> bool:
    first_comment = header.read_text(errors="replace").partition("*/")[0]
    return SIGNATURE in " ".join(first_comment.replace("*", " ").split())


def _exports(folder: Path) -> dict[str, list[str]]:
    """The files of each firmware in the folder, by its name."""
    found = {}
    for header in sorted(folder.glob("*.h")):
        if header.is_file() and _is_generated(header):
            names = [pattern.format(header.stem) for pattern in _NAMED_FILES]
            names += _RUNTIME_FILES if header.with_suffix(".cpp").exists() else ()
            for part in ("store", "link"):
                source = folder / f"{header.stem}_{part}.c"  # The user may have one of their own.
                if source.is_file() and _is_generated(source):
                    names += [source.name, source.with_suffix(".h").name]
            found[header.stem] = [name for name in names if (folder / name).is_file()]
    return found


def _in_the_way(folder: Path, name: str, new_files: Mapping[str, str]) -> list[str]:
    """The files of other firmware that saving would leave, and the user's that it would replace."""
    exports = _exports(folder)
    earlier, removed = exports.pop(name, []), earlier_files(folder, new_files)
    own = {folder / file for file in earlier}
    if folder / "src" / f"{name}.h" in removed:  # A package, whose README lists its files.
        own |= {*removed, folder / f"README_{name}.md"}
    replaced = (file for file in new_files if folder / file not in own and (folder / file).exists())
    left = (file for file in earlier if file not in new_files and folder / file not in removed)
    return sorted({*replaced, *left, *itertools.chain(*exports.values())})


def _move_aside(folder: Path, names: Collection[str]) -> Path:
    """Move files to a new folder beside this one. A build may compile any folder inside it."""
    folder = folder.resolve()
    places = (folder.with_name(f"{folder.name}-replaced-{n}") for n in itertools.count(1))
    aside = next(place for place in places if not place.exists())
    for name in names:
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(aside / name)
    return aside


class FirmwareFolder(ipywidgets.VBox):
    """A save bar that asks before it mixes two firmwares or replaces a file of the user's.

    `built` gives the firmware's name and its files, and `write` saves it to a folder.
    """

    def __init__(
        self,
        panel: Panel,
        built: Callable[[], tuple[str, Mapping[str, str]]],
        write: Callable[[str], object],
    ) -> None:
        self._built, self._write = built, write
        self._asked: list[str] = []
        self._answer = ""
        self.bar = SaveBar(panel, "firmware", {"Save to a folder": ("", self._save)})
        self.answers = {
            label: panel.button(label, partial(self._save_with, label)) for label in (_MOVE, _KEEP)
        }
        self._choice = row(*self.answers.values())
        super().__init__([self.bar, self._choice])
        show(self._choice, False)
        self.bar.outcome.observe(self._withdraw_choice, "value")

    def _withdraw_choice(self, change: Any) -> None:
        """Hide the buttons that answer a question once the question is gone."""
        if not change.new:
            show(self._choice, False)

    def _save_with(self, answer: str) -> None:
        self._answer = answer
        self.bar.buttons["Save to a folder"].click()
        self._answer = ""

    def _save(self, path: str) -> None:
        name, new_files = self._built()
        with files.opened(path) as folder:
            others = _in_the_way(folder, name, new_files)
            can_stay = not set(others) & set(new_files)
            answer = self._answer if others == self._asked else ""
            if others and answer == _MOVE:
                aside = _move_aside(folder, others)
                warn(f"moved {', '.join(others)} to {aside}", stacklevel=1)
            elif others and not (answer == _KEEP and can_stay):
                self._asked = others
                show(self.answers[_KEEP], can_stay)
                show(self._choice, True)
                raise ToolkitError(
                    f"nothing was written, since these files are no part of this firmware: "
                    f"{', '.join(others)}. Choose another folder, or answer below"
                )
        self._write(path)
