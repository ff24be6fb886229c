"""The resource variables of a streaming model. A handle's place is its variable's bytes."""

from collections.abc import Sequence
from typing import Any

from omtoolkit.runtime.ops import variables
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.emitters.base import EVERY_TYPE, Emitter, Site, Statements, emits
from omtoolkit.targets.c.routines import call

HANDLE, VALUE = 0, 1


class Access(Emitter):
    """A copy. `passes/streaming.py` drops it where the value can lie in the variable itself."""

    types = (*EVERY_TYPE, "resource")

    def __init__(self, kernel: Any) -> None:
        if kernel.variable is None:
            raise UnsupportedError("needs its variable to come straight from a VAR_HANDLE")
        super().__init__(kernel)


@emits(variables.ReadVariable)
class ReadVariable(Access):
    def forward(self, site: Site) -> Statements:
        yield call("copy_bytes", site.output(), site.input(HANDLE), self.kernel.value.size_bytes)


@emits(variables.AssignVariable)
class AssignVariable(Access):
    @property
    def data_slots(self) -> Sequence[int]:
        return (HANDLE, VALUE)

    def forward(self, site: Site) -> Statements:
        size_bytes = self.kernel.value.size_bytes
        yield call("copy_bytes", site.input(HANDLE), site.input(VALUE), size_bytes)
