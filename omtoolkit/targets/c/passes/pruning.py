"""Dropping work that no output depends on."""

from collections.abc import Container

from omtoolkit.targets.c.steps import Steps, buffers


def drop_unused(steps: Steps, given: Container[int] = ()) -> Steps:
    """A dropped step stays in the list and does nothing, so that every kernel has its row.

    The tensors that are `given` need not be computed.
    """
    read, unused = set[int](), set[int]()
    for step in reversed(steps):
        written = [buffer.owner for buffer in buffers(*step.outputs)]
        if step.phase == "forward" and written and read.isdisjoint(written):
            unused.add(step.kernel_index)
        elif step.phase != "backward":
            read.update(b.owner for b in buffers(*step.inputs.values()) if b.owner not in given)
    return [step.emptied() if step.kernel_index in unused else step for step in steps]
