"""Light kernels, whose gradient is a formula in NumPy that every target follows."""

from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from omtoolkit.runtime.kernel import Gradients, Kernel, Reads, Saved
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.terms import LEAF, Term
from omtoolkit.runtime.ops.base.unary import Unary

DY, Y = "dy", "y"  # The names of leaves. An input's leaf is named by its slot.


class Shapes(NamedTuple):
    """How a formula sees a kernel's tensors. The others broadcast to `whole`."""

    whole: Shape
    output: Shape
    inputs: Sequence[Shape]  # By slot.
    row_axes: tuple[int, ...] = (-1,)  # What `over_row` combines, counted from the end.


class Traced(Kernel):
    """A kernel with formulas. They may use NumPy's elementwise functions, and `terms.py`."""

    @cached_property
    def formula_shapes(self) -> Shapes:
        shape = self.node.input().shape
        return Shapes(shape, shape, [shape])

    def leaves(self) -> list[Term]:
        """One for each input of its formulas."""
        slots = range(len(self.formula_shapes.inputs))
        return [Term(LEAF, slot, type_name=self.node.input(slot).type_name) for slot in slots]


class Light(Traced):
    """A kernel whose gradient is a NumPy formula, which every target follows.

    A target applies `bounds` itself, both to the result and to `dy`.
    """

    def gradient(self, slot: int, dy: Any, y: Any, *inputs: Any) -> Any:
        """The gradient of one input. Where that input was broadcast, the target sums the result."""
        raise NotImplementedError

    def gradient_at_logits(self, slot: int, dy: Any, y: Any, *inputs: Any) -> Any:
        """`gradient` for a kernel that `gives_probabilities`, where `dy` is a `Loss.logit_seed`."""
        raise NotImplementedError

    def gradient_term(self, slot: int, *, at_logits: bool = False) -> Term:
        formula = self.gradient_at_logits if at_logits else self.gradient
        term: Term = formula(slot, Term(LEAF, DY), Term(LEAF, Y), *self.leaves())
        return term

    def backward_reads(self, wanted: Set[int]) -> Reads:
        terms = [self.gradient_term(slot) for slot in sorted(wanted)]
        parts = [part for term in terms for part in term.parts()]
        used = (item for part in parts if part.signed_leaf is None for item in part.operands)
        values = {t.operands[0] for t in (*terms, *used) if getattr(t, "function", "") == LEAF}
        signs = {part.signed_leaf for part in parts} - values
        slots = range(len(self.formula_shapes.inputs))
        return Reads(
            inputs=tuple(slot for slot in slots if slot in values),
            input_signs=tuple(slot for slot in slots if slot in signs),
            output=Y in values or Y in signs,
            output_clamp=fused.clamps(*self.bounds),
        )

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        return self._follow(self.gradient, dy, saved, wanted)

    def backward_at_logits(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        return self._follow(self.gradient_at_logits, dy, saved, wanted)

    def _follow(
        self, formula: Callable[..., Array], dy: Array, saved: Saved, wanted: Set[int]
    ) -> Gradients:
        whole, output, inputs, _ = self.formula_shapes
        dy = fused.clamp_gradient(dy, saved.output, *self.bounds)
        arrays = [*map(_seen_as, (dy, saved.output, *saved.inputs), (output, output, *inputs))]
        for slot in sorted(wanted):
            gradient = formula(slot, *arrays)
            if gradient.shape[1:] != whole:
                gradient = np.broadcast_to(gradient, (len(dy), *whole))
            yield slot, self._unstretched(gradient, slot)

    def _unstretched(self, gradient: Array, slot: int) -> Array:
        whole, _, inputs, _ = self.formula_shapes
        axes = [0] if self.node.input(slot).is_constant else []
        if inputs[slot] != whole:
            axes += [n + 1 for n, length in enumerate(whole) if inputs[slot][n] != length]
        return gradient.sum(axis=tuple(axes), keepdims=True) if axes else gradient


class Formula(Traced):
    """A kernel whose result is a formula, so that no target needs code for it."""

    def formula(self, *inputs: Any, **unused: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def follows_formula(cls) -> bool:
        """False for a subclass that computes its result in some other way."""
        ways = {"formula", "forward", "compute", "apply"}
        return "formula" in next(vars(base) for base in cls.__mro__ if ways & vars(base).keys())


class Pointwise(Light, Formula):
    """Both its result and its gradient are formulas."""


class Activation(Unary, Pointwise):
    """A float32 function of one value. Give it a `formula` and a `gradient`."""

    def forward(self, x: Array) -> Array:
        y: Array = self.formula(x)
        return y


def unless_masked(dy: Any, gradient: Any) -> Any:
    """For a slope that may be infinite. A value that a later kernel masks out passes no NaN on."""
    return np.where(dy == 0, 0, gradient)


def _seen_as(array: Array | None, shape: Shape) -> Array | None:
    return None if array is None else array.reshape(len(array), *shape)
