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
from omtoolkit.targets.learner_design import Stored, row_bytes
from omtoolkit.targets.retraining import Retraining

_LEAST_LARGEST = np.float32(1e-30)


def stored_parts(training: Retraining) -> tuple[Stored, ...]:
    """What the kernels from the first trained one on read, unless the inputs are smaller."""
    source, first = training.source, min(training.selection.ranks)
    known = known_values(source)
    read = [source.graph.tensors[index] for index in crossing(source, first) if index not in known]
    choices = [
        tuple(
            Stored(t, t.dtype == np.float32 and not _becomes_integers(source, t)) for t in tensors
        )
        for tensors in (read, source.inputs)
        if tensors
    ]
    return min(choices, key=row_bytes)


def _becomes_integers(source: Program, tensor: Tensor) -> bool:
    """Whether a CAST reads these floats before any layer does. They are ids, so none may change."""
    holders = {tensor.index}
    for kernel in source.kernels:
        operator = kernel.node.operator
        if holders.intersection(operator.inputs) and not kernel.macs:
            if operator.opcode == "CAST" and kernel.node.output.dtype.kind in "iu":
                return True
            holders.update(operator.outputs)
    return False


def packed(values: Sequence[Array], parts: Sequence[Stored]) -> Array:
    """A row of int8 for each sample, with one part after the other."""
    pieces = []
    for array, part in zip(values, parts, strict=True):
        rows = np.ascontiguousarray(array).reshape(len(array), part.tensor.size)
        if part.is_packed:
            largest = np.maximum(np.abs(rows).max(axis=1, keepdims=True), _LEAST_LARGEST)
            scales = largest / np.float32(127)
            pieces.append(scales.astype("<f4").view(np.int8))
            rows = quant.round_half_away(rows / scales).astype(np.int8)
        pieces.append(rows.view(np.int8))
    return np.hstack(pieces)


def unpacked(rows: Array, parts: Sequence[Stored]) -> list[Array]:
    found, ends = [], np.cumsum([part.size_bytes for part in parts])
    for piece, (tensor, is_packed) in zip(np.hsplit(rows, ends[:-1]), parts, strict=True):
        if is_packed:
            values = piece[:, 4:] * np.ascontiguousarray(piece[:, :4]).view("<f4")
        else:
            values = np.ascontiguousarray(piece).view(tensor.dtype)
        found.append(values.reshape(len(rows), *tensor.shape))
    return found


def tail_inputs(
    training: Retraining, parts: Sequence[Stored], values: Sequence[Array]
) -> dict[int, Array]:
    """All that the kernels from the first trained one on read, as real values."""
    source, first = training.source, min(training.selection.ranks)
    singly = [slice(n, n + 1) for n in range(len(values[0]))]
    frames = [
        _front(source, {p.tensor.index: x[rows] for p, x in zip(parts, values, strict=True)}, first)
        for rows in ([slice(None)] if runs_samples_apart(source) else singly)
    ]
    tensors, known = source.graph.tensors, known_values(source)
    return {
        index: quant.real_values(
            _joined([f[index] for f in frames], index in known), tensors[index]
        )
        for index in crossing(source, first)
    }


def _joined(parts: Sequence[Array], is_known: bool) -> Array:
    return parts[0] if is_known else np.concatenate(parts)


def _front(source: Program, stored: dict[int, Array], first: int) -> dict[int, Array]:
    known = {index: array[None] for index, array in known_values(source).items()}
    frame = separate_frame(source, known | stored)
    if not frame.values.keys() >= {*crossing(source, first)}:
        execute(source, scheduler(source).inference.steps[:first], frame)
    return frame.values
