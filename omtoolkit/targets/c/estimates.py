"""What generated C takes of a board when it is built at -O2."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from omtoolkit.runtime.training.sparsity import nonzero_shares
from omtoolkit.targets import costs
from omtoolkit.targets.c.code import (
    Block,
    Call,
    Effort,
    Function,
    Routine,
    Statement,
    nodes,
    table_bytes,
)
from omtoolkit.targets.c.interface import model_functions
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.costs import ESTIMATE, EXACT, Costs, Part, StepKey, Work
from omtoolkit.targets.hardware.cores import CORES

UNKNOWN_SHARE = 0.5  # Of a layer's gradients that are not zero.
REST: StepKey = ("input", None)
# A frame varies with the shapes. As a share of the other RAM, the reserve never spoils the total.
_STACK_RESERVE = 0.05


class StepWork(NamedTuple):
    key: StepKey
    function: str  # In the generated code. Empty for all that calls the steps.
    instructions: Work
    code: Work


class Workload(NamedTuple):
    steps: list[StepWork]
    table_bytes: int


def exact_ram(lowering: Lowering) -> tuple[Part, ...]:
    signature, training = lowering.signature, lowering.training
    sample_bytes = training.sample_bytes if training else signature.input_bytes
    return (
        Part("the state", lowering.schedule.peak_bytes, EXACT),
        Part("your sample", sample_bytes, EXACT),
        Part("your output", signature.output_bytes, EXACT),
    )


def stack_work(lowering: Lowering, steps: Iterable[StepWork]) -> Work:
    """Every routine that it calls, with the kind of firmware, whose frames lie beneath them."""
    kind = "training" if lowering.training else "inference"
    return {routine: {kind: 1} for step in steps for routine in (*step.instructions, *step.code)}


def with_stack(exact: Sequence[Part], work: Work, core: str) -> tuple[Part, ...]:
    """All RAM. The stack is that of the deepest routine, with the C library's own data.

    A reserve is added, up to the bound for all models. A routine without a figure gets that bound.
    """
    prices = costs.prices_of(__package__, CORES[core].priced_as or core)[costs.STACK]
    (kind,) = {kind for kinds in work.values() for kind in kinds}
    bound_bytes = prices[costs.ANY_ROUTINE][kind]
    deepest_bytes = max(prices.get(routine, {}).get(kind, bound_bytes) for routine in work)
    reserve_bytes = _STACK_RESERVE * sum(part.size_bytes for part in exact)
    stack_bytes = round(min(deepest_bytes + reserve_bytes, bound_bytes))
    return (*exact, Part("the stack and static data", stack_bytes, ESTIMATE))


def estimate(lowering: Lowering, core: str) -> Costs:
    steps, constant_bytes = lowering.derived(workload)  # The same for every core.
    ram = with_stack(exact_ram(lowering), stack_work(lowering, steps), core)
    code_bytes = sum(priced(step.code, core, "code_bytes") for step in steps)
    flash = (
        Part("the weights and tables", constant_bytes, EXACT),
        Part("the code", round(code_bytes), ESTIMATE),
    )
    instructions: Counter[StepKey] = Counter()
    for step in steps:
        instructions[step.key] += round(priced(step.instructions, core))
    return Costs(ram, flash, +instructions)


def workload(lowering: Lowering) -> Workload:
    training = lowering.training
    functions = [function for function in model_functions(lowering) if not function.is_extra]
    shares: Mapping[Any, float] = training.program.derived(nonzero_shares) if training else {}
    steps = [
        StepWork(key, function.name, *effort([function], shares.get(key[1], UNKNOWN_SHARE)))
        for function in functions
        if (key := function.key) != REST
    ]
    rest = effort(function for function in functions if function.key == REST)
    entry: Work = {"training" if training else "inference": {"calls": 1, "steps": len(steps)}}
    linked = library_work(functions)
    steps.append(StepWork(REST, "", rest.instructions | entry, rest.code | entry | linked))
    return Workload(steps, table_bytes(functions))


def library_work(functions: Sequence[Function], more: Iterable[Routine] = ()) -> Work:
    """The code that they, and `more` routines, link from the C library."""
    called = {node.routine for node in nodes([*functions]) if isinstance(node, Call)}.union(more)
    links = {name for each in called for inner in each.with_all_it_calls() for name in inner.links}
    return {f"library {name}": {"calls": 1} for name in sorted(links)}


def priced(work: Work, core: str, unit: str = "instructions") -> float:
    return costs.priced(work, __package__, CORES[core].priced_as or core, unit)


def effort(functions: Iterable[Function], nonzero_share: float = 1) -> Effort:
    """Their instructions for one sample, and their code."""
    total = Effort({}, {})
    for function in functions:
        for call, times in _calls(function.body, function.runs):
            instructions, code = call.effort(nonzero_share)
            costs.add_work(total.instructions, instructions if times else {}, times)
            costs.add_work(total.code, code)
    return total


def _calls(statements: Sequence[Statement], times: float) -> Iterator[tuple[Call, float]]:
    """With how often each runs. One that only forms another's argument is in that one's price."""
    for statement in statements:
        if isinstance(statement, Block):
            yield from _calls([statement.opening], times)
            yield from _calls(statement.body, times * statement.rounds)
        elif isinstance(statement, Call):
            yield statement, times
        else:
            yield from _calls(getattr(statement, "parts", ()), times)
