"""The buffers that a kernel needs besides its tensors."""

import math

from omtoolkit.runtime.schedule import Buffer
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.steps import MASK, MEMO, WINNERS, Step, Steps, aligned, signs_of


def add_scratch(steps: Steps) -> Steps:
    return [
        step._replace(scratch=Buffer("scratch", step.kernel_index, aligned(size_bytes)))
        if step.phase == "forward" and step.emitter and (size_bytes := step.emitter.scratch_bytes)
        else step
        for step in steps
    ]


def keep_what_gradients_read(steps: Steps) -> Steps:
    """A backward step gives up the values that it does not read, so that they are freed early.

    Where it reads only a sign, or which value won, the forward step notes a bit or a byte.
    """
    trimmed = [_trimmed(step) if step.phase == "backward" else step for step in steps]
    notes = {step.kernel_index: step.notes for step in trimmed if step.notes}
    return [
        step._replace(notes=notes[step.kernel_index])
        if step.emitter and step.kernel_index in notes
        else step
        for step in trimmed
    ]


def _trimmed(step: Step) -> Step:
    if not step.emitter:
        return step
    try:
        reads, node = step.emitter.cached_reads(step.wanted), step.emitter.node
    except UnsupportedError as error:
        return step._replace(problem=str(error))
    sizes_bytes = {signs_of(slot): node.input(slot).size / 8 for slot in reads.input_signs}
    sizes_bytes[MASK] = node.outputs[0].size / 8 * reads.output_clamp
    sizes_bytes[WINNERS] = step.emitter.winners_bytes
    sizes_bytes[MEMO] = reads.memo_bytes
    scratch_bytes = aligned(step.emitter.backward_scratch_bytes(step.wanted))
    scratch = Buffer("scratch", step.kernel_index, scratch_bytes, "for its gradients")
    return step._replace(
        scratch=scratch if scratch_bytes else None,
        inputs={
            slot: place
            for slot, place in step.inputs.items()
            if slot in reads.inputs or not isinstance(place, Buffer)
        },
        outputs=step.outputs if reads.output else (),
        notes={
            part: Buffer("scratch", step.kernel_index, aligned(math.ceil(size_bytes)), part)
            for part, size_bytes in sizes_bytes.items()
            if size_bytes
        },
    )
