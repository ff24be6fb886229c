"""Kernels that only move values. They say which go where, and their gradients go the other way."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.kernel import Gradients, Kernel, Saved
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.settings import TakesSettings


class Move(NamedTuple):
    """Views of one input and one output. An axis of length 1 in `source` may be repeated."""

    slot: int
    source: Array
    position: int
    target: Array


class Moving(Kernel):
    @property
    def moved_slots(self) -> Sequence[int]:
        return (self.typed_by,)

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        """The arrays are contiguous. The inputs are those of `moved_slots`, by slot."""
        raise NotImplementedError

    def backward(self, dy: Array | list[Array | None], saved: Saved, wanted: Set[int]) -> Gradients:
        arrived = dy if isinstance(dy, list) else [dy]
        some = next(gradient for gradient in arrived if gradient is not None)
        outputs = [
            np.zeros((len(some), tensor.size), some.dtype) if gradient is None else gradient
            for gradient, tensor in zip(arrived, self.node.outputs, strict=True)
        ]
        shapes = {slot: self.node.input(slot).shape for slot in self.moved_slots}
        dx = {slot: np.zeros((len(some), *shape), some.dtype) for slot, shape in shapes.items()}
        for slot, source, _, target in self.moves(dx, outputs):
            if slot in wanted:
                repeated = tuple(np.flatnonzero(np.not_equal(source.shape, target.shape)))
                source[...] += target.sum(axis=repeated, keepdims=True) if repeated else target
        return ((slot, dx[slot]) for slot in wanted)


class Viewing(TakesSettings, Moving):
    """A moving kernel whose `apply` returns views of its input."""

    def moves(self, inputs: Mapping[int, Array], outputs: Sequence[Array]) -> Iterator[Move]:
        views = self.apply(self.params, inputs[self.typed_by])
        for position, view in enumerate(views if isinstance(views, list) else [views]):
            yield Move(self.typed_by, view, position, outputs[position].reshape(view.shape))
