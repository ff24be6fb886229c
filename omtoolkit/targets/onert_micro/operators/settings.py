"""What onert-micro gets wrong in the axes and bounds that many kernels take."""

from collections.abc import Iterator, Sequence

import numpy as np

from omtoolkit.runtime.model import Shape, Tensor
from omtoolkit.runtime.ops.base.settings import TakesSettings
from omtoolkit.runtime.ops.joining import Splitting
from omtoolkit.runtime.ops.layout import Pad, SpaceBatch, SpaceToDepth, Transpose
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.targets.onert_micro.operators.rules import Fault, faults, import_objections
from omtoolkit.targets.verdicts import Verdict

_MOST_AXES_IN_LOOPS = 5
# Their loops go by the declared output.
_WALKS_OUTPUT_SHAPE = (Pad, SpaceBatch, SpaceToDepth, Splitting, Transpose)


@import_objections.register
def settings_objections(kernel: TakesSettings) -> Iterator[str]:
    return int64_objections(kernel.settings)


@faults.register
def settings_faults(kernel: TakesSettings) -> Iterator[Fault]:
    yield from int64_faults(kernel.settings)
    if kernel.is_static and isinstance(kernel, _WALKS_OUTPUT_SHAPE):
        for shape, tensor in zip(
            kernel.output_shapes(kernel.params), kernel.node.outputs, strict=True
        ):
            yield from declared_shape_faults(shape, tensor)


def int64_objections(tensors: Sequence[Tensor]) -> Iterator[str]:
    if any(tensor.dtype == np.int64 for tensor in tensors):
        yield "int64 where it takes int32"


def int64_faults(tensors: Sequence[Tensor]) -> Iterator[Fault]:
    for tensor in tensors:
        # A lone value survives, because its low half comes first.
        if tensor.dtype == np.int64 and tensor.size > 1:
            yield Fault(Verdict.WRONG_RESULT, f"takes the int64 values of {tensor} for int32")


def declared_shape_faults(shape: Shape, tensor: Tensor) -> Iterator[Fault]:
    if (shape or (1,)) != (tensor.shape or (1,)):
        cause = f"goes by the declared shape of {tensor}, which should be {shape_text(shape)}"
        yield Fault(Verdict.UNVERIFIED, cause)


def five_axes_faults(*tensors: Tensor) -> Iterator[Fault]:
    if any(len(tensor.shape) > _MOST_AXES_IN_LOOPS for tensor in tensors):
        yield Fault(Verdict.UNSAFE, f"has room for only {_MOST_AXES_IN_LOOPS} axes in this kernel")
