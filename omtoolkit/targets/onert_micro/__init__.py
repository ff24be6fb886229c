"""Samsung's onert-micro: its reference `mcu` kernels at one commit, built without assertions."""

from collections.abc import Iterable

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.support.messages import setting
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.onert_micro import traps
from omtoolkit.targets.onert_micro.estimates import estimate
from omtoolkit.targets.onert_micro.file_rules import file_findings, left_open_reason
from omtoolkit.targets.onert_micro.firmware import UPSTREAM_COMMIT, Firmware
from omtoolkit.targets.onert_micro.graph_rules import GraphRules, in_place_problem, kernel_problem
from omtoolkit.targets.onert_micro.heap import Heap
from omtoolkit.targets.protocol import Examples, Job, Order, Target
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding, Verdict
from omtoolkit.targets.workarounds import WORKAROUNDS
from omtoolkit.targets.workarounds.arithmetic import operand_of_another_rank
from omtoolkit.targets.workarounds.mending import Mending


class OnertMicro(Target):
    name = "onert-micro"
    subject = f"onert-micro at commit {UPSTREAM_COMMIT[:9]}"
    way_out = (
        setting("target", "c")
        + " trains more, and "
        + setting("target", "any")
        + " lifts all of the device's limits"
    )
    mendings = (
        Mending(kernel_problem, WORKAROUNDS),
        Mending(in_place_problem, [operand_of_another_rank]),
    )

    def costs(self, job: Job) -> Costs:
        return estimate(job)

    def schedule(self, job: Job) -> Schedule:
        training = job.training
        heap = (training.program if training else job.source).derived(Heap)
        return heap.training(training.selection, training.config) if training else heap.inference

    def findings(self, job: Job) -> Iterable[Finding]:
        rules = job.source.derived(GraphRules)
        reason = left_open_reason(job.model)
        of_file = [Finding(Verdict.UNSUPPORTED, None, reason)] if reason else []
        if training := job.training:
            return of_file + rules.training_findings(training.selection, training.config)
        return of_file + rules.inference_findings

    def file_findings(self, job: Job) -> Iterable[Finding]:
        return file_findings(job.source, job.training.selection if job.training else None)

    def traps(self, job: Job) -> Iterable[str]:
        return traps.in_training(job.training) if job.training else traps.in_inference(job.source)

    def checkpoint_traps(self, training: Retraining, checkpoint: Checkpoint) -> Iterable[str]:
        return traps.in_resuming(training, checkpoint)

    def firmware(self, job: Job, order: Order, examples: Examples) -> dict[str, str]:
        return Firmware(job, order).files(examples, job.schedule.peak_bytes)
