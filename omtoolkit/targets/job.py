"""A job: everything that the user chose, resolved once and then handed around."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.signature import Signature, signature
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.hardware.boards import Board

if TYPE_CHECKING:
    from omtoolkit.targets.protocol import Target

Derived = TypeVar("Derived")


class Retraining(NamedTuple):
    """The part of a job that trains: one plan on one program, with its settings."""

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


@dataclass(frozen=True, eq=False)
class Job:
    """One model on one target and board. Without a plan it is inference alone.

    Get one from `Target.job`, or by the target's name from `jobs.resolve`.
    """

    target: "Target"
    source: Program  # The model as it was given, in the target's arithmetic.
    board: Board
    plan: TrainPlan | None = None
    training: Retraining | None = None
    has_default_config: bool = False  # The user gave a plan and no config.
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def with_plan(self, plan: TrainPlan, config: TrainConfig | None) -> "Job":
        """The job that trains this plan, with the same model, target and board."""
        program = self.trained_form
        selection = select(program, plan)
        training = Retraining(program, selection, config_or_default(program, config), self.source)
        return replace(self, plan=plan, training=training, has_default_config=config is None)

    @property
    def inference(self) -> "Job":
        """The same job without its plan."""
        return Job(self.target, self.source, self.board) if self.training else self

    @property
    def on_device(self) -> "Job":
        """The same job for the real device, where the target only extends one."""
        device = self.target.device
        return self if device is self.target else replace(self, target=device)

    @property
    def model(self) -> Model:
        return self.source.model

    @property
    def config(self) -> TrainConfig | None:
        return self.training.config if self.training else None

    @property
    def trained_form(self) -> Program:
        """The program that a plan applies to. For generated C that is a float32 twin."""
        return self.target.training_program(self.source)

    @property
    def signature(self) -> Signature:
        """Of the firmware."""
        return self.training.signature if self.training else signature(self.source)

    def require_training(self) -> Retraining:
        assert self.training, "this job has no plan"
        return self.training

    @cached_property
    def schedule(self) -> Schedule:
        return self.target.schedule(self)

    @cached_property
    def costs(self) -> Costs:
        return self.target.costs(self)

    def derived(self, make: Callable[["Job"], Derived]) -> Derived:
        """`make(self)`, computed once. This is how a target keeps what it works out for a job."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]
