"""Kernels that change a tensor's type, and the calls that other emitters need for any type."""

from typing import Any

import numpy as np

from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops import conversion
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Address, Call
from omtoolkit.targets.c.emitters.base import EVERY_TYPE, Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call


def integer_type(tensor: Tensor) -> str:
    """Its constant of the C type `integer_type`."""
    return f"AS_{tensor.type_name.upper()}"


def filled(tensor: Tensor, place: Address, value: Any) -> Call:
    if tensor.dtype == np.float32:
        return call("fill_f32", place, tensor.size, float(value))
    if tensor.dtype.itemsize == 1 or not value:
        return call("fill_bytes", place, value, tensor.size_bytes)
    return call("fill_integers", place, integer_type(tensor), tensor.size, value)


def quantized(tensor: Tensor, real: Address, stored: Address) -> Call:
    """From floats to what `tensor` stores."""
    arguments = (real, tensor.size, tensor.scale, tensor.zero_point)
    if tensor.dtype == np.int8:
        return call("quantize", *arguments, stored)
    return call("quantize_as", *arguments, integer_type(tensor), stored)


def dequantized(tensor: Tensor, stored: Address, real: Address) -> Call:
    """From what `tensor` stores to floats."""
    arguments = (tensor.size, tensor.scale, tensor.zero_point, real)
    if tensor.dtype == np.int8:
        return call("dequantize", stored, *arguments)
    return call("dequantize_from", stored, integer_type(tensor), *arguments)


@emits(conversion.Cast)
class Cast(Emitter):
    types = EVERY_TYPE

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if kernel.input.dtype == kernel.output.dtype:
            self.aliases = {0: 0}

    def forward(self, site: Site) -> Statements:
        if self.aliases:
            return
        source, result, x, y = self.kernel.input, self.kernel.output, site.input(), site.output()
        if source.dtype == np.float32:
            yield call("cast_from_floats", x, source.size, integer_type(result), y)
        elif result.dtype == np.float32:
            yield call("cast_to_floats", x, integer_type(source), source.size, y)
        else:
            types = integer_type(source), integer_type(result)
            yield call("cast_integers", x, types[0], source.size, types[1], y)


@emits(conversion.Quantize)
class Quantize(Emitter):
    types = EVERY_TYPE

    def forward(self, site: Site) -> Statements:
        yield quantized(self.node.output, site.input(), site.output())


@emits(conversion.Dequantize)
class Dequantize(Emitter):
    """A constant never comes here: it is converted beforehand, with any number of scales."""

    types = EVERY_TYPE

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if isinstance(kernel.params.scale, tuple):
            raise UnsupportedError("needs one scale for all channels of an activation")

    def forward(self, site: Site) -> Statements:
        yield dequantized(self.node.input(), site.input(), site.output())


@emits(conversion.Requantize)
class Requantize(Emitter):
    in_place = True
    types = EVERY_TYPE

    def forward(self, site: Site) -> Statements:
        source, result, params = self.kernel.input, self.kernel.output, self.kernel.params
        if source.dtype == result.dtype == np.int8:
            table = site.table("table", self.kernel.table)
            yield call("look_up", table, site.input(), source.size, site.output())
            return
        fields = {
            "from": integer_type(source),
            "to": integer_type(result),
            "input_zero_point": source.zero_point,
            "output_zero_point": result.zero_point,
            "multiplier": params.output_multiplier,
            "shift": params.output_shift,
        }
        record = site.record("rescaling_params", fields)
        yield call("rescale_integers", record, site.input(), source.size, site.output())
