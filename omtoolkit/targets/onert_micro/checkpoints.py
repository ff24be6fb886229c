"""A run's state as the checkpoint that onert-micro loads."""

import numpy as np

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.training.epochs import EpochLoop
from omtoolkit.targets.onert_micro.operators import has_backward


def checkpoint_of(loop: EpochLoop, epoch_counter: int) -> Checkpoint:
    """Lists every tensor that the device's loader asks for; untrained ones get zero moments."""
    program, optimizer = loop.program, loop.optimizer
    first = loop.selection.first if loop.selection.is_last_n else 0
    stored = {
        tensor.index: tensor.data
        for index in reversed(program.trainable)
        if index in loop.selection.ranks
        or (index >= first and has_backward(type(program.kernels[index])))
        for tensor in program.kernels[index].node.inputs
        if tensor and tensor.data is not None and tensor.dtype == np.float32
    }
    weights = stored | {index: array.copy() for index, array in loop.weights.items()}
    moments = [
        {index: np.zeros_like(array) for index, array in stored.items()}
        | loop.by_tensor(flat.copy())
        if loop.config.optimizer == "adam" and optimizer.step
        else {}
        for flat in (optimizer.first_moments, optimizer.second_moments)
    ]
    return Checkpoint(weights, moments[0], moments[1], optimizer.step, epoch_counter)
