"""WHILE. Its two subgraphs are lowered like any other, and work inside its scratch.

A recurrent layer's loop has a better form, in `recurrences.py`.
"""

from collections.abc import Sequence
from typing import Any

from omtoolkit.runtime.ops import control
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Address, Block, Code, Comment, Statement
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.recurrences import Recurrent, commented_steps, lowered_part
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import Context, KernelSite
from omtoolkit.targets.c.steps import Argument
from omtoolkit.targets.costs import rounds


@emits(control.While)
class While(Emitter):
    """Its outputs hold the carried values. One that the body hands on unchanged is not copied."""

    types = ("float32", "int8", "int32", "bool")

    @classmethod
    def of(cls, kernel: Any) -> Emitter:
        return Recurrent(kernel) if kernel.recurrence else cls(kernel)

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.parts = {name: lowered_part(part, name) for name, part in kernel.subprograms.items()}
        results = self.parts["body"].outputs
        handed_on = {
            n: item.position for n, item in enumerate(results) if isinstance(item, Argument)
        }
        self.aliases = {n: slot for n, slot in handed_on.items() if n == slot}
        # A copy must not read what an earlier copy has replaced.
        if any(slot < n and slot not in self.aliases for n, slot in handed_on.items()):
            raise UnsupportedError(
                "cannot run a loop whose body exchanges the values that it carries"
            )
        self.scratch_bytes = max(part.schedule.arena_bytes for part in self.parts.values())

    @property
    def data_slots(self) -> Sequence[int]:
        return range(len(self.node.inputs))

    def forward(self, site: Site) -> Statements:
        assert isinstance(site, KernelSite)
        changing = {n: self.node.outputs[n] for n in self.data_slots if n not in self.aliases}
        carried = [site.output(n) if n in changing else site.input(n) for n in self.data_slots]
        for n, tensor in changing.items():
            yield call("copy_bytes", carried[n], site.input(n), tensor.size_bytes)
        condition, body = (self._context(site, name, carried) for name in ("condition", "body"))
        goes_on = condition.pointer(condition.lowering.outputs[0], "bool")
        statements: list[Statement] = [
            *commented_steps(condition, "condition"),
            Code("if (!*({})) break", goes_on),
            *commented_steps(body, "body"),
            Comment("The values for the next round."),
        ]
        for n, tensor in changing.items():
            result = body.pointer(body.lowering.outputs[n], tensor.type_name)
            statements.append(call("copy_bytes", carried[n], result, tensor.size_bytes))
        yield Block(Code("for (;;)"), statements, rounds(self.kernel))

    def _context(self, site: KernelSite, name: str, carried: Sequence[Address]) -> Context:
        scratch = site.step.scratch
        start_bytes = site.context.start_bytes(scratch) if scratch else 0
        return Context(self.parts[name], carried, start_bytes, f"{site.label}_{name}_")
