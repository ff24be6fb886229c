"""Samsung's onert-micro: its reference `mcu` kernels at one commit, built without assertions."""

from collections.abc import Iterable

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.rewrites.mending import Mending
from omtoolkit.runtime.rewrites.workarounds import WORKAROUNDS
from omtoolkit.runtime.rewrites.workarounds.arithmetic import operand_of_another_rank
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.onert_micro import traps
from omtoolkit.targets.onert_micro.costs import estimate
from omtoolkit.targets.onert_micro.file_rules import file_findings
from omtoolkit.targets.onert_micro.firmware import UPSTREAM_COMMIT, Firmware
from omtoolkit.targets.onert_micro.graph_rules import GraphRules, in_place_problem, kernel_problem
from omtoolkit.targets.onert_micro.heap import Heap
from omtoolkit.targets.protocol import Examples, Job, Order, Target
from omtoolkit.targets.verdicts import Finding


class OnertMicro(Target):
    name = "onert-micro"
    subject = f"onert-micro at commit {UPSTREAM_COMMIT[:9]}"
    way_out = "target='c' trains more, and target='any' lifts all of the device's limits"
    mendings = (
        Mending(kernel_problem, WORKAROUNDS),
        Mending(in_place_problem, [operand_of_another_rank]),
    )

    def costs(self, program: Program, job: Job | None, core: str) -> Costs:
        return estimate(program, job, core)

    def inference_schedule(self, program: Program) -> Schedule:
        return program.derived(Heap).inference

    def training_schedule(self, job: Job) -> Schedule:
        return job.program.derived(Heap).training(job.selection, job.config)

    def inference_findings(self, program: Program) -> Iterable[Finding]:
        return program.derived(GraphRules).inference_findings

    def training_findings(self, job: Job) -> Iterable[Finding]:
        return job.program.derived(GraphRules).training_findings(job.selection, job.config)

    def file_findings(self, program: Program, selection: Selection | None) -> Iterable[Finding]:
        return file_findings(program, selection)

    def traps(self, program: Program, job: Job | None) -> Iterable[str]:
        return traps.in_training(job) if job else traps.in_inference(program)

    def checkpoint_traps(self, job: Job, checkpoint: Checkpoint) -> Iterable[str]:
        return traps.in_resuming(job, checkpoint)

    def firmware(
        self, program: Program, job: Job | None, order: Order, examples: Examples
    ) -> dict[str, str]:
        schedule = self.training_schedule(job) if job else self.inference_schedule(program)
        return Firmware(program, job, order).files(examples, schedule.peak_bytes)
