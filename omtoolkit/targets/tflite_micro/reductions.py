"""What TFLite Micro refuses in reductions."""

from collections.abc import Iterator

import numpy as np

from omtoolkit.runtime.ops.reduction import ArgExtreme, Mean, ReduceMax, Reduction
from omtoolkit.targets.tflite_micro import demands
from omtoolkit.targets.tflite_micro.rules import refusals_of


@refusals_of.register
def _reduction(kernel: Reduction) -> Iterator[str]:
    return demands.of_type(kernel.settings[0], np.int32)


@refusals_of.register
def _reduce_max(kernel: ReduceMax) -> Iterator[str]:
    yield from _reduction(kernel)
    if kernel.is_quantized:
        yield from demands.quantized_alike(kernel.input, kernel.node.output)


@refusals_of.register
def _mean(kernel: Mean) -> Iterator[str]:
    yield from _reduction(kernel)
    keeps_image = kernel.node.option("keep_dims", False) and kernel.is_pooling(kernel.stored[0])
    if keeps_image and not kernel.is_quantized:
        yield from demands.axes(kernel.node.output, most=4)


@refusals_of.register
def _arg_extreme(kernel: ArgExtreme) -> Iterator[str]:
    yield from demands.of_type(kernel.settings[0], np.int32)
    yield from demands.of_type(kernel.node.output, np.int32)
