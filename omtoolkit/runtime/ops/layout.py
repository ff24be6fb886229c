"""Kernels that reorder a tensor's elements, repeat them, or put a border around them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, expect_type, explained, implements
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.moving import Move, Moving, Viewing
from omtoolkit.runtime.ops.base.settings import (
    Setting,
    TakesSettings,
    expect_count,
    resolve_axis,
    scale_and_zero_point,
    stored_zero,
)
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted, shape_text


@dataclass(frozen=True, kw_only=True)
class TransposeParams:
    perm: tuple[int, ...] = explained("For each axis of the output, the input's axis")


@implements("TRANSPOSE", np.float32, np.int8, np.int16, np.int32, bool)
class Transpose(Viewing):
    params_type = TransposeParams
    only_permutes = True

    def derive(self, order: Setting) -> TransposeParams:
        axes = len(self.input.shape)
        perm = tuple(resolve_axis(axis, axes) for axis in order)
        if sorted(perm) != list(range(axes)):
            raise ToolkitError(f"{order} is not an order of {counted(axes, 'axis', 'axes')}")
        return TransposeParams(perm=perm)

    def output_shapes(self, params: TransposeParams) -> list[Shape]:
        return [tuple(self.input.shape[axis] for axis in params.perm)]

    def apply(self, params: TransposeParams, x: Array) -> Array:
        return x.transpose(0, *(axis + 1 for axis in params.perm))


@dataclass(frozen=True, kw_only=True)
class ReverseParams:
    axes: tuple[int, ...] = explained("The axes whose order is turned around")


@implements("REVERSE_V2", np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool)
class Reverse(Viewing):
    params_type = ReverseParams

    def derive(self, stored: Setting) -> ReverseParams:
        axes = sorted(resolve_axis(axis, len(self.input.shape)) for axis in stored)
        if len({*axes}) < len(axes):
            raise ToolkitError(f"its axes {stored} name one twice")
        return ReverseParams(axes=tuple(axes))

    def output_shapes(self, params: ReverseParams) -> list[Shape]:
        return [self.input.shape]

    def apply(self, params: ReverseParams, x: Array) -> Array:
        return np.flip(x, tuple(axis + 1 for axis in params.axes))


def _margins(values: Setting, axes: int, what: str) -> tuple[Shape, Shape]:
    """The amounts before and after each axis."""
    expect_count(values, 2 * axes, what)
    if min(values, default=0) < 0:
        raise ToolkitError(f"its {what} {values} must not be negative")
    return tuple(values[0::2]), tuple(values[1::2])


def _interior(before: Sequence[int], lengths: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + n) for start, n in zip(before, lengths, strict=True))


def _widened(lengths: Shape, before: Shape, after: Shape) -> Shape:
    return tuple(map(sum, zip(lengths, before, after, strict=True)))


@dataclass(frozen=True, kw_only=True)
class PadParams:
    left_padding: tuple[int, ...] = explained("The elements added before each axis")
    right_padding: tuple[int, ...] = explained("The elements added after each axis")
    pad_value: float = explained("What they store: 0, the output's zero point, or PADV2's value")


@implements("PAD", np.float32, np.int8, np.int16, np.int32, np.uint8, np.float16)
class Pad(TakesSettings, Moving):
    params_type = PadParams
    fills_with_zero_point = True
    runtime_difference = (
        "TFLite Micro copies int8 values. onert-micro converts each to float32 and back and cuts "
        "off the fraction, so that some move a step towards 0 even where the scales are equal."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.has_scales = bool(self.input.quantization and node.output.quantization)
        self.conversion = None
        if self.input.dtype == np.int8 and self.has_scales and not node.arithmetic.is_tflite_micro:
            self.conversion = self._conversion_table()

    def _conversion_table(self) -> Array:
        """What onert-micro makes of each int8 value, indexed by its byte."""
        scale_and_zero_point(self.input)
        scale, zero_point = map(np.float32, scale_and_zero_point(self.node.output))
        with np.errstate(all="ignore"):
            real = quant.dequantize(np.arange(256).astype(np.int8), self.input)
            steps: Array = np.clip(real / scale + zero_point, -128, 127)
            return steps.astype(np.int8)

    def derive(self, paddings: Setting) -> PadParams:
        left, right = _margins(paddings, len(self.input.shape), "paddings")
        value = stored_zero(self.node.output)
        return PadParams(left_padding=left, right_padding=right, pad_value=value)

    def output_shapes(self, params: PadParams) -> list[Shape]:
        return [_widened(self.input.shape, params.left_padding, params.right_padding)]

    def apply(self, params: PadParams, x: Array) -> Array:
        if self.conversion is not None:
            x = self.conversion[x.view(np.uint8)]
        padded = np.full((len(x), *self.output_shapes(params)[0]), params.pad_value, x.dtype)
        padded[:, *_interior(params.left_padding, self.input.shape)] = x
        return padded

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        padded = outputs[0].reshape(len(outputs[0]), *self.output_shapes(self.params)[0])
        inside = _interior(self.params.left_padding, self.input.shape)
        yield Move(0, inputs[0], 0, padded[:, *inside])


@implements("PADV2", np.float32, np.int8)
class PadV2(Pad):
    """PAD with a third input: a constant that is stored, as it is, in the border."""

    fills_with_zero_point = False
    runtime_difference = ""

    def __init__(self, node: Node) -> None:
        node.expect_inputs(2, 3)
        self.filler = node.optional_input(2)
        expect_type(self.filler, node.input().dtype)
        if self.filler and self.filler.size != 1:
            raise ToolkitError(f"it pads with one value, but {self.filler} has {self.filler.size}")
        self._value = node.constant(2).item() if self.filler else stored_zero(node.output)
        # The value is no setting, so the base class must not see it.
        super().__init__(replace(node, inputs=node.inputs[:2]))
        self.node = node
        self.conversion = None  # The device lacks it, so both presets copy as TFLite Micro does.

    def derive(self, paddings: Setting) -> PadParams:
        return replace(super().derive(paddings), pad_value=self._value)

    def forward(self, *inputs: Array) -> Array | list[Array]:
        return super().forward(*inputs[:2])


@dataclass(frozen=True, kw_only=True)
class MirrorPadParams:
    left_padding: tuple[int, ...] = explained("The elements added before each axis")
    right_padding: tuple[int, ...] = explained("The elements added after each axis")
    offset: int = explained("1 if the mirror image leaves out the edge (REFLECT), and else 0")


@implements("MIRROR_PAD", np.float32, np.int8)
class MirrorPad(TakesSettings, Moving):
    params_type = MirrorPadParams

    def derive(self, paddings: Setting) -> MirrorPadParams:
        shape, offset = self.input.shape, int(not self.node.option("mode", 0))
        left, right = _margins(paddings, len(shape), "paddings")
        if any(max(a, b) > max(n - offset, 0) for a, b, n in zip(left, right, shape, strict=True)):
            raise ToolkitError(f"{shape_text(shape)} is too small to mirror by {paddings}")
        return MirrorPadParams(left_padding=left, right_padding=right, offset=offset)

    def output_shapes(self, params: MirrorPadParams) -> list[Shape]:
        return [_widened(self.input.shape, params.left_padding, params.right_padding)]

    def apply(self, params: MirrorPadParams, x: Array) -> Array:
        margins = [(0, 0), *zip(params.left_padding, params.right_padding, strict=True)]
        return np.pad(x, margins, "reflect") if params.offset else np.pad(x, margins, "symmetric")

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        params, shape = self.params, self.input.shape
        padded = outputs[0].reshape(len(outputs[0]), *self.output_shapes(params)[0])
        axes = zip(shape, params.left_padding, params.right_padding, strict=True)
        for box in product(*(self._stretches(*axis) for axis in axes)):
            sources, targets = ([pair[side] for pair in box] for side in (0, 1))
            yield Move(0, inputs[0][:, *sources], 0, padded[:, *targets])

    def _stretches(self, length: int, left: int, right: int) -> list[tuple[slice, slice]]:
        """The parts of one axis, each in the input and in the output."""
        edge, end = self.params.offset, left + length
        before = slice(edge, edge + left), slice(left - 1, None, -1)
        after = slice(length - edge - right, length - edge), slice(None, end - 1, -1)
        return [(slice(None), slice(left, end)), *[before] * (left > 0), *[after] * (right > 0)]


@dataclass(frozen=True, kw_only=True)
class TileParams:
    multiples: tuple[int, ...] = explained("How many copies follow one another on each axis")


@implements("TILE", np.float32, np.int8, np.int32, bool)
class Tile(TakesSettings, Moving):
    params_type = TileParams

    def derive(self, multiples: Setting) -> TileParams:
        expect_count(multiples, len(self.input.shape), "multiples")
        if min(multiples, default=1) < 1:
            raise ToolkitError(f"its multiples {multiples} must be at least 1")
        return TileParams(multiples=tuple(multiples))

    def output_shapes(self, params: TileParams) -> list[Shape]:
        pairs = zip(self.input.shape, params.multiples, strict=True)
        return [tuple(length * copies for length, copies in pairs)]

    def apply(self, params: TileParams, x: Array) -> Array:
        return np.tile(x, (1, *params.multiples)) if x.size else x

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        shape, samples = self.input.shape, len(inputs[0])
        source = inputs[0].reshape(samples, *_interleaved([1] * len(shape), shape))
        copies = outputs[0].reshape(samples, *_interleaved(self.params.multiples, shape))
        yield Move(0, source, 0, copies)


def _block_counts(lengths: Shape, block: Shape) -> Shape:
    if any(length % size for length, size in zip(lengths, block, strict=True)):
        raise ToolkitError(f"blocks of {shape_text(block)} do not tile {shape_text(lengths)}")
    return tuple(length // size for length, size in zip(lengths, block, strict=True))


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


@dataclass(frozen=True, kw_only=True)
class SpaceToDepthParams:
    block_size: int = explained("The side of the squares whose pixels become channels")


@implements("SPACE_TO_DEPTH", np.float32, np.int8)
class SpaceToDepth(Viewing):
    params_type = SpaceToDepthParams
    setting_count = 0

    def derive(self) -> SpaceToDepthParams:
        self.node.input(axes=4)
        return SpaceToDepthParams(block_size=self.node.positive_option("block_size"))

    def output_shapes(self, params: SpaceToDepthParams) -> list[Shape]:
        batch, height, width, depth = self.input.shape
        size = params.block_size
        return [(batch, *_block_counts((height, width), (size, size)), depth * size**2)]

    def apply(self, params: SpaceToDepthParams, x: Array) -> Array:
        if not x.size:  # Nothing then bounds the block size.
            return x
        batch, rows, columns, _ = self.output_shapes(params)[0]
        size = params.block_size
        return x.reshape(len(x), batch, rows, size, columns, -1).swapaxes(3, 4)


@implements("DEPTH_TO_SPACE", np.float32, np.int8)
class DepthToSpace(SpaceToDepth):
    def output_shapes(self, params: SpaceToDepthParams) -> list[Shape]:
        batch, height, width, depth = self.input.shape
        size = params.block_size
        return [(batch, height * size, width * size, *_block_counts((depth,), (size**2,)))]

    def apply(self, params: SpaceToDepthParams, x: Array) -> Array:
        if not x.size:
            return x
        return x.reshape(*x.shape[:4], params.block_size, -1).swapaxes(3, 4)


@dataclass(frozen=True, kw_only=True)
class SpaceBatchParams:
    block_shape: tuple[int, ...] = explained("The block whose positions are spread over the batch")
    before: tuple[int, ...] = explained("The padding or the crop at the start of each spatial axis")
    after: tuple[int, ...] = explained("The padding or the crop at the end of each spatial axis")
    pad_value: int | None = explained("What the padding stores: 0, or the output's zero point")


class SpaceBatch(TakesSettings, Moving):
    """The input's axes are the batch, one for each length of the block, and then the rest."""

    params_type = SpaceBatchParams
    setting_count = 2

    def derive(self, block: Setting, margins: Setting) -> SpaceBatchParams:
        if not 0 < len(block) < len(self.input.shape) or min(block) < 1:
            raise ToolkitError(f"{block} is no block for {shape_text(self.input.shape)}")
        if not self.input.size:
            raise ToolkitError("its input is empty")
        before, after = _margins(margins, len(block), "margins")
        return SpaceBatchParams(
            block_shape=tuple(block), before=before, after=after, pad_value=self.pad_value()
        )

    def pad_value(self) -> int | None:
        return None

    def parts(self, params: SpaceBatchParams) -> tuple[int, Shape, Shape]:
        end = len(params.block_shape) + 1
        return self.input.shape[0], self.input.shape[1:end], self.input.shape[end:]

    def boxes(self, space: Array, batches: Array) -> Iterator[tuple[Array, Array]]:
        """Views of the same values in both forms. Each has all of its axes."""
        block, count = self.params.block_shape, len(self.params.block_shape)
        tiles = batches.reshape(len(batches), *block, -1, *batches.shape[2:])
        tiles = np.moveaxis(tiles, range(1, count + 1), range(3, 2 * count + 2, 2))
        for box in product(*map(_runs, space.shape[2:], self.params.before, block)):
            part = tiles[:, :, *(span for run in box for span in run[1:])]
            yield space[:, :, *(run[0] for run in box)].reshape(part.shape), part


