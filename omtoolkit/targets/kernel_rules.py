"""How a target declares which operators it has, and what it does with each kind of kernel."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import singledispatch
from typing import Any, Generic, TypeVar, cast

from omtoolkit.runtime.kernel import Kernel

Answer = TypeVar("Answer")
Function = TypeVar("Function", bound=Callable[..., Any])


def types_by_opcode(opcodes_by_types: Mapping[str, str]) -> defaultdict[str, set[str]]:
    """From a table of names with spaces between them. An operator that it omits has no types."""
    found = defaultdict[str, set[str]](set)
    for type_names, opcodes in opcodes_by_types.items():
        for opcode in opcodes.split():
            found[opcode].update(type_names.split())
    return found


class Rule(Generic[Answer]):
    """One question about a kernel, which the function registered for its nearest class answers.

    A user's own kernel may answer for itself, with an attribute or a method named `own_member`.
    """

    def __init__(self, own_member: str, default: Answer) -> None:
        self._own_member = own_member
        self._by_class = singledispatch(lambda *_: default)

    def register(self, function: Function) -> Function:
        """For the class, or the union of classes, with which its first argument is annotated."""
        self._by_class.register(function)
        return function

    def __call__(self, kernel: Kernel, *arguments: Any) -> Answer:
        own = getattr(kernel, self._own_member, None)
        if own is None:
            return self._by_class(kernel, *arguments)
        return cast("Answer", own(*arguments) if callable(own) else own)
