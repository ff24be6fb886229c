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
    return cost_together(program, [kernel.node.operator.index])


def cost_together(program: Program, indexes: Iterable[int]) -> Cost:
    """Of several kernels. Weights that they share count once."""
    kernels = [program.kernels[index] for index in indexes]
    found = [_weights(program, kernel, {}) for kernel in kernels]
    tensors = {tensor for weights in found for tensor in weights or ()}
    return Cost(None if None in found else sum(t.size for t in tensors), _total(kernels))


def kernel_calls(program: Program) -> int:
    """In one forward pass. A loop's kernels count once for each round."""
    return sum(
        1 + (kernel.iterations or 1) * len(kernel.body.kernels) if isinstance(kernel, While) else 1
        for kernel in program.kernels
    )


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
        return {tensor for slot in _weight_slots(program, kernel) if (tensor := constants[slot])}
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


def _weight_slots(program: Program, kernel: Kernel) -> set[int]:
    """Where a constant would be a weight or a bias, and not a shape or a first state."""
    slots = set(range(len(kernel.node.inputs)))
    scaling = program.scalings.get(kernel.node.operator.index) if program.index == 0 else None
    if learned := kernel.trainable or scaling:
        return slots & {*learned.weights, *learned.bias}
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
