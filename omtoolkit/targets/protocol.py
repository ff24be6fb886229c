"""What every target provides, and the job that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program, compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.rewrites.loop_weights import with_lifted_weights, with_weights_put_back
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.signature import Signature, signature
from omtoolkit.runtime.support.deriving import Deriving
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import argument, setting
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select
from omtoolkit.targets.c_text import by_number
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.hardware.boards import Board, board_or_default
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict
from omtoolkit.targets.workarounds.mending import Mending


@dataclass(frozen=True, eq=False)
class Job(Deriving):
    """One model on one target and board. Without a plan it is inference alone.

    Get one from `Target.job`, or by the target's name from `jobs.resolve`.
    """

    target: "Target"
    source: Program  # The model as it was given, in the target's arithmetic.
    board: Board
    plan: TrainPlan | None = None
    training: Retraining | None = None
    has_default_config: bool = False  # The user gave a plan and no config.

    def with_plan(self, plan: TrainPlan, config: TrainConfig | None) -> "Job":
        """The job that trains this plan, with the same model, target and board."""
        program = self.trained_form
        selection = select(program, plan)
        training = Retraining(program, selection, config_or_default(program, config), self.source)
        return replace(self, plan=plan, training=training, has_default_config=config is None)

    def on(self, board: Board) -> "Job":
        """The same job for another board. What `derived` keeps must not depend on the board."""
        other = replace(self, board=board)
        object.__setattr__(other, "_derived", self._derived)
        return other

    @property
    def inference(self) -> "Job":
        """The same job without its plan."""
        return Job(self.target, self.source, self.board) if self.training else self

    @property
    def on_device(self) -> "Job":
        """The same job for the real device behind the target: onert-micro for "any"."""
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
        """The inputs, outputs and state that the firmware has."""
        return self.training.signature if self.training else signature(self.source)

    def require_training(self) -> Retraining:
        assert self.training, "this job has no plan"
        return self.training

    @cached_property
    def schedule(self) -> Schedule:
        return self.target.schedule(self)

    def require_within_bound(self) -> None:
        """Of its config's `max_ram_bytes`. A job without a schedule has findings that say why."""
        if self.config and self.config.max_ram_bytes and not any(self.target.findings(self)):
            require_within(self.schedule.peak_bytes, self.config, self.target)

    @cached_property
    def costs(self) -> Costs:
        return self.target.costs(self)


def require_within(peak_bytes: int, config: TrainConfig, target: "Target") -> None:
    if config.max_ram_bytes is None or peak_bytes <= config.max_ram_bytes:
        return
    raise ToolkitError(
        argument("max_ram_bytes", f"={config.max_ram_bytes:,}".replace(",", "_"))
        + f" cannot be met: the least for this plan is {peak_bytes:,} bytes. "
        + (
            "Fewer trained layers, or SGD at a batch size of 1, take less"
            if target.recomputes
            else "With " + setting("target", "c") + ", activations are recomputed to save RAM"
        )
    )


class Order(NamedTuple):
    """What the user asks of the firmware, besides its job."""

    name: str = "net"
    class_names: Sequence[str] = ()
    first_weights: Mapping[int, Array] = {}  # By tensor index, in place of the model's own.
    package: str | None = None  # The ecosystem, or None for a plain folder.


class Probe(NamedTuple):
    """A weight or moment that the self-test checks after training, and the margin allowed."""

    tensor_index: int
    position: int  # In the flattened tensor.
    moment: int  # 0 for the weight itself, and 1 or 2 for one of Adam's moments.
    value: float
    margin: float


class Lesson(NamedTuple):
    """The training part of a self-test: targets for one epoch, and what must come of it."""

    targets: Sequence[Array]  # An array for each output.
    first_loss: float
    outputs: Sequence[Array]  # Afterwards.
    probes: Sequence[Probe]

    def tables(
        self, offset_bytes: Callable[[Probe], int], probes: Sequence[Probe]
    ) -> dict[str, Array]:
        """The lesson's arrays, by their names in the self-test's C."""
        own = by_number("targets", self.targets) | by_number("trained_outputs", self.outputs)
        return own | probe_tables(probes, [*map(offset_bytes, probes)])


def probe_tables(probes: Sequence[Probe], offsets_bytes: Sequence[int]) -> dict[str, Array]:
    return {
        "probe_offsets": np.array(offsets_bytes, np.int32),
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
    trains_scalings = False  # Whether scales, offsets and slopes can learn on it.
    recomputes = False  # Whether it trades time for RAM, under a config's `max_ram_bytes`.
    packages: Sequence[str] = ()  # The ecosystems that its firmware can be written for.
    mendings: Sequence[Mending] = ()  # What `om.prepare` does about the kernels that it gets wrong.

    @property
    def device(self) -> "Target":
        """The real device whose verdict a sweep shows beside each plan."""
        return self

    def program(self, model: Model) -> Program:
        return compile_model(model, self.arithmetic)

    def training_program(self, source: Program) -> Program:
        """The form in which it runs the kernels from the first trained one on."""
        return source.derived(with_lifted_weights)

    def job(
        self,
        model: Model,
        plan: TrainPlan | None = None,
        config: TrainConfig | None = None,
        board: Board | None = None,
    ) -> Job:
        """Without a plan it is inference alone, and the config is not used."""
        board = board_or_default(board)
        job = Job(self, self.program(model), board)
        return job if plan is None else job.with_plan(plan, config)

    def trained_model(self, training: Retraining, weights: Mapping[int, Array]) -> Model:
        """A model that computes what the device does once it has these weights."""
        return with_weights_put_back(training.program.model.with_constants(weights))

    def firmware(self, job: Job, order: Order, examples: Examples) -> dict[str, str]:
        """The text of each file that `om.export` writes, by its name."""
        raise ToolkitError(f"there is no firmware for the target {self.name!r}; choose a device")

    def caller_bytes(self, training: Retraining) -> int:
        """The samples and targets that firmware must hold for one call of training."""
        return training.sample_bytes * (training.config.batch_size if self.interprets else 1)

    @abstractmethod
    def costs(self, job: Job) -> Costs:
        """What its firmware takes of the job's board. Read it as `job.costs`, which keeps it."""

    @abstractmethod
    def schedule(self, job: Job) -> Schedule:
        """Its steps and buffers. Read it as `job.schedule`, which keeps it."""

    @abstractmethod
    def findings(self, job: Job) -> Iterable[Finding]:
        """What it refuses or gets wrong in the job's kernels and plan."""

    def file_findings(self, job: Job) -> Iterable[Finding]:
        """Faults of the model's file. Saving it again mends them, so a sweep overlooks them."""
        return ()

    def traps(self, job: Job) -> Iterable[str]:
        """Warnings about how the exported files are used."""
        return ()

    def checkpoint_traps(self, training: Retraining, checkpoint: Checkpoint) -> Iterable[str]:
        """Warnings about resuming from this checkpoint on the device."""
        return ()

    def is_modelled(self, verdict: Verdict) -> bool:
        """Whether the RAM of a plan with this verdict only extrapolates the device's rules."""
        return verdict in (Verdict.UNSUPPORTED, Verdict.UNVERIFIED)
