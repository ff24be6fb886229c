"""What a library that trains keeps in its state, and where each trained value lies in that."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.model.digests import model_digest
from omtoolkit.runtime.program import row_count
from omtoolkit.runtime.training.folded_scales import folded_ranges
from omtoolkit.targets.c.state import Field, SavedFormat, Use
from omtoolkit.targets.protocol import Probe
from omtoolkit.targets.retraining import Retraining

VERSION = 1
_ARRAYS = ("weights", "first_moments", "second_moments")
BATCH = Use("gradients", "the batch's sum and count")
_MOMENTS = Use("optimizer", "Adam's two moments")
RATE_FIELD = Field("rate", "float32", None, Use("optimizer", "the learning rate"))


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
    def __init__(self, training: Retraining) -> None:
        self._job = training
        self.spans: dict[int, Span] = {}  # By tensor index.
        self.count = 0  # Of trained values.
        for _, _, tensor, rows in training.selection.all_parameters():
            if rows and tensor.index not in self.spans:
                self.spans[tensor.index] = span = Span(tensor, rows, self.count)
                self.count += span.size
        ranges = folded_ranges(training.program)
        self.folded = [(span, ranges[i]) for i, span in self.spans.items() if i in ranges]
        self.batch = (
            Field("samples", "uint32", None, BATCH, "In the batch so far."),
            Field("sums", "float32", self.count, BATCH, "Of their gradients."),
        )

    @cached_property
    def format(self) -> SavedFormat:
        """The rate is not part of its identity, so a firmware update may change that."""
        optimizer = self._job.config.optimizer
        fields = [
            Field("step", "uint32", None, Use("optimizer", "the step, and the saved state's seal")),
            Field("weights", "float32", self.count, Use("weights", "the trained weights")),
        ]
        if optimizer == "adam":
            fields.append(Field("first_moments", "float32", self.count, _MOMENTS))
            # An infinite second moment only keeps its weight still.
            fields.append(Field("second_moments", "float32", self.count, _MOMENTS, "", True))
        subject = "model, plan or optimizer"
        return SavedFormat(VERSION, fields, lambda: [*self.trained, optimizer], subject)

    @cached_property
    def trained(self) -> list[object]:
        """The model before training, and the rows that learn."""
        rows = [[index, span.rows.start, span.rows.stop] for index, span in self.spans.items()]
        return [model_digest(self._job.source.model), rows]

    def flat(self, weights: Mapping[int, Array]) -> Array:
        """The trained values in their order. A tensor that is not given has the model's own."""
        parts = (
            weights.get(index, _by_row(span.tensor)).reshape(-1, span.row_size)[span.rows].ravel()
            for index, span in self.spans.items()
        )
        return np.concatenate([*parts])

    def offset_bytes(self, probe: Probe, within: SavedFormat | None = None) -> int:
        """In its own format, or `within` another that has its fields."""
        span = self.spans[probe.tensor_index]
        position = span.start + probe.position - span.rows.start * span.row_size
        return (within or self.format).offset_bytes(_ARRAYS[probe.moment]) + 4 * position

    def parse(self, content: bytes) -> dict[int, Array]:
        """The trained tensors, whole. Bytes after the state are ignored."""
        tensors = {index: _by_row(span.tensor).copy() for index, span in self.spans.items()}
        self.fill(tensors, self.format.read(content)["weights"])
        return tensors

    def fill(self, tensors: Mapping[int, Array], flat: Array) -> None:
        """The reverse of `flat`. The rows that are not trained stay as they are."""
        for index, span in self.spans.items():
            rows = flat[span.start :][: span.size].reshape(-1, span.row_size)
            tensors[index].reshape(-1, span.row_size)[span.rows] = rows


def _by_row(tensor: Tensor) -> Array:
    assert tensor.data is not None
    return tensor.data.reshape(row_count(tensor), -1)
