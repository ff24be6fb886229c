"""Each sample's class, and what the order of the classes does to training."""

import numpy as np

from omtoolkit.runtime.host.chunks import chunks
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.messages import SHUFFLE
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.metrics import Classifier

_GROUPED = 0.2  # Of the changes of class between neighbours that a random order would have.


def sample_classes(program: Program, data: Dataset) -> Array | None:
    """Each sample's class in the main output. None unless every sample has exactly one."""
    ends = signature(program)
    targets = data.target_rows[ends.main_position]
    classifier = Classifier(ends.main_head, [data.typical_targets[ends.main_position]])
    if not classifier.applies or (not classifier.is_yes_or_no and classifier.head.cells > 1):
        return None
    pieces = (targets[chunk] for chunk in chunks(program, len(data)))
    classes = np.concatenate([classifier.decisions(rows, rows)[0] for rows in pieces])
    return classes if len(classes) == len(data) else None


def order_warning(program: Program, data: Dataset, config: TrainConfig) -> str:
    """A warning if the batches, in the data's order, would each hold few classes. Otherwise ""."""
    classes = None if config.shuffle else sample_classes(program, data)
    if classes is None or len(classes) <= config.batch_size:
        return ""
    counts = np.unique(classes, return_counts=True)[1]
    changes = np.count_nonzero(np.diff(classes))
    by_chance = len(classes) - np.square(counts).sum() / len(classes)
    is_sorted = 0 < changes == len(counts) - 1 and np.median(counts) > 1
    has_long_runs = len(classes) / (changes + 1) >= config.batch_size / 2
    if not (is_sorted or (changes < _GROUPED * by_chance and has_long_runs)):
        return ""
    return (
        f"the training data is {'sorted' if is_sorted else 'sorted into long runs'} by class, so "
        "the model will favour the classes that come last; "
        + SHUFFLE
        + ", and mix the samples on the device too"
    )
