"""A graph while it is rewritten, and the record of each change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator, Tensor
from omtoolkit.runtime.program import Program, compile_model


class Change(NamedTuple):
    """Kernel indexes shift from one rewrite to the next, so it names a kernel by its output."""

    subgraph: int
    output: int | None  # None for a change to the whole file.
    change: str
    reason: str


class Draft:
    """It starts with the program's tensors, which keep their indexes, and with no operators."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs, self.outputs = program.graph.inputs, program.graph.outputs
        self.tensors = list(program.graph.tensors)
        self.operators: list[Operator] = []
        self.changes: list[Change] = []

    def note(self, operator: Operator, change: str, reason: str) -> None:
        self.changes.append(Change(self.program.index, operator.outputs[0], change, reason))

    def copy(self, tensor: Tensor, **changes: Any) -> Tensor:
        """A new tensor like this one."""
        index = len(self.tensors)
        fresh: dict[str, Any] = {
            "index": index,
            "name": f"{tensor.name}_{index}",
            "stored": None,
            "open_axes": (),
        }
        self.tensors.append(replace(tensor, has_empty_data_vector=False, **fresh | changes))
        return self.tensors[-1]

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int32) -> Tensor:
        array = np.asarray(values, dtype)
        return self.copy(
            Tensor(0, "constant", array.shape, array.dtype.name, buffer=array.tobytes())
        )

    def add(
        self, opcode: str, inputs: Sequence[Tensor | None], output: Tensor, **options: Any
    ) -> Tensor:
        table = schema.options_table(opcode) if options else None
        self.operators.append(
            Operator(0, opcode, _indexes(inputs), (output.index,), options, table)
        )
        return output

    def repeat(
        self,
        kernel: Kernel,
        inputs: Sequence[Tensor | None] | None = None,
        outputs: Sequence[Tensor] | None = None,
        **options: Any,
    ) -> None:
        """Add the kernel's own operator, with these changes."""
        node = kernel.node
        self.operators.append(
            replace(
                node.operator,
                inputs=_indexes(inputs or node.inputs),
                outputs=_indexes(outputs or node.outputs),
                options={**node.operator.options, **options},
            )
        )

    def reshape(self, source: Tensor, output: Tensor) -> Tensor:
        # A scalar's shape is empty, and a file cannot tell an empty constant from none.
        return self.add("RESHAPE", [source, self.constant(output.shape or (1,))], output)

    def reshaped(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        output = self.copy(source, shape=tuple(shape))
        return output if source.is_constant else self.reshape(source, output)

    def graph(self) -> Graph:
        operators = tuple(replace(op, index=index) for index, op in enumerate(self.operators))
        return replace(
            self.program.graph,
            tensors=tuple(self.tensors),
            operators=operators,
            inputs=self.inputs,
            outputs=self.outputs,
        )


def _indexes(tensors: Sequence[Tensor | None]) -> tuple[int, ...]:
    return tuple(tensor.index if tensor else ABSENT for tensor in tensors)


class Revision:
    """A model with the changes that were made to it so far."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.changes: list[Change] = []

    def apply(self, *rewrites: Callable[[Draft], None]) -> "Revision":
        """Apply each rewrite in turn to every subgraph. One that notes no change has no effect."""
        for rewrite in rewrites:
            graphs = list(self.model.graphs)
            for program in compile_model(self.model).with_subprograms():
                rewrite(draft := Draft(program))
                if draft.changes:
                    graphs[program.index] = draft.graph()
                    self.changes += draft.changes
            if tuple(graphs) != self.model.graphs:
                self.model = replace(self.model, graphs=tuple(graphs))
        return self
