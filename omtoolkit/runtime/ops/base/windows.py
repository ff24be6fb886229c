"""The sliding window that convolutions and pools share."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import window_loops
from omtoolkit.runtime.support.errors import ToolkitError

Pair = tuple[int, int]  # (vertical, horizontal)


class PaddingType(StrEnum):
    SAME = "same"
    VALID = "valid"

    def __repr__(self) -> str:
        return repr(self.value)


def padding_type(node: Node) -> PaddingType:
    name = node.option("padding")
    if name not in PaddingType.__members__:
        raise ToolkitError(f"its padding is {name}, not SAME or VALID")
    return PaddingType[name]


def fit(padding: PaddingType, length: int, size: int, stride: int, dilation: int) -> Pair:
    """Along one axis: (the output's length, the padding on both sides together)."""
    span = (size - 1) * dilation + 1
    reach = length if padding is PaddingType.SAME else length - span + 1
    count = -(-reach // stride)
    if count < 1 or size < 1:
        raise ToolkitError(f"its window of {span} does not fit an input of {length}")
    return count, max((count - 1) * stride + span - length, 0)


@dataclass(frozen=True)
class Window:
    image: Pair
    size: Pair
    stride: Pair
    dilation: Pair
    before: Pair  # Padding above and to the left.
    output: Pair

    @cached_property
    def padded(self) -> Pair:
        """The extent of the image with all the padding that the window reaches."""
        rows, columns = (
            max(
                (self.output[axis] - 1) * self.stride[axis]
                + (self.size[axis] - 1) * self.dilation[axis]
                + 1,
                self.before[axis] + self.image[axis],
            )
            for axis in (0, 1)
        )
        return rows, columns

    @cached_property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    def enforce_limits(self, node: Node, images: int, channels: int) -> None:
        taps = self.output[0] * self.output[1] * self.area
        node.enforce_limit("tensor_elements", taps, "window taps")
        node.enforce_limit("unfolded_elements", images * taps * channels, "elements in all windows")

    @cached_property
    def sources(self) -> Array:
        """(windows, area): the number of the pixel under each tap, or -1 for padding."""
        rows, columns = (
            np.arange(self.output[axis])[:, None] * self.stride[axis]
            + np.arange(self.size[axis]) * self.dilation[axis]
            - self.before[axis]
            for axis in (0, 1)
        )
        rows, columns = rows[:, None, :, None], columns[None, :, None, :]
        is_inside = (
            (rows >= 0) & (rows < self.image[0]) & (columns >= 0) & (columns < self.image[1])
        )
        pixels = np.where(is_inside, rows * self.image[1] + columns, -1)
        return pixels.reshape(-1, self.area).astype(np.int32)

    @cached_property
    def coverage(self) -> Array:
        """(windows, 1): how many real pixels each window holds."""
        return np.count_nonzero(self.sources >= 0, axis=1, keepdims=True)

    @cached_property
    def _is_pointwise(self) -> bool:
        return self.size == self.stride == (1, 1) and self.image == self.output

    def images(self, values: Array) -> Array:
        """As the loops take them: (images, pixels, channels), with channels as the last axis."""
        pixels = self.image[0] * self.image[1]
        return np.ascontiguousarray(values).reshape(-1, pixels, values.shape[-1])

    def per_window(self, values: Array, channels: int) -> Array:
        """As the loops take them: (images, windows, channels)."""
        return np.ascontiguousarray(values).reshape(-1, len(self.sources), channels)

    def blank_images(self, like: Array) -> Array:
        return np.zeros((len(like), self.image[0] * self.image[1], like.shape[-1]), like.dtype)

    def unfold(self, images: Array) -> Array:
        """(all windows, area, channels): what each window sees."""
        if self._is_pointwise:
            return images.reshape(-1, 1, images.shape[2])
        pixels, outside = self._gathering
        patches = images.take(pixels, axis=1, mode="clip")
        if len(outside):
            patches[:, outside] = 0
        return patches.reshape(-1, self.area, images.shape[2])

    @cached_property
    def _gathering(self) -> tuple[Array, Array]:
        return self.sources.ravel().astype(np.intp), np.flatnonzero(self.sources < 0)

    def fold(self, patches: Array) -> Array:
        """The adjoint of `unfold`: each pixel gets the sum over the windows that saw it."""
        patches = np.ascontiguousarray(patches).reshape(-1, self.sources.size, patches.shape[-1])
        if self._is_pointwise:
            return patches
        images = self.blank_images(patches)
        window_loops.fold(patches, self.sources.ravel(), images)
        return images

    def weigh(self, images: Array, weights: Array) -> Array:
        """Each window's sum of pixels times `weights`, (area, channels), channel by channel."""
        sums = np.zeros((len(images), len(self.sources), images.shape[2]), images.dtype)
        window_loops.weigh(images, self.sources, np.ascontiguousarray(weights), sums)
        return sums

    def spread(self, dy: Array, weights: Array) -> Array:
        """The adjoint of `weigh` for its images."""
        images = self.blank_images(dy)
        window_loops.spread(dy, self.sources, np.ascontiguousarray(weights), images)
        return images

    def correlate(self, images: Array, dy: Array) -> Array:
        """The adjoint of `weigh` for its weights."""
        sums = np.zeros((self.area, images.shape[2]), images.dtype)
        window_loops.correlate(images, self.sources, dy, sums)
        return sums
