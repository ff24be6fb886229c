"""Several kernels' formulas as one, and its gradient by the chain rule."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops.base.broadcast import padded
from omtoolkit.runtime.ops.base.formulas import DY, Pointwise, Shapes, Y
from omtoolkit.runtime.ops.base.terms import LEAF, ROW, Term, over_row
from omtoolkit.targets.c.emitters.formulas import WholeFormula


class Member(NamedTuple):
    """One kernel of a fusion. Each input is another member's result, or comes from outside."""

    emitter: WholeFormula
    inner: tuple[tuple[int, int], ...]  # (its slot, the member that gives it)
    outer: tuple[tuple[int, int], ...]  # (its slot, which of the outside values it is)
    wanted: frozenset[int]  # The slots whose gradients the fusion has to follow.

    @property
    def has_rows(self) -> bool:
        return any(part.function == ROW for part in self.emitter.term.parts())


def fused_formula(members: Sequence[Member]) -> "FusedFormula | None":
    """None where one nest of loops cannot compute them, or would repeat work."""
    axes = max(len(member.emitter.kernel.formula_shapes.whole) for member in members)
    views = [_padded(member.emitter.kernel.formula_shapes, axes) for member in members]
    whole = max((view.whole for view in views), key=np.prod)
    pairs = [*zip(members, views, strict=True)]
    rows = {(view.whole, view.row_axes) for member, view in pairs if member.has_rows}
    row_axes = min(rows)[1] if rows else ()
    one_for_each_row = tuple(1 if n - axes in row_axes else size for n, size in enumerate(whole))
    if not rows <= {(whole, row_axes)} or _repeats_work(members, views, whole):
        return None
    outer: dict[int, Shape] = {}
    for member, view in pairs:
        if (
            view.whole not in (whole, one_for_each_row)
            or any(view.inputs[slot] != views[n].output for slot, n in member.inner)
            or any(outer.setdefault(n, view.inputs[s]) != view.inputs[s] for s, n in member.outer)
            or (view.whole != whole and any(slot in member.wanted for slot, _ in member.outer))
        ):
            return None
    inputs = [outer[n] for n in range(len(outer))]
    return FusedFormula(Fusion(members, views, Shapes(whole, views[-1].output, inputs, row_axes)))


def _padded(shapes: Shapes, axes: int) -> Shapes:
    whole, output, *inputs = (padded(s, axes) for s in (*shapes[:2], *shapes.inputs))
    return Shapes(whole, output, inputs, shapes.row_axes)


def _repeats_work(members: Sequence[Member], views: Sequence[Shapes], whole: Shape) -> bool:
    """Whether several inner loops would compute the same. Only `x - mean` is cheap enough."""
    loops: list[set[object]] = [set() for _ in members]
    loops[-1].add("the result")
    for n in reversed(range(len(members))):
        member, is_whole = members[n], views[n].output == whole
        centres = member.emitter.node.operator.opcode == "SUB" and any(
            views[source].output != whole for _, source in member.inner
        )
        if is_whole and len(loops[n]) > 1 and not centres:
            return True
        for _, source in member.inner:
            loops[source] |= (loops[n] if is_whole else set()) | ({n} if member.has_rows else set())
    return False


class Fusion(Pointwise):
    """The members as one kernel, with their inputs from outside and the last one's output."""

    def __init__(self, members: Sequence[Member], views: Sequence[Shapes], shapes: Shapes) -> None:
        tensors = {n: m.emitter.node.input(slot) for m in members for slot, n in m.outer}
        inputs = tuple(tensors[n] for n in range(len(tensors)))
        super().__init__(replace(members[-1].emitter.node, inputs=inputs))
        self.members, self._views, self.formula_shapes = members, views, shapes
        self._terms: dict[object, Term] = {}  # By their structure, so that equal ones are one.
        self._leaves = self.leaves()
        self._results: list[Term] = []
        for member in members:
            self._results.append(self._substituted(member.emitter.term, self._inputs(member)))

    def _inputs(self, member: Member) -> dict[Any, Term]:
        inner = {slot: self._results[n] for slot, n in member.inner}
        return inner | {slot: self._leaves[n] for slot, n in member.outer}

    def _substituted(self, term: Term, leaves: Mapping[Any, Term]) -> Term:
        new: dict[int, Term] = {}
        for part in term.parts():
            if part.function == LEAF:
                new[id(part)] = leaves[part.operands[0]]
                continue
            operands = [new.get(id(item), item) for item in part.operands]
            names = (("term", id(item)) if isinstance(item, Term) else item for item in operands)
            made = Term(part.function, *operands, type_name=part.type_name)
            new[id(part)] = self._terms.setdefault((part.function, part.type_name, *names), made)
        return new[id(term)]

    def formula(self, *inputs: Any, **unused: Any) -> Term:
        return self._results[-1]

    def gradient(self, slot: int, dy: Any, y: Any, *inputs: Any) -> Term:
        return self._gradients[slot]

    @cached_property
    def _gradients(self) -> dict[int, Term]:
        """They compute the members' results again, so that only the inputs need to be kept."""
        outer: dict[int, list[Term]] = {}
        # For each member: the shares of its gradient, and those still to be summed over a row.
        shares: list[tuple[list[Term], list[Term]]] = [([], []) for _ in self.members]
        shares[-1][0].append(Term(LEAF, DY))
        for n, member in reversed([*enumerate(self.members)]):
            own, stretched = shares[n]
            own += [over_row(np.add, reduce(operator.add, stretched))] if stretched else []
            if not own:
                continue
            dy, y = reduce(operator.add, own), self._results[n]
            if member is not self.members[-1]:  # The step itself applies the last one's bounds.
                dy = _inside(dy, y, *member.emitter.bounds)
            leaves = self._inputs(member) | {DY: dy, Y: y}
            for slot in sorted(member.wanted):
                share = self._substituted(member.emitter.kernel.gradient_term(slot), leaves)
                if (source := dict(member.inner).get(slot)) is None:
                    outer.setdefault(dict(member.outer)[slot], []).append(share)
                else:
                    shares[source][self._views[source].output != self._views[n].whole].append(share)
        return {slot: reduce(operator.add, terms) for slot, terms in outer.items()}


def _inside(dy: Any, y: Any, low: float, high: float) -> Any:
    """A fused activation passes no gradient where it clamps."""
    dy = np.where(y > low, dy, 0) if np.isfinite(low) else dy
    return np.where(y < high, dy, 0) if np.isfinite(high) else dy


class FusedFormula(WholeFormula):
    @property
    def bounds(self) -> tuple[Any, Any]:
        last: Member = self.kernel.members[-1]
        return last.emitter.bounds

    def _clamped(self, term: Term) -> Term:
        return term  # Each member's term has its own bounds.

    @property
    def in_place(self) -> bool:  # type: ignore[override]
        """An input of the output's size could have another shape only if the output is reduced."""
        return bool(self.kernel.formula_shapes.output == self.kernel.formula_shapes.whole)

    @property
    def routine_name(self) -> str:
        return "fused"
