"""Handing tensors from inside the graph to other code, as a learner's features are."""

from collections.abc import Sequence

from omtoolkit.runtime.model import Tensor
from omtoolkit.targets.c.steps import Step, Steps, buffers


def tap(steps: Steps, tensors: Sequence[Tensor]) -> Steps:
    """A step reads each right after it is computed. They take the place of the graph's outputs."""
    wanted, found = {tensor.index: tensor for tensor in tensors}, Steps()
    for step in steps:
        found.append(step.emptied() if step.phase == "loss" else step)
        for buffer in buffers(*step.outputs):
            if buffer.owner in wanted:
                found.append(Step(*step[:2], inputs={0: buffer}, taps=wanted[buffer.owner]))
    return found
