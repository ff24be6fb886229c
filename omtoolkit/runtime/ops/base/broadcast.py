"""What kernels share whose inputs are stretched against each other."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel, Node, expect_type
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.formulas import Shapes
from omtoolkit.runtime.ops.base.unary import every_value, expect_one_scale
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text


def padded(shape: Shape, axes: int) -> Shape:
    """The shape with axes of length 1 in front, so that it has this many axes."""
    return (1,) * (axes - len(shape)) + shape


class Broadcasting(Kernel):
    def __init__(self, node: Node, count: int, output_type: DTypeLike) -> None:
        super().__init__(node)
        node.expect_inputs(count)
        self.operands = [node.input(slot) for slot in range(count)]
        shapes = self.operand_shapes()
        try:
            self.shape = np.broadcast_shapes(*shapes)
        except ValueError:
            listed = " with ".join(map(shape_text, shapes))
            raise ToolkitError(f"it cannot broadcast {listed}") from None
        node.expect_output(self.shape, output_type)
        self.aligned_shapes = [padded(shape, len(self.shape)) for shape in shapes]
        self.stretches = len(set(self.aligned_shapes)) > 1

    def operand_shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.operands]

    def aligned(self, *arrays: Array) -> list[Array]:
        """The arrays with equally many axes, so that their axes of samples line up."""
        pairs = zip(arrays, self.aligned_shapes, strict=True)
        return [array.reshape(len(array), *shape) for array, shape in pairs]

    @cached_property
    def formula_shapes(self) -> Shapes:
        return Shapes(self.shape, self.shape, self.aligned_shapes)


class Binary(Broadcasting):
    """A function of two values of one type."""

    def __init__(self, node: Node, output_type: DTypeLike | None = None) -> None:
        self.dtype = node.input().dtype
        super().__init__(node, 2, output_type or self.dtype)
        self.first, self.second = self.operands
        expect_type(self.second, self.dtype)

    def compute(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def forward(self, a: Array, b: Array) -> Array:
        return self.compute(*self.aligned(a, b))


class QuantizedBinary(Binary):
    """`compute` gets int64. For 8 bits it runs once, on every pair, and becomes a table."""

    def __init__(self, node: Node, output_type: DTypeLike | None = None) -> None:
        super().__init__(node, output_type)
        expect_one_scale(*self.operands)

    @cached_property
    def _table(self) -> Array:
        values = every_value(self.first)
        return self.compute(values[:, None], values).ravel()

    def forward(self, a: Array, b: Array) -> Array:
        a, b = self.aligned(a, b)
        if self.dtype.itemsize > 1:
            return self.compute(a.astype(np.int64), b.astype(np.int64))
        rows = np.multiply(a.view(np.uint8), 256, dtype=np.uint16)
        return self._table.take(rows + b.view(np.uint8))


def multiplier_fields(**reals: float) -> dict[str, Any]:
    """`name=real` gives the fields `name_multiplier` and `name_shift`."""
    fields = {}
    for name, real in reals.items():
        fields[f"{name}_multiplier"], fields[f"{name}_shift"] = quant.quantize_multiplier(real)
    return fields


def on_common_scale(
    arithmetic: quant.Arithmetic, params: Any, a: Array, b: Array
) -> tuple[Array, Array]:
    """Two stored inputs, centred and rescaled so that their steps are equal."""
    a, b = a + params.input1_offset, b + params.input2_offset
    return (
        arithmetic.rescale(a << params.left_shift, params.input1_multiplier, params.input1_shift),
        arithmetic.rescale(b << params.left_shift, params.input2_multiplier, params.input2_shift),
    )
