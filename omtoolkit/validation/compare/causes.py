"""The usual reasons why two runtimes disagree, each as a variant of one kernel."""

import copy
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array, Quantization
from omtoolkit.runtime.ops.base.linear import WEIGHTS, Linear
from omtoolkit.runtime.ops.conv import Conv2D, Convolution, DepthwiseConv2D
from omtoolkit.runtime.quant import RUNTIMES, Arithmetic

Variant = Callable[[Kernel], Kernel]  # Returns the kernel itself where it does not apply.
Reorder = Callable[[Array], Array]


def variants(arithmetic: Arithmetic, found: Container[str]) -> Iterator[tuple[str, Variant]]:
    """A cause can have several. `found` holds the causes that have matched so far."""
    for runtime in RUNTIMES:
        if runtime != arithmetic.runtime:
            yield f"{runtime} arithmetic", _with(replace(arithmetic, runtime=runtime))
    for rounding, cause in (
        ("double", "double rounding"),
        ("single", "single rounding"),
        ("float", "float requantization"),
        ("double_half_up", "optimized LiteRT's rounding (twice, with ties going up)"),
    ):
        if rounding != arithmetic.rounding:
            # Where another runtime's multipliers explain it all, its rounding is not to blame.
            for runtime in (name for name in RUNTIMES if f"{name} arithmetic" not in found):
                yield cause, _with(Arithmetic(runtime, rounding))
    yield "first scale only", _first_scale_only
    yield "padding with 0 instead of the zero point", _padding_with_zero
    for before, after in (
        (np.asarray, _to_planar),
        (_from_planar, np.asarray),
        (_from_planar, _to_planar),
        (_to_planar, np.asarray),
    ):
        yield "NCHW order", _reordered(before, after)


def _rebuilt(kernel: Kernel, **changes: Any) -> Kernel:
    return type(kernel)(replace(kernel.node, **changes))


def _with(arithmetic: Arithmetic) -> Variant:
    return lambda kernel: _rebuilt(kernel, arithmetic=arithmetic)


def _first_scale_only(kernel: Kernel) -> Kernel:
    if not (isinstance(kernel, Linear) and kernel.per_channel):
        return kernel
    first = Quantization((kernel.weights.scale,), (0,))
    inputs = list(kernel.node.inputs)
    inputs[WEIGHTS] = replace(kernel.weights, quantization=first)
    return _rebuilt(kernel, inputs=tuple(inputs))


def _padding_with_zero(kernel: Kernel) -> Kernel:
    if isinstance(kernel, Conv2D | DepthwiseConv2D) and kernel.is_quantized:
        return _padded_beforehand(kernel)
    if not kernel.fills_with_zero_point or kernel.node.input().quantization is None:
        return kernel
    node = kernel.node
    centred = Quantization((node.output.scale,), (0,))
    source, result = (replace(item, quantization=centred) for item in (node.input(), node.output))
    return _rebuilt(kernel, inputs=(source, *node.inputs[1:]), outputs=(result,))


def _padded_beforehand(kernel: Convolution) -> Kernel:
    """The same convolution without padding, on an image that has a border of stored zeros."""
    window, unpadded = kernel.window, copy.copy(kernel)
    unpadded.window = replace(window, image=window.padded, before=(0, 0))
    sides = zip(window.before, window.image, window.padded, strict=True)
    border = [(0, 0), (0, 0), *((ahead, full - own - ahead) for ahead, own, full in sides), (0, 0)]
    return _Rearranged(unpadded, lambda x: np.pad(x, border), np.asarray)


def _to_planar(values: Array) -> Array:
    """The same tensor with its bytes in NCHW order."""
    return np.moveaxis(values, 4, 2).reshape(values.shape) if values.ndim == 5 else values


def _from_planar(values: Array) -> Array:
    if values.ndim != 5:
        return values
    samples, batch, height, width, channels = values.shape
    return np.moveaxis(values.reshape(samples, batch, channels, height, width), 2, 4)


def _reordered(before: Reorder, after: Reorder) -> Variant:
    def variant(kernel: Kernel) -> Kernel:
        is_plain = len(kernel.node.outputs) == 1 and not kernel.state_slots
        return _Rearranged(kernel, before, after) if is_plain else kernel

    return variant


class _Rearranged(Kernel):
    """A kernel whose activations are rearranged on the way in and on the way out."""

    def __init__(self, kernel: Kernel, before: Reorder, after: Reorder) -> None:
        super().__init__(kernel.node)
        self._kernel, self._before, self._after = kernel, before, after

    def forward(self, *inputs: Array) -> Array:
        node = self.node
        rearranged = [
            self._before(array) if tensor and not tensor.is_constant else array
            for array, tensor in zip(inputs, node.inputs, strict=True)
        ]
        output = np.asarray(self._kernel.forward(*rearranged))
        return self._after(output.reshape(-1, *node.output.shape))
