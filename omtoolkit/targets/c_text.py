"""Writing C: literals, comments, tables, records and calls, in lines of at most 100 columns."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime.model import Array

_COLUMNS = 100
_INDENT = "    "
C_TYPES = {"float32": "float", "bool": "uint8_t"} | {
    name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
}
_LOWEST = {-(2**31): "INT32_MIN", -(2**63): "INT64_MIN"}  # C has no literal for these.


def numbered(name: str, count: int) -> list[str]:
    """Names for a model's inputs or outputs. An only one has no number."""
    return [name] if count == 1 else [f"{name}_{position}" for position in range(count)]


def by_number(name: str, arrays: Sequence[Array]) -> dict[str, Array]:
    return dict(zip(numbered(name, len(arrays)), arrays, strict=True))


def literal(value: Any) -> str:
    """Text stands for an expression, None for NULL, and a dict or a list for an initializer."""
    if isinstance(value, str):
        return value
    if value is None:
        return "NULL"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'.{name}~=~{literal(item)}' for name, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"{{{', '.join(map(literal, value))}}}"
    if isinstance(value, float | np.floating):
        return _float(value)
    return _LOWEST.get(int(value), str(int(value)))


def _float(value: Any) -> str:
    """With the fewest digits that give the same float32.

    Infinity becomes the largest float, because Keil's default mode has no infinities.
    """
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "FLT_MAX" if value > 0 else "-FLT_MAX"
    return f"{np.float32(value)!s}f"


def string(text: str) -> str:
    """A string literal in UTF-8. Octal escapes keep it ASCII, on one line and free of trigraphs."""
    content = text.encode(errors="replace")
    escaped = re.sub(rb"[^\w .,:;()+='-]", lambda found: b"\\%03o" % found[0][0], content)
    return f'"{escaped.decode()}"'


def plain_words(text: object) -> str:
    """Safe inside a comment: nothing that could end one, join two lines or form a trigraph."""
    return re.sub(r"[^\w .,:;()\[\]<>=+'%-]", "_", str(text), flags=re.ASCII)


def comment(text: str, depth: int = 0) -> str:
    indent = _INDENT * depth
    words = f"{plain_words(text)}~*/"
    lines = textwrap.wrap(
        words, _COLUMNS, initial_indent=f"{indent}/* ", subsequent_indent=f"{indent} * "
    )
    return "\n".join(lines).replace("~", " ")


def _wrapped(text: str, depth: int, deeper: int) -> str:
    """A tilde is a space at which a line must not break."""
    lines = textwrap.wrap(
        text,
        _COLUMNS,
        initial_indent=_INDENT * depth,
        subsequent_indent=_INDENT * (depth + deeper),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("~", " ")


def call(function: str, *arguments: Any) -> str:
    return f"{function}({', '.join(literal(item).replace(' ', '~') for item in arguments)})"


def table(name: str, values: Array) -> str:
    start = f"static const {C_TYPES[values.dtype.name]} {name}[{values.size}] = {{"
    numbers = ", ".join(map(literal, values.ravel()))
    if len(start) + len(numbers) + 2 <= _COLUMNS:
        return f"{start}{numbers}}};"
    lines = re.findall(rf"(.{{1,{_COLUMNS - len(_INDENT) - 1}}},)(?: |$)", f"{numbers},")
    return "\n".join((start, *(_INDENT + line for line in lines), "};"))


def record(type_name: str, name: str, fields: Mapping[str, Any]) -> str:
    """A nested record starts a line of its own."""
    lines: list[list[str]] = [[]]
    for field, value in fields.items():
        entry = f".{field}~=~{literal(value)},"
        if isinstance(value, Mapping):
            lines += [[entry], []]
        else:
            lines[-1].append(entry)
    body = (_wrapped(" ".join(line), 1, line[0].endswith("},")) for line in lines if line)
    return "\n".join((f"static const {type_name} {name} = {{", *body, "};"))


def block(statements: Iterable[str], depth: int = 1) -> str:
    """Statements, indented by the braces that they open and close."""
    lines = []
    for statement in statements:
        depth -= statement.startswith("}")
        is_comment = statement.startswith("/*")
        lines.append(
            textwrap.indent(statement, _INDENT * depth)
            if is_comment
            else _wrapped(statement, depth, 2)
        )
        depth += statement.endswith("{")
    return "\n".join(lines)
