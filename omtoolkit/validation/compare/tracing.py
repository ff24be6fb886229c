"""Running a model while keeping, and replacing, its intermediate tensors."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from omtoolkit.runtime.host.loop import Frame, forward, new_frame, one_sample
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.model.variables import VariableStore
from omtoolkit.runtime.ops.variables import AssignVariable
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import UnsupportedError


def trace(
    program: Program,
    kernels: Sequence[Kernel],
    start: Mapping[int, Array],
    replacements: Mapping[int, Array],
    only: Iterable[int] | None = None,
) -> dict[int, Array]:
    """What each kernel computes, of those that can run and have their inputs.

    Later kernels read a tensor's replacement if it has one. A tensor that cannot be computed keeps
    any value that `start` gives it.
    """
    if only is None and program.uses_variables:
        return _trace_calls(program, kernels, start, replacements)
    listed = range(len(kernels)) if only is None else only
    indexes = [index for index in listed if index not in program.state_clearers]
    # A part of the graph cannot work out what the variables hold, so what was read stays as given.
    kept = {
        tensor: start[tensor]
        for index in indexes
        if program.kernels[index].uses_variables
        for tensor in program.graph.operators[index].outputs
        if tensor in start
    }
    chosen = [kernels[index] for index in indexes if not program.kernels[index].uses_variables]
    return kept | _run(chosen, new_frame(program, start), replacements)


def _trace_calls(
    program: Program,
    kernels: Sequence[Kernel],
    start: Mapping[int, Array],
    replacements: Mapping[int, Array],
) -> dict[int, Array]:
    """One call after another. A replacement is what gets assigned, so it reaches the next call."""
    variables: VariableStore = {}
    state: dict[int, Array] = {}
    calls = []
    for call in range(max(map(len, start.values()), default=1)):
        given, replaced = (
            {index: one_sample(array, call) for index, array in side.items()}
            for side in (start, replacements)
        )
        frame = new_frame(program, given | state)
        frame.variables = [variables]
        calls.append(_run(kernels, frame, replaced))
        state = {index: frame.values[index] for index in program.state_tensors}
    return {
        index: np.concatenate([computed[index] for computed in calls])
        for index in calls[0]
        if all(index in computed for computed in calls)
    }


def _run(
    kernels: Iterable[Kernel], frame: Frame, replacements: Mapping[int, Array]
) -> dict[int, Array]:
    computed: dict[int, Array] = {}
    for kernel in kernels:
        operator = kernel.node.operator
        if frame.values.keys() >= {*operator.inputs}:
            with suppress(UnsupportedError), np.errstate(all="ignore"):
                forward(kernel, frame)
                computed |= {tensor: frame.values[tensor] for tensor in operator.outputs}
        elif isinstance(kernel, AssignVariable) and operator.inputs[0] in frame.values:
            # Its value is not known, so later reads must fail rather than give the old one.
            _forget(frame, operator.inputs[0])
        frame.values |= {i: replacements[i] for i in operator.outputs if i in replacements}
    return computed


def _forget(frame: Frame, handle: int) -> None:
    for store in frame.variables:
        store[frame.values[handle].item()] = b""
