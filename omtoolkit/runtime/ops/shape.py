"""Kernels that give the same bytes another shape, or that make values to fill a shape."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Saved,
    expect_type,
    implements,
    same_samples,
)
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.broadcast import padded
from omtoolkit.runtime.ops.base.formulas import Pointwise, Shapes
from omtoolkit.runtime.ops.base.moving import Move, Moving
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


@implements("BROADCAST_TO", np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool)
class BroadcastTo(Moving):
    """It goes by the declared output, so its shape may be computed."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        source, lengths, shape = node.input(0), node.input(1), node.output.shape
        expect_type(lengths, np.int32, np.int64)
        expect_type(node.output, source.dtype)
        if lengths.is_constant:
            node.expect_output(whole_numbers(lengths.data))
        self._aligned = padded(source.shape, len(shape))
        if len(self._aligned) > len(shape) or any(
            own not in (1, wanted) for own, wanted in zip(self._aligned, shape, strict=True)
        ):
            raise ToolkitError(
                f"it cannot stretch {shape_text(source.shape)} to {shape_text(shape)}"
            )

    def forward(self, x: Array, lengths: Array) -> Array:
        source = x.reshape(len(x), *self._aligned)
        return np.broadcast_to(source, (len(x), *self.node.output.shape)).copy()

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        source = inputs[0].reshape(len(inputs[0]), *self._aligned)
        yield Move(0, source, 0, outputs[0].reshape(len(source), *self.node.output.shape))


@implements("BROADCAST_ARGS", np.int32, np.int64)
class BroadcastArgs(Kernel):
    """The shape to which two shapes broadcast."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(2)
        expect_type(node.input(1), node.input(0).dtype)
        node.expect_output((max(node.input(0).size, node.input(1).size),), node.input(0).dtype)

    def forward(self, *shapes: Array) -> Array:
        rows, axes = (x.reshape(len(x), x[0].size) for x in shapes), self.node.output.size
        a, b = (np.pad(x, [(0, 0), (axes - x.shape[1], 0)], constant_values=1) for x in rows)
        if ((a != b) & (a != 1) & (b != 1)).any():
            raise ToolkitError("its two shapes do not broadcast")
        return np.where(a == 1, b, a)


@implements("RANGE", np.float32, np.int32, np.int64)
class Range(Kernel):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(3)
        for tensor in map(node.input, range(3)):
            expect_type(tensor, node.output.dtype)
            if tensor.size != 1:
                raise ToolkitError(f"it takes single numbers, but {tensor} has {tensor.size}")

    def forward(self, *inputs: Array) -> Array:
        start, limit, step = same_samples([x.reshape(-1, 1) for x in inputs])
        count = self.node.output.size
        if (np.ceil((limit - start) / step) != count).any():
            raise ToolkitError(f"its bounds do not give the {counted(count, 'value')} declared")
        # LiteRT adds the step again and again, and floats round each time.
        steps = np.hstack([start, np.repeat(step, count, axis=1)])
        return steps.cumsum(axis=1, dtype=start.dtype)[:, :count]


@implements("ONE_HOT", np.float32, np.int8, np.int32)
class OneHot(Kernel):
    """Its inputs are the indices, the depth, and the values for on and off."""

    typed_by = 2

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(4)
        indices, depth, *values = map(node.input, range(4))
        expect_type(indices, np.int32, np.int64)
        expect_type(depth, np.int32)
        if any(tensor.size != 1 for tensor in (depth, *values)):
            raise ToolkitError("it takes single numbers for its depth, on and off")
        for tensor in values:
            expect_type(tensor, node.output.dtype)
        axis = resolve_axis(node.option("axis", -1), len(indices.shape) + 1)
        self.depth = int(node.constant(1).item())
        node.expect_output((*indices.shape[:axis], self.depth, *indices.shape[axis:]))
        self.outer, self.inner = map(math.prod, (indices.shape[:axis], indices.shape[axis:]))

    def forward(self, indices: Array, depth: Array, on: Array, off: Array) -> Array:
        picks = indices.reshape(len(indices), self.outer, 1, self.inner)
        on, off = (value.reshape(-1, 1, 1, 1) for value in (on, off))
        return np.where(picks == np.arange(self.depth)[:, None], on, off)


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
