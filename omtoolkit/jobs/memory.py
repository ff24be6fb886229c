"""The RAM that a model or a plan takes on a target, step by step."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, get_args

from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import verdict_of
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.layers import layer_of
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.schedule import NO_OWNER, Buffer, Kind, Schedule
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import html_table
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.stepping.interpreter import describe_step
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd

MEMORY_KINDS: tuple[str, ...] = get_args(Kind)


@dataclass(frozen=True, repr=False)
class MemoryReport:
    """The result of `om.memory`: the target's RAM at each step.

    For training it shows the steady state: after the first update, from a batch's second sample on.
    """

    model: Model
    plan: TrainPlan | None
    config: TrainConfig | None
    target: str
    is_modelled: bool  # The device cannot run this at all, so the figures extend its rules.
    _schedule: Schedule
    _work: str = ""  # In words, unless the plan says it.

    @property
    def peak_bytes(self) -> int:
        return self._schedule.peak_bytes

    @property
    def model_bytes(self) -> int:
        """Not part of the peak. onert-micro trains by writing into it, so it then sits in RAM."""
        return self.model.size_bytes

    @property
    def peak_step(self) -> int:
        """The first row of `timeline` at the peak."""
        step_bytes = self._schedule.step_bytes
        return step_bytes.index(max(step_bytes)) if step_bytes else 0

    @property
    def _kinds(self) -> list[Kind]:
        has_weights = target_named(self.target).keeps_model_in_flash
        return [kind for kind in get_args(Kind) if has_weights or kind != "weights"]

    @cached_property
    def _split(self) -> list[dict[str, int]]:
        rows = zip(*map(self._schedule.bytes_by_step, self._kinds), strict=True)
        return [dict(zip(self._kinds, row, strict=True)) for row in rows][
            : len(self._schedule.steps)
        ]

    @property
    def timeline(self) -> "pd.DataFrame":
        """A row per step, with the bytes that are live while it runs."""
        import pandas as pd

        names = [*(op.name for op in self.model.operators), "loss"]
        sizes = [f"{kind}_bytes" for kind in (*self._kinds, "total")]
        rows = [
            (*step[:2], names[step.kernel_index], *split.values(), sum(split.values()))
            for step, split in zip(self._schedule.steps, self._split, strict=True)
        ]
        columns = ["phase", "kernel_index", "operator", *sizes]
        layers = [*(layer.name for layer in layer_of(compile_model(self.model)).values()), "loss"]
        table = pd.DataFrame(rows, columns=columns).rename_axis("step")
        return table.assign(layer=[layers[step.kernel_index] for step in self._schedule.steps])

    def live_buffers(self, step: int) -> "pd.DataFrame":
        """What is in RAM during one step of `timeline`."""
        import pandas as pd

        buffers = self._schedule.live_buffers(range(len(self._schedule.steps))[step])
        rows = [(b.kind, self._holder(b), b.size_bytes) for b in buffers if b.size_bytes]
        return pd.DataFrame(rows, columns=["kind", "holds", "size_bytes"])

    def step_at(self, phase: str, kernel_index: int) -> int | None:
        """The row of `timeline` for a kernel's pass. None if the target has nothing to do there."""
        steps = enumerate(self._schedule.steps)
        return max((row for row, step in steps if step[:2] == (phase, kernel_index)), default=None)

    @property
    def arena(self) -> "pd.DataFrame":
        """A row for each buffer in the arena of generated C. Empty for onert-micro."""
        import pandas as pd

        lifetimes = self._schedule.lifetimes
        rows = [
            (buffer.kind, self._holder(buffer), offset, buffer.size_bytes, *lifetimes[buffer])
            for buffer, offset in self._schedule.offsets.items()
        ]
        columns = ["kind", "holds", "offset_bytes", "size_bytes", "first_step", "last_step"]
        return pd.DataFrame(rows, columns=columns)

    def _holder(self, buffer: Buffer) -> str:
        if buffer.owner == NO_OWNER:
            return buffer.part
        owners = self.model.operators if buffer.kind == "scratch" else self.model.tensors
        return str(owners[buffer.owner])

    def __repr__(self) -> str:
        work = self._work or ("one inference" if self.plan is None else f"training '{self.plan}'")
        steps, device = self._schedule.steps, target_named(self.target).device.name
        where = f" in {describe_step(self.model, steps[self.peak_step])}" if steps else ""
        how = f"{device} cannot run this" if device == self.target else f"by the rules of {device}"
        modelled = f" (modelled: {how})" if self.is_modelled else ""
        if target_named(self.target).keeps_model_in_flash:
            return f"{work}: {self.peak_bytes:,} bytes of RAM besides the stack, fullest{where}"
        return (
            f"{work}: a peak of {self.peak_bytes:,} bytes{where}{modelled}, "
            f"beside a model of {self.model_bytes:,} bytes"
        )

    def _repr_html_(self) -> str:
        at_peak = self._split[self.peak_step] if self._split else {}
        rows = ((kind, f"{size_bytes:,}") for kind, size_bytes in at_peak.items())
        return html_table(("at the peak", "bytes"), rows, repr(self))


def memory(
    model: Model | Learner,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
) -> MemoryReport:
    """The target's RAM for one inference or, given a plan, for training."""
    if isinstance(model, Learner):
        return learner_memory(LearnerJob(model, plan, config, target))
    return memory_of(resolve(model, plan, config, target=target))


def learner_memory(job: LearnerJob) -> MemoryReport:
    fields = (job.plan, job.config, GENERATED_C.name, False, job.lowering.schedule, job.words)
    return MemoryReport(job.learner.model, *fields)


def memory_of(job: Job) -> MemoryReport:
    training = job.training
    if training and (why := preconditions.integer_obstacle(training.program, training.selection)):
        raise ToolkitError(
            "the plan's RAM cannot be worked out, because it cannot be trained: " + why
        )
    schedule = job.schedule
    is_modelled = job.target.device is not job.target or verdict_of(job) == Verdict.UNSUPPORTED
    return MemoryReport(job.model, job.plan, job.config, job.target.name, is_modelled, schedule)
