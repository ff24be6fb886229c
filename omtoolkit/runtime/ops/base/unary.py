"""What kernels share whose one output has the shape of their one input."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Kernel, Node, explained
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.settings import scale_and_zero_point
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError


def expect_one_scale(*tensors: Tensor) -> None:
    for tensor in tensors:
        if not quant.is_quantized(tensor) or tensor.required_quantization().per_channel:
            raise UnsupportedError(f"{tensor} needs to be quantized, with a single scale")
        scale_and_zero_point(tensor)  # Checks the zero point.


def every_value(tensor: Tensor) -> Array:
    """All that an 8-bit tensor can store, in the order of the bytes."""
    return np.arange(256, dtype=np.uint8).view(tensor.dtype).astype(np.int64)


class Unary(Kernel):
    """One input, and an output of the same shape."""

    keeps_type: ClassVar[bool] = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        self.input, self.output = node.input(), node.output
        node.expect_output(self.input.shape, self.input.dtype if self.keeps_type else None)


class QuantizedUnary(Unary):
    """A function of stored integers. For 8 bits it is worked out once, as a table."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_one_scale(self.input, self.output)
        with np.errstate(all="ignore"):
            self.params = self.derive_params()
            if self.input.dtype.itemsize == 1:
                self.table = self._saturated(every_value(self.input))

    def derive_params(self) -> Any:
        raise NotImplementedError

    def compute(self, stored: Array) -> Array:
        """From int64 to whole numbers, which may lie outside the output's type."""
        raise NotImplementedError

    def _saturated(self, stored: Array) -> Array:
        return quant.saturate(self.compute(stored), self.output.dtype)

    def forward(self, x: Array) -> Array:
        if x.itemsize == 1:
            return self.table.take(x.view(np.uint8))
        return self._saturated(x.astype(np.int64))


@dataclass(frozen=True, kw_only=True)
class RescaleParams:
    input_offset: int = explained("Added to each input: minus its zero point")
    output_offset: int = explained("Added after rescaling: the output's zero point")
    output_multiplier: int = explained("Takes input steps to output steps, as a fraction of 2^31")
    output_shift: int = explained("That multiplier's shift; negative is to the right")


class Rescale(QuantizedUnary):
    """The same real values, in the output's quantization."""

    def rescale_fields(self, target: Tensor) -> dict[str, int]:
        if not target.scale:
            raise ToolkitError(f"{target} has the scale 0")
        multiplier, shift = quant.quantize_multiplier(self.input.scale / target.scale)
        return {
            "input_offset": -self.input.zero_point,
            "output_offset": target.zero_point,
            "output_multiplier": multiplier,
            "output_shift": shift,
        }

    def derive_params(self) -> RescaleParams:
        return RescaleParams(**self.rescale_fields(self.output))

    def rescaled(self, steps: Array) -> Array:
        params = self.params
        scaled = self.node.arithmetic.rescale(steps, params.output_multiplier, params.output_shift)
        return scaled + params.output_offset

    def compute(self, stored: Array) -> Array:
        return self.rescaled(stored + self.params.input_offset)


@dataclass(frozen=True, kw_only=True)
class CurveParams:
    input_zero_point: int = explained("The stored input that means 0")
    input_scale: float | None = explained("The real size of an input step")
    output_zero_point: int = explained("The stored output that means 0")
    output_scale: float | None = explained("The real size of an output step")
    input_multiplier: int | None = explained("Takes an input to fixed point, as a fraction of 2^31")
    input_left_shift: int | None = explained("That multiplier's shift, as a power of two")
    input_range_radius: int | None = explained("The output saturates this many steps from 0")
    output_multiplier: int | None = explained("Rescales the result, as a fraction of 2^31")
    output_shift: int | None = explained("That multiplier's shift; negative is to the right")


class Curve(QuantizedUnary):
    """A function that is evaluated in float32, unless a subclass has a fixed-point form too."""

    def derive_params(self) -> CurveParams:
        return CurveParams(
            input_zero_point=self.input.zero_point,
            input_scale=self.input.scale,
            output_zero_point=self.output.zero_point,
            output_scale=self.output.scale,
        )

    def real(self, stored: Array) -> Array:
        return quant.to_real(stored, self.params.input_scale, self.params.input_zero_point)

    def rounded(self, real: Array) -> Array:
        """The runtimes multiply by the inverse here, which rounds differently from dividing."""
        steps = np.nan_to_num(real * (1 / np.float32(self.params.output_scale)), nan=-np.inf)
        return quant.to_stored(steps, 1, self.params.output_zero_point, self.output.dtype)

    def truncated(self, real: Array) -> Array:
        scale, zero_point = self.params.output_scale, self.params.output_zero_point
        return quant.to_stored_truncating(real, scale, zero_point, self.output.dtype)
