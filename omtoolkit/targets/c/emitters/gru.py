"""Circle's GRU."""

from collections.abc import Sequence, Set
from typing import Any

from omtoolkit.runtime.kernel import Reads
from omtoolkit.runtime.ops import recurrent
from omtoolkit.runtime.ops.recurrent import INITIAL_STATE, INPUT
from omtoolkit.targets.c.code import Address, Record
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call

_PARAMETERS = range(INPUT + 1, INITIAL_STATE)  # The input's weights and bias, then the state's.


@emits(recurrent.GRU)
class GRU(Emitter):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.scratch_bytes = self.node.output.size_bytes

    @property
    def data_slots(self) -> Sequence[int]:
        return (INPUT, INITIAL_STATE)

    @property
    def constant_slots(self) -> Sequence[int]:
        return [slot for slot in _PARAMETERS if self.node.optional_input(slot)]

    def reads(self, wanted: Set[int]) -> Reads:
        """It keeps only the states, and computes the gates again."""
        return Reads((INPUT,), memo_bytes=(self.kernel.params.time + 1) * self.scratch_bytes)

    def _operands(self, site: Site) -> list[Record | Address | None]:
        params, given = self.kernel.params, self.constant_slots
        sizes = {"steps": params.time, "features": params.input_size, "units": params.output_size}
        parameters = (site.input(slot) if slot in given else None for slot in _PARAMETERS)
        return [site.record("gru_params", sizes), site.input(), *parameters]

    def forward(self, site: Site) -> Statements:
        states = (site.input(INITIAL_STATE), site.memo or site.scratch, int(bool(site.memo)))
        yield call("gru_f32", *self._operands(site), *states, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        sums = (site.dx(slot) if slot in wanted else None for slot in (INPUT, *_PARAMETERS))
        yield call("gru_gradients", *self._operands(site), site.memo, site.dy(), *sums)
        if INITIAL_STATE in wanted:
            yield call("add_scaled", site.dx(INITIAL_STATE), site.dy(), self.node.output.size, 1.0)
