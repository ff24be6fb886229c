"""Kernels that reduce axes to one value, or to the place of one."""

import math
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import (
    Gradients,
    Node,
    Reads,
    Saved,
    expect_type,
    explained,
    implements,
)
from omtoolkit.runtime.model import Array, Shape
from omtoolkit.runtime.ops.base.formulas import Formula, Pointwise, Shapes
from omtoolkit.runtime.ops.base.settings import (
    Setting,
    TakesSettings,
    expect_count,
    resolve_axis,
    scale_and_zero_point,
    with_length,
)
from omtoolkit.runtime.ops.base.terms import over_row
from omtoolkit.runtime.support.errors import UnsupportedError


@dataclass(frozen=True, kw_only=True)
class ReduceParams:
    axes: tuple[int, ...] = explained("The axes that are reduced")
    axis_length: int = explained("How many inputs go into each output")
    input_scale: float | None = explained("The real value of one step of the input")
    input_zero_point: int | None = explained("The stored input that means 0")
    output_scale: float | None = explained("The real value of one step of the output")
    output_zero_point: int | None = explained("The stored output that means 0")
    output_multiplier: int | None = explained("Rescales an integer sum, as a fraction of 2^31")
    output_shift: int | None = explained("That multiplier's shift; negative is to the right")


class Reduction(TakesSettings, Formula):
    """onert-micro reduces int8 in float32, one real value after another."""

    params_type = ReduceParams
    combine: ClassVar[np.ufunc]
    averages: ClassVar[bool] = False

    def __init__(self, node: Node) -> None:
        source = node.input()
        if not source.size:
            raise UnsupportedError("its input is empty")
        self.shape = source.shape or (1,)
        self.is_quantized = source.dtype in (np.int8, np.int16)
        super().__init__(node)

    def derive(self, stored_axes: Setting) -> ReduceParams:
        axes = tuple(sorted({resolve_axis(axis, len(self.shape)) for axis in stored_axes}))
        params = ReduceParams(axes=axes, axis_length=math.prod(self.shape[axis] for axis in axes))
        if not self.is_quantized:
            return params
        input_scale, input_zero_point = scale_and_zero_point(self.input)
        output_scale, output_zero_point = scale_and_zero_point(self.node.output)
        return replace(
            params,
            input_scale=input_scale,
            input_zero_point=input_zero_point,
            output_scale=output_scale,
            output_zero_point=output_zero_point,
        )

    def output_shapes(self, params: ReduceParams) -> list[Shape]:
        return [tuple(1 if axis in params.axes else n for axis, n in enumerate(self.shape))]

    @cached_property
    def formula_shapes(self) -> Shapes:
        if not self.is_static:
            return Shapes(self.shape, self.shape, [self.shape])
        axes = tuple(axis - len(self.shape) for axis in self.params.axes)
        return Shapes(self.shape, self.output_shapes(self.params)[0], [self.shape], axes)

    def formula(self, x: Any) -> Any:
        total = over_row(self.combine, x, self.formula_shapes.row_axes)
        return total / self.params.axis_length if self.averages else total

    def apply(self, params: ReduceParams, x: Array) -> Array:
        x = x.reshape(len(x), *self.shape)
        axes = tuple(axis + 1 for axis in params.axes)
        if self.is_quantized:
            last = np.moveaxis(x, axes, range(-len(axes), 0))
            return self.quantized(params, last.reshape(len(x), -1, params.axis_length))
        total: Array = self.combine.reduce(x, axes, dtype=x.dtype)
        return total / params.axis_length if self.averages else total

    def quantized(self, params: ReduceParams, rows: Array) -> Array:
        real = np.subtract(rows, params.input_zero_point or 0, dtype=np.float32)
        real *= np.float32(params.input_scale)
        # `accumulate` keeps the device's order of rounding, which `reduce` does not.
        total = self.combine.accumulate(real, axis=-1, out=real)[..., -1]
        if self.averages:
            total = total / np.float32(params.axis_length)
        steps = total / np.float32(params.output_scale) + np.float32(params.output_zero_point)
        bounded = np.clip(np.nan_to_num(steps), *quant.integer_range(rows.dtype))
        return quant.round_half_away(bounded).astype(rows.dtype)


@implements("REDUCE_MAX", np.float32, np.int8, np.int32, np.int64)
class ReduceMax(Reduction):
    combine: ClassVar[np.ufunc] = np.fmax  # Both runtimes pass over a NaN.

    def backward_reads(self, wanted: Set[int]) -> Reads:
        return Reads(inputs=(0,))

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        """Of equal winners, the first in row-major order gets the whole gradient."""
        axes = [axis + 1 for axis in self.params.axes]
        last = range(-len(axes), 0)
        x = np.moveaxis(saved.inputs[0].reshape(len(dy), *self.shape), axes, last)
        rows = x.reshape(-1, self.params.axis_length)
        winners = (rows == self.combine.reduce(rows, axis=1, keepdims=True)).argmax(axis=1)
        dx = np.zeros(rows.shape, dy.dtype)
        dx[np.arange(len(rows)), winners] = dy.ravel()
        yield 0, np.moveaxis(dx.reshape(x.shape), last, axes)


@implements("REDUCE_MIN", np.float32, np.int8, np.int32)
class ReduceMin(ReduceMax):
    combine = np.fmin


@implements("REDUCE_ANY", bool)
class ReduceAny(Reduction):
    combine = np.logical_or


@implements("REDUCE_ALL", bool)
class ReduceAll(Reduction):
    combine = np.logical_and


