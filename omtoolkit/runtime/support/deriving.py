"""A place for later layers to keep what they work out from an object that never changes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, TypeVar

Derived = TypeVar("Derived")


class Deriving:
    @cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    def derived(self, make: Callable[[Self], Derived]) -> Derived:
        """`make(self)`, computed once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    def __getstate__(self) -> dict[str, Any]:
        """What is derived may not pickle, and is worked out again."""
        return vars(self) | {"_derived": {}}
