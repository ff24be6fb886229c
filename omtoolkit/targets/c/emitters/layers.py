"""FULLY_CONNECTED, CONV_2D, DEPTHWISE_CONV_2D and TRANSPOSE_CONV."""

from collections.abc import Iterator, Sequence, Set
from typing import Any, ClassVar, NamedTuple

import numpy as np

from omtoolkit.runtime.ops import conv, dense
from omtoolkit.runtime.ops.base.linear import WEIGHTS
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Address, Block, Call, Code, Pointer, Record
from omtoolkit.targets.c.emitters import layers_i8
from omtoolkit.targets.c.emitters.base import Emitter, Rows, Site, Statements, emits
from omtoolkit.targets.c.emitters.pools import window_fields
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.routines.windows import ACROSS, DOWN


class Group(NamedTuple):
    """Output channels that read the same input channels."""

    channels: range
    first_input: int


def in_long_lines(window: dict[str, int]) -> dict[str, int]:
    """The same window over the same memory, with as many places in a line as can be.

    Float layers share work between the neighbours in a line.
    """
    flat = dict(zip(DOWN, (1, 1, 1, 1, 1, 0), strict=True))
    is_pointwise = all(window[name] == 1 for name in ("height", "width", "stride_y", "stride_x"))
    if is_pointwise and all(window[a] == window[b] for a, b in (ACROSS[:2], DOWN[:2])):
        pixels = window["images"] * window["in_height"] * window["in_width"]
        return window | flat | {"images": 1, "in_width": pixels, "out_width": pixels}
    if all(window[name] == 1 for name in ACROSS[:3]):
        return window | flat | {a: window[b] for a, b in zip(ACROSS, DOWN, strict=True)}
    return window


