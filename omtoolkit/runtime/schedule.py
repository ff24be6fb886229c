"""Steps with their allocations and frees, for one sample, as the device makes them.

The memory figures, the stepper and the trainer all follow these, so they cannot drift apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from omtoolkit.runtime.network import Network, Selection

Phase = Literal["forward", "loss", "backward"]
Kind = Literal["activations", "gradients", "scratch"]


class Buffer(NamedTuple):
    kind: Kind
    owner: int  # A tensor index; for scratch, a kernel index.
    size_bytes: int


class Step(NamedTuple):
    phase: Phase
    kernel_index: int  # The number of kernels, for the loss.
    allocates: tuple[Buffer, ...]
    frees: tuple[Buffer, ...]
    reuses: int | None = None  # The tensor that an in-place kernel overwrites.
    wanted: frozenset[int] = frozenset()  # The input slots whose gradients it computes.


@dataclass(frozen=True)
class Schedule:
    inputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    gradient_bytes: int = 0  # Of everything that is trained.

    @cached_property
    def step_bytes(self) -> list[int]:
        """The bytes that are live during each step: after its allocations, before its frees."""
        live_bytes = sum(buffer.size_bytes for buffer in self.inputs)
        during = []
        for step in self.steps:
            for buffer in step.allocates:
                live_bytes += buffer.size_bytes
            during.append(live_bytes)
            for buffer in step.frees:
                live_bytes -= buffer.size_bytes
        return during

    @property
    def peak_bytes(self) -> int:
        return max(self.step_bytes, default=sum(buffer.size_bytes for buffer in self.inputs))

    def live_buffers(self, network: Network) -> Iterator[list[Buffer]]:
        """The buffers that are live during each step."""
        live = list(self.inputs)
        for step in self.steps:
            if step.reuses is not None:
                output = network.graph.operators[step.kernel_index].outputs[0]
                live = [
                    buffer._replace(owner=output)
                    if buffer[:2] == ("activations", step.reuses)
                    else buffer
                    for buffer in live
                ]
            live.extend(step.allocates)
            yield list(live)
            for buffer in step.frees:
                live.remove(buffer)


class Scheduler:
    """Holds what all of a network's schedules share, since a search compiles thousands."""

    def __init__(self, network: Network) -> None:
        self._network = network
        graph = network.graph
        self._activation = [Buffer("activations", t.index, t.size_bytes) for t in graph.tensors]
        self._gradient = [Buffer("gradients", t.index, t.size_bytes) for t in graph.tensors]
        self._inputs = tuple(self._activation[index] for index in graph.inputs)
        self._outputs = [tuple(self._activation[i] for i in op.outputs) for op in graph.operators]
        self._scratch = [
            _scratch(index, kernel.scratch_bytes) for index, kernel in enumerate(network.kernels)
        ]
        # The tensors that nobody needs after each kernel.
        self._expiring: list[list[int]] = [[] for _ in graph.operators]
        for tensor in sorted({*graph.inputs, *graph.producers} - {*graph.outputs}):
            if graph.operators:
                last_use = graph.readers.get(tensor, [graph.producers.get(tensor, 0)])[-1]
                self._expiring[last_use].append(tensor)
        # (slot, tensor, producer) for each computed input through which a gradient can flow.
        self._differentiable = [
            [
                (slot, tensor, graph.producers[tensor])
                for slot, tensor in enumerate(op.inputs)
                if tensor in graph.producers and graph.tensors[tensor].dtype.kind == "f"
            ]
            for op in graph.operators
        ]

    @cached_property
    def inference(self) -> Schedule:
        buffers = list(self._activation)
        steps = []
        for index, scratch in enumerate(self._scratch):
            reused = self._network.reused_input(index)
            outputs, expiring = self._outputs[index], self._expiring[index]
            if reused is not None:
                # The device frees no input of an in-place kernel, not even the second.
                (output,) = outputs
                buffers[output.owner] = buffers[reused]._replace(owner=output.owner)
                inputs = self._network.activation_inputs[index]
                outputs, expiring = (), [tensor for tensor in expiring if tensor not in inputs]
            frees = scratch + tuple(buffers[tensor] for tensor in expiring)
            steps.append(Step("forward", index, outputs + scratch, frees, reused))
        return Schedule(self._inputs, tuple(steps))

    def training(self, selection: Selection) -> Schedule:
        graph = self._network.graph
        steps = self._forward_steps(selection)
        seeds = tuple(self._gradient[index] for index in dict.fromkeys(graph.outputs))
        steps.append(Step("loss", len(graph.operators), seeds, ()))
        has_gradient = set(graph.outputs)
        gradient_bytes = 0
        for index in reversed(range(selection.first, len(graph.operators))):
            step, trained_bytes = self._backward_step(index, selection, has_gradient)
            steps.append(step)
            gradient_bytes += trained_bytes
        return Schedule(self._inputs, tuple(steps), gradient_bytes)

    def _forward_steps(self, selection: Selection) -> list[Step]:
        steps = []
        for index, kernel in enumerate(self._network.kernels):
            frees = self._scratch[index]
            allocates = self._outputs[index] + frees
            # Under a plan of ranks the device takes every kernel for one that it will train.
            if kernel.memo_bytes and (index >= selection.first or not selection.is_last_n):
                allocates += _scratch(index, (kernel.memo_bytes,))
            for tensor in self._expiring[index]:
                if tensor not in selection.kept:
                    frees += (self._activation[tensor],)
            steps.append(Step("forward", index, allocates, frees))
        return steps

    def _backward_step(
        self, index: int, selection: Selection, has_gradient: set[int]
    ) -> tuple[Step, int]:
        """Adds to `has_gradient`. Also returns the bytes of weight gradients that it allocates."""
        kernel = self._network.kernels[index]
        is_first = index == selection.first
        allocates, frees, wanted, trained_bytes = [], [], [], 0
        is_reached = False
        for output in self._outputs[index]:
            if output.owner in has_gradient:
                is_reached = True
                frees.append(self._gradient[output.owner])
            if output.owner in selection.kept:
                frees.append(output)
        for slot, tensor, producer in self._differentiable[index]:
            if is_reached and producer >= selection.first:
                wanted.append(slot)
                if tensor not in has_gradient:
                    has_gradient.add(tensor)
                    allocates.append(self._gradient[tensor])
        for parameter in selection.parameters.get(index, ()):
            if is_reached and parameter.rows:
                wanted.append(parameter.slot)
            if parameter.tensor.index not in has_gradient:
                has_gradient.add(parameter.tensor.index)
                size_bytes = parameter.gradient_bytes
                allocates.append(Buffer("gradients", parameter.tensor.index, size_bytes))
                trained_bytes += size_bytes
        if kernel.backward_scratch_bytes and wanted:
            scratch = _scratch(index, kernel.backward_scratch_bytes)
            allocates += scratch
            frees += scratch
        if kernel.memo_bytes:
            frees += _scratch(index, (kernel.memo_bytes,))
        if is_first:
            inputs = self._network.activation_inputs[index]
            frees += [self._activation[tensor] for tensor in inputs if tensor in selection.kept]
        step = Step("backward", index, tuple(allocates), tuple(frees), None, frozenset(wanted))
        return step, trained_bytes


def _scratch(kernel_index: int, sizes_bytes: tuple[int, ...]) -> tuple[Buffer, ...]:
    return tuple(Buffer("scratch", kernel_index, size_bytes) for size_bytes in sizes_bytes)
