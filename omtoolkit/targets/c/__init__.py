"""C that the toolkit generates for one model, plan and config."""

from collections.abc import Iterator, Mapping

from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.rewrites.dequantizing import float_from, float_twin
from omtoolkit.runtime.rewrites.mending import Mending
from omtoolkit.runtime.rewrites.workarounds import WORKAROUNDS
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.c import companions, emitters, loops, rules  # noqa: F401  (they register)
from omtoolkit.targets.c.costs import estimate
from omtoolkit.targets.c.generator import Library
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.protocol import Examples, Job, Order, Target
from omtoolkit.targets.verdicts import Finding


def _inference(program: Program) -> Lowering:
    return Lowering(program, writes_output=True)


def lowered(program: Program, job: Job | None) -> Lowering:
    if job is None:
        return program.derived(_inference)
    # A sweep asks for a plan's verdict and then for its RAM, so the last one is kept.
    latest: list[Lowering] = job.program.derived(_latest)
    found = latest[:]
    if not found or found[0].job is not job:
        latest[:] = found = [Lowering(program, job)]
    return found[0]


def _latest(_program: Program) -> list[Lowering]:
    return []


class GeneratedC(Target):
    """Its int8 kernels are TFLite Micro's to the bit. What it trains runs in float32."""

    name = "c"
    subject = "generated C"
    arithmetic = Arithmetic("tflite-micro")
    keeps_model_in_flash = True
    can_be_forced = False
    interprets = False
    mendings = (Mending(rules.kernel_problem, WORKAROUNDS),)

    def training_program(self, source: Program) -> Program:
        return source.derived(float_twin)

    def trained_model(self, job: Job, weights: Mapping[int, Array]) -> Model:
        twin = super().trained_model(job, weights)
        if job.program is job.source:
            return twin
        return float_from(
            job.source.model, twin, min(job.selection.ranks, default=job.selection.first)
        )

    def costs(self, program: Program, job: Job | None, core: str) -> Costs:
        if finding := next(rules.end_findings(program), None):
            raise ToolkitError(f"there is no firmware to estimate: {finding.reason}")
        return estimate(lowered(program, job), core)

    def inference_schedule(self, program: Program) -> Schedule:
        return lowered(program, None).schedule

    def training_schedule(self, job: Job) -> Schedule:
        return lowered(job.source, job).schedule

    def inference_findings(self, program: Program) -> Iterator[Finding]:
        yield from rules.end_findings(program)
        if not program.missing_data:
            yield from lowered(program, None).findings()

    def training_findings(self, job: Job) -> Iterator[Finding]:
        yield from rules.end_findings(job.source)
        lowering = lowered(job.source, job)
        yield from lowering.findings()
        yield from rules.plan_findings(job, lowering)

    def firmware(
        self, program: Program, job: Job | None, order: Order, examples: Examples
    ) -> dict[str, str]:
        library, name = Library(lowered(program, job), order), order.name
        return {
            f"{name}.h": library.header,
            f"{name}.c": library.source,
            f"{name}_selftest.c": companions.selftest(library, examples),
            f"{name}_main.c": companions.example(library),
            f"README_{name}.md": companions.readme(library, examples),
        }
