"""Kernels that give the same bytes another shape, or that need only a shape."""

from collections.abc import Iterator, Set

import numpy as np

from omtoolkit.runtime.kernel import (
    Fault,
    Gradients,
    Kernel,
    Node,
    Saved,
    Verdict,
    expect_type,
    register,
)
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import demands
from omtoolkit.runtime.ops.base.settings import resolve_axis, whole_numbers
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

# The device copies bytes, so it takes every type whose size it knows.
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


@register("RESHAPE", *_SIZED_TYPES)
class Reshape(Reshaping):
    onert_in_place = True
    onert_trains = True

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

    def onert_import_objections(self) -> Iterator[str]:
        shape = self.node.optional_input(1)
        if shape is None or not shape.is_constant:
            yield "no constant input for its shape"


@register(
    "EXPAND_DIMS",
    *_SIZED_TYPES,
    tflite_micro_lacks=(np.uint8, np.int32, np.int64, bool, np.float16),
)
class ExpandDims(Reshaping):
    onert_in_place = True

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

    def onert_import_objections(self) -> Iterator[str]:
        if not self.axis.is_constant:
            yield "an axis that is not a constant"

    def tflite_micro_refusals(self) -> Iterator[str]:
        yield from demands.constant(self.axis)
        yield from demands.of_type(self.axis, np.int32)
        yield from demands.axes(self.axis, most=1)
        yield from demands.axes(self.node.output, most=8)
        shape = self.node.input().shape
        for stored in whole_numbers(self.axis.data):
            axis = resolve_axis(stored, len(shape) + 1)
            yield from demands.declared_as(self.node.output, (*shape[:axis], 1, *shape[axis:]))


@register("SQUEEZE", host_only=(np.float32, np.int8, np.int16, np.int32))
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

    def tflite_micro_refusals(self) -> Iterator[str]:
        source, output = self.node.input(), self.node.output
        yield from demands.axes(source, most=8)
        listed = {axis % len(source.shape) for axis in self.listed_axes}
        kept = [
            n for axis, n in enumerate(source.shape) if (axis not in listed if listed else n != 1)
        ]
        yield from demands.axes(output, least=len(kept))
        # It checks only that each axis of the output is long enough.
        if any(declared < needed for declared, needed in zip(output.shape, kept, strict=False)):
            yield from demands.declared_as(output, tuple(kept))


@register("SHAPE", *_SIZED_TYPES)
class ShapeOf(Kernel):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        node.expect_output((len(node.input().shape),))
        expect_type(node.output, np.int32, np.int64)

    def forward(self, x: Array) -> Array:
        return np.tile(np.array(self.node.input().shape, self.node.output.dtype), (len(x), 1))

    def onert_import_objections(self) -> Iterator[str]:
        if self.node.output.dtype == np.int64:
            yield "an int64 output"

    def onert_faults(self) -> Iterator[Fault]:
        if self.node.output.dtype == np.int64:
            yield Fault(Verdict.WRONG_RESULT, "writes int32 values into the int64 output")

    def tflite_micro_refusals(self) -> Iterator[str]:
        return demands.of_type(self.node.output, np.int32)


@register("FILL", np.float32, np.int32, host_only=(np.int8,))
class Fill(Kernel):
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

    def forward(self, lengths: Array, value: Array) -> Array:
        return np.repeat(value.reshape(-1, 1), self.node.output.size, axis=1)

    def tflite_micro_refusals(self) -> Iterator[str]:
        lengths, value = self.node.input(0), self.node.input(1)
        yield from demands.constant(lengths)
        yield from demands.declared_as(lengths, (lengths.size,))
        yield from demands.declared_as(value, ())
        if lengths.is_constant:
            yield from demands.declared_as(self.node.output, tuple(whole_numbers(lengths.data)))


@register("ZEROS_LIKE", np.float32, np.int8, host_only=(np.int32, np.int64))
class ZerosLike(Kernel):
    """Both runtimes store 0, whatever the zero point."""

    onert_in_place = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        node.expect_output(node.input().shape, node.input().dtype)

    def forward(self, x: Array) -> Array:
        return np.zeros(x.shape, x.dtype)

    def onert_import_objections(self) -> Iterator[str]:
        source, output = self.node.input(), self.node.output
        if (source.shape or (1,)) != (output.shape or (1,)):
            yield "an output shaped unlike its input"
        if source.dtype == np.int8 and not (source.quantization and output.quantization):
            yield "int8 without a scale"
