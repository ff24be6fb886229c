"""Values that need no buffer of their own."""

from collections.abc import Mapping, Sequence

from omtoolkit.runtime.schedule import Buffer, Schedule
from omtoolkit.targets.c.steps import Argument, Place, Step, Steps, buffers, scheduled


def share_reshapes(steps: Steps) -> Steps:
    """An output that is only another name for an input shares its buffer, and its gradient."""
    found, same = Steps(), dict[Buffer, Place]()
    for step in steps:
        aliases = step.emitter.aliases if step.emitter else {}
        for position, slot in aliases.items() if step.phase == "forward" else ():
            (output,), source = buffers(step.outputs[position]), step.renamed(same).inputs[slot]
            same[output] = source
            if isinstance(source, Buffer):
                gradient = output._replace(kind="gradients")
                same[gradient] = gradient._replace(owner=source.owner)
        is_idle = step.phase == "backward" and len(aliases) == len(step.outputs)
        found.append(step.emptied() if is_idle else step.renamed(same))
    return found


def separate_seeds(steps: Steps) -> Steps:
    """Outputs may share a gradient. Each after the first gets a part, which the loss adds to it."""

    def separated(seeds: Mapping[int, Buffer]) -> dict[int, Buffer]:
        first = {seed: position for position, seed in reversed([*seeds.items()])}
        return {
            position: seed if first[seed] == position else seed._replace(part=f"output {position}")
            for position, seed in seeds.items()
        }

    return [s._replace(dx=separated(s.dx)) if s.phase == "loss" else s for s in steps]


def leave_to_caller(steps: Steps, inputs: Sequence[Buffer], *, writes_outputs: bool) -> Steps:
    """The inputs are read where they are. So are the outputs written, if `writes_outputs`."""
    places: dict[Buffer, Place] = {buffer: Argument(n) for n, buffer in enumerate(inputs)}
    ends = next(step for step in steps if step.phase == "loss").inputs if writes_outputs else {}
    for position, place in ends.items():
        if isinstance(place, Buffer) and not place.part:
            places.setdefault(place, Argument(len(inputs) + position))
    return [step.renamed(places) for step in steps]


def overwrite_in_place(steps: Steps) -> Steps:
    """Where it can, a step writes over a buffer that it is the last to read."""
    work, found = scheduled(steps), Steps()
    lifetimes = Schedule((), tuple(work)).lifetimes
    for position, (step, plain) in enumerate(zip(steps, work, strict=True)):
        free = [
            (old, new)
            for old, new in overwritable(step)
            if isinstance(old, Buffer) and isinstance(new, Buffer)
            if new in plain.sets and lifetimes[old][1] == position
        ]
        found.append(step._replace(overwrites=(free[0],)) if free else step)
    return found


def overwritable(step: Step) -> list[tuple[Place | None, Place]]:
    """Pairs of what the step reads and what it could write there."""
    if step.phase == "loss":
        read = [place for place in step.inputs.values() if isinstance(place, Buffer)]
        pairs = ((step.inputs[position], seed) for position, seed in step.dx.items())
        return [(y, seed) for y, seed in pairs if isinstance(y, Buffer) and read.count(y) == 1]
    if not (step.emitter and step.emitter.in_place):
        return []
    node, gradients = step.emitter.node, [*step.dx.values()]
    like_output = [
        slot
        for slot in step.emitter.data_slots
        if (node.input(slot).size, node.input(slot).dtype) == (node.output.size, node.output.dtype)
    ]
    if step.phase == "forward":
        return [(step.inputs[slot], step.outputs[0]) for slot in like_output]
    own = (step.dx[slot] for slot in like_output if slot in step.dx)
    return [(step.dy[0], dx) for dx in own if gradients.count(dx) == 1]
