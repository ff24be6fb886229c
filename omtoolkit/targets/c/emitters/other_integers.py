"""Layers, pools, products and SOFTMAX in uint8 and int16."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops import conv, dense, matmul, pool, softmax
from omtoolkit.runtime.ops.base.linear import WEIGHTS
from omtoolkit.runtime.ops.base.windows import Window
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Call, Code, Record
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.conversions import integer_type
from omtoolkit.targets.c.emitters.pools import Pool, window_fields
from omtoolkit.targets.c.emitters.products import Product, Row
from omtoolkit.targets.c.routines import call

_TYPES = ("uint8", "int16")
_ONE_PIXEL = Window((1, 1), (1, 1), (1, 1), (1, 1), (0, 0), (1, 1))
_MOST_WIDE_SHIFT = 14
_MOST_TAPS = 2**16 - 2  # The sum of so many int16 values fits an int32, with room to round it.


def _require_wide_shifts(shifts: Any) -> None:
    if np.max(shifts) > _MOST_WIDE_SHIFT:
        raise UnsupportedError(f"cannot scale a 64-bit sum up by 2^{_MOST_WIDE_SHIFT} or more")


def _sum_scaling(
    site: Site, multipliers: Any, shifts: Any, is_wide: bool, zero_point: int, bounds: Sequence[int]
) -> dict[str, Any]:
    return {
        "multipliers": site.table("multipliers", np.array(multipliers, np.int32)),
        "shifts": site.table("shifts", np.array(shifts, np.int8)),
        "per_channel": len(multipliers) > 1,
        "is_wide": is_wide,
        "zero_point": zero_point,
        "low": bounds[0],
        "high": bounds[1],
    }


@emits(dense.FullyConnected, conv.Conv2D, conv.DepthwiseConv2D, conv.TransposeConv, only=_TYPES)
class Layer(Emitter):
    types = _TYPES

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if kernel.has_wide_accumulator:
            _require_wide_shifts(kernel.multipliers[1])

    @property
    def constant_slots(self) -> Sequence[int]:
        return (WEIGHTS, self.kernel.bias_slot) if self.kernel.bias else (WEIGHTS,)

    def _window(self) -> dict[str, int]:
        kernel = self.kernel
        if isinstance(kernel, dense.FullyConnected):
            return window_fields(_ONE_PIXEL, kernel.rows, kernel.depth)
        image = self.node.output if isinstance(kernel, conv.TransposeConv) else kernel.input
        return window_fields(kernel.window, kernel.input.shape[0], image.shape[3])

    def _record(self, site: Site, weights: Array) -> Record:
        kernel, params, depth = self.kernel, self.kernel.params, weights.shape[-1]
        groups = 1 if isinstance(kernel, dense.FullyConnected) else kernel.input.shape[3] // depth
        biases = site.values(kernel.bias_slot) if kernel.bias else np.zeros(len(weights), np.int8)
        multipliers, shifts = (row if kernel.per_channel else row[:1] for row in kernel.multipliers)
        bounds = params.quantized_activation_min, params.quantized_activation_max
        fields = {
            "window": self._window(),
            "type": integer_type(kernel.input),
            "weights_type": integer_type(kernel.weights),
            "bias_type": integer_type(kernel.bias) if kernel.bias else "AS_INT8",
            "channels": kernel.channels,
            "depth": depth,
            "channels_in_group": kernel.channels // groups,
            "input_zero_point": -params.input_offset,
            "weights_zero_point": -params.weights_offset,
            "biases": site.table("biases", biases),
            "output": _sum_scaling(
                site, multipliers, shifts, kernel.has_wide_accumulator, params.output_offset, bounds
            ),
        }
        return site.record("integer_layer_params", fields)

    def forward(self, site: Site) -> Statements:
        kernel = self.kernel
        weights = site.values(WEIGHTS).reshape(kernel.weights.shape)
        weights = np.ascontiguousarray(weights.swapaxes(0, kernel.channel_axis))
        family = "transpose_conv" if isinstance(kernel, conv.TransposeConv) else "conv"
        places = site.input(kernel.typed_by), site.table("weights", weights), site.output()
        yield call(f"{family}_integers", self._record(site, weights), *places)


@emits(pool.MaxPool2D, pool.AveragePool2D, only=_TYPES)
class IntegerPool(Pool):
    types = _TYPES

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self._averages = isinstance(kernel, pool.AveragePool2D)
        if self._averages and kernel.window.area > _MOST_TAPS:
            raise UnsupportedError(f"averages at most {_MOST_TAPS:,} values of this type")

    def forward(self, site: Site) -> Statements:
        kind = integer_type(self.node.output), self._averages
        arguments = site.input(), *self.bounds, site.output()
        yield call("pool_integers", self.window(site), *kind, *arguments)


@emits(matmul.BatchMatMul, only=("int16",))
class Int16Product(Product):
    types = ("int16",)

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        _require_wide_shifts(kernel.params.output_shift)

    def integer_row(
        self, site: Site, record: Record, zero_points: dict[str, int], places: Sequence[Row]
    ) -> Call:
        params, bounds = self.kernel.params, quant.integer_range(self.node.output.dtype)
        pair = [params.output_multiplier], [params.output_shift]
        fields = zero_points | {
            "output": _sum_scaling(site, *pair, True, params.output_offset, bounds)
        }
        return call("product_i16", record, site.record("product_i16_scaling", fields), *places)


@emits(softmax.Int8Softmax, only=("uint8",))
class Uint8Softmax(Emitter):
    """Only the distances between inputs count, so it is that of int8 with all values 128 higher."""

    in_place = True
    types = ("uint8",)

    def forward(self, site: Site) -> Statements:
        params, y = self.kernel.params, site.output()
        powers = site.table("powers", self.kernel.exponentials.powers.astype(np.int32))
        signed = Code("(int8_t *)({})", y)
        yield call("flip_top_bits", site.input(), self.node.output.size, y)
        yield call("softmax_i8", powers, signed, params.num_rows, params.row_size, False, signed)
        yield call("flip_top_bits", y, self.node.output.size, y)


@emits(softmax.Int16Softmax)
class Int16Softmax(Emitter):
    in_place = True
    types = ("int16",)

    def forward(self, site: Site) -> Statements:
        params = self.kernel.params
        named = zip(("powers", "reciprocals"), self.kernel.tables, strict=True)
        tables = (site.table(name, values.astype(np.int16)) for name, values in named)
        scaling = params.input_multiplier, params.input_left_shift
        rows = site.input(), params.num_rows, params.row_size
        yield call("softmax_i16", *tables, *scaling, *rows, site.output())
