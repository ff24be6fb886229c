"""What a learner is made of. Python and generated C both follow these records and constants.

docs/learning.md explains the methods, and how much each constant matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from omtoolkit.runtime.heads import LOGISTIC, Head
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.deriving import Deriving
from omtoolkit.targets.retraining import Retraining

# Saved states depend on the first three, so a change to one needs a new format.
MOST_FEATURES = 32  # More are folded into this many.
LEAST_GRID = 4  # An image with at least so many rows and columns is averaged in quarters.
LENGTH_WEIGHT = 0.5  # Of the logarithm of the features' length, beside their direction.

OLD_MEAN_SAMPLES = 0.3  # A class's mean in `old` counts as so many of the user's samples.
BARE_REACH = 2.5  # Without `old`: the distance at which a prototype counts as much as the model.
UNTAUGHT_WEIGHT = 16.0  # For a class that the user has not shown, the model counts so much more.
MOST_SCATTER_SAMPLES = 4096.0  # Later samples of a class only move its mean. Float32 holds no more.
MOST_COUNT = 2.0**20
LEAST_DISTANCE, MOST_RATIO, LEAST_SQUARES = 1e-6, 1e4, 1e-30

STEPS_PER_SAMPLE, STEPS_PER_CLASS = 48, 256  # What a sample owes, and a class's first one more.
OLD_PERIOD = 3  # One step in so many takes a sample of `old`.
HELD_SLOT = 2  # A class's third sample is held back for the checks.
SMOOTHING = 0.1  # The share of a target that is spread over all classes.
CHECK_STEPS = 2048  # The most steps between two checks.
TOLERATED_LOSS = 4  # A check lets the network lose one in so many held-back samples.
RETRY_RATE, MOST_FAILURES = 0.25, 4
FIT_STEPS = 32  # The network's fit is a mean over about so many of the user's samples.
NETWORK_WEIGHT = 2.0  # Beside the prototypes' 1, once it fits all of the user's samples.


class FeatureMap(NamedTuple):
    """A tensor as an image, which is averaged whole or in 2 x 2 cells."""

    kernel_index: int
    tensor: Tensor
    height: int
    width: int
    channels: int

    @property
    def cells(self) -> int:
        """Along each of the two axes."""
        return 2 if min(self.height, self.width) >= LEAST_GRID else 1

    @property
    def size(self) -> int:
        """The values that describe a sample: its folded features, and one for their length."""
        return min(self.cells**2 * self.channels, MOST_FEATURES) + 1


class Prior(NamedTuple):
    """What `old` says of the features. It lies in flash, and no saved byte depends on it."""

    scatter: Array  # (size, size), and positive definite.
    samples: float  # That the scatter counts as.
    means: Array  # (classes, size)
    has_mean: Array  # (classes,)


class Stored(NamedTuple):
    """One tensor of a sample that `Replay` keeps."""

    tensor: Tensor
    is_packed: bool  # As int8 behind one float32 scale. Otherwise its bytes are kept as they are.

    @property
    def size_bytes(self) -> int:
        return self.tensor.size + 4 if self.is_packed else self.tensor.size_bytes


class Store(NamedTuple):
    """Samples in the form that `Replay` keeps: a row of int8 for each."""

    rows: Array
    labels: Array


@dataclass(frozen=True, eq=False)
class Network:
    """The part of a `Replay` learner that gradients train."""

    training: Retraining  # Of the model with its main output alone, and a value for each class.
    first_weights: dict[int, Array]  # In place of that model's own.
    stored: tuple[Stored, ...]  # The inputs, or what the kernels from the first trained on read.
    per_class: int
    old: Store  # In the order of the classes.
    held: Store  # More of `old`, for the checks.
    held_model_hits: int  # How many of those the model gets right.

    @property
    def row_bytes(self) -> int:
        return row_bytes(self.stored)


def row_bytes(parts: Sequence[Stored]) -> int:
    return sum(part.size_bytes for part in parts)


@dataclass(frozen=True, eq=False)
class Design(Deriving):
    source: Program  # The model, in generated C's arithmetic.
    features: FeatureMap
    classes: int
    kept: int  # The first so many classes are the model's own.
    prior: Prior
    network: Network | None = None


def class_count(head: Head) -> int:
    """One output tells two classes apart."""
    return max(head.size, 2)


def is_sigmoid(head: Head) -> bool:
    return head.ending == LOGISTIC or head.size == 1
