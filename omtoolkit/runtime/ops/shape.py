"""Kernels that give the same bytes another shape, or that need only a shape."""

from collections.abc import Set
from functools import cached_property
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Gradients, Kernel, Node, Saved, expect_type, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.formulas import Pointwise, Shapes
from omtoolkit.runtime.ops.base.settings import resolve_axis, whole_numbers
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

# These kernels never look at a value, so they take every type.
_SIZED_TYPES = (np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool, np.float16)


class Reshaping(Kernel):
    """Like the device, this goes by the declared output and never reads a second input."""

    only_reshapes = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_type(node.output, node.input().dtype)

    def forward(self, x: Array, setting: Array | None = None) -> Array:
        return x

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        yield 0, dy


@implements("RESHAPE", *_SIZED_TYPES)
class Reshape(Reshaping):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1, 2)
        source, shape = node.input(), node.optional_input(1)
        self.is_shape_computed = shape is not None and not shape.is_constant and shape.size > 0
        if source.size == node.output.size:
            return
        if self.is_shape_computed:
            raise UnsupportedError("its output's shape is known only when it runs")
        raise ToolkitError(
            f"it cannot make {shape_text(node.output.shape)} of {shape_text(source.shape)}"
        )


@implements("EXPAND_DIMS", *_SIZED_TYPES)
class ExpandDims(Reshaping):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        node.expect_output(node.input().shape)
        self.axis = node.input(1)
        expect_type(self.axis, np.int32, np.int64)
        if self.axis.size != 1:
            raise ToolkitError(f"it takes one axis, not {self.axis.size}")
        for axis in whole_numbers(self.axis.data):
            resolve_axis(axis, len(node.input().shape) + 1)


@implements("SQUEEZE", np.float32, np.int8, np.int16, np.int32)
class Squeeze(Reshaping):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        shape = node.input().shape
        node.expect_output(shape)
        # The options may be there without the list, which then reads as None.
        self.listed_axes = node.operator.options.get("squeeze_dims") or ()
        for axis in self.listed_axes:
            if shape[resolve_axis(axis, len(shape))] != 1:
                raise ToolkitError(f"it cannot drop axis {axis} of {shape_text(shape)}")


@implements("SHAPE", *_SIZED_TYPES)
class ShapeOf(Kernel):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        node.expect_output((len(node.input().shape),))
        expect_type(node.output, np.int32, np.int64)

    def forward(self, x: Array) -> Array:
        return np.tile(np.array(self.node.input().shape, self.node.output.dtype), (len(x), 1))


@implements("FILL", np.float32, np.int32, np.int8)
class Fill(Pointwise):
    """Like the device, this goes by the declared output."""

    typed_by = 1

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        lengths, value = node.input(0), node.input(1)
        expect_type(lengths, np.int32, np.int64)
        expect_type(node.output, value.dtype)
        if value.size != 1:
            raise ToolkitError(f"it takes one value to fill with, not {value.size}")
        if lengths.size > len(node.output.shape) + 1:
            raise ToolkitError(
                f"it has {counted(lengths.size, 'length')} for {shape_text(node.output.shape)}"
            )
        if lengths.is_constant:
            node.expect_output(whole_numbers(lengths.data))

    @cached_property
    def formula_shapes(self) -> Shapes:
        count = self.node.output.size
        return Shapes((count,), (count,), [(self.node.input(0).size,), (1,)])

    def formula(self, lengths: Any, value: Any) -> Any:
        return value

    def gradient(self, slot: int, dy: Any, y: Any, lengths: Any, value: Any) -> Any:
        return dy

    def forward(self, lengths: Array, value: Array) -> Array:
        return np.repeat(value.reshape(-1, 1), self.node.output.size, axis=1)


@implements("ZEROS_LIKE", np.float32, np.int8, np.int32, np.int64)
class ZerosLike(Pointwise):
    """Both runtimes store 0, whatever the zero point."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        node.expect_output(node.input().shape, node.input().dtype)

    def formula(self, x: Any) -> Any:
        return np.zeros_like(x)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return np.zeros_like(dy)

    def forward(self, x: Array) -> Array:
        return np.zeros(x.shape, x.dtype)
