"""Bytes as a C array, which is how firmware projects keep a model or a plan."""

import re

from omtoolkit.runtime.support.errors import ToolkitError

SUFFIXES = frozenset({".h", ".hh", ".hpp", ".c", ".cc", ".cpp", ".cxx", ".inc"})

_LINE_SPLICE = re.compile(r"\\\r?\n")
# One pass finds them all, because each can hold what would start another.
_TOKEN = re.compile(
    r"""
      /\*.*?(?:\*/|\Z) | //[^\n]* | ^[ \t]*\#[^\n]*
    | "(?P<string>(?:[^"\\\n]++|\\.)*+)(?P<closed>")?
    | '(?P<character>[^'\\\n]|\\.[0-9a-fA-F]*+)'
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]+)|([0-7]{1,3})|(.))", re.DOTALL)
_NAMED_ESCAPES = dict(zip("abefnrtv\\'\"?", "\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
# By now each literal is its number in quotes. The end mark shows that the file was not cut short.
_ADJACENT_STRINGS = re.compile(r'=(?:\([\w\s*]+\)|[\s{(])*+((?:\s*+"\d+")++)\s*+[;,})]')
_BRACES = re.compile(r"\{([^{}]*)\}")
_NUMBER = re.compile(
    r"""
    (?:\(\s*[A-Za-z_][\w\s:]*\) | static_cast<[\w\s:]+> | U?INT\d+_C | [\s(])*+
    (?P<minus>-?)
    (?: 0[xX](?P<hex>[0-9a-fA-F]+) | 0[bB](?P<binary>[01]+)
      | (?P<octal>0[0-7]*) | (?P<decimal>[1-9][0-9]{0,19}) )
    [uUlL]{0,3} [\s)]*
    """,
    re.VERBOSE,
)
_BASES = {"hex": 16, "binary": 2, "octal": 8, "decimal": 10}

_BYTES_IN_ROW = 16
_LONGEST_DECLARATION = 500
# What stands beside the type: an attribute's arguments, and the array's name with its length.
_BESIDE_THE_TYPE = re.compile(r"\((?:[^()]|\([^()]*\))*\)|\w+\s*\[[^\]]*\]")
_SIZED_TYPE = re.compile(r"\b(?:[a-z]*_)*(?:u?int|[usi])(8|16|32|64)(?:_t)?\b", re.IGNORECASE)
# The first that a declaration has decides. The sizes are those of a 32-bit microcontroller.
_PLAIN_TYPE_BYTES = {"char": 1, "short": 2, "long long": 8, "long": 4, "int": 4, "unsigned": 4}


def parse_arrays(source: bytes) -> list[bytes]:
    """The bytes of every array in C source: lists of bytes, then of words, and then strings.

    Words are little-endian, and a string is without the zero that ends it.
    """
    text, literals = _without_comments_and_literals(source)
    lists = []
    for match in _BRACES.finditer(text):
        width = _element_bytes(text[max(match.start() - _LONGEST_DECLARATION, 0) : match.start()])
        lists.append((width, _packed(match[1], width)))
    arrays = [array for _, array in sorted(lists, key=lambda item: item[0])]
    for run in _ADJACENT_STRINGS.findall(text):
        parts = [literals[int(number)] for number in re.findall(r"\d+", run)]
        arrays.append(None if None in parts else b"".join(filter(None, parts)))
    if not any(arrays):
        raise ToolkitError("there is no complete array of bytes in this C source")
    return [array for array in arrays if array]


def _without_comments_and_literals(source: bytes) -> tuple[str, list[bytes | None]]:
    """The text, in which each string has become its position in the list, in quotes."""
    literals: list[bytes | None] = []

    def stand_in(token: re.Match[str]) -> str:
        if token["character"]:
            value = _unescaped(token["character"])
            return str(value[0]) if value and len(value) == 1 else "?"
        if token["string"] is None:
            return " "
        literals.append(_unescaped(token["string"]) if token["closed"] else None)
        return f'"{len(literals) - 1}"'

    # Latin-1 keeps every byte of a literal as it is.
    return _TOKEN.sub(stand_in, _LINE_SPLICE.sub("", source.decode("latin-1"))), literals


def _unescaped(literal: str) -> bytes | None:
    """None if it has an escape that C lacks, or one that is too large for a byte."""

    def character(escape: re.Match[str]) -> str:
        digits, octal, name = escape.groups()
        return _NAMED_ESCAPES[name] if name else chr(int(digits, 16) if digits else int(octal, 8))

    try:
        return _ESCAPE.sub(character, literal).encode("latin-1")
    except (KeyError, ValueError, OverflowError):
        return None


def _element_bytes(text_before: str) -> int:
    """A type that we do not know is taken for a byte."""
    declaration = re.split(r"[;{}]", text_before.rstrip("{ \t\r\n"))[-1]
    words = " ".join(_BESIDE_THE_TYPE.sub(" ", declaration).split())
    if sized := _SIZED_TYPE.search(words):
        return int(sized[1]) // 8
    sizes = (size for name, size in _PLAIN_TYPE_BYTES.items() if re.search(rf"\b{name}\b", words))
    return next(sizes, 1)


def _packed(body: str, width: int) -> bytes | None:
    """None unless every item is a whole number that fits `width` bytes."""
    items = body.strip().removesuffix(",").split(",")
    packed = {}
    for item in set(items):
        match = _NUMBER.fullmatch(item)
        if match is None:
            return None
        value = next(int(match[name], base) for name, base in _BASES.items() if match[name])
        try:
            is_negative = bool(match["minus"])
            packed[item] = (-value if is_negative else value).to_bytes(
                width, "little", signed=is_negative
            )
        except OverflowError:
            return None
    return b"".join(map(packed.__getitem__, items))


def c_header(content: bytes, name: str, comment: str, element: str) -> str:
    """`name` is reduced to an identifier and `comment` to plain words, so neither becomes code."""
    identifier = re.sub(r"\W", "_", name, flags=re.ASCII)
    if not identifier[:1].isalpha():
        identifier = f"om_{identifier}"
    words = re.sub(r"[^\w .,:()+=-]", "_", comment, flags=re.ASCII)
    return (
        f"/* {words} */\n#pragma once\n\n{definition(element, f'{identifier}_data', content)}"
        f"static const unsigned int {identifier}_size = {len(content)};\n"
    )


def definition(element: str, name: str, content: bytes) -> str:
    """An array of the type `element`, aligned as the floats in it need."""
    # Whether a plain char has a sign depends on the CPU, and C++ converts neither way unasked.
    cast = "(char)" * (element == "char")
    words = [f"{cast * (byte > 127)}0x{byte:02x}," for byte in range(256)]
    starts = range(0, len(content), _BYTES_IN_ROW)
    rows = (" ".join(words[byte] for byte in content[n : n + _BYTES_IN_ROW]) for n in starts)
    body = "".join(f"  {row}\n" for row in rows)
    return f"__attribute__((aligned(16))) static {element} {name}[] = {{\n{body}}};\n"
