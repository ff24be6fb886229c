"""Where each trained value lies in the state, and the saved form of that state.

Little-endian: u32 version, eight bytes of digest, u32 CRC-32 of all that follows, u32 step, the
trained values as float32, and under Adam its first and then its second moments.
"""

import struct
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.model.digests import digest, model_digest
from omtoolkit.runtime.program import row_count
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import batching
from omtoolkit.targets.protocol import Probe
from omtoolkit.targets.retraining import Retraining

VERSION = 1
_HEADER = struct.Struct("<I8sII")
_UNCHECKED_BYTES = 16  # The CRC covers what follows it.
HEADER_BYTES = _HEADER.size


class Span(NamedTuple):
    """The trained rows of one tensor, and where they start among all trained values."""

    tensor: Tensor
    rows: range
    start: int

    @property
    def row_size(self) -> int:
        return self.tensor.size // row_count(self.tensor)

    @property
    def size(self) -> int:
        return self.row_size * len(self.rows)


class SavedState:
    def __init__(self, job: Retraining) -> None:
        self._job = job
        self.spans: dict[int, Span] = {}  # By tensor index.
        self.count = 0  # Of trained values.
        for _, _, tensor, rows in job.selection.all_parameters():
            if rows and tensor.index not in self.spans:
                self.spans[tensor.index] = span = Span(tensor, rows, self.count)
                self.count += span.size
        self.moments = batching(job.config).moments
        self.size_bytes = HEADER_BYTES + 4 * self.count * (1 + self.moments)

    @cached_property
    def trained(self) -> list[object]:
        """The model before training, and the rows that learn."""
        rows = [[index, span.rows.start, span.rows.stop] for index, span in self.spans.items()]
        return [model_digest(self._job.source.model), rows]

    @cached_property
    def digest(self) -> bytes:
        """Of what is trained, and the optimizer. The rate may change."""
        return bytes.fromhex(digest([*self.trained, self._job.config.optimizer]))[:8]

    def flat(self, weights: Mapping[int, Array]) -> Array:
        """The trained values in their order. A tensor that is not given has the model's own."""
        parts = (
            weights.get(index, _by_row(span.tensor)).reshape(-1, span.row_size)[span.rows].ravel()
            for index, span in self.spans.items()
        )
        return np.concatenate([*parts])

    def offset_bytes(self, probe: Probe) -> int:
        span = self.spans[probe.tensor_index]
        position = span.start + probe.position - span.rows.start * span.row_size
        return HEADER_BYTES + 4 * (probe.moment * self.count + position)

    def parse(self, content: bytes) -> dict[int, Array]:
        """The trained tensors, whole. Bytes after the state are ignored."""
        if len(content) < HEADER_BYTES:
            raise ToolkitError(f"its {len(content)} bytes are too few for a saved state")
        version, found, crc, _ = _HEADER.unpack_from(content)
        if version != VERSION:
            raise ToolkitError(
                f"this is no saved state of version {VERSION}: it starts with {version}"
            )
        if found != self.digest:
            raise ToolkitError("it was saved for another model, plan or optimizer")
        checked = content[_UNCHECKED_BYTES : self.size_bytes]
        if len(content) < self.size_bytes or zlib.crc32(checked) != crc:
            raise ToolkitError("it is damaged or cut short: its CRC does not match")
        floats = np.frombuffer(content, "<f4", self.count * (1 + self.moments), HEADER_BYTES)
        # An infinite second moment only keeps its weight still.
        if not np.isfinite(floats[: 2 * self.count]).all() or np.isnan(floats).any():
            raise ToolkitError(
                "it is damaged: it holds NaN or infinite weights, which a bad sample or too high "
                "a rate left behind; go back to an earlier saved state"
            )
        values, tensors = floats[: self.count], {}
        for index, span in self.spans.items():
            tensors[index] = _by_row(span.tensor).copy()
            tensors[index][span.rows] = values[span.start :][: span.size].reshape(
                len(span.rows), -1
            )
        return tensors


def _by_row(tensor: Tensor) -> Array:
    assert tensor.data is not None
    return tensor.data.reshape(row_count(tensor), -1)
