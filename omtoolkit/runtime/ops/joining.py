"""Kernels that join tensors along an axis, or cut one apart."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import (
    Fault,
    Node,
    Verdict,
    expect_type,
    explained,
    register,
    same_samples,
)
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base import demands
from omtoolkit.runtime.ops.base.moving import Move, Moving, Viewing
from omtoolkit.runtime.ops.base.settings import (
    Setting,
    declared_shape_faults,
    expect_count,
    resolve_axis,
    scale_and_zero_point,
    with_length,
)
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text


def _pieces(x: Array, axis: int, lengths: Sequence[int]) -> list[Array]:
    return np.split(x, list(accumulate(lengths[:-1])), axis + 1)


@dataclass(frozen=True, kw_only=True)
class ConcatenationParams:
    axis: int = explained("The output's axis along which the inputs follow one another")
    num_inputs: int = explained("How many tensors are joined")


class Joining(Moving):
    def __init__(self, node: Node, output_axes: int) -> None:
        super().__init__(node)
        self.parts = [node.input(slot) for slot in range(len(node.inputs))]
        for tensor in (*self.parts, node.output):
            expect_type(tensor, self.parts[0].dtype)
        axis = resolve_axis(node.option("axis", 0), output_axes)
        self.params = ConcatenationParams(axis=axis, num_inputs=len(self.parts))

    @property
    def moved_slots(self) -> Sequence[int]:
        return range(len(self.parts))

    def misfit(self) -> ToolkitError:
        shapes = ", ".join(shape_text(tensor.shape) for tensor in self.parts[:8])
        return ToolkitError(f"it cannot join {shapes} on axis {self.params.axis}")

    def declared_axis_refusals(self, shape: Shape) -> Iterator[str]:
        """TFLite Micro looks for the axis in the declared output, whose true shape is `shape`."""
        declared, own_axis = self.node.output.shape, self.params.axis
        axis = self.node.option("axis", 0)
        axis += len(declared) * (axis < 0)
        is_found = 0 <= axis < len(declared) and declared[axis] == shape[own_axis]
        if not is_found or math.prod(declared[:axis]) != math.prod(shape[:own_axis]):
            yield from demands.declared_as(self.node.output, shape)


@register(
    "CONCATENATION",
    np.float32,
    np.int8,
    np.int32,
    np.int64,
    host_only=(np.int16, bool, np.uint8, np.float16),
    tflite_micro_lacks=(np.uint8, np.float16),
)
class Concatenation(Joining):
    def __init__(self, node: Node) -> None:
        first = node.input().shape or (1,)
        super().__init__(node, len(first))
        if node.option("fused_activation_function", "NONE") != "NONE":
            raise UnsupportedError("neither micro runtime fuses an activation into it")
        axis = self.params.axis
        self.shapes = [tensor.shape or (1,) for tensor in self.parts]
        for shape in self.shapes:
            if len(shape) != len(first) or with_length(shape, axis) != with_length(first, axis):
                raise self.misfit()
        self.lengths = [shape[axis] for shape in self.shapes]
        self.shape = with_length(first, axis, sum(self.lengths))
        node.expect_output(self.shape)
        self.rescaled = self._slots_with_another_scale()

    def _slots_with_another_scale(self) -> set[int]:
        output = self.node.output
        if output.dtype.itemsize > 2 or not all(map(quant.is_quantized, (*self.parts, output))):
            return set()
        wanted = scale_and_zero_point(output)
        return {i for i, part in enumerate(self.parts) if scale_and_zero_point(part) != wanted}

    def forward(self, *inputs: Array) -> Array:
        arrays = [x.reshape(len(x), *shape) for x, shape in zip(inputs, self.shapes, strict=True)]
        for slot in self.rescaled:
            real = quant.dequantize(arrays[slot], self.parts[slot])
            arrays[slot] = quant.quantize(real, self.node.output)
        return np.concatenate(same_samples(arrays), self.params.axis + 1)

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        joined = outputs[0].reshape(len(outputs[0]), *self.shape)
        for slot, piece in enumerate(_pieces(joined, self.params.axis, self.lengths)):
            yield Move(slot, inputs[slot].reshape(piece.shape), 0, piece)

    def onert_import_objections(self) -> Iterator[str]:
        if self.rescaled:
            yield "inputs quantized unlike its output"
        if self.parts[0].dtype == np.int8 and not all(map(quant.is_quantized, self.parts)):
            yield "int8 without a scale"

    def onert_faults(self) -> Iterator[Fault]:
        yield from declared_shape_faults(self.shape, self.node.output)
        if self.rescaled:
            yield Fault(Verdict.WRONG_RESULT, "copies inputs of another scale without rescaling")

    def tflite_micro_refusals(self) -> Iterator[str]:
        output = self.node.output
        if len(self.parts) > 10:
            yield f"joins at most 10 inputs, not {len(self.parts)}"
        yield from self.declared_axis_refusals(self.shape)
        if self.node.option("axis", 0) < 0:  # The inputs are indexed by the output's count.
            yield from demands.axes(output, least=len(self.shape), most=len(self.shape))
        yield from demands.symmetric_int16(*self.parts, output)
        for slot, part in enumerate(self.parts):
            yield from demands.axes(part, most=6)
            # It checks the scales of int8. It copies int16 without rescaling.
            if output.dtype == np.int8 or slot in self.rescaled:
                yield from demands.quantized_alike(part, output)


@register(
    "PACK",
    np.float32,
    np.int8,
    np.int32,
    np.int64,
    host_only=(np.int16, np.uint8),
    tflite_micro_lacks=(np.uint8,),
)
class Pack(Joining):
    def __init__(self, node: Node) -> None:
        self.each = node.input().shape
        super().__init__(node, len(self.each) + 1)
        count, axis = self.params.num_inputs, self.params.axis
        if node.option("values_count") != count:
            raise ToolkitError(
                f"it has {counted(count, 'input')}, but its values_count says otherwise"
            )
        if len({tuple(n for n in tensor.shape if n != 1) for tensor in self.parts}) > 1:
            raise self.misfit()
        self.shape = (*self.each[:axis], count, *self.each[axis:])
        node.expect_output(self.shape)

    def forward(self, *inputs: Array) -> Array:
        arrays = [x.reshape(len(x), *self.each) for x in inputs]
        return np.stack(same_samples(arrays), self.params.axis + 1)

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        stacked = outputs[0].reshape(len(outputs[0]), *self.shape)
        for slot, piece in enumerate(np.moveaxis(stacked, self.params.axis + 1, 0)):
            yield Move(slot, inputs[slot].reshape(piece.shape), 0, piece)

    def onert_import_objections(self) -> Iterator[str]:
        if self.each and self.node.option("axis", 0) == -len(self.shape):
            yield "its first axis counted from the end"

    def onert_faults(self) -> Iterator[Fault]:
        packs_scalars = self.each == (1,) and self.node.option("axis", 0) == 0
        if not (packs_scalars and len(self.node.output.shape) == 1):
            yield from declared_shape_faults(self.shape, self.node.output)

    def tflite_micro_refusals(self) -> Iterator[str]:
        return self.declared_axis_refusals(self.shape)


@dataclass(frozen=True, kw_only=True)
class SplitParams:
    axis: int = explained("The input's axis that is cut")
    size_splits: tuple[int, ...] = explained("How much of it each output takes")


class Cutting(Viewing):
    params_type = SplitParams

    def axis_of(self, values: Setting) -> int:
        expect_count(values, 1, "axis")
        return resolve_axis(values[0], len(self.input.shape))

    def cut(self, axis: int, lengths: Setting, count_option: str) -> SplitParams:
        if self.node.option(count_option, len(lengths)) != len(lengths):
            raise ToolkitError(
                f"it has {counted(len(lengths), 'output')}, but its {count_option} differs"
            )
        if min(lengths) < 0 or sum(lengths) != self.input.shape[axis]:
            raise ToolkitError(
                f"it cannot cut axis {axis} of {shape_text(self.input.shape)} into {lengths[:8]}"
            )
        return SplitParams(axis=axis, size_splits=tuple(lengths))

    def output_shapes(self, params: SplitParams) -> list[Shape]:
        return [with_length(self.input.shape, params.axis, n) for n in params.size_splits]

    def apply(self, params: SplitParams, x: Array) -> list[Array]:
        return _pieces(x, params.axis, params.size_splits)


@register("UNPACK", np.float32, np.int8, host_only=(np.int16, np.int32))
class Unpack(Cutting):
    setting_count = 0

    def derive(self) -> SplitParams:
        axis = self.axis_of([self.node.option("axis", 0)])
        return self.cut(axis, [1] * len(self.node.outputs), "num")

    def onert_import_objections(self) -> Iterator[str]:
        if self.node.option("axis", 0) < 0:
            yield "a negative axis"

    def tflite_micro_refusals(self) -> Iterator[str]:
        if self.node.option("num", 0) != len(self.node.outputs):
            yield "needs its option num, and writes no output without it; om.save fills it in"


class Splitting(Cutting):
    """The axis is the last of the settings."""

    walks_output_shape = True

    def onert_import_objections(self) -> Iterator[str]:
        yield from super().onert_import_objections()
        if not self.settings[-1].is_constant:
            yield "an axis that is not a constant"

    def onert_faults(self) -> Iterator[Fault]:
        yield from super().onert_faults()
        if not self.settings[-1].is_constant:
            yield Fault(Verdict.UNVERIFIED, "mishandles a negative axis, and this one is computed")
        elif min(self.stored[-1], default=0) < 0:
            yield self.negative_axis_fault()

    def negative_axis_fault(self) -> Fault:
        return Fault(Verdict.UNSAFE, "miscounts a negative axis, and goes out of bounds")

    def tflite_micro_refusals(self) -> Iterator[str]:
        yield from demands.constant(self.settings[-1])
        if self.is_static:
            axis = self.params.axis
            for tensor, shape in zip(
                self.node.outputs, self.output_shapes(self.params), strict=True
            ):
                if tensor.shape[axis : axis + 1] != (shape[axis],):
                    yield from demands.declared_as(tensor, shape)


@register("SPLIT", np.float32, np.int8, host_only=(np.int16, np.int32))
class Split(Splitting):
    typed_by = 1

    def derive(self, stored_axis: Setting) -> SplitParams:
        axis, count = self.axis_of(stored_axis), len(self.node.outputs)
        return self.cut(axis, [self.input.shape[axis] // count] * count, "num_splits")

    def negative_axis_fault(self) -> Fault:
        if self.stored[-1] == [-1]:
            return Fault(Verdict.WRONG_RESULT, "takes axis -1 for one past the last")
        return super().negative_axis_fault()


@register("SPLIT_V", np.float32, host_only=(np.int8, np.int16, np.int32))
class SplitV(Splitting):
    setting_count = 2

    def derive(self, stored_lengths: Setting, stored_axis: Setting) -> SplitParams:
        axis, lengths = self.axis_of(stored_axis), list(stored_lengths)
        expect_count(lengths, len(self.node.outputs), "sizes")
        if -1 in lengths:  # That output takes the rest.
            lengths[lengths.index(-1)] = self.input.shape[axis] - sum(lengths) - 1
        return self.cut(axis, lengths, "num_splits")

    def onert_faults(self) -> Iterator[Fault]:
        yield from super().onert_faults()
        sizes = [tensor.size for tensor in self.node.outputs]
        cause = "gives every output the size of the first"
        if min(sizes) < sizes[0]:
            yield Fault(Verdict.UNSAFE, f"{cause}, and writes past the smaller ones")
        elif max(sizes) > sizes[0]:
            yield Fault(Verdict.WRONG_RESULT, cause)
