"""Kernels that change a tensor's type, or how it is stored."""

from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, expect_type, explained, implements
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.unary import Rescale, RescaleParams, Unary, expect_one_scale

_QUANTIZED = (np.int8, np.uint8, np.int16, np.int32)
_CASTABLE = (*_QUANTIZED, np.uint32, np.int64, bool)


class Conversion(Unary):
    keeps_type = False


@implements("CAST", np.float32, *_CASTABLE)
class Cast(Conversion):
    """C's conversion, which ignores quantization. Where C leaves it open, this follows x86-64."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_type(self.output, np.float32, *_CASTABLE)

    def forward(self, x: Array) -> Array:
        target = self.output.dtype
        if x.dtype.kind == "f" and target.kind in "iu":
            register_type = np.promote_types(target, np.int32)
            lowest = float(np.iinfo(register_type).min)
            x = np.where(np.abs(x) < -lowest, x, lowest).astype(register_type)
        return x.astype(target)


@dataclass(frozen=True, kw_only=True)
class QuantizationParams:
    scale: float | tuple[float, ...] = explained("The real size of a step, or one per channel")
    zero_point: int | tuple[int, ...] = explained("The stored value that means 0")


def _single_scale(tensor: Tensor) -> QuantizationParams:
    expect_one_scale(tensor)
    return QuantizationParams(scale=tensor.scale, zero_point=tensor.zero_point)


@implements("QUANTIZE", np.float32)
class Quantize(Conversion):
    only_requantizes = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_type(self.output, *_QUANTIZED)
        self.params = _single_scale(self.output)

    def forward(self, x: Array) -> Array:
        return quant.to_stored(x, self.params.scale, self.params.zero_point, self.output.dtype)


@implements("QUANTIZE", *_QUANTIZED)
class Requantize(Rescale):
    keeps_type = False
    only_requantizes = True

    def derive_params(self) -> RescaleParams:
        expect_type(self.output, *_QUANTIZED)
        return super().derive_params()


@implements("DEQUANTIZE", np.int8, np.uint8, np.int16)
class Dequantize(Conversion):
    only_requantizes = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_type(self.output, np.float32)
        stored = self.input.required_quantization()
        self._channel_shape: tuple[int, ...] = ()
        if not stored.per_channel:
            self.params = _single_scale(self.input)
            return
        self._channel_shape = (-1, *(1 for _ in self.input.shape[stored.axis + 1 :]))
        self.params = QuantizationParams(scale=stored.scales, zero_point=stored.zero_points)

    def forward(self, x: Array) -> Array:
        scale = np.reshape(self.params.scale, self._channel_shape)
        return quant.to_real(x, scale, np.reshape(self.params.zero_point, self._channel_shape))


@implements("DEQUANTIZE", np.float16)
class Widen(Conversion):
    """How a model with float16 weights gets float32 ones."""

    only_requantizes = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_type(self.output, np.float32)

    def forward(self, x: Array) -> Array:
        return x.astype(np.float32)


@implements("DENSIFY", np.float32, np.float16, np.int8)
class Densify(Unary):
    """How a pruned layer gets its weights. Loading the file has filled in their zeros already."""

    only_requantizes = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.constant(0)

    def forward(self, x: Array) -> Array:
        return x
