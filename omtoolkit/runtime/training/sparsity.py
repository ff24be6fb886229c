"""How many of a backward pass's gradients are zero, as behind a RELU or a max pool."""

from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime.host.loop import execute, separate_frame
from omtoolkit.runtime.host.samples import random_inputs
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import Batching, scheduler
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.preconditions import obstacle
from omtoolkit.runtime.training.selection import select

_SAMPLES = 4


def nonzero_shares(program: Program) -> dict[int, float]:
    """For each layer that gradients can reach: the share of its sums that get one, on noise."""
    selections = (select(program, TrainPlan({index: "all"})) for index in program.trainable)
    deepest = next((item for item in selections if not obstacle(program, item)), None)
    if deepest is None:
        return {}
    rng = np.random.default_rng(0)

    def seeds(outputs: Sequence[Array]) -> list[Array]:
        return [rng.normal(size=y.shape).astype(np.float32) for y in outputs]

    noise = zip(program.graph.inputs, random_inputs(program, _SAMPLES), strict=True)
    frame = separate_frame(program, dict(noise))
    frame.loss_gradient, frame.first_trained = seeds, deepest.first
    execute(
        program, scheduler(program).training(deepest, Batching(False, 0)).steps, frame, free=False
    )
    shares = {}
    for index in program.trainable:
        kernel = program.kernels[index]
        if kernel.subprograms:  # A loop's sums are inside its body.
            continue
        output, (low, high) = kernel.node.output.index, kernel.bounds
        if output in frame.gradients:
            values = frame.values[output]
            is_open = (values > low) & (values < high)
            shares[index] = float(np.mean(is_open & (frame.gradients[output] != 0)))
    return shares