@implements("REDUCE_PROD", np.float32, np.int8, np.int32, np.int64)
class ReduceProd(Reduction, Pointwise):
    """TFLite Micro lacks this operator, so both presets follow onert-micro."""

    combine = np.multiply

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        """The product of a row's other values, which y / x would not give beside a 0."""
        axes, is_zero = self.formula_shapes.row_axes, x == 0
        factors = np.where(is_zero, 1, x)
        others = over_row(np.multiply, factors, axes) / factors
        return np.where(over_row(np.add, is_zero, axes) == is_zero, dy * others, 0)


@implements("SUM", np.float32, np.int8, np.int16, np.int32)
class Sum(Reduction, Pointwise):
    combine = np.add
    runtime_difference = (
        "For int8, TFLite Micro adds integers and rescales once in fixed point. onert-micro adds "
        "the real values in float32 and quantizes the result."
    )

    def derive(self, stored_axes: Setting) -> ReduceParams:
        params = super().derive(stored_axes)
        follows_tflite_micro = self.node.arithmetic.is_tflite_micro or self.input.dtype == np.int16
        if not (self.is_quantized and follows_tflite_micro):
            return params
        multiplier, shift = quant.quantize_multiplier(self.input.scale / self.node.output.scale)
        if self.averages:
            # The division goes into the multiplier, which is first widened to keep its bits.
            bits = min(params.axis_length.bit_length() - 1, 31 + shift)
            multiplier, shift = (multiplier << bits) // params.axis_length, shift - bits
        return replace(params, output_multiplier=multiplier, output_shift=shift)

    def quantized(self, params: ReduceParams, rows: Array) -> Array:
        if params.output_multiplier is None:
            return super().quantized(params, rows)
        offset = (params.input_zero_point or 0) * params.axis_length
        return self.node.arithmetic.requantize(
            rows.sum(axis=-1, dtype=np.int64) - offset,
            params.output_multiplier,
            params.output_shift or 0,
            params.output_zero_point or 0,
            quant.integer_range(rows.dtype),
            rows.dtype,
        )

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        return dy / self.params.axis_length if self.averages else dy


@implements("MEAN", np.float32, np.int8, np.int16)
class Mean(Sum):
    averages = True
    runtime_difference = (
        f"{Sum.runtime_difference} Over the height and width of an image, onert-micro instead "
        "averages the stored integers and cuts off the fraction."
    )

    def is_pooling(self, axes: Shape | Setting) -> bool:
        """Whether these are the height and width of an image, each listed once."""
        return len(self.shape) == 4 and self.settings[0].size == 2 and set(axes) == {1, 2}

    def keeps_quantization(self) -> bool:
        return scale_and_zero_point(self.input) == scale_and_zero_point(self.node.output)

    def quantized(self, params: ReduceParams, rows: Array) -> Array:
        is_in_float = params.output_multiplier is None
        if not (is_in_float and self.is_pooling(params.axes) and self.keeps_quantization()):
            return super().quantized(params, rows)
        total = np.cumsum(rows, axis=-1, dtype=np.float32)[..., -1]
        return (total / np.float32(params.axis_length)).astype(rows.dtype)


@dataclass(frozen=True, kw_only=True)
class CumulativeSumParams:
    axis: int = explained("The axis along which values are added up")
    exclusive: bool = explained("Whether each sum leaves out its own value")
    reverse: bool = explained("Whether the sums start at the axis's end")


@implements("CUMSUM", np.float32, np.int32)
class CumulativeSum(TakesSettings):
    params_type = CumulativeSumParams

    def derive(self, axis: Setting) -> CumulativeSumParams:
        expect_count(axis, 1, "axis")
        return CumulativeSumParams(
            axis=resolve_axis(axis[0], len(self.input.shape)),
            exclusive=bool(self.node.option("exclusive", False)),
            reverse=bool(self.node.option("reverse", False)),
        )

    def output_shapes(self, params: CumulativeSumParams) -> list[Shape]:
        return [self.input.shape]

    def apply(self, params: CumulativeSumParams, x: Array) -> Array:
        order, skipped = -1 if params.reverse else 1, int(params.exclusive)
        rows = np.moveaxis(x.reshape(len(x), *self.input.shape), params.axis + 1, 0)[::order]
        sums = np.zeros(rows.shape, x.dtype)
        np.cumsum(rows[: len(rows) - skipped], axis=0, dtype=x.dtype, out=sums[skipped:])
        return np.moveaxis(sums[::order], 0, params.axis + 1)

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        yield 0, self.apply(replace(self.params, reverse=not self.params.reverse), dy)


@dataclass(frozen=True, kw_only=True)
class ArgParams:
    axis: int = explained("The axis that is searched; of equal values the first wins")


@implements("ARG_MAX", np.float32, np.int8)
@implements("ARG_MIN", np.float32, np.int8)
class ArgExtreme(TakesSettings):
    params_type = ArgParams
    keeps_type = False

    def __init__(self, node: Node) -> None:
        expect_type(node.output, np.int32, np.int64)
        if not node.input().size:
            raise UnsupportedError("its input is empty")
        super().__init__(node)

    def derive(self, axis: Setting) -> ArgParams:
        expect_count(axis, 1, "axis")
        return ArgParams(axis=resolve_axis(axis[0], len(self.input.shape)))

    def output_shapes(self, params: ArgParams) -> list[Shape]:
        return [with_length(self.input.shape, params.axis)]

    def apply(self, params: ArgParams, x: Array) -> Array:
        rows = np.moveaxis(x, params.axis + 1, -1)
        # No comparison with a NaN holds, so one wins only if it comes first.
        rows = np.where(np.isnan(rows), rows[..., :1], rows)
        find = np.argmax if self.node.operator.opcode == "ARG_MAX" else np.argmin
        return np.asarray(find(rows, axis=-1), self.node.output.dtype)
