"""Values that can lie in a resource variable itself, so that no step copies them."""

from omtoolkit.runtime.schedule import Buffer
from omtoolkit.targets.c.emitters.variables import HANDLE, VALUE, AssignVariable, ReadVariable
from omtoolkit.targets.c.steps import Place, Step, Steps


def read_in_place(steps: Steps) -> Steps:
    """A value stays in its variable, unless that is assigned while the value is still needed."""
    for position in _positions(steps, ReadVariable):
        variable, (value,) = steps[position].inputs[HANDLE], steps[position].outputs
        if isinstance(value, Buffer) and _lasts(steps, value, variable, position):
            steps = _without_copy(steps, position, value, variable)
    return steps


def write_in_place(steps: Steps) -> Steps:
    """A kernel writes straight into a variable, if nothing needs the old value from then on."""
    for position in _positions(steps, AssignVariable):
        variable, value = (steps[position].inputs[slot] for slot in (HANDLE, VALUE))
        if not isinstance(value, Buffer) or value.part:
            continue
        start = next(n for n, step in enumerate(steps) if value in step.outputs)
        is_free = not any(_touches(step, variable) for step in steps[start:position])
        if is_free and _lasts(steps, value, variable, position):
            steps = _without_copy(steps, position, value, variable)
    return steps


def _positions(steps: Steps, emitter: type) -> list[int]:
    return [n for n, step in enumerate(steps) if isinstance(step.emitter, emitter)]


def _touches(step: Step, place: Place) -> bool:
    return place in (*step.inputs.values(), *step.outputs)


def _lasts(steps: Steps, value: Buffer, variable: Place, position: int) -> bool:
    """Whether the variable stays as this step leaves it, up to the last use of the value."""
    last = max(n for n, step in enumerate(steps) if _touches(step, value))
    return not any(_writes(step, variable) for step in steps[position + 1 : last + 1])


def _writes(step: Step, variable: Place) -> bool:
    is_assignment = isinstance(step.emitter, AssignVariable)
    return step.inputs[HANDLE] == variable if is_assignment else variable in step.outputs


def _without_copy(steps: Steps, position: int, value: Buffer, variable: Place) -> Steps:
    return [
        step.emptied() if n == position else step.renamed({value: variable})
        for n, step in enumerate(steps)
    ]
