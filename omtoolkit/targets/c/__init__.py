"""C that the toolkit generates for one model, plan and config."""

from collections.abc import Iterable, Iterator, Mapping

from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.rewrites.dequantizing import float_from, float_twin
from omtoolkit.runtime.rewrites.separating import with_own_scalings
from omtoolkit.runtime.schedule import Schedule
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.c import loops, rules  # noqa: F401  (loops registers its emitter)
from omtoolkit.targets.c.estimates import estimate
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.packages import Library, model_folder
from omtoolkit.targets.c.packages.ecosystems import PACKAGES
from omtoolkit.targets.costs import Costs
from omtoolkit.targets.protocol import Examples, Job, Order, Target
from omtoolkit.targets.retraining import Retraining
from omtoolkit.targets.verdicts import Finding
from omtoolkit.targets.workarounds import WORKAROUNDS
from omtoolkit.targets.workarounds.mending import Mending


def _inference(program: Program) -> Lowering:
    return Lowering(program, writes_output=True)


def _training(job: Job) -> Lowering:
    return Lowering(job.source, job.training)


def lowered(job: Job) -> Lowering:
    # Inference depends on the program alone, so all jobs for one model share its lowering.
    return job.derived(_training) if job.training else job.source.derived(_inference)


class GeneratedC(Target):
    """Its int8 kernels are TFLite Micro's to the bit. What it trains runs in float32."""

    name = "c"
    subject = "generated C"
    arithmetic = Arithmetic("tflite-micro")
    keeps_model_in_flash = True
    can_be_forced = False
    interprets = False
    trains_scalings = True
    recomputes = True
    packages = tuple(PACKAGES)
    mendings = (Mending(rules.kernel_problem, WORKAROUNDS),)

    def training_program(self, source: Program) -> Program:
        twin = source.derived(float_twin).derived(with_own_scalings)
        return super().training_program(twin)

    def trained_model(self, training: Retraining, weights: Mapping[int, Array]) -> Model:
        twin, selection = super().trained_model(training, weights), training.selection
        if training.program is training.source:
            return twin
        first = min(selection.ranks, default=selection.first)
        return float_from(training.source.model, twin, first)

    def costs(self, job: Job) -> Costs:
        if finding := next(rules.end_findings(job.source), None):
            raise ToolkitError("there is no firmware to estimate: " + finding.reason)
        return estimate(lowered(job), job.board.core)

    def schedule(self, job: Job) -> Schedule:
        return lowered(job).schedule

    def findings(self, job: Job) -> Iterator[Finding]:
        yield from rules.end_findings(job.source)
        if not job.source.missing_data:
            yield from lowered(job).findings()
        if job.training:
            yield from rules.plan_findings(job.training, lowered(job))

    def traps(self, job: Job) -> Iterable[str]:
        return rules.sharing_warnings(job.training) if job.training else ()

    def firmware(self, job: Job, order: Order, examples: Examples) -> dict[str, str]:
        return model_folder(Library(lowered(job), order), examples)
