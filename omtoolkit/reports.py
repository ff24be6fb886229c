"""What a model or a plan costs on a target, and whether the target gets it right."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, get_args

from omtoolkit.runtime.kernel import Verdict
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import NO_OWNER, Buffer, Kind, Schedule
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import html_table
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.stepping.interpreter import describe_step
from omtoolkit.targets import DEFAULT_TARGET, common_rules, target_named, with_remedies
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.verdicts import CheckReport, Finding, by_severity

if TYPE_CHECKING:
    import pandas as pd

MEMORY_KINDS: tuple[str, ...] = get_args(Kind)


def check(
    model: Model,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
) -> CheckReport:
    """Whether the target runs the model correctly or, given a plan, trains it correctly."""
    device = target_named(target)
    source = device.program(model)
    job = None if plan is None else device.job(model, plan, config)
    if job is None:
        warnings = list(device.traps(source, None))
    else:
        program, selection = job.program, job.selection
        warnings = [*preconditions.idle_warnings(program, selection), *device.traps(program, job)]
        warnings += filter(None, [preconditions.loss_misfit(program, job.config)])
        warnings += common_rules.clamp_warnings(job)
    warnings += common_rules.hybrid_warnings(source)
    found = with_remedies(_findings(device, source, job), device, source, job)
    return CheckReport(by_severity(found), tuple(warnings), device.subject)


def verdict_of(
    model: Model, plan: TrainPlan | None, config: TrainConfig | None, device: Target
) -> Verdict:
    """That of `check`, without the time that it takes to try remedies."""
    job = None if plan is None else device.job(model, plan, config)
    return CheckReport(by_severity(_findings(device, device.program(model), job))).verdict


def _findings(device: Target, source: Program, job: Job | None) -> Iterator[Finding]:
    yield from common_rules.findings(device, source, job)
    if job is None:
        yield from device.inference_findings(source)
        yield from device.file_findings(source, None)
    else:
        yield from device.file_findings(job.program, job.selection)
        yield from device.training_findings(job)


@dataclass(frozen=True, repr=False)
class MemoryReport:
    """The target's RAM in steady state: after the first step, from a batch's second sample."""

    model: Model
    plan: TrainPlan | None
    config: TrainConfig | None
    _schedule: Schedule
    target: str = DEFAULT_TARGET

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
    def is_modelled(self) -> bool:
        """Whether the device cannot run this at all, so that the figures extend its rules."""
        device = target_named(self.target).device
        verdict = verdict_of(self.model, self.plan, self.config, device)
        return verdict == Verdict.UNSUPPORTED or device.name != self.target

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
        return pd.DataFrame(rows, columns=columns).rename_axis("step")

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
        work = "one inference" if self.plan is None else f"training '{self.plan}'"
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
    model: Model,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
) -> MemoryReport:
    """The target's RAM for one inference or, given a plan, for training."""
    device = target_named(target)
    if plan is None:
        schedule = device.inference_schedule(device.program(model))
        return MemoryReport(model, None, None, schedule, target)
    job = device.job(model, plan, config)
    if problem := preconditions.integer_obstacle(job.program, job.selection):
        raise ToolkitError(f"the plan has no memory figure: {problem}")
    return MemoryReport(model, plan, job.config, device.training_schedule(job), target)
