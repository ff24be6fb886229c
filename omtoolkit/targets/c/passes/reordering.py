"""TRANSPOSEs that undo each other, as converters from PyTorch and ONNX put around each layer.

The kernels between them work on the values as they lie, so that none is moved.
"""

from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Graph, Tensor
from omtoolkit.runtime.ops.layout import Transpose
from omtoolkit.runtime.rewrites import axis_orders
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.targets.c.emitters import Emitter, emitter_for
from omtoolkit.targets.c.steps import Steps

Emitters = Mapping[int, Emitter]  # By kernel index.


def cancel_transposes(steps: Steps, graph: Graph, ends: Collection[int]) -> Steps:
    """The tensors with the indexes `ends` keep their order, since other code sees them."""
    emitters = {s.kernel_index: s.emitter for s in steps if s.emitter and s.phase == "forward"}
    changed: dict[int, Emitter] = {}
    for emitter in emitters.values():
        if isinstance(emitter.kernel, Transpose) and not emitter.aliases:
            with suppress(ToolkitError):
                new = _without(emitter.kernel, emitters, graph, ends)
                # A kernel that was changed sees other shapes than some of its neighbours do.
                is_fresh = all(isinstance(new[n].kernel, Transpose) for n in new.keys() & changed)
                if is_fresh and _moved_bytes(new, new) < _moved_bytes(emitters, new):
                    emitters.update(new)
                    changed |= new
    return [
        step._replace(emitter=changed[step.kernel_index], is_reordered=True)
        if step.emitter and step.kernel_index in changed
        else step
        for step in steps
    ]


def _without(first: Transpose, emitters: Emitters, graph: Graph, ends: Collection[int]) -> Emitters:
    """New emitters for where the output of `first`, and all that follows it, keeps its order."""
    order, tensors = first.params.perm, set[int]()
    kernels: dict[int, Kernel] = {}
    waiting = [first.node.output.index]
    while waiting:
        if (tensor := waiting.pop()) in tensors:
            continue
        if tensor in ends or graph.producers.get(tensor) not in emitters:
            return {}
        tensors.add(tensor)
        for index in {graph.producers[tensor], *graph.readers.get(tensor, ())} & emitters.keys():
            kernel = kernels[index] = emitters[index].kernel
            if not isinstance(kernel, Transpose):
                if not axis_orders.ordered_slots(kernel):
                    return {}
                waiting += (t.index for t in _ordered(kernel) if axis_orders.depends_on(order, t))
    return {n: emitter_for(_reordered(kernel, order, tensors)) for n, kernel in kernels.items()}


def _ordered(kernel: Kernel) -> Iterator[Tensor]:
    yield from map(kernel.node.input, axis_orders.ordered_slots(kernel))
    yield from kernel.node.outputs


def _reordered(kernel: Kernel, order: axis_orders.Order, tensors: Set[int]) -> Kernel:
    if not isinstance(kernel, Transpose):
        return axis_orders.reordered(kernel, order)
    if len(kernel.params.perm) != len(order):
        raise ToolkitError("it counts other axes")
    sides = (kernel.node.input(), kernel.node.output)
    before, after = (order if t.index in tensors else range(len(order)) for t in sides)
    return axis_orders.reordered_transpose(kernel, before, after)


def _moved_bytes(emitters: Emitters, indexes: Collection[int]) -> int:
    moving = (emitters[n] for n in indexes if isinstance(emitters[n].kernel, Transpose))
    return sum(emitter.node.output.size_bytes for emitter in moving if not emitter.aliases)
