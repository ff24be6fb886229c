"""Running a model while keeping, and replacing, its intermediate tensors."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from omtoolkit.runtime.host.loop import forward, new_frame
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array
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
    frame = new_frame(program, start)
    computed: dict[int, Array] = {}
    for index in range(len(kernels)) if only is None else only:
        operator = program.graph.operators[index]
        if frame.values.keys() >= {*operator.inputs}:
            with suppress(UnsupportedError), np.errstate(all="ignore"):
                forward(kernels[index], frame)
                computed |= {tensor: frame.values[tensor] for tensor in operator.outputs}
        frame.values |= {i: replacements[i] for i in operator.outputs if i in replacements}
    return computed
