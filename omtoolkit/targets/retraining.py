"""The part of a job that trains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.signature import Signature, signature
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.losses import output_losses


class Retraining(NamedTuple):
    """One plan on one program, with the settings to train it by."""

    program: Program  # In the form that the target trains.
    selection: Selection
    config: TrainConfig
    source: Program  # The model as it was given. It has the same kernel and tensor indexes.

    @property
    def signature(self) -> Signature:
        """Firmware takes the model's own inputs, and gives the outputs of the trained form."""
        own = signature(self.source)
        return replace(signature(self.program), inputs=own.inputs, id_ranges=own.id_ranges)

    @property
    def losses(self) -> tuple[str, ...]:
        """One for each output."""
        return output_losses(self.program, self.config.loss)

    def is_sparse(self, position: int = 0) -> bool:
        """Whether firmware takes class numbers as this output's targets."""
        return self.losses[position] == "sparse_cross_entropy"

    @property
    def target_sizes(self) -> list[int]:
        """For each output, the floats that firmware takes as one sample's target."""
        heads = enumerate(signature(self.program).heads)
        return [head.cells if self.is_sparse(position) else head.size for position, head in heads]

    def device_targets(self, targets: Array, position: int = 0) -> Array:
        """One output's targets, as firmware takes them: a sparse target is a class number."""
        if not self.is_sparse(position):
            return targets
        head = signature(self.program).heads[position]
        return head.by_cell(targets).argmax(axis=2).astype(np.float32)

    @property
    def sample_bytes(self) -> int:
        """One sample's inputs and targets, as firmware takes them."""
        return signature(self.source).input_bytes + 4 * sum(self.target_sizes)
