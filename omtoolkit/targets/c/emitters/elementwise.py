"""Functions of one int8 value, and what normalizes rows."""

import numpy as np

from omtoolkit.runtime.ops import activation, elementwise, gelu, normalization, rectifiers, softmax
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.formulas import GradientFormula
from omtoolkit.targets.c.routines import call


@emits(activation.QuantizedClamp, activation.QuantizedRelu, activation.QuantizedRelu6)
@emits(activation.QuantizedLeakyRelu, activation.QuantizedLogistic, activation.QuantizedTanh)
@emits(rectifiers.QuantizedHardSwish)
@emits(activation.QuantizedElu, gelu.QuantizedGelu, elementwise.QuantizedFunction)
@emits(elementwise.QuantizedAbs, elementwise.QuantizedRsqrt)
class LookUp(Emitter):
    """All 256 results come from the toolkit's own kernel."""

    in_place = True
    types = ("int8",)

    def forward(self, site: Site) -> Statements:
        table = site.table("table", self.kernel.table)
        yield call("look_up", table, site.input(), self.node.output.size, site.output())


@emits(softmax.Softmax, softmax.Int8Softmax)
class Softmax(GradientFormula):
    in_place = True
    types = ("float32", "int8", "int16")

    def forward(self, site: Site) -> Statements:
        params = self.kernel.params
        rows = (site.input(), params.num_rows, params.row_size)
        if self.kernel.input.dtype == np.int8:
            powers = site.table("powers", self.kernel.exponentials.powers.astype(np.int32))
            is_wide = self.kernel.output.dtype == np.int16
            yield call("softmax_i8", powers, *rows, int(is_wide), site.output())
        else:
            yield call("softmax_f32", *rows, float(params.beta), site.output())


@emits(softmax.QuantizedLogSoftmax)
class LogSoftmax(Emitter):
    in_place = True

    def forward(self, site: Site) -> Statements:
        params = self.kernel.params
        fields = {
            "multiplier": params.input_multiplier,
            "inverse": params.reverse_scaling_divisor,
            "shift": params.input_left_shift,
            "inverse_shift": -params.reverse_scaling_right_shift,
            "lowest": params.diff_min,
        }
        powers = site.table("powers", self.kernel.exponentials.powers.astype(np.int32))
        rows = (site.input(), params.num_rows, params.row_size)
        yield call(
            "log_softmax_i8", powers, site.record("log_scaling", fields), *rows, site.output()
        )


@emits(normalization.QuantizedL2Normalization)
class L2Normalization(Emitter):
    in_place = True

    def forward(self, site: Site) -> Statements:
        params = self.kernel.params
        rows = (site.input(), params.num_rows, params.row_size)
        yield call("normalize_i8", *rows, params.input_zero_point, site.output())