def _runs(length: int, before: int, size: int) -> list[tuple[slice, slice, slice]]:
    """An axis as a part of a block, whole blocks, and a part of one.

    Each run is its span of the axis, its blocks, and its positions in each of those.
    """
    end = before + length
    inner = (edge for edge in (before + -before % size, end - end % size) if before < edge < end)
    return [
        (
            slice(start - before, stop - before),
            slice(start // size, (stop - 1) // size + 1),
            slice(start % size, (stop - 1) % size + 1),
        )
        for start, stop in pairwise(sorted({before, *inner, end}))
    ]


@implements("SPACE_TO_BATCH_ND", np.float32, np.int8)
class SpaceToBatch(SpaceBatch):
    """int8 is padded with the zero point. TFLite Micro leaves its padding value unset."""

    def pad_value(self) -> int:
        return stored_zero(self.node.output)

    def output_shapes(self, params: SpaceBatchParams) -> list[Shape]:
        batch, space, rest = self.parts(params)
        counts = _block_counts(_widened(space, params.before, params.after), params.block_shape)
        return [(batch * math.prod(params.block_shape), *counts, *rest)]

    def apply(self, params: SpaceBatchParams, x: Array) -> Array:
        batch, space, rest = self.parts(params)
        block, wide = params.block_shape, _widened(space, params.before, params.after)
        padded = np.full((len(x), batch, *wide, *rest), params.pad_value, x.dtype)
        padded[:, :, *_interior(params.before, space)] = x
        tiles = padded.reshape(len(x), batch, *_interleaved(_block_counts(wide, block), block), -1)
        return np.moveaxis(tiles, range(3, tiles.ndim - 1, 2), range(1, len(block) + 1))

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        batches = outputs[0].reshape(len(outputs[0]), *self.output_shapes(self.params)[0])
        return (Move(0, source, 0, target) for source, target in self.boxes(inputs[0], batches))


@implements("BATCH_TO_SPACE_ND", np.float32, np.int8)
class BatchToSpace(SpaceBatch):
    def output_shapes(self, params: SpaceBatchParams) -> list[Shape]:
        batch, counts, rest = self.parts(params)
        axes = zip(counts, params.block_shape, params.before, params.after, strict=True)
        space = (count * size - before - after for count, size, before, after in axes)
        return [(*_block_counts((batch,), (math.prod(params.block_shape),)), *space, *rest)]

    def apply(self, params: SpaceBatchParams, x: Array) -> Array:
        _, counts, _ = self.parts(params)
        block = params.block_shape
        batch, *space = self.output_shapes(params)[0][: len(block) + 1]
        tiles = x.reshape(len(x), *block, batch, *counts, -1)
        tiles = np.moveaxis(tiles, range(1, len(block) + 1), range(3, tiles.ndim - 1, 2))
        whole = tiles.reshape(len(x), batch, *np.multiply(counts, block), -1)
        return whole[:, :, *_interior(params.before, space)]

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        space = outputs[0].reshape(len(outputs[0]), *self.output_shapes(self.params)[0])
        return (Move(0, source, 0, target) for target, source in self.boxes(space, inputs[0]))
