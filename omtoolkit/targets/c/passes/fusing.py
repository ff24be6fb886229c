"""Formulas in a row become one nest of loops, so that what lies between them takes no RAM."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from omtoolkit.runtime import quant
from omtoolkit.runtime.schedule import Buffer
from omtoolkit.targets.c.emitters.formulas import WholeFormula
from omtoolkit.targets.c.emitters.fused_formulas import FusedFormula, Member, fused_formula
from omtoolkit.targets.c.passes.uses import Uses, only_renames, unless_larger, uses_variables
from omtoolkit.targets.c.steps import MASK, Argument, Known, Place, Step, Steps

_MOST_MEMBERS = 16
# What a gradient computes again in each of its loops, for less than it costs to keep the results.
_CHEAP = ("ADD", "SUB", "MUL", "DIV", "SQUARE", "SQUARED_DIFFERENCE", "MEAN", "SUM")
_CHEAP_FOR_A_ROW = (*_CHEAP, "SQRT", "RSQRT", "MAXIMUM")

_fused_formula = lru_cache(maxsize=256)(fused_formula)  # A sweep meets the same ones in each plan.


class Group(NamedTuple):
    positions: Sequence[int]  # Of the members' forward steps.
    members: tuple[Member, ...]
    inputs: Sequence[Place]
    emitter: FusedFormula


def fuse_formulas(steps: Steps) -> Steps:
    """First whole normalizations with their gradients, and then any forward steps."""
    has_gradients = any(step.phase == "backward" and step.emitter for step in steps)
    for with_gradients in (True, False)[not has_gradients :]:
        if runs := _runs(steps, with_gradients):
            uses, new, dropped = Uses(steps), dict[int, Step](), set[int]()
            for group in (g for run in runs for g in _groups(uses, run, with_gradients)):
                backward = sorted(uses.backward(group.positions)) if with_gradients else []
                forward = new[group.positions[-1]] = _forward(steps, group)
                if backward:
                    new[backward[0]] = _backward(uses, group, forward)
                dropped |= {*group.positions[:-1], *backward[1:]}
            steps = unless_larger(steps, uses.merged(new, dropped)) if new else steps
    return steps


def _runs(steps: Steps, with_gradients: bool) -> list[list[int]]:
    """Forward steps of formulas, with no other work between them."""
    # Within one expression a compiler may round a * b + c once, which could change an integer.
    start = max((n for n, step in enumerate(steps) if _quantizes_floats(step)), default=-1)

    def is_formula(position: int) -> bool:
        step, emitter = steps[position], steps[position].emitter
        if position < start or uses_variables(step) or (step.notes and not with_gradients):
            return False
        is_plain = step.phase == "forward" and not step.absorbed
        return is_plain and isinstance(emitter, WholeFormula) and emitter.is_formula

    working = (n for n, s in enumerate(steps) if (s.inputs or s.emitter) and not only_renames(s))
    runs = ([*run] for are_formulas, run in groupby(working, is_formula) if are_formulas)
    return [run for run in runs if len(run) > 1]


def _quantizes_floats(step: Step) -> bool:
    node = step.emitter.node if step.emitter and step.phase == "forward" else None
    if not node or node.operator.opcode != "QUANTIZE":
        return False
    return not quant.is_quantized(node.input())


def _groups(uses: Uses, run: Sequence[int], with_gradients: bool) -> list[Group]:
    """The longest part of the run that can be fused, and then the same before and after it."""
    for count in range(min(len(run), _MOST_MEMBERS), 1, -1):
        for start in range(len(run) - count + 1):
            if group := _group(uses, run[start : start + count], with_gradients):
                before, after = run[:start], run[start + count :]
                rest = (_groups(uses, part, with_gradients) for part in (before, after))
                return [group, *(other for groups in rest for other in groups)]
    return []


def _group(uses: Uses, positions: Sequence[int], with_gradients: bool) -> Group | None:
    steps = uses.steps
    backward = {steps[n].kernel_index: n for n in uses.backward(positions) if with_gradients}
    readers = {*positions, *backward.values()}
    if not all(uses.is_read_only_by(n, readers) for n in positions[:-1]):
        return None
    members, inputs = list[Member](), dict[object, tuple[int, Place]]()
    for step in map(steps.__getitem__, positions):
        inner, outer = [], []
        for slot, place in step.inputs.items():
            if (writer := uses.writer(place)) in positions:
                inner.append((slot, positions.index(writer)))
            else:
                key = place.tensor.index if isinstance(place, Known) else place
                outer.append((slot, inputs.setdefault(key, (len(inputs), place))[0]))
        assert isinstance(step.emitter, WholeFormula)
        own = backward.get(step.kernel_index)
        wanted = frozenset() if own is None else steps[own].wanted
        members.append(Member(step.emitter, (*inner,), (*outer,), wanted))
    if with_gradients and not (members[-1].wanted and _is_normalization(members)):
        return None
    emitter = _fused_formula((*members,))
    places = [place for _, place in inputs.values()]
    return Group(positions, (*members,), places, emitter) if emitter else None


def _is_normalization(members: Sequence[Member]) -> bool:
    size = members[-1].emitter.node.output.size
    for emitter, *_ in members:
        allowed = _CHEAP if emitter.node.output.size >= size else _CHEAP_FOR_A_ROW
        if emitter.node.operator.opcode not in allowed:
            return False
    return any(m.has_rows and m.emitter.node.input().size == size for m in members[:-1])


def _forward(steps: Steps, group: Group) -> Step:
    *others, last = (steps[position] for position in group.positions)
    return last._replace(
        emitter=group.emitter,
        inputs=dict(enumerate(group.inputs)),
        notes={part: note for part, note in last.notes.items() if part == MASK},
        absorbed=tuple(step.kernel_index for step in others),
    )


def _backward(uses: Uses, group: Group, forward: Step) -> Step:
    wanted, dx = set[int](), dict[int, Buffer]()
    for position, member in zip(group.positions, group.members, strict=True):
        for step in map(uses.steps.__getitem__, uses.backward([position])):
            wanted |= {n for slot, n in member.outer if slot in step.wanted}
            dx |= {n: step.dx[slot] for slot, n in member.outer if slot in step.dx}
    read = group.emitter.reads(wanted)
    return forward._replace(
        phase="backward",
        inputs={
            slot: place
            for slot, place in forward.inputs.items()
            if slot in (*read.inputs, *read.input_signs) or isinstance(place, Known | Argument)
        },
        outputs=(),
        wanted=frozenset(wanted),
        dy=uses.steps[uses.backward(group.positions[-1:])[0]].dy,
        dx=dx,
    )
