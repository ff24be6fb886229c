"""WHILE. Its two subgraphs are lowered like any other, and work inside its scratch."""

from collections.abc import Sequence
from typing import Any

from omtoolkit.runtime.ops import control
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.emitters.base import Emitter, Site, emits
from omtoolkit.targets.c.lowering import Argument, Lowering
from omtoolkit.targets.c.sites import Context, KernelSite


@emits(control.While)
class While(Emitter):
    """Its outputs hold the carried values. One that the body hands on unchanged is not copied."""

    types = ("float32", "int8", "int32", "bool")

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.parts = {name: Lowering(program) for name, program in kernel.subprograms.items()}
        for name, part in self.parts.items():
            for index, problem in part.problems.items():
                raise UnsupportedError(
                    f"{problem} ({part.source.graph.operators[index]} of its {name})"
                )
            if part.variables:
                raise UnsupportedError(f"cannot keep variables in a loop's {name}")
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

    def forward(self, site: Site) -> None:
        assert isinstance(site, KernelSite)
        changing = [n for n in self.data_slots if n not in self.aliases]
        carried = [site.output(n) if n in changing else site.input(n) for n in self.data_slots]
        for n in changing:
            site.call("copy_bytes", carried[n], site.input(n), self.node.outputs[n].size_bytes)
        site.statement("for (;;) {")
        condition = self._steps(site, "condition", carried)
        site.statement(
            f"if (!*({condition.pointer(condition.lowering.outputs[0], 'bool')})) break;"
        )
        body = self._steps(site, "body", carried)
        site.statement(text.comment("The values for the next round."))
        for n in changing:
            tensor = self.node.outputs[n]
            result = body.pointer(body.lowering.outputs[n], tensor.type_name)
            site.call("copy_bytes", carried[n], result, tensor.size_bytes)
        site.statement("}")

    def _steps(self, site: KernelSite, name: str, carried: list[str]) -> Context:
        part, outer, scratch = self.parts[name], site.context, site.use.scratch
        start_bytes = outer.start_bytes(scratch) if scratch else 0
        context = Context(part, outer.constants, carried, start_bytes, f"{site.label}_{name}_")
        for position in range(len(part.steps)):
            if statements := context.statements(position):
                site.statement(text.comment(f"In its {name}: {context.heading(position)}"))
                for statement in statements:
                    site.statement(statement)
        return context
