"""The one loop that carries out a schedule's steps, on many samples at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.kernel import Kernel, Saved
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.network import Network
from omtoolkit.runtime.schedule import Step

# From the graph's outputs to their gradients.
LossGradient = Callable[[Sequence[Array]], Iterable[Array]]


@dataclass(slots=True)
class Frame:
    """What is live, by tensor index. Every array has a leading axis of samples."""

    values: dict[int, Any]
    loss_gradient: LossGradient | None = None
    first_trained: int | None = None
    gradients: dict[int, Array] = field(default_factory=dict)
    memos: dict[int, Any] = field(default_factory=dict)

    def copy(self) -> "Frame":
        return replace(
            self, values=dict(self.values), gradients=dict(self.gradients), memos=dict(self.memos)
        )


def execute(network: Network, steps: Iterable[Step], frame: Frame, *, free: bool = True) -> None:
    # The device overflows in silence too. Training looks for NaN itself.
    with np.errstate(all="ignore"):
        for step in steps:
            if step.phase == "loss":
                _seed_gradients(network, frame)
                continue
            kernel = network.kernels[step.kernel_index]
            try:
                if step.phase == "forward":
                    _forward(kernel, frame)
                elif step.wanted and step.kernel_index in network.differentiable:
                    _backward(kernel, step, frame)
            except ToolkitError as error:
                raise type(error)(f"{kernel.node.operator}: {error}") from error
            if free and (step.frees or step.reuses is not None):
                release(step, frame)


def release(step: Step, frame: Frame) -> None:
    for kind, owner, _ in step.frees:
        if kind == "activations":
            frame.values.pop(owner, None)
        elif kind == "gradients":
            frame.gradients.pop(owner, None)
    if step.reuses is not None:
        del frame.values[step.reuses]


def _forward(kernel: Kernel, frame: Frame) -> None:
    values, node = frame.values, kernel.node
    operator = node.operator
    inputs = map(values.get, operator.inputs)
    if frame.first_trained is not None and operator.index >= frame.first_trained:
        results, frame.memos[operator.index] = kernel.record(*inputs)
    else:
        results = kernel.forward(*inputs)
    if isinstance(results, np.ndarray):
        values[operator.outputs[0]] = results.reshape(len(results), *node.outputs[0].shape)
        return
    written = (*node.outputs, *map(node.input, kernel.state_slots))
    for tensor, result in zip(written, results, strict=True):
        values[tensor.index] = result.reshape(len(result), *tensor.shape)


def _seed_gradients(network: Network, frame: Frame) -> None:
    assert frame.loss_gradient is not None
    outputs = network.graph.outputs
    seeds = frame.loss_gradient([frame.values[index] for index in outputs])
    frame.gradients.update(zip(outputs, seeds, strict=True))


def _backward(kernel: Kernel, step: Step, frame: Frame) -> None:
    values, gradients, node = frame.values, frame.gradients, kernel.node
    indexes, output = node.operator.inputs, node.operator.outputs[0]
    if output not in gradients:  # Only kernels without a gradient read it.
        return
    memo = frame.memos.pop(step.kernel_index, None)
    saved = Saved([*map(values.get, indexes)], values.get(output), memo)
    for slot, gradient in kernel.backward(gradients[output], saved, step.wanted):
        index, gradient = indexes[slot], gradient.reshape(node.sample_shapes[slot])
        # Another reader of the same tensor may have been here.
        gradients[index] = gradients[index] + gradient if index in gradients else gradient
