"""From headers to `Routine` records.

A header holds a comment, its includes, and definitions. Each definition may have a comment right
above it. It is one line, or ends with the first line that starts with a brace. A routine's variants
stand together between `#if` and `#endif`, and the last one, after `#else`, is the plain one.
Only those named `helium_...` and `dsp_...` have none, since only those variants call them.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from omtoolkit.targets.c.code import Parameter, Routine
from omtoolkit.targets.c.routines.work import work_of

_COMMENT = r"/\*(?:(?!\*/).)*\*/"
_PIECE = re.compile(
    rf"""\s*(?:
        \#include\ "(?P<included>[^"]+)"
      | (?P<definition>(?:{_COMMENT}\n)?(?:
            \#if\ .*?^\#endif
          | (?:\#define|typedef[^\n]*;$)[^\n]*
          | (?:KERNEL|static|typedef)\ .*?^\}}[^\n]*
        ))
      | {_COMMENT}
    )""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_FUNCTION = re.compile(r"^(?:KERNEL|static) [\w *]*?(\w+)\(([^)]*)\)", re.MULTILINE)
_TYPE_OR_MACRO = re.compile(
    r"^#define (\w+)|(?:\}|^typedef .*) (\w+)(?:\[\d+\]| __attribute__.*)?;$", re.MULTILINE
)
_CONDITION = re.compile(r"^#(?:el)?if ((?:.*\\\n)*.*)", re.MULTILINE)
_FROM_LIBRARY = re.compile(r"\b(mem(?:cpy|set)|[a-z0-9]+f(?<!\bif)(?<!sizeof))\)?\(|\b(float)\b")


def names_in(source: str) -> set[str]:
    """Without comments, and without the names of members, which may equal those of functions."""
    return set(re.findall(r"(?<![.>\w])[A-Za-z_]\w*", _without_comments(source)))


def _without_comments(source: str) -> str:
    return re.sub(_COMMENT, "", source, flags=re.DOTALL)


def read_folder(folder: Path) -> dict[str, Routine]:
    found: dict[str, Routine] = {}
    for source in dict.fromkeys(
        s for path in sorted(folder.glob("*.h")) for s in definitions(path)
    ):
        routine = _routine(source, found)
        if found.setdefault(routine.name, routine) is not routine:
            raise ValueError(f"{routine.name} is defined twice")
    return found


def definitions(path: Path) -> Iterator[str]:
    """Those of the headers that it includes, and then its own."""
    text, position = path.read_text().rstrip(), 0
    while position < len(text):
        if not (piece := _PIECE.match(text, position)):
            raise ValueError(f"{path.name} has no definition at {text[position:][:40].strip()!r}")
        if piece["included"]:
            yield from definitions(path.with_name(piece["included"]))
        elif piece["definition"]:
            yield piece["definition"]
        position = piece.end()


def _routine(source: str, earlier: dict[str, Routine]) -> Routine:
    code, parameters = _without_comments(source), list[Parameter]()
    if signatures := _FUNCTION.findall(code):
        name, listed = signatures[0]
        words = (re.findall(r"\w+", part) for part in listed.split(","))
        parameters = [Parameter(*each[-2:]) for each in words if each != ["void"]]
    else:
        name = "".join(_TYPE_OR_MACRO.findall(code)[0])
    variants = tuple(_CONDITION.findall(code))
    is_whole = "\n#else\n" in code and len(signatures) in (0, len(variants) + 1)
    if variants and not (is_whole or name.startswith(("helium_", "dsp_"))):
        raise ValueError(f"{name} needs a whole function for each #if, and a plain one after #else")
    if len(set(signatures)) > 1:
        raise ValueError(f"the variants of {name} differ in their names or parameters")
    names = names_in(code) - {parameter.name for parameter in parameters}
    calls = tuple(routine for other, routine in earlier.items() if other in names)
    links = frozenset(map("".join, _FROM_LIBRARY.findall(code)))
    return Routine(
        name, source, calls, links, tuple(parameters), work_of(name, parameters), variants
    )
