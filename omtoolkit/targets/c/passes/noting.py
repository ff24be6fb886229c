"""The buffers that a kernel needs besides its tensors."""

import math

from omtoolkit.runtime.schedule import Buffer
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.steps import MASK, MEMO, WINNERS, Step, Steps, aligned, buffers, signs_of

_OPTIONAL_SHARE = 0.08  # Of the RAM that the model needs anyway, the most to spend on speed.


def add_scratch(steps: Steps) -> Steps:
    spare_bytes = _OPTIONAL_SHARE * max(map(_least_bytes, steps), default=0)
    return [_with_scratch(step, spare_bytes) for step in steps]


def _least_bytes(step: Step) -> int:
    """What is sure to be live during the step."""
    if not step.emitter or step.phase != "forward" or step.emitter.aliases:
        return 0
    inputs = () if step.emitter.in_place else step.inputs.values()
    live = buffers(*inputs, *step.outputs)
    return step.emitter.scratch_bytes + sum(buffer.size_bytes for buffer in live)


def _with_scratch(step: Step, spare_bytes: float) -> Step:
    if step.phase != "forward" or not step.emitter or not step.emitter.scratch_bytes:
        return step
    optional_bytes = step.emitter.optional_scratch_bytes
    is_granted = 0 < optional_bytes <= spare_bytes
    size_bytes = aligned(step.emitter.scratch_bytes + optional_bytes * is_granted)
    scratch = Buffer("scratch", step.kernel_index, size_bytes)
    return step._replace(scratch=scratch, has_optional_scratch=is_granted)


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
