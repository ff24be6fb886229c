"""The text of functions, with the routines, tables and records that they use."""

from collections.abc import Iterable, Iterator
from typing import Any

from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.code import (
    Block,
    Call,
    Code,
    Comment,
    Function,
    Pointer,
    Record,
    Routine,
    Statement,
    Table,
    nodes,
)
from omtoolkit.targets.c.routines import routines


class Printer:
    """For one file. Each constant is written once, before the first function that uses it.

    Without `shows_tables` it names the tables, but leaves out their values.
    """

    def __init__(self, *, shows_tables: bool = True) -> None:
        self._shows_tables = shows_tables
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()
        self._definitions: list[str] = []
        self._used: set[Routine] = set()
        self._formulas: set[str] = set()  # A step that runs again makes the same ones again.

    def function(self, function: Function) -> str:
        lines = [*self.statements(function.body)]
        used = {node.parameter for node in nodes(function) if isinstance(node, Pointer)}
        unused = [f"(void){name};" for name in function.parameters if name not in used]
        declared = [kind + name for name, kind in function.parameters.items()] or ["void"]
        signature = text.call(f"{function.start} {function.name}", *declared)
        about = [text.comment(function.about)] if function.about else []
        definitions, self._definitions = self._definitions, []
        code = text.block([f"{signature} {{", *unused, *lines, "}"], depth=0)
        return "\n".join((*about, *definitions, code))

    def library(self, more: Iterable[Routine] = ()) -> str:
        """The hand-written routines that all that was printed needs, and `more` too."""
        needed = {
            inner for routine in (*self._used, *more) for inner in routine.with_all_it_calls()
        }
        return "\n\n".join(routine.source for routine in routines().values() if routine in needed)

    def statements(self, statements: Iterable[Statement]) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Comment():
                    yield text.comment(statement.text)
                case Block():
                    yield f"{self._expression(statement.opening)} {{"
                    yield from self.statements(statement.body)
                    yield "}"
                case _:
                    yield f"{self._expression(statement)};"

    def _expression(self, node: Any) -> Any:
        """Text for a record. Numbers, and lists and dicts of them, are left to `text.literal`."""
        match node:
            case Call():
                self._use(node.routine)
                return text.call(node.routine.name, *map(self._expression, node.arguments))
            case Code():
                return node.pattern.format(*(text.literal(self._expression(p)) for p in node.parts))
            case Pointer():
                if node.cast in routines():
                    self._use(routines()[node.cast])
                cast = f"({node.cast} *)" if node.cast else ""
                member = f"->{node.member}" if node.member else ""
                return _shifted(f"{cast}{node.parameter}{member}", node.offset)
            case Table():
                if node.content not in self._names:
                    name = self._new_name(node.content, node.name)
                    start = "ALIGNED_TABLE\n" * (node.values.dtype.name == "int8")
                    if self._shows_tables:
                        self._definitions.append(start + text.table(name, node.values))
                return _shifted(self._names[node.content], node.offset)
            case Record():
                fields = self._expression(dict(node.fields))
                if (key := (node.type_name, text.literal(fields))) not in self._names:
                    name = self._new_name(key, node.name)
                    self._definitions.append(text.record(node.type_name, name, fields))
                return f"&{self._names[key]}"
            case dict():
                return {name: self._expression(value) for name, value in node.items()}
        return node

    def _use(self, routine: Routine) -> None:
        """One that was made from a formula stands by its step, and the others at the top."""
        if routine.name not in routines() and routine.source not in self._formulas:
            self._definitions.append(routine.source)
            self._formulas.add(routine.source)
        self._used.add(routine)

    def _new_name(self, key: object, wish: str) -> str:
        candidates = (f"{wish}_{n}" if n else wish for n in range(len(self._taken) + 1))
        self._names[key] = name = next(name for name in candidates if name not in self._taken)
        self._taken.add(name)
        return name


def _shifted(pointer: str, elements: int) -> str:
    return f"{pointer} + {elements}" if elements else pointer
