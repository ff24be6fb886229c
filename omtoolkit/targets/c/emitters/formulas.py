"""Kernels that the runtime describes by formulas. Their C is traced from those."""

from collections.abc import Callable, Sequence, Set
from typing import Any

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.formulas import DY, Y
from omtoolkit.runtime.ops.base.terms import LEAF, Term
from omtoolkit.targets.c.code import Address, Call
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements
from omtoolkit.targets.c.emitters.formula_loops import FormulaLoops, Operand, require_functions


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
        return "abcefgh"[slot] if self.kernel.formula_shapes.inputs[1:] else "x"

    def traced(
        self, site: Site, part: str, term: Term, result: Operand, place: Address, *, adds: bool
    ) -> Call:
        whole, output, inputs = self.kernel.formula_shapes
        sources: dict[Any, Callable[[], Any]] = {DY: site.dy, Y: site.output}
        operands, arguments = {}, []
        for leaf in dict.fromkeys(p.operands[0] for p in term.parts() if p.function == LEAF):
            if leaf in sources:
                operands[leaf], pointer = Operand(leaf, output), sources[leaf]()
            elif part != Y and (pointer := site.signs(leaf)):
                operands[leaf] = Operand(f"{self._input_name(leaf)}_signs", inputs[leaf], True)
            else:
                operands[leaf] = Operand(self._input_name(leaf), inputs[leaf])
                pointer = site.input(leaf)
            arguments.append(pointer)
        name = f"{self.node.operator.opcode.lower()}_{site.label}_{part}"
        routine = FormulaLoops(term, whole, operands, result, adds).routine(name)
        return Call(routine, (*arguments, place))


class WholeFormula(GradientFormula):
    """For any `Pointwise` kernel."""

    in_place = True
    types = ("float32",)

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self._term: Term = kernel.formula(*kernel.leaves())
        if fused.clamps(*self.bounds):
            self._term = Term("clip", self._term, *self.bounds)
        require_functions(self._term)

    @property
    def data_slots(self) -> Sequence[int]:
        return range(len(self.kernel.formula_shapes.inputs))

    def forward(self, site: Site) -> Statements:
        result = Operand(Y, self.kernel.formula_shapes.output)
        yield self.traced(site, Y, self._term, result, site.output(), adds=False)
