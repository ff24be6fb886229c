"""A graph with its kernels, and what a training plan selects from it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.kernel import Kernel, Role, Trainable
from omtoolkit.runtime.model import ABSENT, Graph, Tensor
from omtoolkit.runtime.plan import Rank, TrainPlan

COMPUTED_WEIGHTS = (
    "weights that the graph computes, as from float16, cannot be trained; om.dequantize(model) "
    "makes them float32 constants"
)


class Parameter(NamedTuple):
    """A constant that gets a gradient, and the rows of its first axis that learn."""

    kernel_index: int
    slot: int
    tensor: Tensor
    rows: range

    @property
    def gradient_bytes(self) -> int:
        # An empty half reads as "no half" on the device, which then allocates all rows.
        if not self.rows:
            return self.tensor.size_bytes
        return self.tensor.size_bytes // row_count(self.tensor) * len(self.rows)


class Selection(NamedTuple):
    """A plan, resolved against a network."""

    first: int  # The first trained kernel, where the backward pass ends.
    is_last_n: bool
    ranks: dict[int, Rank]
    parameters: dict[int, tuple[Parameter, ...]]  # By kernel index.
    kept: set[int]  # Tensors that stay for the backward pass.
    held: set[int]  # Those that stay for a reader's sake, or as the graph's output.


def row_count(tensor: Tensor) -> int:
    return max(tensor.shape[0], 1) if tensor.shape else 1


class Network:
    def __init__(self, graph: Graph, kernels: Sequence[Kernel]) -> None:
        self.graph = graph
        self.kernels = tuple(kernels)
        self._parameters: dict[tuple[int, Rank], tuple[Parameter, ...]] = {}

    @cached_property
    def activation_inputs(self) -> list[tuple[int, ...]]:
        """For each kernel, the distinct inputs that live on the heap."""
        on_heap = {*self.graph.inputs, *self.graph.producers}
        return [
            tuple(dict.fromkeys(index for index in op.inputs if index in on_heap))
            for op in self.graph.operators
        ]

    @cached_property
    def trainable(self) -> dict[int, Trainable]:
        """The kernels that have constant weights, with the slots that are filled."""
        found = {}
        for index, kernel in enumerate(self.kernels):
            if kernel.trainable is None:
                continue
            inputs = kernel.node.inputs
            constants = {slot for slot, item in enumerate(inputs) if item and item.is_constant}
            slots = Trainable(*(tuple(sorted(constants & {*group})) for group in kernel.trainable))
            if slots.weights:
                found[index] = slots
        return found

    @cached_property
    def differentiable(self) -> frozenset[int]:
        """The kernels whose gradients the toolkit can compute."""
        return frozenset(i for i, kernel in enumerate(self.kernels) if kernel.has_backward)

    def useful_ranks(self, index: int) -> list[Rank]:
        """The ranks at which a kernel learns something that no other rank gives."""
        slots = self.trainable[index]
        ranks = [Rank.ALL, Rank.ONLY_BIAS] if slots.bias else [Rank.ALL]
        weights = self.kernels[index].node.input(slots.weights[0])
        if len(slots.weights) == 1 and row_count(weights) > 1:
            ranks += [Rank.UP_HALF, Rank.LOWER_HALF]
        return ranks

    def parameters(self, index: int, rank: Rank) -> tuple[Parameter, ...]:
        if (index, rank) not in self._parameters:
            self._parameters[index, rank] = tuple(self._list_parameters(index, rank))
        return self._parameters[index, rank]

    def _list_parameters(self, index: int, rank: Rank) -> Iterator[Parameter]:
        slots = self.trainable[index]
        if rank.is_half and len(slots.weights) > 1:
            raise ToolkitError(f"{self.graph.operators[index]} has no halves; train all of it")
        for slot in sorted((*slots.weights, *slots.bias, *slots.idle)):
            tensor = self.kernels[index].node.input(slot)
            if slot in slots.bias:
                yield Parameter(index, slot, tensor, range(row_count(tensor)))
            elif rank is not Rank.ONLY_BIAS:
                rows = rank.rows(row_count(tensor)) if slot in slots.weights else range(0)
                yield Parameter(index, slot, tensor, rows)

    def select(self, plan: TrainPlan) -> Selection:
        if not isinstance(plan, TrainPlan):
            raise ToolkitError(f"expected a plan such as om.TrainPlan({{2: 'all'}}), not {plan!r}")
        count, last = len(self.kernels), plan.num_train_layers
        if last is None:
            ranks = plan.ranks
            for index in ranks.keys() - self.trainable.keys():
                raise ToolkitError(self._why_not_trainable(index))
            first = min(ranks)
        elif last > count:
            raise ToolkitError(f"the plan trains the last {last} kernels, but there are {count}")
        else:
            first = count - last if last else 0
            ranks = {index: Rank.ALL for index in self.trainable if index >= first}
        held, kept = set(self.graph.outputs), set[int]()
        for index in range(first, count):
            kernel = self.kernels[index]
            trains_weights = ranks.get(index, Rank.ONLY_BIAS) is not Rank.ONLY_BIAS
            needs_inputs = kernel.keeps_input or self._has_computed_weights(index)
            if last is not None or trains_weights or needs_inputs:
                held.update(self.activation_inputs[index])
            if trains_weights or kernel.keeps_output:
                kept.update(kernel.node.operator.outputs)
        parameters = {index: self.parameters(index, rank) for index, rank in ranks.items()}
        return Selection(first, last is not None, ranks, parameters, kept | held, held)

    def _has_computed_weights(self, index: int) -> bool:
        """The backward step reads such weights, and passes a gradient on to what made them."""
        slots, inputs = self.kernels[index].trainable, self.graph.operators[index].inputs
        return slots is not None and any(
            tensor in self.activation_inputs[index]
            for slot, tensor in enumerate(inputs)
            if slot in slots.weights
        )

    def _why_not_trainable(self, index: int) -> str:
        choices = ", ".join(map(str, self.trainable)) or "none"
        if index >= len(self.kernels):
            problem = f"the plan lists kernel {index}, but the model has {len(self.kernels)}"
        else:
            problem = f"the plan lists {self.graph.operators[index]}, which has nothing to train"
        remedy = f"; {COMPUTED_WEIGHTS}" if self.has_computed_weights else ""
        return f"{problem}; the kernels with weights are: {choices}{remedy}"

    @property
    def has_computed_weights(self) -> bool:
        return any(k.trainable and i not in self.trainable for i, k in enumerate(self.kernels))

    def roles(self, selection: Selection) -> Iterator[tuple[int, Role]]:
        follows_trained = False
        for index in range(selection.first, len(self.kernels)):
            is_output_held = selection.held.issuperset(self.graph.operators[index].outputs)
            rank = selection.ranks.get(index)
            yield index, Role(rank, index == selection.first, follows_trained, is_output_held)
            follows_trained = follows_trained or bool(selection.parameters.get(index))

    def reused_input(self, index: int) -> int | None:
        """The tensor whose buffer a kernel takes over in inference, by the device's rule."""
        graph, operator = self.graph, self.graph.operators[index]
        sources = self.activation_inputs[index]
        if not self.kernels[index].in_place or not sources:
            return None
        output = graph.tensors[operator.outputs[0]]
        variable = [i for i in operator.inputs if i != ABSENT and not graph.tensors[i].is_constant]
        for tensor in (*variable, output.index):
            if (
                len(graph.readers.get(tensor, ())) > 1
                or tensor in graph.outputs
                or len(graph.tensors[tensor].shape) != len(output.shape)
            ):
                return None
        return sources[0]

    def backward_macs(self, selection: Selection) -> int:
        """Multiply-accumulates for one sample: input gradients, and the trained rows' gradients."""
        total = sum(kernel.macs for kernel in self.kernels[selection.first + 1 :])
        for index, rank in selection.ranks.items():
            kernel = self.kernels[index]
            rows = row_count(kernel.node.input(self.trainable[index].weights[0]))
            total += kernel.macs * len(rank.rows(rows)) // rows
        return total
