"""The part of a job that trains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.signature import Signature, signature
from omtoolkit.runtime.training.config import TrainConfig


class Retraining(NamedTuple):
    """One plan on one program, with the settings to train it by."""

    program: Program  # In the form that the target trains.
    selection: Selection
    config: TrainConfig
    source: Program  # The model as it was given. It has the same kernel and tensor indexes.

    @property
    def signature(self) -> Signature:
        """Firmware takes the model's own inputs, and gives the outputs of the trained form."""
        return replace(signature(self.program), inputs=signature(self.source).inputs)

    @property
    def is_sparse(self) -> bool:
        """Whether firmware takes class numbers as its targets."""
        return self.config.loss == "sparse_cross_entropy"

    @property
    def target_size(self) -> int:
        """The floats that firmware takes as one sample's target."""
        head = signature(self.program).main_head
        return head.cells if self.is_sparse else head.size

    def device_targets(self, targets: Array) -> Array:
        """A row for each sample, as firmware takes it: a sparse target is a class number."""
        if not self.is_sparse:
            return targets
        return signature(self.program).main_head.by_cell(targets).argmax(axis=2).astype(np.float32)

    @property
    def sample_bytes(self) -> int:
        """One sample's inputs and target, as firmware takes them."""
        return signature(self.source).input_bytes + 4 * self.target_size
