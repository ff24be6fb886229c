"""The sliding window that convolutions and pools share. Images here are (n, height, width, c)."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Array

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

    def enforce_limits(self, node: Node, channels: int) -> None:
        padded = self.padded[0] * self.padded[1]
        unfolded = self.output[0] * self.output[1] * self.area
        node.enforce_limit("tensor_elements", padded * channels, "elements with padding")
        node.enforce_limit("tensor_elements", unfolded * channels // 8, "eighths of its windows")

    def pad(self, images: Array, fill: float = 0) -> Array:
        if self.padded == self.image:
            return images
        padded = np.full((len(images), *self.padded, images.shape[3]), fill, images.dtype)
        self._interior(padded)[...] = images
        return padded

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each place in the window, row by row, a view of what it sees at every output."""
        (step_y, step_x), (count_y, count_x) = self.stride, self.output
        for top in range(0, self.size[0] * self.dilation[0], self.dilation[0]):
            for left in range(0, self.size[1] * self.dilation[1], self.dilation[1]):
                yield padded[:, top::step_y, left::step_x][:, :count_y, :count_x]

    def unfold(self, images: Array, fill: float = 0) -> Array:
        """(windows, area, channels): a copy of what each window sees."""
        padded = self.pad(images, fill)
        sample, row, column, channel = padded.strides
        strides: tuple[int, ...] = (sample, row * self.stride[0], column * self.stride[1])
        strides += (row * self.dilation[0], column * self.dilation[1], channel)
        shape = (len(images), *self.output, *self.size, images.shape[3])
        view = np.lib.stride_tricks.as_strided(padded, shape, strides, writeable=False)
        return view.reshape(-1, self.area, images.shape[3])

    def fold(self, patches: Array) -> Array:
        """The adjoint of `unfold`: each pixel gets the sum over the windows that saw it."""
        patches = patches.reshape(-1, *self.output, self.area, patches.shape[-1])
        padded = np.zeros((len(patches), *self.padded, patches.shape[-1]), patches.dtype)
        for place, tap in enumerate(self.taps(padded)):
            tap += patches[:, :, :, place]
        return self._interior(padded)

    @cached_property
    def coverage(self) -> Array:
        """(rows, columns, 1): how many real pixels each window holds."""
        ones = np.ones((1, *self.image, 1), np.int32)
        return self.unfold(ones).sum(axis=1).reshape(*self.output, 1)

    def _interior(self, padded: Array) -> Array:
        top, left = self.before
        return padded[:, top : top + self.image[0], left : left + self.image[1]]


def as_images(values: Array) -> Array:
    """Merge the axis of samples with the tensor's own batch axis."""
    return values.reshape(-1, *values.shape[2:])
