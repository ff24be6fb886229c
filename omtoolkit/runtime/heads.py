"""What the values of a model's output mean: competing classes, separate yes-or-no, or neither."""

from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.program import Program

SOFTMAX, LOGISTIC = "SOFTMAX", "LOGISTIC"


@dataclass(frozen=True, eq=False)
class Head:
    """One output, as cells of `classes` values each.

    A classifier has one cell. A detector has one per place, and a tagger one per time step.
    """

    size: int
    classes: int
    ending: str | None = None  # SOFTMAX or LOGISTIC, if the values are probabilities.
    order: Array | None = None  # The output's positions cell by cell, if a TRANSPOSE mixed them.
    # The kernel that makes the probabilities, if they reach no other output of the model.
    last_kernel: int | None = None

    @property
    def cells(self) -> int:
        return self.size // self.classes

    def by_cell(self, rows: Array) -> Array:
        """(samples, size) as (samples, cells, classes)."""
        ordered = rows if self.order is None else rows[:, self.order]
        return ordered.reshape(len(rows), -1, self.classes)

    def from_cells(self, cells: Array) -> Array:
        """The inverse of `by_cell`."""
        rows = cells.reshape(len(cells), self.size)
        return rows if self.order is None else rows[:, np.argsort(self.order)]


def head_of(program: Program, tensor: int) -> Head:
    """For the output with this tensor index. `signature(program).heads` has them all."""
    graph = program.graph
    output = graph.tensors[tensor]
    last_axis = next((length for length in reversed(output.shape) if length > 1), 1)
    movers: list[Kernel] = []
    is_alone = True
    while tensor in graph.producers:
        kernel = program.kernels[graph.producers[tensor]]
        uses = len(graph.readers.get(tensor, ())) + graph.outputs.count(tensor)
        is_alone &= uses == 1 or len(graph.outputs) == 1
        last = graph.producers[tensor] if is_alone else None
        if kernel.gives_probabilities and not kernel.probabilities_compete:
            return Head(output.size, last_axis, LOGISTIC, last_kernel=last)
        if kernel.gives_probabilities:
            classes = (1, *kernel.node.input().shape)[-1]
            return Head(output.size, max(classes, 1), SOFTMAX, _order(movers), last)
        if kernel.only_permutes and all(t and t.is_constant for t in kernel.node.inputs[1:]):
            movers.insert(0, kernel)
        elif not (kernel.only_reshapes or kernel.only_requantizes):
            break
        tensor = kernel.node.operator.inputs[0]
    return Head(output.size, last_axis)


def _order(movers: list[Kernel]) -> Array | None:
    """Where each value ends up after these kernels, found by sending its position through."""
    if not movers:
        return None
    positions = np.arange(movers[0].node.input().size)
    for kernel in movers:
        settings = [kernel.node.constant(slot)[None] for slot in range(1, len(kernel.node.inputs))]
        moved = kernel.forward(positions.reshape(kernel.node.sample_shapes[0]), *settings)
        positions = np.ravel(moved)
    return np.argsort(positions)
