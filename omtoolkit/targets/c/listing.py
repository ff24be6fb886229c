"""Each step's code on its own, for people to read."""

from collections.abc import Iterator

from omtoolkit.targets.c.functions import StepFunctions
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.printing import Printer
from omtoolkit.targets.protocol import Order


def listing(lowering: Lowering) -> Iterator[tuple[int | None, int | None, str]]:
    """For each step: the kernel that does its work, the tensor that it widens, and its function."""
    name, printer = Order().name, Printer(shows_tables=False)
    functions = StepFunctions(lowering, name)
    doers = {(s.phase, s.repeat, i): s.kernel_index for s in lowering.steps for i in s.absorbed}
    for position, step in enumerate(lowering.steps):
        function = functions.loss if step.phase == "loss" else functions.steps.get(position)
        done_by = None if function else doers.get((step.phase, step.repeat, step.kernel_index))
        code = printer.function(function) if function else ""
        yield done_by, step.widens.index if step.widens else None, code
    if lowering.training:
        yield None, None, printer.function(functions.flush("void", f"{name}_flush"))
