"""The one loop that carries out a schedule's steps, on many samples at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from omtoolkit.runtime.host.chunks import chunks
from omtoolkit.runtime.kernel import Kernel, Saved
from omtoolkit.runtime.model import ABSENT, Array
from omtoolkit.runtime.model.variables import VariableStore
from omtoolkit.runtime.ops.base.rounds import CellRunner
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.schedule import Step, scheduler
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import Message

# From the graph's outputs to their gradients.
LossGradient = Callable[[Sequence[Array]], Iterable[Array]]


@dataclass(slots=True)
class Frame:
    """What is live, by tensor index. Every array has a leading axis of samples."""

    values: dict[int, Any]
    loss_gradient: LossGradient | None = None
    first_trained: int | None = None
    at_logits: frozenset[int] = frozenset()  # The kernels whose gradient the loss has a part in.
    gradients: dict[int, Array] = field(default_factory=dict)
    memos: dict[int, Any] = field(default_factory=dict)
    variables: Sequence[VariableStore] = ()  # For each sample, as its call has them so far.


def new_frame(program: Program, values: Mapping[int, Array]) -> Frame:
    return Frame({**program.derived(_resting_values), **values})


def separate_frame(program: Program, values: Mapping[int, Array]) -> Frame:
    """Each sample starts from a reset, as in training. Check `runs_samples_apart` for several."""
    frame = new_frame(program, values)
    if program.state_tensors:
        count = max(map(len, values.values()), default=1)
        for kernel in program.kernels:
            for state in map(kernel.node.input, kernel.state_slots * kernel.takes_state_per_sample):
                frame.values[state.index] = frame.values[state.index][:1].repeat(count, axis=0)
    return frame


def runs_samples_apart(program: Program) -> bool:
    """Whether a `separate_frame` may hold several samples."""
    return all(kernel.takes_state_per_sample for kernel in program.kernels if kernel.state_slots)


def _resting_values(program: Program) -> dict[int, Any]:
    """Constants, and variables as they are after a reset."""
    program.require_data()
    values: dict[int, Any] = {ABSENT: None}
    for tensor in program.graph.tensors:
        data = tensor.data
        if tensor.is_constant:
            values[tensor.index] = None if data is None else data[None]
        elif tensor.is_variable or not tensor.size:
            rest = tensor.zero_point if is_quantized(tensor) and tensor.dtype == np.int8 else 0
            values[tensor.index] = np.full((1, *tensor.shape), rest).astype(tensor.dtype)
    return values


def infer(
    program: Program,
    inputs: Sequence[Array],
    variables: VariableStore | None = None,
    state: dict[int, Array] | None = None,
) -> list[Array]:
    """The outputs for these samples, which count as consecutive calls after a reset.

    Given `variables` and the `state` of variable tensors, it goes on from them and updates them.
    """
    graph, count = program.graph, max(map(len, inputs), default=1)
    outputs = [np.empty((count, *tensor.shape), tensor.dtype) for tensor in program.outputs]
    variables, state = {} if variables is None else variables, {} if state is None else state
    for chunk in chunks(program, count):
        given = (array if len(array) == 1 else array[chunk] for array in inputs)
        frame = new_frame(program, state | dict(zip(graph.inputs, given, strict=True)))
        frame.variables = [variables]
        execute(program, scheduler(program).inference.steps, frame)
        state |= {index: frame.values[index] for index in program.state_tensors}
        for output, index in zip(outputs, graph.outputs, strict=True):
            output[chunk] = frame.values[index]
    return outputs


def execute(program: Program, steps: Iterable[Step], frame: Frame, *, free: bool = True) -> None:
    # The device overflows in silence too. Training looks for NaN itself.
    with np.errstate(all="ignore"):
        for step in steps:
            if step.phase == "forward":
                if step.kernel_index not in program.state_clearers:
                    forward(program.kernels[step.kernel_index], frame)
            elif step.phase == "loss":
                _seed_gradients(program, frame)
            elif step.wanted and step.kernel_index in program.differentiable:
                _backward(program.kernels[step.kernel_index], step, frame)
            if free and (step.frees or step.overwrites):
                release(step, frame)


def release(step: Step, frame: Frame) -> None:
    for kind, owner, _, _ in step.frees:
        if kind == "activations":
            frame.values.pop(owner, None)
        elif kind == "gradients":
            frame.gradients.pop(owner, None)
    for old, _ in step.overwrites:
        del frame.values[old.owner]


def forward(kernel: Kernel, frame: Frame) -> None:
    values, node = frame.values, kernel.node
    operator = node.operator
    inputs, host = map(values.get, operator.inputs), _FOR_SUBGRAPHS if kernel.subprograms else {}
    try:
        if kernel.uses_variables:
            results: Array | Sequence[Array] = _call_by_call(kernel, [*inputs], frame.variables)
        elif frame.first_trained is not None and operator.index >= frame.first_trained:
            results, frame.memos[operator.index] = kernel.record(*inputs, **host)
        else:
            results = kernel.forward(*inputs, **host)
    except ToolkitError as error:
        raise type(error)(Message(f"{operator}: ", error)) from error
    if isinstance(results, np.ndarray):
        values[operator.outputs[0]] = results.reshape(len(results), *node.outputs[0].shape)
        return
    written = (*node.outputs, *map(node.input, kernel.state_slots))
    for tensor, result in zip(written, results, strict=True):
        values[tensor.index] = result.reshape(len(result), *tensor.shape)


def infer_apart(program: Program, inputs: Sequence[Array]) -> list[Array]:
    """As `infer`, with the model's state reset before each sample."""
    calls = [infer(program, [x[None] for x in sample]) for sample in zip(*inputs, strict=True)]
    return [np.concatenate(rows) for rows in zip(*calls, strict=True)]


