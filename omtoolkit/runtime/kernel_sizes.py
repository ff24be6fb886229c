"""How many weights a kernel has, and how many multiply-accumulates (MACs) one call of it takes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.control import While
from omtoolkit.runtime.program import Program, parts_of

# The constants that a loop hands to its subgraph, by the index of the input that takes each.
Passed = Mapping[int, Tensor]


class Cost(NamedTuple):
    """A kernel's weights and MACs. None stands for unknown."""

    weights: int | None  # Biases count too.
    macs: int | None


def cost(program: Program, kernel: Kernel) -> Cost:
    weights = _weights(program, kernel, {})
    count = None if weights is None else sum(tensor.size for tensor in weights)
    return Cost(count, _macs(kernel))


def _macs(kernel: Kernel) -> int | None:
    if isinstance(kernel, Unrunnable):
        return None
    if not isinstance(kernel, While):
        return kernel.macs
    condition, body = _total(kernel.condition.kernels), _total(kernel.body.kernels)
    if condition is None or body is None:
        return None
    if not condition and not body:
        return 0
    rounds = kernel.iterations
    return None if rounds is None else (rounds + 1) * condition + rounds * body


def _total(kernels: Iterable[Kernel]) -> int | None:
    counts = [_macs(kernel) for kernel in kernels]
    return None if None in counts else sum(filter(None, counts))


def _weights(program: Program, kernel: Kernel, passed: Passed) -> set[Tensor] | None:
    if isinstance(kernel, Unrunnable):
        return None
    constants = [_constant_behind(program, tensor, passed) for tensor in kernel.node.inputs]
    if not isinstance(kernel, While):
        return {tensor for slot in _weight_slots(kernel) if (tensor := constants[slot])}
    body, found = kernel.body.graph, set()
    for part in parts_of(kernel).values():
        unchanged = {
            part.graph.inputs[slot]: tensor
            for slot, tensor in enumerate(constants)
            if tensor and body.outputs[slot] == body.inputs[slot]
        }
        for inner in part.kernels:
            weights = _weights(part, inner, unchanged)
            if weights is None:
                return None
            found |= weights
    return found


def _weight_slots(kernel: Kernel) -> set[int]:
    """Where a constant would be a weight or a bias, and not a shape or a first state."""
    slots = set(range(len(kernel.node.inputs)))
    if kernel.trainable:
        return slots & {*kernel.trainable.weights, *kernel.trainable.bias}
    if isinstance(kernel, Linear):
        return {slot for slot in slots if kernel.node.inputs[slot] in (kernel.weights, kernel.bias)}
    return slots.difference(kernel.state_slots) if kernel.macs else set()


def _constant_behind(program: Program, tensor: Tensor | None, passed: Passed) -> Tensor | None:
    """The stored tensor whose values these are, looking through DEQUANTIZE and the like."""
    while tensor and tensor.index in program.graph.producers:
        source = program.kernels[program.graph.producers[tensor.index]]
        if not (source.only_requantizes or source.only_reshapes or source.only_permutes):
            return None
        tensor = source.node.input()
    return tensor if tensor is None or tensor.is_constant else passed.get(tensor.index)
