"""A traced formula as a routine: one nest of loops, with each term as far out as it can stand."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops.base.formulas import Shapes
from omtoolkit.runtime.ops.base.terms import LEAF, ROW, Term
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.code import Parameter, Routine
from omtoolkit.targets.c.emitters.formula_text import FORMULA, Expressions, variable_type
from omtoolkit.targets.c.emitters.walks import Axis, broadcast_strides, merged_axes
from omtoolkit.targets.c.routines import routines

ELEMENT_TYPES = {"float32": "float", "int32": "any_int32", "int16": "any_int16"}
ELEMENT_TYPES |= {"int8": "int8_t", "uint8": "uint8_t", "bool": "uint8_t"}

_COUNTERS = "ijklmnopqrstuvwz"
_MOST_UNROLLED_TERMS = 2  # In a longer loop the branch costs little beside the rest.
# For each way to combine a row: its variable's name, and where that starts.
_COMBINED = {
    **{"add": ("sum", 0), "multiply": ("product", 1)},
    **{"logical_or": ("any", 0), "logical_and": ("all", 1)},
    **dict.fromkeys(("maximum", "fmax"), ("largest", -math.inf)),
    **dict.fromkeys(("minimum", "fmin"), ("least", math.inf)),
}


class Operand(NamedTuple):
    name: str
    shape: Shape
    type_name: str = "float32"
    is_mask: bool = False  # It holds only a bit for each value: whether that is above 0.


class FormulaLoops:
    """Sets `result` to the term, or adds to it. `operands` has one for each leaf, by its name.

    The outer loops go from row to row. Each ROW term takes an inner loop, and so does the result.
    """

    def __init__(
        self,
        term: Term,
        shapes: Shapes,
        operands: Mapping[Any, Operand],
        result: Operand,
        adds: bool,
    ) -> None:
        self._term, self._operands, self._result, self._adds = term, operands, result, adds
        self._tensors = [*operands.values(), result]
        self._combined = [part for part in term.parts() if part.function == ROW]
        outer, inner = self._nest(shapes)
        self._axes, self._depth = [*outer, *inner], len(outer)
        self._rows = math.prod(axis.length for axis in outer)
        self._values = math.prod(axis.length for axis in self._axes)
        self._c = Expressions(lambda leaf: self._element(operands[leaf]), self._sign)
        self._variables = Counter[str]()
        self._varying: set[int] = set()  # The terms that change along a row, by their identity.
        for part in term.parts():
            is_varying_leaf = part.function == LEAF and self._varies(operands[part.operands[0]])
            follows = part.function != ROW and not self._varying.isdisjoint(map(id, part.operands))
            if is_varying_leaf or follows:
                self._varying.add(id(part))

    def _nest(self, shapes: Shapes) -> tuple[list[Axis], list[Axis]]:
        strides, whole = [broadcast_strides(t.shape) for t in self._tensors], shapes.whole
        if self._combined:
            in_row = [axis - len(whole) in shapes.row_axes for axis in range(len(whole))]
            outer, inner = (
                merged_axes(
                    [n if own == part else 1 for n, own in zip(whole, in_row, strict=True)],
                    *strides,
                )
                for part in (False, True)
            )
            return outer, inner
        # Along an axis that no operand varies on, one value serves a whole inner loop.
        axes = sorted(merged_axes(whole, *strides), key=lambda axis: not any(axis.strides[:-1]))
        depth = min(sum(any(axis.strides[:-1]) for axis in axes), max(len(axes) - 1, 0))
        return axes[:depth], axes[depth:]

    def _varies(self, tensor: Operand) -> bool:
        return any(axis.strides[self._tensors.index(tensor)] for axis in self._axes[self._depth :])

    def routine(self, name: str) -> Routine:
        body = self._body()
        kinds = [ELEMENT_TYPES["bool" if t.is_mask else t.type_name] for t in self._tensors]
        types = [routines()[kind] for kind in {*kinds} & routines().keys()]
        parameters = [Parameter(k, t.name) for k, t in zip(kinds, self._tensors, strict=True)]
        *read, written = (f"{kind} *{pointer}" for kind, pointer in parameters)
        signature = text.call(f"KERNEL void {name}", *(f"const {item}" for item in read), written)
        source = text.block([f"{signature} {{", *body, "}"], depth=0)
        effort, links = self._c.effort, frozenset({"float"} & {*kinds})
        calls = (*types, *self._c.called)
        return Routine(name, source, calls, links, (*parameters,), lambda *_: effort)

    def _body(self) -> list[str]:
        lines = [line for part in self._combined for line in self._combining(part)]
        lines += self._for_the_row(self._term)
        is_steady = id(self._term) not in self._varying
        has_loop = self._adds or self._varies(self._result) or not (is_steady and self._combined)
        if is_steady and has_loop and self._rows < self._values and self._operands:
            lines += self._shared(self._term, self._rows)
            lines += self._declared(self._term, self._rows, "share")
        times = self._values if has_loop else self._rows
        earlier = self._shared(self._term, times)
        value = self._c.write(self._term, times, self._result.type_name)
        if self._result.type_name not in ("float32", "int32"):
            value = f"({ELEMENT_TYPES[self._result.type_name]})({value})"
        store = [*earlier, f"{self._element(self._result)} {'+=' if self._adds else '='} {value};"]
        is_light = self._is_light(self._term)
        self._c.count(FORMULA, "calls", 1)
        self._c.count(FORMULA, "rows", self._rows)
        self._c.count(FORMULA, "unrolled" if is_light else "rolled", times)
        self._c.count(FORMULA, "add to", times * self._adds)
        lines += self._inner_loops(store, is_unrolled=is_light) if has_loop else store
        return [*map(self._opening, range(self._depth)), *lines, *"}" * self._depth]

    def _combining(self, term: Term) -> list[str]:
        function, values = term.operands
        (start, first), lines = _COMBINED[function], self._for_the_row(values)
        if term.type_name == "float32":
            first = float(first)
        else:
            first = min(max(first, quant.INT32_MIN), quant.INT32_MAX)
        name = self._c.named[id(term)] = self._variable(start)
        known, earlier = dict(self._c.named), self._shared(values, self._values)
        if (function, term.type_name) == ("add", "float32"):
            update = f"{name} += {self._c.write(values, self._values, 'float32')};"
        else:
            update = f"{name} = {self._c.write(Term(function, term, values), self._values)};"
        self._c.named = known
        self._c.count(FORMULA, "row_sum", self._values)
        loops = self._inner_loops([*earlier, update], is_unrolled=self._is_light(values))
        return [*lines, f"{variable_type(term)} {name} = {text.literal(first)};", *loops]

    def _is_light(self, term: Term) -> bool:
        terms = sum(p.function != LEAF and id(p) in self._varying for p in self._unnamed(term))
        links = {name for routine in self._c.called for name in routine.links}
        is_short = terms <= _MOST_UNROLLED_TERMS and links <= {"float", "fabsf", "sqrtf"}
        return is_short and self._depth < len(self._axes)

    def _unnamed(self, term: Term) -> list[Term]:
        """The parts that computing it would still compute."""
        return term.parts(without=self._c.named)

    def _for_the_row(self, term: Term) -> list[str]:
        """Variables for the parts of an inner loop that stay the same along it."""
        varying = (part for part in self._unnamed(term) if id(part) in self._varying)
        steady = [
            item
            for part in varying
            for item in part.operands
            if isinstance(item, Term) and id(item) not in self._varying and item.function != LEAF
        ]
        return [
            line
            for item in steady
            for line in (*self._shared(item, self._rows), *self._declared(item, self._rows))
        ]

    def _shared(self, term: Term, times: int) -> list[str]:
        """Variables for the parts that it uses twice."""
        parts = self._unnamed(term)
        uses = Counter(id(operand) for part in parts for operand in part.operands)
        twice = (part for part in parts if uses[id(part)] > 1 and part.function != LEAF)
        return [line for part in twice for line in self._declared(part, times)]

    def _declared(self, term: Term, times: int, start: str = "value") -> list[str]:
        if id(term) in self._c.named:
            return []
        value = self._c.write(term, times)
        name = self._c.named[id(term)] = self._variable(start)
        return [f"const {variable_type(term)} {name} = {value};"]

    def _variable(self, start: str) -> str:
        self._variables[start] += 1
        return f"{start}_{self._variables[start]}" if self._variables[start] > 1 else start

    def _opening(self, axis: int) -> str:
        counter = _COUNTERS[axis]
        return f"for (int {counter} = 0; {counter} < {self._axes[axis].length}; {counter}++) {{"

    def _inner_loops(self, body: Sequence[str], *, is_unrolled: bool) -> list[str]:
        openings = [*map(self._opening, range(self._depth, len(self._axes)))]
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

    def _sign(self, leaf: Any) -> list[str] | None:
        operand = self._operands[leaf]
        return [operand.name, self._index(operand)] if operand.is_mask else None
