"""What every target provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program, Selection, compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.rewrites.mending import Mending
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.heads import heads
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.verdicts import Finding


class Job(NamedTuple):
    """One plan on one program, with the settings to train it by."""

    program: Program  # In the form that the target trains.
    selection: Selection
    config: TrainConfig
    source: Program  # The model as it was given. It has the same kernel and tensor indexes.

    @property
    def is_sparse(self) -> bool:
        """Whether firmware takes class numbers as its targets."""
        return self.config.loss == "sparse_cross_entropy"

    @property
    def target_size(self) -> int:
        """The floats that firmware takes as one sample's target."""
        return heads(self.program)[0].cells if self.is_sparse else self.program.outputs[0].size

    def device_targets(self, targets: Array) -> Array:
        """A row for each sample, as firmware takes it: a sparse target is a class number."""
        if not self.is_sparse:
            return targets
        return heads(self.program)[0].by_cell(targets).argmax(axis=2).astype(np.float32)

    @property
    def sample_bytes(self) -> int:
        """One sample's inputs and target, as firmware takes them."""
        return sum(tensor.size_bytes for tensor in self.source.inputs) + 4 * self.target_size


class Order(NamedTuple):
    """What the user asks of the firmware, besides its job."""

    name: str = "net"
    class_names: Sequence[str] = ()
    first_weights: Mapping[int, Array] = {}  # By tensor index, in place of the model's own.


class Probe(NamedTuple):
    """One value that training must reach, within a margin that is small beside its change."""

    tensor_index: int
    position: int  # In the flattened tensor.
    moment: int  # 0 for the weight itself, and 1 or 2 for one of Adam's moments.
    value: float
    margin: float


class Lesson(NamedTuple):
    """One epoch of training on the samples of `Examples`."""

    targets: Array
    first_loss: float
    outputs: Array  # Afterwards.
    probes: Sequence[Probe]

    def tables(
        self, offset_bytes: Callable[[Probe], int], probes: Sequence[Probe]
    ) -> dict[str, Array]:
        """By their names in a self-test."""
        return {
            "targets": self.targets,
            "trained_outputs": self.outputs,
            "probe_offsets": np.array([*map(offset_bytes, probes)], np.int32),
            "probe_values": np.array([probe.value for probe in probes], np.float32),
            "probe_margins": np.array([probe.margin for probe in probes], np.float32),
        }


class Examples(NamedTuple):
    """A few samples with the toolkit's results, for firmware to check itself against."""

    inputs: Sequence[Array]  # An array for each of the model's.
    outputs: Sequence[Array]
    lesson: Lesson | None = None


class Target(ABC):
    """Something that runs and trains models: its arithmetic, its use of RAM, and its faults."""

    name: str  # As users give it.
    subject: str  # In words, for the heading of a verdict.
    arithmetic = Arithmetic()
    # What to try where it can train nothing of a model.
    way_out = ""
    keeps_model_in_flash = False  # Even in training, so that its RAM figure is all but the stack.
    can_be_forced = True  # Whether firmware can be written in spite of a verdict other than ok.
    # Whether it runs each kernel of the file as it stands, even one whose result never changes.
    interprets = True
    mendings: Sequence[Mending] = ()  # What `om.prepare` does about the kernels that it gets wrong.

    @property
    def device(self) -> "Target":
        """The real device whose verdict a sweep shows beside each plan."""
        return self

    def program(self, model: Model) -> Program:
        return compile_model(model, self.arithmetic)

    def training_program(self, source: Program) -> Program:
        """The form in which it runs the kernels from the first trained one on."""
        return source

    def job(self, model: Model, plan: TrainPlan, config: TrainConfig | None) -> Job:
        source = self.program(model)
        program = self.training_program(source)
        return Job(program, select(program, plan), config_or_default(program, config), source)

    def trained_model(self, job: Job, weights: Mapping[int, Array]) -> Model:
        """A model that computes what the device does once it has these weights."""
        return job.program.model.with_constants(weights)

    def firmware(
        self, program: Program, job: Job | None, order: Order, examples: Examples
    ) -> dict[str, str]:
        """The text of each file that `om.export` writes, by its name."""
        raise ToolkitError(f"there is no firmware for the target {self.name!r}; choose a device")

    def caller_bytes(self, job: Job) -> int:
        """The samples and targets that firmware must hold for one call of training."""
        return job.sample_bytes * (job.config.batch_size if self.interprets else 1)

    @abstractmethod
    def costs(self, program: Program, job: Job | None, core: str) -> Costs:
        """What its firmware takes of a board with this core."""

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
