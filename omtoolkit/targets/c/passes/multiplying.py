"""What products can take on: the TRANSPOSEs around them, and attention as a whole."""

from collections.abc import Iterator, Sequence
from typing import Any

from omtoolkit.runtime.ops.layout import Transpose
from omtoolkit.runtime.schedule import Buffer
from omtoolkit.targets.c.emitters.attention import Attention, Link, UnfitError, works_on_rows
from omtoolkit.targets.c.emitters.products import LEFT, RESULT, RIGHT, Product
from omtoolkit.targets.c.emitters.walks import broadcast_strides
from omtoolkit.targets.c.passes.uses import Uses, unless_larger, uses_variables
from omtoolkit.targets.c.steps import Known, Step, Steps, aligned


def _products(steps: Steps) -> list[int]:
    return [
        n for n, s in enumerate(steps) if isinstance(s.emitter, Product) and s.phase == "forward"
    ]


def fold_transposes(steps: Steps) -> Steps:
    """A product reads and writes with other strides, and so does its gradient."""
    for position in _products(steps):
        for tensor in (LEFT, RIGHT, RESULT):
            steps = _folded(Uses(steps), position, tensor) or steps
    return steps


def _folded(uses: Uses, position: int, tensor: int) -> Steps | None:
    steps, own = uses.steps, [position, *uses.backward([position])]
    step, product, other = steps[position], steps[position].emitter, _neighbour(uses, own, tensor)
    assert isinstance(product, Product)
    if other is None or not (mover := steps[other].emitter) or uses_variables(steps[other]):
        return None
    if not isinstance(mover.kernel, Transpose) or isinstance(steps[other].inputs[0], Known):
        return None
    order, before = mover.kernel.params.perm, mover.node.input().shape
    after = tuple(before[axis] for axis in order)
    moves = [other, *uses.backward([other])]
    # The values and their gradient, each before and after the TRANSPOSE.
    pairs: list[tuple[Any, Any]] = [(steps[other].inputs[0], steps[other].outputs[0])]
    pairs += [(steps[n].dx[0], steps[n].dy[0]) for n in moves[1:]]
    if tensor == RESULT:
        shape, places = before, dict(pairs)
        strides = [broadcast_strides(after)[order.index(axis)] for axis in range(len(order))]
    else:
        shape, places = after, {new: old for old, new in pairs}
        strides = [broadcast_strides(before)[axis] for axis in order]
    if product.shapes[tensor][-len(shape) :] != shape:
        return None
    emitter = product.with_strides(tensor, strides)
    absorbed = (*step.absorbed, steps[other].kernel_index)
    new = {n: steps[n].renamed(places)._replace(emitter=emitter, absorbed=absorbed) for n in own}
    if tensor == RESULT:
        new[position] = new[position]._replace(is_reordered=True)
    return uses.merged(new, moves)


def _neighbour(uses: Uses, own: Sequence[int], tensor: int) -> int | None:
    """The step with which a product shares this tensor, if no other has a use for it."""
    if tensor == RESULT:
        reader = uses.first_reader(own[0])
        return reader if reader and uses.is_read_only_by(own[0], [reader]) else None
    inputs = uses.steps[own[0]].inputs
    writer, other = uses.writer(inputs[tensor]), uses.writer(inputs[1 - tensor])
    if writer is None or writer == other:
        return None
    return writer if uses.is_read_only_by(writer, own) else None


def fuse_attention(steps: Steps) -> Steps:
    """The scores then never exist whole. Where a gradient needs them, nothing changes."""
    for position in _products(steps):
        if isinstance(steps[position].emitter, Product):
            uses = Uses(steps)
            for first, links in _chains(uses, position, LEFT):
                if fused := _attention(steps, first, links, position):
                    steps = unless_larger(steps, uses.merged({position: fused}, [first, *links]))
                    break
    return steps


def _chains(uses: Uses, reader: int, slot: int) -> Iterator[tuple[int, dict[int, int]]]:
    """Each way from a product to this input: that product, and each link with its slot."""
    position = uses.writer(uses.steps[reader].inputs[slot])
    if position is None or not uses.is_read_only_by(position, [reader]):
        return
    step, sources = uses.steps[position], map(uses.writer, uses.steps[reader].inputs.values())
    if not step.emitter or step.notes or uses_variables(step) or [*sources].count(position) > 1:
        return
    if isinstance(step.emitter, Product):
        yield position, {}
    elif works_on_rows(step.emitter):
        for own in step.inputs:
            if step.emitter.node.input(own).size == step.emitter.node.output.size:
                for first, links in _chains(uses, position, own):
                    yield first, links | {position: own}


def _attention(steps: Steps, first: int, slots: dict[int, int], last: int) -> Step | None:
    start, end = steps[first].emitter, steps[last].emitter
    assert isinstance(start, Product) and isinstance(end, Product)
    links = {n: Link(emitter, slot) for n, slot in slots.items() if (emitter := steps[n].emitter)}
    try:
        attention = Attention(start, [*links.values()], end)
    except UnfitError:
        return None
    others = (steps[n].inputs[slot] for n, link in links.items() for slot in link.other_slots)
    inputs = (*steps[first].inputs.values(), *others, steps[last].inputs[RIGHT])
    absorbed = (i for n in (first, *links) for i in (steps[n].kernel_index, *steps[n].absorbed))
    step = steps[last]
    return step._replace(
        emitter=attention,
        inputs=dict(enumerate(inputs)),
        scratch=Buffer("scratch", step.kernel_index, aligned(attention.scratch_bytes)),
        absorbed=(*step.absorbed, *absorbed),
    )
