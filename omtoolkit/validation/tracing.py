"""Running a model while keeping, and replacing, its intermediate tensors."""

from collections.abc import Mapping, Sequence

from omtoolkit.runtime.execution import execute
from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.network import Network
from omtoolkit.runtime.program import Program


def trace(
    program: Program,
    kernels: Sequence[Kernel],
    start: Mapping[int, Array],
    known: Mapping[int, Array],
    only: Sequence[int] | None = None,
) -> dict[int, Array]:
    """What each kernel computes, when every `known` tensor is replaced after it is computed."""
    frame, network = program.frame(start), Network(program.graph, kernels)
    computed: dict[int, Array] = {}
    for index in range(len(kernels)) if only is None else only:
        operator = program.graph.operators[index]
        if not isinstance(kernels[index], Unrunnable) and frame.values.keys() >= {*operator.inputs}:
            execute(network, [program.scheduler.inference.steps[index]], frame, free=False)
            computed |= {tensor: frame.values[tensor] for tensor in operator.outputs}
        frame.values |= {tensor: known[tensor] for tensor in operator.outputs if tensor in known}
    return computed
