"""Functions of one int8 value, and SOFTMAX."""

import numpy as np

from omtoolkit.runtime.ops import activation, rectifiers, softmax
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.formulas import GradientFormula
from omtoolkit.targets.c.routines import call


@emits(activation.QuantizedClamp, activation.QuantizedRelu, activation.QuantizedRelu6)
@emits(activation.QuantizedLeakyRelu, activation.QuantizedLogistic, activation.QuantizedTanh)
@emits(rectifiers.QuantizedHardSwish)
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

    def forward(self, site: Site) -> Statements:
        params = self.kernel.params
        rows = (site.input(), params.num_rows, params.row_size)
        if self.is_int8:
            powers = site.table("powers", self.kernel.exponentials.powers.astype(np.int32))
            yield call("softmax_i8", powers, *rows, site.output())
        else:
            yield call("softmax_f32", *rows, float(params.beta), site.output())
