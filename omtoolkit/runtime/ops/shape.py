"""Kernels that give the same bytes another shape."""

from collections.abc import Set

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.kernel import Gradients, Kernel, Node, Saved, expect_type, register
from omtoolkit.runtime.markup import shape_text
from omtoolkit.runtime.model import Array


@register("RESHAPE", np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, bool, np.float16)
class Reshape(Kernel):
    """Like the device, this goes by the declared output and never reads the shape input."""

    in_place = True
    only_reshapes = True
    device_trains = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1, 2)
        source = node.input()
        expect_type(node.output, source.dtype)
        if source.size != node.output.size:
            raise ToolkitError(
                f"it cannot make {shape_text(node.output.shape)} of {shape_text(source.shape)}"
            )

    def forward(self, x: Array, shape: Array | None = None) -> Array:
        return x

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        yield 0, dy
