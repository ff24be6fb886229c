"""What every target provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import Program, Selection, compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.targets.verdicts import Finding


class Job(NamedTuple):
    """One plan on one program, with the settings to train it by."""

    program: Program
    selection: Selection
    config: TrainConfig


class Target(ABC):
    """Something that runs and trains models: its arithmetic, its use of RAM, and its faults."""

    name: str  # As users give it.
    subject: str  # In words, for the heading of a verdict.
    arithmetic = Arithmetic()
    # What to try where it can train nothing of a model.
    way_out = ""

    @property
    def device(self) -> "Target":
        """The real device whose verdict a sweep shows beside each plan."""
        return self

    def program(self, model: Model) -> Program:
        return compile_model(model, self.arithmetic)

    @abstractmethod
    def inference_schedule(self, program: Program) -> Schedule: ...

    @abstractmethod
    def training_schedule(self, job: Job) -> Schedule: ...

    @abstractmethod
    def inference_findings(self, program: Program) -> Iterable[Finding]: ...

    @abstractmethod
    def training_findings(self, job: Job) -> Iterable[Finding]: ...

    def file_findings(self, program: Program, selection: Selection | None) -> Iterable[Finding]:
        """Faults of the model's file. Saving it again mends them, so a sweep overlooks them."""
        return ()

    def traps(self, program: Program, job: Job | None) -> Iterable[str]:
        """Warnings about how the files are used, in training or, without a job, in inference."""
        return ()

    def checkpoint_traps(self, job: Job, checkpoint: Checkpoint) -> Iterable[str]:
        """Warnings about resuming from this checkpoint on the device."""
        return ()

    def is_modelled(self, verdict: Verdict) -> bool:
        """Whether a sweep's RAM figure for a plan with this verdict goes beyond what is known."""
        return verdict in (Verdict.UNSUPPORTED, Verdict.UNVERIFIED)
