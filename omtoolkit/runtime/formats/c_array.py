"""Bytes as a C array, which is how firmware projects keep a model or a plan."""

import re
import textwrap

from omtoolkit.runtime.support.errors import ToolkitError

SUFFIXES = frozenset({".h", ".hh", ".hpp", ".c", ".cc", ".cpp", ".cxx", ".inc"})

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*|^[ \t]*#[^\n]*", re.DOTALL | re.MULTILINE)
_BRACES = re.compile(r"\{([^{}]*)\}")
_BYTE = re.compile(r"\s*(?:0[xX]([0-9a-fA-F]+)|(-?[0-9]{1,3}))[uU]?\s*")


def parse_arrays(source: bytes) -> list[bytes]:
    """Every brace-enclosed list of bytes in C source."""
    text = _COMMENT.sub(" ", source.decode(errors="replace"))
    arrays = [_bytes(body) for body in _BRACES.findall(text)]
    if not any(arrays):
        raise ToolkitError("there is no complete array of bytes in this C source")
    return [array for array in arrays if array]


def _bytes(body: str) -> bytes | None:
    items = body.strip().removesuffix(",").split(",")
    values = {}
    for item in set(items):
        match = _BYTE.fullmatch(item)
        value = match and (int(match[1], 16) if match[1] else int(match[2]))
        if value is None or not -128 <= value <= 255:
            return None
        values[item] = value % 256
    return bytes(map(values.__getitem__, items))


def c_header(content: bytes, name: str, comment: str) -> str:
    """`name` is reduced to an identifier and `comment` to plain words, so neither becomes code."""
    identifier = re.sub(r"\W", "_", name, flags=re.ASCII)
    if not identifier[:1].isalpha():
        identifier = f"om_{identifier}"
    words = re.sub(r"[^\w .,:()+=-]", "_", comment, flags=re.ASCII)
    rows = textwrap.fill(
        " ".join(f"0x{byte:02x}," for byte in content),
        initial_indent="  ",
        subsequent_indent="  ",
        width=74,
    )
    return (
        f"/* {words} */\n#pragma once\n\n"
        f"static unsigned char {identifier}_data[] = {{\n{rows}\n}};\n"
        f"static const unsigned int {identifier}_size = {len(content)};\n"
    )
