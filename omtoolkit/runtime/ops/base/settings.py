"""What kernels that move or reduce values share: integer settings, axes and stored zeros."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel, Node, expect_type, same_samples
from omtoolkit.runtime.model import Array, Shape, Tensor
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted

Setting = list[int]

_MOST_VALUES_IN_SETTING = 64


class TakesSettings(Kernel):
    """One input holds the data. The others are settings: a few integers, such as axes or bounds.

    Settings that are computed, as in the body of a loop, may differ between samples. They must
    still give the declared shapes, and `params` is then a blank record.
    """

    params_type: ClassVar[type]
    setting_count: ClassVar[int] = 1
    keeps_type: ClassVar[bool] = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(self.setting_count + 1)
        self.settings = [node.input(slot) for slot in range(len(node.inputs))]
        self.input = self.settings.pop(self.typed_by)
        if not node.outputs:
            raise ToolkitError("it has no outputs")
        for tensor in node.outputs if self.keeps_type else ():
            expect_type(tensor, self.input.dtype)
        for tensor in self.settings:
            expect_type(tensor, np.int32, np.int64)
            if tensor.size > _MOST_VALUES_IN_SETTING:
                raise ToolkitError(f"{tensor} has too many values for a list of axes or bounds")
        self.is_static = all(tensor.is_constant or not tensor.size for tensor in self.settings)
        self.stored = [whole_numbers(tensor.data) for tensor in self.settings]
        self.params = self._validated(self.stored) if self.is_static else self.params_type()

    def derive(self, *settings: Any, **unused: Any) -> Any:
        """The record for these settings, each a flat list."""
        raise NotImplementedError

    def output_shapes(self, params: Any) -> list[Shape]:
        raise NotImplementedError

    def apply(self, params: Any, x: Array) -> Array | list[Array]:
        raise NotImplementedError

    def _validated(self, settings: Sequence[Setting]) -> Any:
        params = self.derive(*settings)
        expect_outputs(self.node, self.output_shapes(params))
        return params

    def forward(self, *inputs: Array) -> Array | list[Array]:
        if self.is_static:
            return self.apply(self.params, inputs[self.typed_by])
        settings = same_samples(inputs)
        x = settings.pop(self.typed_by)
        rows = np.hstack([array.reshape(len(x), -1) for array in settings])
        _, examples, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        outputs = [np.empty((len(x), *tensor.shape), tensor.dtype) for tensor in self.node.outputs]
        for group, example in enumerate(examples):
            params = self._validated([whole_numbers(array[example]) for array in settings])
            chosen = groups.reshape(-1) == group
            results = self.apply(params, x[chosen])
            results = results if isinstance(results, list) else [results]
            for output, result in zip(outputs, results, strict=True):
                output[chosen] = result.reshape(len(result), *output.shape[1:])
        return outputs

    @property
    def has_backward(self) -> bool:
        return self.is_static and super().has_backward


def whole_numbers(values: Array | None) -> Setting:
    return [] if values is None else [int(value) for value in values.flat]


def expect_count(values: Setting, count: int, what: str) -> None:
    if len(values) != count:
        raise ToolkitError(
            f"it has {counted(len(values), 'value')} for its {what}, but needs {count}"
        )


def expect_outputs(node: Node, shapes: Sequence[Shape]) -> None:
    if len(shapes) != len(node.outputs):
        raise ToolkitError(f"it has {counted(len(node.outputs), 'output')}, not {len(shapes)}")
    for slot, shape in enumerate(shapes):
        node.expect_output(shape, slot=slot)


def resolve_axis(axis: int, axes: int) -> int:
    if not -axes <= axis < axes:
        raise ToolkitError(f"its axis {axis} is not among {counted(axes, 'axis', 'axes')}")
    return axis % axes


def with_length(shape: Shape, axis: int, *lengths: int) -> Shape:
    """`shape` with one axis replaced by none, one or several."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def scale_and_zero_point(tensor: Tensor) -> tuple[float, int]:
    if tensor.required_quantization().per_channel:
        raise UnsupportedError(f"{tensor} has a scale per channel, where one in all is needed")
    low, high = quant.integer_range(tensor.dtype)
    if not low <= tensor.zero_point <= high:
        raise ToolkitError(f"{tensor} has a zero point that {tensor.type_name} cannot hold")
    return tensor.scale, tensor.zero_point


def stored_zero(tensor: Tensor) -> int:
    return scale_and_zero_point(tensor)[1] if quant.is_quantized(tensor) else 0