def _evaluate(cell: Program, values: Mapping[int, Array]) -> dict[int, Array]:
    frame = new_frame(cell, values)
    execute(cell, scheduler(cell).forward_steps, frame, free=False)
    return frame.values


def _differentiate(
    cell: Program, values: Mapping[int, Array], seeds: Mapping[int, Array], wanted: frozenset[int]
) -> dict[int, Array]:
    frame = new_frame(cell, values)
    frame.first_trained, frame.gradients = 0, dict(seeds)
    steps = scheduler(cell).round_steps(wanted, frozenset())
    execute(cell, (step for step in steps if step.phase != "loss"), frame, free=False)
    return {index: frame.gradients[index] for index in wanted & frame.gradients.keys()}


_FOR_SUBGRAPHS = {"infer": infer, "cells": CellRunner(_evaluate, _differentiate)}


def _call_by_call(
    kernel: Kernel, inputs: list[Any], stores: Sequence[VariableStore]
) -> list[Array]:
    calls = []
    for call, store in enumerate(stores):
        given = (one_sample(array, call) for array in inputs)
        results = kernel.forward(*given, variables=store, infer=partial(infer, variables=store))
        calls.append([results] if isinstance(results, np.ndarray) else results)
    return [np.concatenate(rows) for rows in zip(*calls, strict=True)]


def one_sample(array: Array, position: int) -> Array:
    """One sample, still with its axis of samples. A constant's one row serves every position."""
    return array if len(array) == 1 else array[position : position + 1]


def _seed_gradients(program: Program, frame: Frame) -> None:
    assert frame.loss_gradient is not None
    outputs = program.graph.outputs
    seeds = frame.loss_gradient([frame.values[index] for index in outputs])
    sums: dict[int, Array] = {}
    for index, seed in zip(outputs, seeds, strict=True):  # A file may list a tensor twice.
        sums[index] = sums[index] + seed if index in sums else seed
    frame.gradients.update(sums)


def _backward(kernel: Kernel, step: Step, frame: Frame) -> None:
    values, gradients, node = frame.values, frame.gradients, kernel.node
    indexes, outputs = node.operator.inputs, node.operator.outputs
    if gradients.keys().isdisjoint(outputs):  # Only kernels without a gradient read them.
        return
    dy: Any = gradients[outputs[0]] if len(outputs) == 1 else [*map(gradients.get, outputs)]
    memo = frame.memos.pop(step.kernel_index, None)
    saved = Saved([*map(values.get, indexes)], values.get(outputs[0]), memo)
    is_at_logits = step.kernel_index in frame.at_logits
    backward = kernel.backward_at_logits if is_at_logits else kernel.backward
    for slot, gradient in backward(dy, saved, step.wanted):
        index, gradient = indexes[slot], gradient.reshape(node.sample_shapes[slot])
        # Another reader of the same tensor may have been here.
        gradients[index] = gradients[index] + gradient if index in gradients else gradient
