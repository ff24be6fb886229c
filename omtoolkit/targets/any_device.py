"""The target "any": all that the toolkit itself can compute."""

from collections.abc import Iterator

from omtoolkit.runtime.kernel import Unrunnable, Verdict
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.training import preconditions
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.verdicts import Finding


class AnyDevice(Target):
    """It lifts a real device's limits. Its RAM is modelled by extending that device's rules."""

    name = "any"
    subject = "any runtime that computes what the toolkit does"

    def __init__(self, device: Target) -> None:
        self._device = device

    @property
    def device(self) -> Target:
        return self._device

    def costs(self, program: Program, job: Job | None, core: str) -> Costs:
        return self._device.costs(program, job, core)

    def inference_schedule(self, program: Program) -> Schedule:
        return self._device.inference_schedule(program)

    def training_schedule(self, job: Job) -> Schedule:
        return self._device.training_schedule(job)

    def inference_findings(self, program: Program) -> Iterator[Finding]:
        for index, kernel in enumerate(program.kernels):
            if isinstance(kernel, Unrunnable):
                yield Finding(
                    Verdict.UNSUPPORTED, index, f"{kernel.node.operator}: {kernel.reason}"
                )

    def training_findings(self, job: Job) -> Iterator[Finding]:
        yield from self.inference_findings(job.program)
        if problem := preconditions.obstacle(job.program, job.selection):
            yield Finding(Verdict.UNSUPPORTED, None, problem, remedy=problem)

    def is_modelled(self, verdict: Verdict) -> bool:
        return True
