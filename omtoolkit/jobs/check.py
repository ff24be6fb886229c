"""Whether a target gets a model or a plan right."""

from collections.abc import Iterator

from omtoolkit.jobs import resolve
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, common_rules, with_remedies
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import CheckReport, Finding, Verdict, by_severity


def check(
    model: Model | Learner,
    plan: TrainPlan | None = None,
    config: TrainConfig | None = None,
    *,
    target: str = DEFAULT_TARGET,
) -> CheckReport:
    """Whether the target runs the model correctly or, given a plan, trains it correctly.

    For a learner, whether generated C runs its model. `om.Learner` has checked any plan already.
    """
    if isinstance(model, Learner):
        return check_job(learners_inference(model, plan, config, target))
    return check_job(resolve(model, plan, config, target=target))


def learners_inference(
    learner: Learner, plan: TrainPlan | None, config: TrainConfig | None, target: str
) -> Job:
    """It takes the arguments of a model's job, to refuse those that a learner has no use for."""
    if plan is not None or config is not None or target not in (DEFAULT_TARGET, GENERATED_C.name):
        raise ToolkitError(
            "a learner takes no plan, config or target here: its firmware is generated C, and "
            "om.Replay(plan, config) says what it trains"
        )
    return GENERATED_C.job(learner.model)


def check_job(job: Job) -> CheckReport:
    warnings = tuple(_warnings(job))
    found = with_remedies(job.derived(_findings), job)
    return CheckReport(by_severity(found), warnings, job.target.subject)


def verdict_of(job: Job) -> Verdict:
    """The verdict of `check`. It is quicker, because it tries no remedies."""
    return CheckReport(by_severity(job.derived(_findings))).verdict


def _findings(job: Job) -> list[Finding]:
    common = list(common_rules.findings(job))
    of_graph, of_file = job.target.findings(job), job.target.file_findings(job)
    return [*common, *of_file, *of_graph] if job.training else [*common, *of_graph, *of_file]


def _warnings(job: Job) -> Iterator[str]:
    if training := job.training:
        yield from preconditions.idle_warnings(training.program, training.selection)
    yield from job.target.traps(job)
    if training:
        yield from filter(None, [preconditions.loss_misfit(training.program, training.config)])
        yield from common_rules.clamp_warnings(training)
    yield from common_rules.hybrid_warnings(job.source)
