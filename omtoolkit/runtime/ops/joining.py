"""Kernels that join tensors along an axis, or cut one apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, expect_type, explained, implements, same_samples
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.moving import Move, Moving, Viewing
from omtoolkit.runtime.ops.base.settings import (
    Setting,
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


@implements(
    "CONCATENATION", np.float32, np.int8, np.int32, np.int64, np.int16, bool, np.uint8, np.float16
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


@implements("PACK", np.float32, np.int8, np.int32, np.int64, np.int16, np.uint8)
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


@implements("UNPACK", np.float32, np.int8, np.int16, np.int32)
class Unpack(Cutting):
    setting_count = 0

    def derive(self) -> SplitParams:
        axis = self.axis_of([self.node.option("axis", 0)])
        return self.cut(axis, [1] * len(self.node.outputs), "num")


class Splitting(Cutting):
    """The axis is the last of the settings."""


@implements("SPLIT", np.float32, np.int8, np.int16, np.int32)
class Split(Splitting):
    typed_by = 1

    def derive(self, stored_axis: Setting) -> SplitParams:
        axis, count = self.axis_of(stored_axis), len(self.node.outputs)
        return self.cut(axis, [self.input.shape[axis] // count] * count, "num_splits")


@implements("SPLIT_V", np.float32, np.int8, np.int16, np.int32)
class SplitV(Splitting):
    setting_count = 2

    def derive(self, stored_lengths: Setting, stored_axis: Setting) -> SplitParams:
        axis, lengths = self.axis_of(stored_axis), list(stored_lengths)
        expect_count(lengths, len(self.node.outputs), "sizes")
        if -1 in lengths:  # That output takes the rest.
            lengths[lengths.index(-1)] = self.input.shape[axis] - sum(lengths) - 1
        return self.cut(axis, lengths, "num_splits")
