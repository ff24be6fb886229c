"""The same kernel for tensors whose axes lie in memory in another order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Shape, Tensor
from omtoolkit.runtime.ops import arithmetic, conversion, indexing, joining, layout, reduction
from omtoolkit.runtime.ops.base.broadcast import Binary, padded
from omtoolkit.runtime.ops.base.formulas import Activation
from omtoolkit.runtime.ops.base.settings import TakesSettings
from omtoolkit.runtime.ops.base.unary import QuantizedUnary
from omtoolkit.runtime.support.errors import ToolkitError

# As TRANSPOSE's permutation: for each declared axis, its place among those in memory.
Order = Sequence[int]

_ELEMENTWISE = (Activation, QuantizedUnary, conversion.Conversion, Binary, arithmetic.AddN)
_WITH_A_ROW_FOR_EACH_AXIS = (layout.Pad, layout.MirrorPad, indexing.Slice)


def inverse(order: Order) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def moves_values(shape: Shape, permutation: Order) -> bool:
    """False for a TRANSPOSE of this shape that moves only axes of length 1."""
    long_axes = [axis for axis in permutation if shape[axis] > 1]
    return long_axes != sorted(long_axes)


def depends_on(order: Order, tensor: Tensor) -> bool:
    """Whether its values lie otherwise in this order. A row of one value per channel does not."""
    return len(tensor.shape) > len(order) or moves_values(_aligned(tensor, order), inverse(order))


def _aligned(tensor: Tensor, order: Order) -> Shape:
    return padded(tensor.shape, len(order))


def _stored(tensor: Tensor, order: Order) -> Tensor:
    if len(tensor.shape) > len(order):
        raise ToolkitError(f"{tensor} has too many axes")
    return replace(tensor, shape=tuple(_aligned(tensor, order)[axis] for axis in inverse(order)))


def _holding(tensor: Tensor, values: Any) -> Tensor:
    array = np.asarray(values, tensor.dtype)
    return replace(tensor, buffer=array.tobytes(), shape=array.shape)


def ordered_slots(kernel: Any) -> Sequence[int]:
    """The inputs that take the order of its outputs. There are none if it needs its own."""
    if isinstance(kernel, (*_ELEMENTWISE, joining.Concatenation)):
        return range(len(kernel.node.inputs))
    if isinstance(kernel, (*_WITH_A_ROW_FOR_EACH_AXIS, joining.Splitting, reduction.Reduction)):
        return (kernel.typed_by,) if kernel.is_static else ()
    return ()


def reordered(kernel: Any, order: Order) -> Kernel:
    """For a kernel with `ordered_slots`. It raises `ToolkitError` if the results could differ."""
    node, slots = kernel.node, ordered_slots(kernel)
    inputs = [_stored(t, order) if n in slots else t for n, t in enumerate(node.inputs)]
    outputs, options = _computed_outputs(kernel, order), node.operator.options
    if not isinstance(kernel, _ELEMENTWISE) and len(node.input(slots[0]).shape) != len(order):
        raise ToolkitError("it counts other axes")
    if isinstance(kernel, joining.Concatenation):
        options = {**options, "axis": order[kernel.params.axis]}
    elif isinstance(kernel, joining.Splitting):
        slot = 2 if isinstance(kernel, joining.SplitV) else 0
        inputs[slot] = _holding(inputs[slot], order[kernel.params.axis])
    elif isinstance(kernel, _WITH_A_ROW_FOR_EACH_AXIS):
        for slot in (1, 2) if isinstance(kernel, indexing.Slice) else (1,):
            rows = node.constant(slot).reshape(len(order), -1)[inverse(order)]
            inputs[slot] = _holding(inputs[slot], rows.reshape(inputs[slot].shape))
    elif isinstance(kernel, reduction.Reduction):
        axes = [order[axis] for axis in kernel.params.axes]
        if moves_values(inputs[0].shape, axes):
            raise ToolkitError("it would add its values in another order")
        inputs[1] = _holding(inputs[1], axes)
    return _rebuilt(kernel, inputs, [_stored(t, order) for t in outputs], options)


def _computed_outputs(kernel: Any, order: Order) -> list[Tensor]:
    """A file may declare them with other axes of length 1, as after a MEAN that drops its axes."""
    if isinstance(kernel, TakesSettings):
        shapes = kernel.output_shapes(kernel.params)
    elif isinstance(kernel, Binary | joining.Concatenation):
        shapes = [kernel.shape]
    else:
        shapes = [*{tensor.shape for tensor in kernel.node.inputs}]
    if len(shapes) != len(declared := kernel.node.outputs):
        raise ToolkitError("its inputs differ in their axes")
    computed = [replace(t, shape=shape) for t, shape in zip(declared, shapes, strict=True)]
    for pair in zip(declared, computed, strict=True):
        if len({_aligned(t, order) for t in pair}) > 1 and any(depends_on(order, t) for t in pair):
            raise ToolkitError(f"{pair[0]} is declared with other axes")
    return computed


def reordered_transpose(kernel: layout.Transpose, before: Order, after: Order) -> Kernel:
    """For an input that lies in the order `before`, and an output in the order `after`."""
    node = kernel.node
    permutation = [before[kernel.params.perm[axis]] for axis in inverse(after)]
    source = _stored(node.input(), before)
    output = _stored(_computed_outputs(kernel, after)[0], after)
    inputs = source, _holding(node.input(1), permutation)
    return _rebuilt(kernel, inputs, [output], node.operator.options)


def _rebuilt(
    kernel: Kernel, inputs: Sequence[Tensor], outputs: Sequence[Tensor], options: Any
) -> Kernel:
    operator = replace(kernel.node.operator, options=options)
    node = replace(kernel.node, operator=operator, inputs=(*inputs,), outputs=(*outputs,))
    return type(kernel)(node)
