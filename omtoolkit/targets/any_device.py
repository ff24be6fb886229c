"""The target "any": all that the toolkit itself can compute."""

from collections.abc import Iterator

from omtoolkit.runtime.kernel import Unrunnable
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.training import preconditions
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.protocol import Job, Target
from omtoolkit.targets.verdicts import Finding, Verdict


class AnyDevice(Target):
    """It lifts a real device's limits. Its RAM is modelled by extending that device's rules."""

    name = "any"
    subject = "any runtime that computes what the toolkit does"

    def __init__(self, device: Target) -> None:
        self._device = device

    @property
    def device(self) -> Target:
        return self._device

    def costs(self, job: Job) -> Costs:
        return self._device.costs(job)

    def schedule(self, job: Job) -> Schedule:
        return self._device.schedule(job)

    def findings(self, job: Job) -> Iterator[Finding]:
        for index, kernel in enumerate(job.source.kernels):
            if isinstance(kernel, Unrunnable):
                yield Finding(
                    Verdict.UNSUPPORTED, index, f"{kernel.node.operator}: {kernel.reason}"
                )
        training = job.training
        if training and (problem := preconditions.obstacle(training.program, training.selection)):
            yield Finding(Verdict.UNSUPPORTED, None, problem, remedy=problem)

    def is_modelled(self, verdict: Verdict) -> bool:
        return True
