"""What onert-micro gets wrong in reductions."""

import math
from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime.ops.base.settings import Setting
from omtoolkit.runtime.ops.reduction import ArgExtreme, Mean, Reduction
from omtoolkit.targets.onert_micro.operators.rules import Fault, faults, import_objections
from omtoolkit.targets.onert_micro.operators.settings import int64_objections, settings_faults
from omtoolkit.targets.verdicts import Verdict


@import_objections.register
def _reduction_objections(kernel: Reduction) -> Iterator[str]:
    return iter(())  # The device tests the type of the axes, but drops the result.


@faults.register
def _reduction_faults(kernel: Reduction) -> Iterator[Fault]:
    yield from settings_faults(kernel)
    if not kernel.input.shape:
        yield Fault(Verdict.UNSUPPORTED, "cannot reduce a scalar")
    elif not kernel.is_static:
        yield Fault(Verdict.UNVERIFIED, "mishandles some axes, and these are computed")
    else:
        (stored,) = kernel.stored
        # The device counts a negative axis from the end of the list, not of the shape.
        device_axes = [axis + len(stored) * (axis < 0) for axis in stored]
        if isinstance(kernel, Mean):
            yield from _mean_axis_faults(kernel, device_axes)
        else:
            yield from _axis_faults(kernel, device_axes)


def _axis_faults(kernel: Reduction, device_axes: Setting) -> Iterator[Fault]:
    kept: Setting = []
    for axis in device_axes:
        if axis not in range(len(kept)):  # Its test for repeats looks at positions.
            kept.append(axis)
    if len(kept) > 2:
        yield Fault(Verdict.UNSUPPORTED, "reduces at most two axes")
        return
    lengths = dict(enumerate(kernel.shape))
    differing = set(device_axes[: len(kept)]) ^ set(kernel.params.axes)
    divisor = math.prod(lengths.get(axis, 0) for axis in kept)
    if any(lengths.get(axis, 1) > 1 for axis in differing) or (
        kernel.averages and divisor != kernel.params.axis_length
    ):
        yield _misread_axes(kernel)


def _misread_axes(kernel: Reduction) -> Fault:
    cause = f"misreads the axes {kernel.stored[0]}; list them as {list(kernel.params.axes)}"
    return Fault(Verdict.WRONG_RESULT, cause)


def _mean_axis_faults(kernel: Mean, device_axes: Setting) -> Iterator[Fault]:
    if not device_axes:
        yield Fault(Verdict.UNSUPPORTED, "crashes on an empty list of axes")
    elif not kernel.is_pooling(device_axes):
        yield from _axis_faults(kernel, device_axes)
        if kernel.is_quantized and kernel.params.axis_length > np.iinfo(np.int8).max:
            yield Fault(Verdict.WRONG_RESULT, "counts the values in an int8, which overflows")
    elif not kernel.is_pooling(kernel.params.axes):
        yield _misread_axes(kernel)
    else:
        if kernel.shape[0] > 1 and len(kernel.node.output.shape) != 4:
            yield Fault(Verdict.WRONG_RESULT, "averages only the first image without keep_dims")
        if kernel.is_quantized and not kernel.keeps_quantization():
            cause = "ignores the scales and zero points in a mean over height and width"
            yield Fault(Verdict.WRONG_RESULT, cause)


@import_objections.register
def _arg_extreme_objections(kernel: ArgExtreme) -> Iterator[str]:
    return int64_objections([*kernel.settings, kernel.node.output])


@faults.register
def _arg_extreme_faults(kernel: ArgExtreme) -> Iterator[Fault]:
    if kernel.node.output.dtype == np.int64:
        yield Fault(Verdict.WRONG_RESULT, "writes int32 values into the int64 output")
