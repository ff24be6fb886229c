"""The device's checkpoint: weights, Adam's moments and two counters."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.formats import framing
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError

_COUNT_OFFSET = 16
_TABLE_OFFSET = 20


@dataclass(frozen=True)
class Checkpoint:
    """Arrays are keyed by tensor index, in file order. SGD leaves the moments empty."""

    weights: Mapping[int, Array]
    first_moments: Mapping[int, Array]
    second_moments: Mapping[int, Array]
    step: int
    epoch: int = 0


def parse_checkpoint(content: bytes, model: Model, least_tensors: int | None = None) -> Checkpoint:
    """With `least_tensors`, the file may lack the tensors that were appended after so many."""
    framing.expect(framing.CHECKPOINT, content)
    first_at, second_at, counters_at = framing.unpack("<3I", content, framing.HEADER_BYTES)
    step, epoch = framing.unpack("<2I", content, counters_at)
    (count,) = framing.unpack("<I", content, _COUNT_OFFSET)
    tensors = model.tensors[:count] if least_tensors and count >= least_tensors else model.tensors
    framing.expect_tensor_count(content, _COUNT_OFFSET, tensors)

    def table(start: int, end: int) -> dict[int, Array]:
        arrays = {}
        for index, buffer in framing.read_table(content, start, tensors, end).items():
            tensor = model.tensors[index]
            if not tensor.is_constant or tensor.dtype != np.float32:
                raise ToolkitError(f"it belongs to another model: {tensor} is no float weight")
            arrays[index] = np.frombuffer(buffer, np.float32).reshape(tensor.shape)
            if not np.isfinite(arrays[index]).all():
                raise ToolkitError(f"it holds NaN or infinity for {tensor}")
        return arrays

    weights = table(_TABLE_OFFSET, first_at or counters_at)
    if not first_at:
        return Checkpoint(weights, {}, {}, step, epoch)
    first, second = table(first_at, second_at), table(second_at, counters_at)
    if not weights.keys() == first.keys() == second.keys() or any(
        (moment < 0).any() for moment in second.values()
    ):
        raise ToolkitError("it is damaged: Adam's moments do not fit its weights")
    return Checkpoint(weights, first, second, step, epoch)


def serialize_checkpoint(checkpoint: Checkpoint, model: Model) -> bytes:
    count = len(model.tensors)
    body = b""
    starts: list[int] = []
    for arrays in (checkpoint.weights, checkpoint.first_moments, checkpoint.second_moments):
        present = bool(arrays) or not starts
        starts.append(_TABLE_OFFSET + len(body) if present else 0)
        if present:
            buffers = {index: array.tobytes() for index, array in arrays.items()}
            body += framing.write_table(buffers, count, starts[-1])
    offsets = struct.pack("<4I", starts[1], starts[2], _TABLE_OFFSET + len(body), count)
    counters = struct.pack("<2I", checkpoint.step, checkpoint.epoch)
    return framing.header(framing.CHECKPOINT) + offsets + body + counters
