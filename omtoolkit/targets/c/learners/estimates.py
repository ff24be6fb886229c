"""What a learner's library takes of a board when it is built at -O2."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from omtoolkit.runtime.training.sparsity import nonzero_shares
from omtoolkit.targets import costs
from omtoolkit.targets.c import routines
from omtoolkit.targets.c.code import Function, table_bytes
from omtoolkit.targets.c.estimates import UNKNOWN_SHARE, effort, library_work, priced, with_stack
from omtoolkit.targets.c.learners.functions import LearnerFunctions
from omtoolkit.targets.c.learners.library import hand_written, own_tables
from omtoolkit.targets.c.learners.lowering import LearnerLowering
from omtoolkit.targets.c.learners.saved import triangle
from omtoolkit.targets.costs import ESTIMATE, EXACT, Costs, Part, StepKey, Work
from omtoolkit.targets.learner_design import STEPS_PER_CLASS, STEPS_PER_SAMPLE

LEARNER: StepKey = ("learner", None)  # All that is no kernel's.
STACK_WORK: Work = {costs.ANY_ROUTINE: {"learner": 1}}  # All learners share one bound.


@dataclass(frozen=True, kw_only=True)
class LearnerCosts(Costs):
    """Its `instructions` are for learning one sample, with the practice that this owes."""

    learn_instructions: int
    classify_instructions: int
    step_instructions: int  # Of practice.


class Activity(NamedTuple):
    """One call of the library: the kernels' steps that it runs, and the learner's own work."""

    steps: list[Function]
    own: Work


class LearnerWorkload(NamedTuple):
    learn: Activity
    classify: Activity
    step: Activity
    steps: list[Function]  # Each once.
    own_code: Work
    table_bytes: int


def steps_per_sample(lowering: LearnerLowering) -> float:
    """Over the enrolment of a whole class."""
    network = lowering.design.network
    return STEPS_PER_SAMPLE + STEPS_PER_CLASS / network.per_class if network else 0


def exact_ram(lowering: LearnerLowering) -> tuple[Part, ...]:
    return (
        Part("the state", lowering.state.size_bytes, EXACT),
        Part("your sample", sum(tensor.size_bytes for tensor in lowering.inputs), EXACT),
        Part("your scores", 4 * lowering.design.classes, EXACT),
    )


def workload(lowering: LearnerLowering) -> LearnerWorkload:
    generated, design = LearnerFunctions(lowering), lowering.design
    functions = list(generated)
    named = {function.name: function for function in functions}
    taps = {n for n, step in enumerate(lowering.model.steps) if step.taps}
    size = design.features.size
    counts = {"calls": 1.0, "triangle": triangle(size), "points": lowering.points * size}

    def activity(
        positions: Container[int], more: list[Function], own: str, *names: str
    ) -> Activity:
        """The steps that only read a tensor count as the learner's own work, as `names` do."""
        chosen = {n: step for n, step in generated.model.steps.items() if n in positions}
        reads = [step for n, step in chosen.items() if n in taps]
        work = effort([*reads, *(named[name] for name in names if name in named)]).instructions
        kernels = [step for n, step in chosen.items() if n not in taps]
        return Activity([*kernels, *more], work | {own: counts})

    whole, trained = generated.model.steps.keys(), list[Function]()
    learn = activity(generated.front, [], "prototypes learn", "is_sound")
    practice = Activity([], {})
    if network := generated.network:
        trained = [*network.steps.values(), network.loss, *filter(None, [named.get("apply_batch")])]
        learn = activity(whole, [], "prototypes learn", "is_sound", "keep_sample")
        practice = activity((), trained, "replay step", "run_network", "run_on_kept")
    forward = [step for step in trained if step.key[0] == "forward"]
    classify = activity(whole, forward, "prototypes classify", "is_sound", "run_network")
    steps = [*activity(whole, trained, "").steps]
    own_code = effort(function for function in functions if function not in steps).code
    own_code["replay" if network else "prototypes"] = {"calls": 1, "old": lowering.has_old}
    own_code |= library_work(functions, routines.used_by("".join(hand_written(design))))
    own_code["library logf"] = {"calls": 1}  # The templates call it themselves.
    own_bytes = sum(table.nbytes for tables in own_tables(lowering) for table in tables.values())
    constant_bytes = table_bytes(functions) + own_bytes
    return LearnerWorkload(learn, classify, practice, steps, own_code, constant_bytes)


def estimate(lowering: LearnerLowering, core: str, learned_bytes: int = 0) -> LearnerCosts:
    """`learned_bytes` are those of the state that it starts from, if it has learned anything."""
    work, network = lowering.derived(workload), lowering.design.network
    shares: Mapping[Any, float] = (
        network.training.program.derived(nonzero_shares) if network else {}
    )

    def instructions(activity: Activity, times: float = 1) -> Counter[StepKey]:
        found = Counter({LEARNER: round(times * priced(activity.own, core))})
        for step in activity.steps:
            counts = effort([step], shares.get(step.key[1], UNKNOWN_SHARE)).instructions
            found[step.key] += round(times * priced(counts, core))
        return found

    code = effort(work.steps).code
    costs.add_work(code, work.own_code)
    flash = (
        Part("the weights and tables", work.table_bytes, EXACT),
        Part("what it has learned", learned_bytes, EXACT),
        Part("the code", round(priced(code, core, "code_bytes")), ESTIMATE),
    )
    return LearnerCosts(
        with_stack(exact_ram(lowering), STACK_WORK, core),
        flash,
        instructions(work.learn) + instructions(work.step, steps_per_sample(lowering)),
        learn_instructions=instructions(work.learn).total(),
        classify_instructions=instructions(work.classify).total(),
        step_instructions=instructions(work.step).total(),
    )