class Layer(Emitter):
    family: ClassVar[str]  # How its functions in C start.
    updates_in_place = True

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if kernel.weights.type_name not in self.types or (self.is_int8 and kernel.weights_offset):
            raise UnsupportedError("needs float32 weights, or int8 ones with the zero point 0")
        if self.is_int8 and kernel.bias and kernel.bias.dtype != np.int32:
            raise UnsupportedError("needs an int32 bias")

    @property
    def constant_slots(self) -> Sequence[int]:
        return (WEIGHTS, self.kernel.bias_slot) if self.kernel.bias else (WEIGHTS,)

    def groups(self) -> list[Group]:
        return [Group(range(self.kernel.channels), 0)]

    def record(self, site: Site, layer: dict[str, Any]) -> Record:
        raise NotImplementedError

    def sizes(self) -> dict[str, int]:
        """`rows` and `depth`."""
        raise NotImplementedError

    def _counts(self, channels: range) -> dict[str, Any]:
        return self.sizes() | {"channels": len(channels), "out_channels": self.kernel.channels}

    def _parts(self, site: Site) -> Iterator[tuple[Record, Rows, int]]:
        """For each call of a float kernel: its record, its weights, and its first input channel."""
        low, high = self.bounds
        for channels, first_input in self.groups():
            for part in site.rows(WEIGHTS, channels, self.kernel.channel_axis):
                fields = self._counts(part.rows) | {"low": low, "high": high}
                yield self.record(site, fields), part, first_input

    def forward(self, site: Site) -> Statements:
        if self.is_int8:
            for group in self.groups():
                yield from self._forward_int8(site, group)
            return
        for record, part, first_input in self._parts(site):
            x = site.input(self.kernel.typed_by) + first_input
            bias = self.kernel.bias and site.input(self.kernel.bias_slot) + part.rows.start
            y = site.output() + part.rows.start
            yield call(f"{self.family}_f32", record, x, part.weights, bias, y)

    def _forward_int8(self, site: Site, group: Group) -> Statements:
        layer = layers_i8.Weighted(site, self.kernel, group.channels)
        x = site.input(self.kernel.typed_by) + group.first_input
        yield self.int8_call(layer, x, site.output() + group.channels.start)

    def int8_call(self, layer: layers_i8.Weighted, x: Address, y: Address) -> Call:
        raise NotImplementedError

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        kernel, dy, source = self.kernel, site.dy(), self.kernel.typed_by
        assert dy
        # The input's gradient comes first, since SGD may change the weights on the spot.
        for record, part, first_input in self._parts(site) if source in wanted else ():
            arguments = (part.weights, site.dx(source) + first_input)
            yield call(f"{self.family}_input_gradient", record, dy + part.rows.start, *arguments)
        updates = [*self._weight_gradients(site, dy, wanted)]
        if updates and site.rate:
            read = (site.input(source), kernel.input.size) if WEIGHTS in wanted else (None, 0)
            is_safe = call("is_safe_step", site.rate, dy, self.node.output.size, *read)
            updates = [Block(Code("if ({})", is_safe), updates)]
        yield from updates

    def _weight_gradients(self, site: Site, dy: Pointer, wanted: Set[int]) -> Statements:
        factor = Code("-{}", site.rate) if site.rate else 1.0
        kernel, source = self.kernel, self.kernel.typed_by
        for record, part, first_input in self._parts(site) if WEIGHTS in wanted else ():
            if part.gradient:
                inputs = dy + part.rows.start, site.input(source) + first_input
                yield call(f"{self.family}_weight_gradient", record, *inputs, factor, part.gradient)
        if kernel.bias_slot in wanted:
            shape = (self.node.output.size // kernel.channels, kernel.channels)
            yield call("bias_gradient", dy, *shape, factor, site.dx(kernel.bias_slot))


@emits(dense.FullyConnected)
class Dense(Layer):
    family = "dense"

    def sizes(self) -> dict[str, int]:
        return {"rows": self.kernel.rows, "depth": self.kernel.depth}

    def record(self, site: Site, layer: dict[str, Any]) -> Record:
        return site.record("layer_params", layer)

    def int8_call(self, layer: layers_i8.Weighted, x: Address, y: Address) -> Call:
        return layer.dense(self.kernel.rows, self.kernel.depth, x, y)


class Convolution(Layer):
    @property
    def image_channels(self) -> int:
        """Of the image that the window slides over."""
        return self.kernel.input.shape[3]

    def sizes(self) -> dict[str, int]:
        height, width = self.kernel.window.output
        rows = self.kernel.input.shape[0] * height * width
        return {"rows": rows, "depth": self.kernel.weights.shape[3]}

    @property
    def window(self) -> dict[str, int]:
        return window_fields(self.kernel.window, self.kernel.input.shape[0], self.image_channels)

    def record(self, site: Site, layer: dict[str, Any]) -> Record:
        return site.record("conv_params", {"window": in_long_lines(self.window), "layer": layer})


@emits(conv.Conv2D)
class Conv(Convolution):
    family = "conv"

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if self.is_int8:
            self.scratch_bytes = layers_i8.patch_bytes(self.window, kernel.weights.shape[3])
            self.optional_scratch_bytes = self.scratch_bytes

    def groups(self) -> list[Group]:
        count, depth = self.kernel.channels // self.kernel.groups, self.kernel.weights.shape[3]
        return [
            Group(range(n * count, (n + 1) * count), n * depth) for n in range(self.kernel.groups)
        ]

    def int8_call(self, layer: layers_i8.Weighted, x: Address, y: Address) -> Call:
        return layer.conv(self.window, x, y)


@emits(conv.DepthwiseConv2D)
class Depthwise(Convolution):
    family = "depthwise"

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        # With one input channel it is an ordinary convolution, which takes fewer instructions.
        self._is_ordinary = self.is_int8 and self.image_channels == 1 < kernel.channels
        if self._is_ordinary:
            self.optional_scratch_bytes = self.scratch_bytes = layers_i8.patch_bytes(self.window, 1)

    def sizes(self) -> dict[str, int]:
        return super().sizes() | {"depth": 1}

    def int8_call(self, layer: layers_i8.Weighted, x: Address, y: Address) -> Call:
        if self._is_ordinary:
            return layer.conv(self.window, x, y)
        return layer.sliding("depthwise_i8", self.window, self.sizes(), x, y)


@emits(conv.TransposeConv)
class TransposeConv(Convolution):
    family = "transpose_conv"

    @property
    def image_channels(self) -> int:
        return self.kernel.channels

    def int8_call(self, layer: layers_i8.Weighted, x: Address, y: Address) -> Call:
        return layer.sliding("transpose_conv_i8", self.window, self.sizes(), x, y)
