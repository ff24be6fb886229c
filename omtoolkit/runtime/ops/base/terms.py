"""Formulas as data. A `Term` stands in for an array, and notes what NumPy is asked to do with it.

So a formula is written once, in NumPy. The host runs it on arrays, and others read its terms.
"""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from omtoolkit.runtime.support.errors import UnsupportedError

LEAF, ROW = "leaf", "row"  # A ROW term's operands are a function's name and what it combines.

_GIVE_TRUTH = {
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_not"),
}

Function = TypeVar("Function", bound=Callable[..., Any])


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """`function` is NumPy's name for it. Its operands are terms and numbers, or a leaf's name."""

    def __init__(self, function: str, *operands: Any, type_name: str = "") -> None:
        self.function, self.operands = function, operands
        self.type_name = type_name or _result_type(function, operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise UnsupportedError(f"cannot follow np.{ufunc.__name__} with options")
        return Term(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _types: Any, operands: Any, options: Any) -> Any:
        if options:
            raise UnsupportedError(f"cannot follow np.{function.__name__} with options")
        if function is np.zeros_like:  # It reads no value, so that none is kept for it.
            return Term(function.__name__, type_name=self.type_name)
        return Term(function.__name__, *operands)

    def __bool__(self) -> bool:
        raise UnsupportedError("cannot follow an `if` on values in a formula; use np.where")

    def parts(self, without: Container[int] = ()) -> list["Term"]:
        """All terms in this one, each once, operands first. It skips those with these ids."""
        found: dict[int, Term] = {}

        def visit(term: Any) -> None:
            if isinstance(term, Term) and id(term) not in found and id(term) not in without:
                for operand in term.operands:
                    visit(operand)
                found[id(term)] = term

        visit(self)
        return [*found.values()]

    @property
    def signed_leaf(self) -> Any:
        """The name of `x` if this is `x > 0`, and otherwise None."""
        if self.function != "greater":
            return None
        value, bound = self.operands
        is_sign = isinstance(value, Term) and not isinstance(bound, Term) and bound == 0
        return value.operands[0] if is_sign and value.function == LEAF else None


def _result_type(function: str, operands: Sequence[Any]) -> str:
    """Integers of any width are computed as int32."""
    if function in _GIVE_TRUTH:
        return "bool"
    if function in (LEAF, "divide"):
        return "float32"
    if function == ROW:
        return _result_type(operands[0], operands[1:])
    types = {
        item.type_name if isinstance(item, Term) else "float32"
        for item in (operands[1:] if function == "where" else operands)
        if isinstance(item, Term | float | np.floating)
    }
    if function == "where" and types == {"bool"}:
        return "bool"
    return "float32" if "float32" in types or types <= {"bool"} else "int32"


def primitive(function: Function) -> Function:
    """Makes a function that NumPy lacks usable in formulas, under its own name."""

    @functools.wraps(function)
    def traced(*operands: Any) -> Any:
        is_traced = any(isinstance(operand, Term) for operand in operands)
        return Term(function.__name__, *operands) if is_traced else function(*operands)

    return cast(Function, traced)


def over_row(combine: np.ufunc, values: Any, axes: Sequence[int] = (-1,)) -> Any:
    """Each row as one value. `axes` are the kernel's `row_axes`."""
    if isinstance(values, Term):
        return Term(ROW, combine.__name__, values)
    return combine.reduce(values, axis=tuple(axes), keepdims=True)


def row_sum(values: Any, factors: Any = None) -> Any:
    """The sum of the values, or of their products with the factors, along the last axis."""
    if factors is None:
        return over_row(np.add, values)
    if isinstance(values, Term):
        return over_row(np.add, values * factors)
    return np.vecdot(values, factors)[..., None]
