"""The hand-written C in this folder's headers, as records."""

from functools import cache
from pathlib import Path
from typing import Any

from omtoolkit.targets.c.code import Call, Routine
from omtoolkit.targets.c.routines.reading import names_in, read_folder


@cache
def routines() -> dict[str, Routine]:
    """By name. Each comes after those that it calls."""
    return read_folder(Path(__file__).parent)


def call(name: str, *arguments: Any) -> Call:
    routine = routines()[name]
    assert len(arguments) == len(routine.parameters), f"{name} takes {routine.parameters}"
    return Call(routine, arguments)


def used_by(source: str) -> tuple[Routine, ...]:
    """The routines that some other hand-written C names."""
    names = names_in(source)
    return tuple(routine for name, routine in routines().items() if name in names)
