"""DYNAMIC_UPDATE_SLICE, with which a loop puts one row into the sequence that it returns."""

import numpy as np

from omtoolkit.runtime.kernel import Kernel, Node, expect_type, implements, same_samples
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text


@implements("DYNAMIC_UPDATE_SLICE", np.float32, np.int8, np.int16, np.int32, bool)
class DynamicUpdateSlice(Kernel):
    """A copy of its first input, with the second at the start that the third gives.

    A start that would put the box partly outside is moved until the box fits.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(3)
        whole, box, start = map(node.input, range(3))
        expect_type(box, whole.dtype)
        expect_type(start, np.int32, np.int64)
        node.expect_output(whole.shape, whole.dtype)
        axes = len(whole.shape)
        if len(box.shape) != axes or start.size != axes or np.greater(box.shape, whole.shape).any():
            raise ToolkitError(
                f"it cannot put {shape_text(box.shape)} into {shape_text(whole.shape)} at a start "
                f"of {shape_text(start.shape)}"
            )

    def forward(self, *inputs: Array) -> Array:
        whole, boxes, starts = same_samples(inputs)
        result, lengths = whole.copy(), boxes.shape[1:]
        starts = starts.reshape(len(starts), -1).clip(0, np.subtract(whole.shape[1:], lengths))
        for sample, box, start in zip(result, boxes, starts, strict=True):
            sample[*map(slice, start, start + lengths)] = box
        return result
