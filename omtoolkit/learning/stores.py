"""What `Replay` keeps of a sample, and what its network reads of that."""

from collections.abc import Sequence

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.host.loop import execute, runs_samples_apart, separate_frame
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import scheduler
from omtoolkit.runtime.training.cached_data import crossing
from omtoolkit.targets.learner_design import row_bytes
from omtoolkit.targets.retraining import Retraining

_LEAST_LARGEST = np.float32(1e-30)


def stored_tensor(training: Retraining) -> Tensor:
    """What the first trained kernel reads, unless the input is smaller or that is not all."""
    source, first = training.source, min(training.selection.ranks)
    known, (given,) = known_values(source), source.inputs
    read = [source.graph.tensors[index] for index in crossing(source, first) if index not in known]
    is_enough = len(read) == 1 and read[0].type_name in ("float32", "int8")
    return read[0] if is_enough and row_bytes(read[0]) <= row_bytes(given) else given


def packed(values: Array) -> Array:
    """A row of int8 for each sample. Floats follow the four bytes of their scale."""
    rows = values.reshape(len(values), -1)
    if rows.dtype == np.int8:
        return rows
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), _LEAST_LARGEST) / np.float32(127)
    steps = quant.round_half_away(rows / scales).astype(np.int8)
    return np.hstack([scales.astype("<f4").view(np.int8), steps])


def unpacked(rows: Array, tensor: Tensor) -> Array:
    if tensor.dtype != np.int8:
        rows = rows[:, 4:] * np.ascontiguousarray(rows[:, :4]).view("<f4")
    return rows.reshape(len(rows), *tensor.shape)


def tail_inputs(training: Retraining, stored: Tensor, values: Array) -> dict[int, Array]:
    """All that the kernels from the first trained one on read, as real values."""
    source, first = training.source, min(training.selection.ranks)
    parts = [values] if runs_samples_apart(source) else np.split(values, len(values))
    frames = [_front(source, stored, part, first) for part in parts]
    tensors, known = source.graph.tensors, known_values(source)
    return {
        index: quant.real_values(
            _joined([f[index] for f in frames], index in known), tensors[index]
        )
        for index in crossing(source, first)
    }


def _joined(parts: Sequence[Array], is_known: bool) -> Array:
    return parts[0] if is_known else np.concatenate(parts)


def _front(source: Program, stored: Tensor, values: Array, first: int) -> dict[int, Array]:
    known = {index: array[None] for index, array in known_values(source).items()}
    frame = separate_frame(source, known | {stored.index: values})
    if stored.index in source.graph.inputs:
        execute(source, scheduler(source).inference.steps[:first], frame)
    return frame.values
