"""BATCH_MATMUL."""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Reads,
    Saved,
    expect_type,
    explained,
    implements,
)
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.broadcast import padded
from omtoolkit.runtime.ops.base.settings import scale_and_zero_point
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text


@dataclass(frozen=True, kw_only=True)
class BatchMatMulParams:
    adjoint_lhs: bool = explained("Whether the left matrices are transposed first")
    adjoint_rhs: bool = explained("Whether the right matrices are transposed first")
    lhs_offset: int | None = explained("Added to each left value: minus its zero point")
    rhs_offset: int | None = explained("Added to each right value: minus its zero point")
    output_offset: int | None = explained("Added after rescaling: the output's zero point")
    output_multiplier: int | None = explained("Rescales the sum, as a fraction of 2^31")
    output_shift: int | None = explained("That multiplier's shift; negative is to the right")


def _matrix(shape: Shape, is_adjoint: bool) -> Shape:
    return shape[:-3:-1] if is_adjoint else shape[-2:]


@implements("BATCH_MATMUL", np.float32, np.int8, np.int16)
class BatchMatMul(Kernel):
    """Matrix products over the last two axes. The others broadcast."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        lhs, rhs = node.input(0), node.input(1)
        expect_type(rhs, lhs.dtype)
        self.params = self._derive()
        misfit = ToolkitError(
            f"it cannot multiply {shape_text(lhs.shape)} by {shape_text(rhs.shape)}"
        )
        if min(len(lhs.shape), len(rhs.shape)) < 2:
            raise misfit
        axes = max(len(lhs.shape), len(rhs.shape))
        self.lhs_shape, self.rhs_shape = (padded(t.shape, axes) for t in (lhs, rhs))
        rows, depth = _matrix(lhs.shape, self.params.adjoint_lhs)
        rhs_depth, columns = _matrix(rhs.shape, self.params.adjoint_rhs)
        pairs = list(zip(self.lhs_shape[:-2], self.rhs_shape[:-2], strict=True))
        if depth != rhs_depth or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise misfit
        self.shape = (*(b if a == 1 else a for a, b in pairs), rows, columns)
        node.expect_output(self.shape, lhs.dtype)
        self.macs = node.output.size * depth

    def _derive(self) -> BatchMatMulParams:
        node = self.node
        params = BatchMatMulParams(
            adjoint_lhs=bool(node.option("adjoint_lhs", False)),
            adjoint_rhs=bool(node.option("adjoint_rhs", False)),
        )
        expect_type(node.output, node.input().dtype)
        if node.output.dtype.kind == "f":
            return params
        tensors = (node.input(0), node.input(1), node.output)
        scales, zero_points = zip(*map(scale_and_zero_point, tensors), strict=True)
        real = quant.product_multiplier(*scales, in_double=True)  # As TFLite Micro was seen to.
        multiplier, shift = quant.quantize_multiplier(real)
        return replace(
            params,
            lhs_offset=-zero_points[0],
            rhs_offset=-zero_points[1],
            output_offset=zero_points[2],
            output_multiplier=multiplier,
            output_shift=shift,
        )

    def _layout(self, slot: int) -> tuple[Shape, bool]:
        """An input's shape with all of the output's axes, and whether it is transposed."""
        if slot:
            return self.rhs_shape, self.params.adjoint_rhs
        return self.lhs_shape, self.params.adjoint_lhs

    def matrices(self, slot: int, values: Array) -> Array:
        """A view of an input as it is multiplied."""
        shape, is_adjoint = self._layout(slot)
        values = values.reshape(len(values), *shape)
        return values.mT if is_adjoint else values

    def backward_reads(self, wanted: Set[int]) -> Reads:
        return Reads(inputs=tuple(sorted(1 - slot for slot in wanted)))

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        dy = dy.reshape(len(dy), *self.shape)
        for slot in sorted(wanted):
            other = self.matrices(1 - slot, saved.inputs[1 - slot]).mT
            gradient = other @ dy if slot else dy @ other
            shape, is_adjoint = self._layout(slot)
            stretched = [n + 1 for n, length in enumerate(shape[:-2]) if length != self.shape[n]]
            if axes := (*[0] * self.node.input(slot).is_constant, *stretched):
                gradient = gradient.sum(axis=axes, keepdims=True)
            yield slot, gradient.mT if is_adjoint else gradient

    def forward(self, lhs: Array, rhs: Array) -> Array:
        params, lhs, rhs = self.params, self.matrices(0, lhs), self.matrices(1, rhs)
        if params.output_multiplier is None:
            return lhs @ rhs
        exact = quant.exact_accumulator(lhs.shape[-1] * 256 ** (2 * lhs.itemsize))
        left = np.add(lhs, params.lhs_offset, dtype=exact)
        sums = (left @ np.add(rhs, params.rhs_offset, dtype=exact)).astype(np.int64)
        scaling = (params.output_multiplier, params.output_shift)
        bounds = quant.integer_range(lhs.dtype)
        if lhs.dtype == np.int16:
            scaled = quant.rescale_wide(sums, *scaling) + params.output_offset
            return np.asarray(np.clip(scaled, *bounds), lhs.dtype)
        return self.node.arithmetic.requantize(
            sums, *scaling, params.output_offset, bounds, lhs.dtype
        )
