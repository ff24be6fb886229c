"""C as records. All else reads these, and `printing.py` turns them into text last of all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from omtoolkit.runtime.model import Array
from omtoolkit.targets.costs import StepKey, Work


class Effort(NamedTuple):
    """What one call takes, as counts that have prices."""

    instructions: Work
    code: Work


class Parameter(NamedTuple):
    type_name: str  # Without `const` and `*`.
    name: str


@dataclass(frozen=True, eq=False)
class Routine:
    """A definition in C: a function, or a type or a macro that functions use."""

    name: str
    source: str
    calls: tuple["Routine", ...]
    links: frozenset[str]  # What it needs of the C library.
    parameters: tuple[Parameter, ...]
    # Its arguments by name, and the share of a layer's gradients that are not zero.
    work: Callable[[Mapping[str, Any], float], Effort]
    variants: tuple[str, ...] = ()  # When the compiler picks each faster form over the plain one.

    def with_all_it_calls(self) -> Iterator["Routine"]:
        """Each comes after those that it calls. Some may come twice."""
        for routine in self.calls:
            yield from routine.with_all_it_calls()
        yield self


@dataclass(frozen=True)
class Call:
    routine: Routine
    arguments: tuple[Any, ...]  # Numbers, None, the names of C constants, and the records below.

    def effort(self, nonzero_share: float = 1) -> Effort:
        pairs = zip(self.routine.parameters, self.arguments, strict=True)
        return self.routine.work(
            {parameter.name: value for parameter, value in pairs}, nonzero_share
        )


@dataclass(frozen=True)
class Pointer:
    """Into what a parameter of the enclosing function points to."""

    parameter: str
    member: str = ""
    offset: int = 0  # In elements, after any cast.
    cast: str = ""
    stride: int = 1  # How many of those one value takes.

    def __add__(self, values: int) -> "Pointer":
        return replace(self, offset=self.offset + values * self.stride)


@dataclass(frozen=True, eq=False)
class Table:
    """A pointer into constant values. Equal tables are written once, under the first's name."""

    name: str
    values: Array
    offset: int = 0

    def __add__(self, elements: int) -> "Table":
        return replace(self, offset=self.offset + elements)

    @property
    def content(self) -> tuple[str, bytes]:
        return self.values.dtype.name, self.values.tobytes()


@dataclass(frozen=True)
class Record:
    """A pointer to a constant struct. A dict among its fields is a nested struct."""

    type_name: str
    name: str
    fields: Mapping[str, Any]


class Code:
    """A few words of C, with `{}` for each of its parts."""

    def __init__(self, pattern: str, *parts: Any) -> None:
        self.pattern, self.parts = pattern, parts


@dataclass(frozen=True)
class Comment:
    text: str


@dataclass(frozen=True)
class Block:
    opening: Code  # Such as `if (...)`.
    body: Sequence["Statement"]
    rounds: float = 1  # How often the body usually runs.


Address = Pointer | Table
Statement = Call | Code | Comment | Block


@dataclass(frozen=True, eq=False)
class Function:
    """One that is generated. `parameters` maps each name to the C type that goes before it."""

    start: str  # What stands before its name.
    name: str
    parameters: Mapping[str, str]
    body: Sequence[Statement]
    about: str = ""
    key: StepKey = ("input", None)  # What its instructions count towards.
    runs: float = 1  # For each sample.
    is_extra: bool = False  # Most firmware never calls it, so the linker drops it.


def table_bytes(functions: Sequence[Function]) -> int:
    tables = {node.content for node in nodes([*functions]) if isinstance(node, Table)}
    return sum(len(content) for _, content in tables)


def nodes(node: Any) -> Iterator[Any]:
    """It and all that it is made of."""
    yield node
    parts: Any = ()
    match node:
        case Call():
            parts = node.arguments
        case Code():
            parts = node.parts
        case Block():
            parts = (node.opening, *node.body)
        case Function():
            parts = node.body
        case Record():
            parts = node.fields.values()
        case dict():
            parts = node.values()
        case list():
            parts = node
    for part in parts:
        if not isinstance(part, int | float | str | tuple):
            yield from nodes(part)
