"""Formulas as data. A `Term` stands in for an array, and notes what NumPy is asked to do with it.

So a formula is written once, in NumPy. The host runs it on arrays, and others read its terms.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from omtoolkit.runtime.support.errors import UnsupportedError

LEAF, ROW_SUM = "leaf", "row_sum"

Function = TypeVar("Function", bound=Callable[..., Any])


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """`function` is NumPy's name for it. Its operands are terms and numbers, or a leaf's name."""

    def __init__(self, function: str, *operands: Any) -> None:
        self.function, self.operands = function, operands

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise UnsupportedError(f"cannot follow np.{ufunc.__name__} with options")
        return Term(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _types: Any, operands: Any, options: Any) -> Any:
        if options:
            raise UnsupportedError(f"cannot follow np.{function.__name__} with options")
        return Term(function.__name__, *operands)

    def __bool__(self) -> bool:
        raise UnsupportedError("cannot follow an `if` on values in a formula; use np.where")

    def parts(self) -> Iterator["Term"]:
        """All terms in this one, operands first. One that is used twice comes twice."""
        for operand in self.operands:
            if isinstance(operand, Term):
                yield from operand.parts()
        yield self

    @property
    def signed_leaf(self) -> Any:
        """The name of `x` if this is `x > 0`, and otherwise None."""
        if self.function != "greater":
            return None
        value, bound = self.operands
        is_sign = isinstance(value, Term) and not isinstance(bound, Term) and bound == 0
        return value.operands[0] if is_sign and value.function == LEAF else None


def primitive(function: Function) -> Function:
    """Makes a function that NumPy lacks usable in formulas, under its own name."""

    @functools.wraps(function)
    def traced(*operands: Any) -> Any:
        is_traced = any(isinstance(operand, Term) for operand in operands)
        return Term(function.__name__, *operands) if is_traced else function(*operands)

    return cast(Function, traced)


def row_sum(values: Any, factors: Any = None) -> Any:
    """The sum of the values, or of their products with the factors, along the last axis."""
    if isinstance(values, Term):
        return Term(ROW_SUM, values if factors is None else values * factors)
    if factors is None:
        return np.add.reduce(values, axis=-1, keepdims=True)
    return np.vecdot(values, factors)[..., None]
