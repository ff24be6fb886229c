"""Functions of one value, conversions, and SOFTMAX."""

from collections.abc import Set
from typing import Any

import numpy as np

from omtoolkit.runtime.ops import activation, conversion, rectifiers, softmax
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.emitters.base import Emitter, Site, emits


class Elementwise(Emitter):
    in_place = True

    @property
    def count(self) -> int:
        return self.node.output.size


@emits(activation.QuantizedClamp, activation.QuantizedRelu, activation.QuantizedRelu6)
@emits(activation.QuantizedLeakyRelu, activation.QuantizedLogistic, activation.QuantizedTanh)
@emits(rectifiers.QuantizedHardSwish, conversion.Requantize)
class Table(Elementwise):
    """All 256 results come from the toolkit's own kernel."""

    types = ("int8",)

    def forward(self, site: Site) -> None:
        table = site.table("table", self.kernel.table)
        site.call("look_up", table, site.input(), self.count, site.output())


@emits(conversion.Quantize, conversion.Dequantize)
class Conversion(Emitter):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        if isinstance(kernel.params.scale, tuple):
            raise UnsupportedError("needs one scale for all channels of an activation")

    def forward(self, site: Site) -> None:
        params, function = self.kernel.params, "quantize" if self.is_int8 else "dequantize"
        count = self.node.output.size
        site.call(function, site.input(), count, params.scale, params.zero_point, site.output())


@emits(activation.Clamp, activation.Relu)
class Relu(Elementwise):
    def forward(self, site: Site) -> None:
        site.call("relu_f32", site.input(), self.count, *self.bounds, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> None:
        self.pass_on(site)


@emits(activation.LeakyRelu)
class LeakyRelu(Elementwise):
    def forward(self, site: Site) -> None:
        slope = float(self.kernel.params.alpha)
        site.call("leaky_relu_f32", site.input(), self.count, slope, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> None:
        slope = float(self.kernel.params.alpha)
        site.call("leaky_relu_gradient", site.signs, self.count, slope, site.dy())
        self.pass_on(site)


@emits(activation.Logistic, activation.Tanh, rectifiers.HardSwish)
class Curve(Elementwise):
    """Its functions in C are named after the operator."""

    def forward(self, site: Site) -> None:
        name = self.node.operator.opcode.lower()
        site.call(f"{name}_f32", site.input(), self.count, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> None:
        saved = site.output() if self.reads(wanted).output else site.input()
        if not site.is_at_logits:
            site.call(f"{self.node.operator.opcode.lower()}_gradient", saved, self.count, site.dy())
        self.pass_on(site)


@emits(softmax.Softmax, softmax.Int8Softmax)
class Softmax(Elementwise):
    def forward(self, site: Site) -> None:
        params = self.kernel.params
        rows = (site.input(), params.num_rows, params.row_size)
        if self.is_int8:
            powers = site.table("powers", self.kernel.exponentials.powers.astype(np.int32))
            site.call("softmax_i8", powers, *rows, site.output())
        else:
            site.call("softmax_f32", *rows, float(params.beta), site.output())

    def backward(self, site: Site, wanted: Set[int]) -> None:
        params = self.kernel.params
        rows = (site.output(), params.num_rows, params.row_size)
        routine = "softmax_logit_gradient" if site.is_at_logits else "softmax_gradient"
        site.call(routine, *rows, float(params.beta), site.dy())
        self.pass_on(site)
