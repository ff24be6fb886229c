"""A traced formula as a routine: one nest of loops, with all of its terms in the innermost."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops.base.terms import LEAF, ROW_SUM, Term
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.code import Effort, Parameter, Routine
from omtoolkit.targets.c.emitters.walks import Axis, broadcast_strides, merged_axes
from omtoolkit.targets.c.routines import routines
from omtoolkit.targets.costs import Work, add_work

FORMULA = "formula"  # Under this name the prices of C's own operators are kept.

_CHOICE, _COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(6)  # How tightly each binds in C.
_OPERATORS = {
    **{"add": ("+", _SUM), "subtract": ("-", _SUM)},
    **{"multiply": ("*", _PRODUCT), "divide": ("/", _PRODUCT)},
    **{"less": ("<", _COMPARISON), "less_equal": ("<=", _COMPARISON)},
    **{"greater": (">", _COMPARISON), "greater_equal": (">=", _COMPARISON)},
}
_COUNTERS = "ijklmnop"
_MOST_UNROLLED_TERMS = 2  # In a longer loop the branch costs little beside the rest.


class Operand(NamedTuple):
    name: str
    shape: Shape
    is_mask: bool = False  # It holds only a bit for each value: whether that is above 0.


def require_functions(term: Term) -> None:
    for part in term.parts():
        if part.function not in (LEAF, ROW_SUM, "where", "negative", *_OPERATORS):
            _routine(part.function)


def _routine(function: str) -> Routine:
    name = "clamp_f32" if function == "clip" else f"{function}_f32"
    if name not in routines():
        raise UnsupportedError(f"lacks the function {function}, which this operator needs")
    return routines()[name]


class FormulaLoops:
    """Sets `result` to the term, or adds to it. `operands` has one for each leaf, by its name."""

    def __init__(
        self, term: Term, whole: Shape, operands: Mapping[Any, Operand], result: Operand, adds: bool
    ) -> None:
        self._term, self._operands, self._result, self._adds = term, operands, result, adds
        self._tensors = [*operands.values(), result]
        self._row_sums = {id(part): part for part in term.parts() if part.function == ROW_SUM}
        self._axes = self._nest(whole)
        self._values = math.prod(axis.length for axis in self._axes)
        self._named: dict[int, str] = {}  # The terms that have a variable, by their identity.
        self._called: dict[Routine, None] = {}
        self._instructions: Work = {}
        self._code: Work = {}

    def _nest(self, whole: Shape) -> list[Axis]:
        strides = [broadcast_strides(tensor.shape) for tensor in self._tensors]
        if self._row_sums:
            last = Axis(whole[-1], tuple(each[-1] for each in strides))
            return [*merged_axes(whole[:-1], *(each[:-1] for each in strides)), last]
        # Along an axis that no operand varies on, one value serves a whole inner loop.
        return sorted(merged_axes(whole, *strides), key=lambda axis: not any(axis.strides[:-1]))

    def routine(self, name: str) -> Routine:
        kinds = [
            *(f"const {'uint8_t' if t.is_mask else 'float'}" for t in self._tensors[:-1]),
            "float",
        ]
        parameters = [
            Parameter(k, tensor.name) for k, tensor in zip(kinds, self._tensors, strict=True)
        ]
        signature = text.call(f"KERNEL void {name}", *(f"{k} *{n}" for k, n in parameters))
        source = text.block([f"{signature} {{", *self._body(), "}"], depth=0)
        effort, links = Effort(self._instructions, self._code), frozenset({"float"})
        return Routine(name, source, (*self._called,), links, (*parameters,), lambda *_: effort)

    def _body(self) -> list[str]:
        """The innermost loops are those that the term does not vary in, or else just the last."""
        varying = sum(any(axis.strides[:-1]) for axis in self._axes)
        is_hoisted = varying < len(self._axes) and not self._row_sums
        depth = varying if is_hoisted else max(len(self._axes) - 1, 0)
        rows = math.prod(axis.length for axis in self._axes[:depth])
        lines = []
        for part in self._row_sums.values():
            name = self._variable("sum")
            *earlier, summed = self._statements(part.operands[0], self._values)
            lines += [
                f"float {name} = 0.0f;",
                *self._loops(depth, [*earlier, f"{name} += {summed};"]),
            ]
            self._named = {
                key: value for key, value in self._named.items() if key in self._row_sums
            }
            self._named[id(part)] = name
            self._count(FORMULA, ROW_SUM, self._values)
        *earlier, value = self._statements(self._term, rows if is_hoisted else self._values)
        if is_hoisted:
            lines, earlier, value = [*earlier, f"const float share = {value};"], [], "share"
        store = f"{self._element(self._result)} {'+=' if self._adds else '='} {value};"
        terms = sum(part.function != LEAF for part in self._term.parts())
        is_light = terms <= _MOST_UNROLLED_TERMS and not self._links() and len(self._axes) > 0
        self._count(FORMULA, "calls", 1)
        self._count(FORMULA, "rows", rows)
        self._count(FORMULA, "unrolled" if is_light else "rolled", self._values)
        self._count(FORMULA, "add to", self._values * self._adds)
        lines += self._loops(depth, [*earlier, store], is_unrolled=is_light)
        return [*map(self._opening, range(depth)), *lines, *"}" * depth]

    def _links(self) -> set[str]:
        return {name for routine in self._called for name in routine.links} - {"float", "fabsf"}

    def _opening(self, axis: int) -> str:
        counter = _COUNTERS[axis]
        return f"for (int {counter} = 0; {counter} < {self._axes[axis].length}; {counter}++) {{"

    def _loops(self, first: int, body: Sequence[str], *, is_unrolled: bool = False) -> list[str]:
        openings = [*map(self._opening, range(first, len(self._axes)))]
        if is_unrolled:
            openings[-1] = f"UNROLLED {openings[-1]}"
        return [*openings, *body, *"}" * len(openings)]

    def _index(self, tensor: Operand) -> str:
        strides = (axis.strides[self._tensors.index(tensor)] for axis in self._axes)
        parts = (
            f"{c} * {s}" if s > 1 else c for c, s in zip(_COUNTERS, strides, strict=False) if s
        )
        return " + ".join(parts) or "0"

    def _element(self, tensor: Operand) -> str:
        return f"{tensor.name}[{self._index(tensor)}]".replace(" ", "~")

    def _variable(self, start: str) -> str:
        number = sum(name.startswith(start) for name in self._named.values())
        return f"{start}_{number + 1}" if number else start

    def _count(self, routine: str, what: str, times: int) -> None:
        add_work(self._instructions, {routine: {what: times}})
        add_work(self._code, {routine: {what: bool(times)}})

    def _statements(self, term: Term, times: int) -> list[str]:
        """Variables for the terms that are used twice, and last the term's own expression."""
        distinct = {id(part): part for part in term.parts()}
        uses = Counter(id(operand) for part in distinct.values() for operand in part.operands)
        lines = []
        for key, part in distinct.items():
            is_value = part.function != LEAF and _binding(part) != _COMPARISON
            if uses[key] > 1 and is_value and key not in self._named:
                name = self._variable("value")
                lines.append(f"const float {name} = {self._number(part, _CHOICE, times)};")
                self._named[key] = name
        return [*lines, self._number(term, _CHOICE, times)]

    def _number(self, node: Any, least_binding: int, times: int) -> str:
        """An expression of type float, in brackets unless it binds at least so tightly."""
        if not isinstance(node, Term):
            literal = text.literal(float(node))
            return f"({literal})" if node < 0 and least_binding >= _SIGN else literal
        if id(node) in self._named:
            return self._named[id(node)]
        expression, binding = self._expression(node, times), _binding(node)
        if binding == _COMPARISON:
            return f"(float)({expression})"
        return expression if binding >= least_binding else f"({expression})"

    def _expression(self, term: Term, times: int) -> str:
        function, operands = term.function, term.operands
        if term.signed_leaf is not None and (mask := self._operands[term.signed_leaf]).is_mask:
            return self._call(routines()["is_marked"], [mask.name, self._index(mask)], times)
        if function == LEAF:
            self._count(FORMULA, "load", times)
            return self._element(self._operands[operands[0]])
        if function == "where":
            self._count(FORMULA, function, times)
            first, second = (self._number(item, _SUM, times) for item in operands[1:])
            return f"{self._expression(operands[0], times)} ? {first} : {second}"
        if function == "negative":
            self._count(FORMULA, "add", times)
            return f"-{self._number(operands[0], _ATOM, times)}"
        if function in _OPERATORS:
            symbol, binding = _OPERATORS[function]
            priced_as = {_COMPARISON: "compare", _SUM: "add"}.get(binding, function)
            self._count(FORMULA, priced_as, times)
            # Floats round, so a + (b + c) keeps its brackets.
            left = self._number(operands[0], max(binding, _SUM), times)
            return f"{left} {symbol} {self._number(operands[1], binding + 1, times)}"
        if function == "clip":
            bounds = sum(isinstance(item, Term) or math.isfinite(item) for item in operands[1:])
            self._count("clamp_f32", "bounds", times * bounds)
        arguments = [self._number(item, _CHOICE, times) for item in operands]
        return self._call(_routine(function), arguments, times)

    def _call(self, routine: Routine, arguments: Sequence[str], times: int) -> str:
        self._called[routine] = None
        self._count(routine.name, "calls", times)
        return f"{routine.name}({', '.join(arguments)})"


def _binding(term: Term) -> int:
    if term.function in _OPERATORS:
        return _OPERATORS[term.function][1]
    return {"where": _CHOICE, "negative": _SIGN}.get(term.function, _ATOM)
