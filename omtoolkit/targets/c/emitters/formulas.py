"""Kernels that the runtime describes by formulas. Their C is traced from those."""

from collections.abc import Callable, Sequence, Set
from typing import Any, ClassVar

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.formulas import DY, Y
from omtoolkit.runtime.ops.base.terms import LEAF, Term
from omtoolkit.targets.c.code import Address, Call
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements
from omtoolkit.targets.c.emitters.formula_loops import ELEMENT_TYPES, FormulaLoops, Operand
from omtoolkit.targets.c.emitters.formula_text import require_functions


class GradientFormula(Emitter):
    """For a `Light` kernel whose forward step is a routine of its own."""

    def reads(self, wanted: Set[int]) -> Reads:
        for slot in wanted:
            require_functions(self.kernel.gradient_term(slot))
        return super().reads(wanted)

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        # A gradient that takes the place of dy must wait until the others have read that.
        for slot in sorted(wanted, key=site.is_in_place):
            term = self.kernel.gradient_term(slot, at_logits=site.is_at_logits)
            is_dy = term.function == LEAF and term.operands == (DY,)
            if not (is_dy and site.is_in_place(slot)):
                name = f"d{self._input_name(slot)}"
                result = Operand(name, self.kernel.formula_shapes.inputs[slot])
                adds = not site.is_in_place(slot)
                yield self.traced(site, name, term, result, site.dx(slot), adds=adds)

    def _input_name(self, slot: int) -> str:
        count = len(self.kernel.formula_shapes.inputs)
        return "x" if count == 1 else "abc"[slot] if count <= 3 else f"x{slot}"

    def traced(
        self, site: Site, part: str, term: Term, result: Operand, place: Address, *, adds: bool
    ) -> Call:
        shapes = self.kernel.formula_shapes
        sources: dict[Any, Callable[[], Any]] = {DY: site.dy, Y: site.output}
        operands, arguments = {}, []
        for leaf, type_name in leaf_types(term).items():
            if leaf in sources:
                operands[leaf], pointer = Operand(leaf, shapes.output), sources[leaf]()
            elif part != Y and (pointer := site.signs(leaf)):
                name = f"{self._input_name(leaf)}_signs"
                operands[leaf] = Operand(name, shapes.inputs[leaf], is_mask=True)
            else:
                operands[leaf] = Operand(self._input_name(leaf), shapes.inputs[leaf], type_name)
                pointer = site.input(leaf)
            arguments.append(pointer)
        loops = FormulaLoops(term, shapes, operands, result, adds)
        return Call(loops.routine(f"{self.routine_name}_{site.label}_{part}"), (*arguments, place))

    @property
    def routine_name(self) -> str:
        name: str = self.node.operator.opcode.lower()
        return name


class WholeFormula(GradientFormula):
    """For any `Formula` kernel."""

    in_place = True
    types: ClassVar[tuple[str, ...]] = (*ELEMENT_TYPES,)

    def __init__(self, kernel: Any) -> None:
        self.term = self.formula_of(kernel)
        self._slots = sorted(leaf_types(self.term))
        super().__init__(kernel)
        self.term = self._clamped(self.term)
        require_functions(self.term)

    @property
    def is_formula(self) -> bool:
        """False where a subclass has a routine for this kernel's forward step."""
        return True

    def formula_of(self, kernel: Any) -> Term:
        term: Term = kernel.formula(*kernel.leaves())
        return term

    def _clamped(self, term: Term) -> Term:
        dtype = self.node.output.dtype
        is_whole_range = dtype.kind == "i" and self.bounds == quant.integer_range(dtype)
        is_open = is_whole_range or not fused.clamps(*self.bounds)
        return term if is_open else Term("clip", term, *self.bounds)

    @property
    def data_slots(self) -> Sequence[int]:
        return self._slots

    def forward(self, site: Site) -> Statements:
        result = Operand(Y, self.kernel.formula_shapes.output, self.node.output.type_name)
        yield self.traced(site, Y, self.term, result, site.output(), adds=False)


def leaf_types(term: Term) -> dict[Any, str]:
    """By the leaves' names."""
    return {part.operands[0]: part.type_name for part in term.parts() if part.function == LEAF}
