"""The calls of dense and convolution layers in int8, with their tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.linear import WEIGHTS
from omtoolkit.targets.c.code import Address, Call, Record, Table
from omtoolkit.targets.c.emitters.base import Site, is_aligned
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.routines.windows import place_count

Fields = dict[str, Any]
WindowFields = Mapping[str, int]

# What `shrink_to_i8` needs.
_LEAST_MULTIPLIER, _MOST_SHIFT = 2**30, -2
# A channel's weights are padded to whole words, if that adds at most this share to its flash.
_MOST_PADDING, _BYTES_BESIDES_WEIGHTS = 0.1, 9


def _in_words(count: int) -> int:
    return -(-count // 4) * 4


def _step_in_place(window: WindowFields, depth: int) -> int | None:
    """The values from one window to the next, if each is one run in the image and all are equally
    far apart. Such a convolution is a dense layer, and copies nothing.
    """
    pixel = window["in_channels"]
    line = window["in_width"] * pixel
    taps = _even_step(
        (depth, 1),
        (window["width"], window["dilation_x"] * pixel),
        (window["height"], window["dilation_y"] * line),
    )
    if window["is_padded"] or taps != 1:
        return None
    return _even_step(
        (window["out_width"], window["stride_x"] * pixel),
        (window["out_height"], window["stride_y"] * line),
        (window["images"], window["in_height"] * line),
    )


def _even_step(*axes: tuple[int, int]) -> int | None:
    """Each axis is a length and a stride, the innermost first. None if they do not merge."""
    moving = [axis for axis in axes if axis[0] > 1]
    step = reach = moving[0][1] if moving else 1
    for length, stride in moving:
        if stride != reach:
            return None
        reach *= length
    return step


def patch_bytes(window: WindowFields, depth: int) -> int:
    """The room for a copy of what one window sees, if a convolution needs it."""
    count = window["height"] * window["width"] * depth
    return 0 if _step_in_place(window, depth) else _in_words(count)


class Weighted:
    """Some output channels of a layer. Each method gives one way to compute them."""

    def __init__(self, site: Site, kernel: Any, channels: range) -> None:
        self._site, self._kernel = site, kernel
        self._weights = np.moveaxis(site.values(WEIGHTS), kernel.channel_axis, 0)[channels]
        self._biases = np.zeros(len(channels), np.int64)
        if kernel.bias:
            self._biases += site.values(kernel.bias_slot).ravel()[channels]
        own = channels if kernel.per_channel else [0]
        multipliers, shifts = (values[own] for values in kernel.multipliers)
        # A multiplier of 0 would rule out `shrink_to_i8`, and a sum of 0 gives the same output.
        is_dead = multipliers == 0
        self._multipliers = np.where(is_dead, _LEAST_MULTIPLIER, multipliers)
        self._shifts = np.where(is_dead, _MOST_SHIFT, shifts)
        for values in (self._weights, self._biases):
            values[np.broadcast_to(is_dead, len(channels))] = 0

    def dense(self, rows: int, step: int, x: Address, y: Address) -> Call:
        """`step` is the number of values from one input vector to the next."""
        fields, weights = self._vectors(x, rows, step, min(rows, 2))
        return call("dense_i8", self._site.record("layer_i8_params", fields), x, weights, y)

    def conv(self, window: WindowFields, x: Address, y: Address) -> Call:
        site, places, count = self._site, place_count(window), self._weights[0].size
        depth = count // (window["height"] * window["width"])
        if step := _step_in_place(window, depth):
            return self.dense(places, step, x, y)
        assert site.scratch
        at_once = min(places, 1 + site.has_optional_scratch)
        layer, weights = self._vectors(site.scratch, places, _in_words(count), at_once)
        return call("conv_i8", self._record(window, layer, x, depth), x, weights, site.scratch, y)

    def sliding(
        self, routine: str, window: WindowFields, sizes: Mapping[str, int], x: Address, y: Address
    ) -> Call:
        """For a routine that takes the weights as the file has them, and skips the padding."""
        layer = {**sizes, **self._fields(self._biases)}
        record = self._record(window, layer, x, window["in_channels"])
        weights = np.moveaxis(self._weights, 0, self._kernel.channel_axis)
        return call(routine, record, x, self._site.table("weights", weights), y)

    def _record(self, window: WindowFields, layer: Fields, x: Address, depth: int) -> Record:
        in_words = is_aligned(x, steps=(depth, window["in_channels"]))
        fields = {"window": window, "layer": layer, "has_aligned_pixels": in_words}
        return self._site.record("conv_i8_params", fields)

    def _vectors(self, x: Address, rows: int, step: int, at_once: int) -> tuple[Fields, Table]:
        """Every output reads a whole vector, so the input's zero point goes into the biases."""
        weights = self._weights.reshape(len(self._biases), -1)
        biases = self._biases + self._kernel.params.input_offset * weights.sum(axis=1, dtype=int)
        depth = weights.shape[1]
        if depth > 4 and -depth % 4 <= _MOST_PADDING * (depth + _BYTES_BESIDES_WEIGHTS):
            weights = np.pad(weights, [(0, 0), (0, -depth % 4)])
        fields = {
            "rows": rows,
            "depth": depth,
            "step": step,
            "weight_step": weights.shape[1],
            "is_aligned": is_aligned(x, steps=[step] * (rows > 1)),
            "rows_at_once": at_once,
        }
        return fields | self._fields(biases), self._site.table("weights", weights)

    def _fields(self, biases: Array) -> Fields:
        site, params = self._site, self._kernel.params
        low, high = params.quantized_activation_min, params.quantized_activation_max
        shrinks = self._multipliers.min() >= _LEAST_MULTIPLIER and self._shifts.max() <= _MOST_SHIFT
        output = {
            "biases": site.table("biases", quant.wrap_int32(biases).astype(np.int32)),
            "multipliers": site.table("multipliers", self._multipliers.astype(np.int32)),
            "shifts": site.table("shifts", self._shifts.astype(np.int8)),
            "per_channel": self._kernel.per_channel,
            "shrinks": bool(shrinks),
            "range": (params.output_offset, low, high),
        }
        return {
            "channels": len(biases),
            "out_channels": self._kernel.channels,
            "input_zero_point": -params.input_offset,
            "output": output,
        }
