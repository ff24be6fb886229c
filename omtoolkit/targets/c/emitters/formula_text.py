"""A term as an expression in C, with the routines that it calls and the work that it takes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from omtoolkit.runtime.ops.base.fused import FLOAT_MAX
from omtoolkit.runtime.ops.base.terms import LEAF, ROW, Term
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.code import Effort, Routine
from omtoolkit.targets.c.routines import routines
from omtoolkit.targets.costs import add_work

FORMULA = "formula"  # Under this name the prices of C's own operators are kept.

# How tightly each binds in C. `&&` and `||` count alike, so that a mix of them gets brackets.
_CHOICE, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(7)
_OPERATORS = {
    **{"add": ("+", _SUM), "subtract": ("-", _SUM)},
    **{"multiply": ("*", _PRODUCT), "divide": ("/", _PRODUCT)},
    **{"less": ("<", _COMPARISON), "less_equal": ("<=", _COMPARISON)},
    **{"greater": (">", _COMPARISON), "greater_equal": (">=", _COMPARISON)},
    **{"equal": ("==", _COMPARISON), "not_equal": ("!=", _COMPARISON)},
    **{"logical_and": ("&&", _LOGIC), "logical_or": ("||", _LOGIC)},
    **{"negative": ("-", _SIGN), "logical_not": ("!", _SIGN)},
    "where": ("?", _CHOICE),
}
_OTHER_NAMES = {
    **{"clip_f32": "clamp_f32", "clip_i32": "clamp_i32", "sqrt_f32": "root_f32"},
    **{"fmax_f32": "maximum_f32", "fmin_f32": "minimum_f32"},
    **{"fmax_i32": "maximum_i32", "fmin_i32": "minimum_i32", "rescale_i32": "rescale"},
}


def routine_for(function: str, type_name: str) -> Routine | None:
    """None where an operator of C does it. Integer arithmetic calls routines that wrap around."""
    is_own = function in _OPERATORS and (type_name != "int32" or function == "where")
    if is_own or function in (LEAF, "zeros_like"):
        return None
    name = f"{function}_{'f32' if type_name == 'float32' else 'i32'}"
    if routine := routines().get(_OTHER_NAMES.get(name, name)):
        return routine
    raise UnsupportedError(f"lacks the function {function}, which this operator needs")


def require_functions(term: Term) -> None:
    for part in term.parts():
        routine_for(part.operands[0] if part.function == ROW else part.function, part.type_name)


def variable_type(term: Term) -> str:
    return {"float32": "float", "bool": "int"}.get(term.type_name, "int32_t")


class Expressions:
    """`element` gives a leaf's text. `sign` gives the mask and the index that stand for `x > 0`."""

    def __init__(
        self, element: Callable[[Any], str], sign: Callable[[Any], Sequence[str] | None]
    ) -> None:
        self._element, self._sign = element, sign
        self.named: dict[int, str] = {}  # The terms that have a variable, by their identity.
        self.called: dict[Routine, None] = {}
        self.effort = Effort({}, {})
        self._times = 1

    def count(self, routine: str, what: str, times: int) -> None:
        add_work(self.effort.instructions, {routine: {what: times}})
        add_work(self.effort.code, {routine: {what: bool(times)}})

    def write(self, term: Term, times: int, type_name: str = "") -> str:
        """For a term that is computed so many times, and is wanted in this type or in its own."""
        self._times = times
        return self._operand(term, _CHOICE, type_name or term.type_name)

    def _operand(self, node: Any, least_binding: int, type_name: str) -> str:
        """In brackets, unless it binds at least so tightly."""
        is_float = type_name == "float32"
        if not isinstance(node, Term):
            value = math.copysign(math.inf, node) if abs(node) >= FLOAT_MAX else node
            literal = text.literal(float(value) if is_float else value)
            return f"({literal})" if node < 0 and least_binding >= _SIGN else literal
        if is_float and node.type_name != "float32":
            return f"(float){self._operand(node, _ATOM, node.type_name)}"
        if id(node) in self.named:
            return self.named[id(node)]
        expression, binding = self._expression(node)
        return expression if binding >= least_binding else f"({expression})"

    def _expression(self, term: Term) -> tuple[str, int]:
        function, operands = term.function, term.operands
        if term.signed_leaf is not None and (marked := self._sign(term.signed_leaf)):
            return self._call(routines()["is_marked"], marked), _ATOM
        if function == LEAF:
            self.count(FORMULA, "load", self._times)
            return self._element(operands[0]), _ATOM
        if function == "zeros_like":
            return self._operand(0, _ATOM, term.type_name), _ATOM
        if not (routine := routine_for(function, term.type_name)):
            return self._operation(term), _OPERATORS[function][1]
        if routine.name == "clamp_f32":
            bounds = sum(isinstance(item, Term) or math.isfinite(item) for item in operands[1:])
            self.count(routine.name, "bounds", self._times * bounds)
        arguments = [self._operand(item, _CHOICE, term.type_name) for item in operands]
        return self._call(routine, arguments), _ATOM

    def _operation(self, term: Term) -> str:
        (symbol, binding), operands = _OPERATORS[term.function], term.operands
        is_on_floats = Term("add", *operands).type_name == "float32" and not all(
            getattr(item, "type_name", "") == "bool" for item in operands
        )
        type_name = "float32" if binding == _COMPARISON and is_on_floats else term.type_name
        priced_as = {_COMPARISON: "compare", _SUM: "add", _SIGN: "add"}.get(binding, term.function)
        self.count(FORMULA, priced_as if type_name == "float32" else "where", self._times)
        if binding == _CHOICE:
            first, second = (self._operand(item, _SUM, type_name) for item in operands[1:])
            return f"{self._operand(operands[0], _LOGIC, 'bool')} ? {first} : {second}"
        if binding == _SIGN:
            return symbol + self._operand(operands[0], _ATOM, type_name)
        # Floats round, so a + (b + c) keeps its brackets. Compilers warn of `!a == b`.
        least = _ATOM if binding == _COMPARISON and not is_on_floats else binding + 1
        left = self._operand(operands[0], binding if binding >= _SUM else least, type_name)
        return f"{left} {symbol} {self._operand(operands[1], least, type_name)}"

    def _call(self, routine: Routine, arguments: Sequence[str]) -> str:
        self.called[routine] = None
        self.count(routine.name, "calls", self._times)
        return f"{routine.name}({', '.join(arguments)})"
