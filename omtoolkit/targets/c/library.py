"""The hand-written kernels in `kernels/*.h`, and which of them a piece of C needs."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "kernels"

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
# A macro, a type or a function, each at the start of a line.
_DEFINED = re.compile(
    r"^(?:#define (\w+)|(?:typedef .*)?\} (\w+);|(?:KERNEL|static) .*?(\w+)\()", re.M
)


class _Block(NamedTuple):
    text: str
    defines: frozenset[str]
    uses: frozenset[str]


def _words(code: str) -> frozenset[str]:
    """Without the names of members, which may equal those of functions."""
    return frozenset(re.findall(r"(?<![.>\w])[A-Za-z_]\w*", _COMMENT.sub("", code)))


@cache
def _blocks() -> list[_Block]:
    """What stands between blank lines in all the headers, each after those that it includes."""
    texts: dict[str, str] = {}

    def read(name: str) -> None:
        text = (FOLDER / name).read_text()
        for included in _INCLUDE.findall(text):
            read(included)
        texts.setdefault(name, text)

    for path in sorted(FOLDER.glob("*.h")):
        read(path.name)
    parts = [part.strip() for text in texts.values() for part in text.split("\n\n")]
    return [_Block(p, frozenset(map("".join, _DEFINED.findall(p))), _words(p)) for p in parts]


def _needed(code: str) -> tuple[list[str], set[str]]:
    wanted, chosen = set(_words(code)), []
    for block in reversed(_blocks()):
        if block.defines & wanted:
            chosen.append(block.text)
            wanted |= block.uses
    return chosen[::-1], wanted


def needed_by(code: str) -> str:
    """The definitions that the code uses, directly or through others."""
    return "\n\n".join(_needed(code)[0])


def words_behind(code: str) -> set[str]:
    """Every name in the code and in those definitions."""
    return _needed(code)[1]
