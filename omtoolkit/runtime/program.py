"""A model, compiled: a kernel for each operator, and the weights that can be trained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple, cast

from omtoolkit.runtime import ops, placeholders, scalings  # noqa: F401  (ops fills the registry)
from omtoolkit.runtime.kernel import (
    REGISTRY,
    Kernel,
    Node,
    Rank,
    Trainable,
    Unrunnable,
    registered_type,
    registry_version,
)
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator, Tensor
from omtoolkit.runtime.model.integrity import missing_constants
from omtoolkit.runtime.model.variables import Variable, variables_by_handle
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.support.deriving import Deriving
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError, concerning
from omtoolkit.runtime.support.messages import action

_VARYING_LENGTHS = "the lengths of its inputs change from one round of the loop to the next"

# Stored files were written while the weights of these could not be trained, and do not list them.
NOT_PLAIN = (
    "BATCH_MATMUL",
    "EMBEDDING_LOOKUP",
    "GATHER",
    "GATHER_ND",
    "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "WHILE",
)


class Parameter(NamedTuple):
    """A constant that a plan trains, and the rows of its first axis that learn."""

    kernel_index: int
    slot: int
    tensor: Tensor
    rows: range

    @property
    def trained_values(self) -> int:
        return self.tensor.size // row_count(self.tensor) * len(self.rows)

    @property
    def trained_bytes(self) -> int:
        return self.trained_values * self.tensor.dtype.itemsize


class Selection(NamedTuple):
    """What a plan trains in one program."""

    first: int  # The first trained kernel, where the backward pass ends.
    is_last_n: bool
    ranks: dict[int, Rank]
    parameters: dict[int, tuple[Parameter, ...]]  # By kernel index.

    def all_parameters(self) -> list[Parameter]:
        return [parameter for group in self.parameters.values() for parameter in group]

    def tensor_indexes(self) -> list[int]:
        """The tensor indexes of all trained parameters, sorted and each once."""
        return sorted({parameter.tensor.index for parameter in self.all_parameters()})


def row_count(tensor: Tensor) -> int:
    return max(tensor.shape[0], 1) if tensor.shape else 1


def compile_model(model: Model, runtime: str | Arithmetic = "onert-micro") -> "Program":
    if not isinstance(model, Model):
        raise ToolkitError(f"expected a model from om.load, not a {type(model).__name__}")
    return _compiled(model, Arithmetic.of(runtime), registry_version())


@lru_cache(maxsize=8)
def _compiled(model: Model, arithmetic: Arithmetic, _registry_version: int) -> "Program":
    return Program(model, arithmetic, (0,), {}, variables_by_handle(model))


class Program(Deriving):
    """One subgraph. `path` lists the subgraphs that call it, and ends with its own index."""

    def __init__(
        self,
        model: Model,
        arithmetic: Arithmetic,
        path: tuple[int, ...],
        subprograms: dict[int, "Program"],
        handles: Sequence[Mapping[int, Variable]],
    ) -> None:
        self.model, self.arithmetic = model, arithmetic
        self._path, self._subprograms, self._handles = path, subprograms, handles
        self.index, self.graph = path[-1], model.graphs[path[-1]]
        self.kernels = tuple(self.kernel_for(op, self.graph.tensors) for op in self.graph.operators)
        self._parameters: dict[tuple[int, Rank], tuple[Parameter, ...]] = {}

    def node_for(self, operator: Operator, tensors: Sequence[Tensor]) -> Node:
        return Node(
            operator,
            tuple(None if index == ABSENT else tensors[index] for index in operator.inputs),
            tuple(tensors[index] for index in operator.outputs),
            self.arithmetic,
            self._subprogram,
            self._alone,
            self.model.limits.enforce,
            self._handles[self.index],
        )

    def kernel_for(self, operator: Operator, tensors: Sequence[Tensor]) -> Kernel:
        node = self.node_for(operator, tensors)
        with concerning(operator):
            try:
                return construct(node)
            except ToolkitError as error:
                if self._joins_slices_of_varying_length(operator):
                    return Unrunnable(node, _VARYING_LENGTHS)
                if operator.opcode in REGISTRY and placeholders.fits_other_lengths(node, construct):
                    return placeholders.HasPlaceholders(node, self.model)
                if isinstance(error, UnsupportedError):
                    return Unrunnable(node, str(error))
                if placeholders.has_open_inner_axis(node) and operator.opcode != "WHILE":
                    hint = f"unless the file is damaged, {placeholders.advice(self.model)}"
                    raise ToolkitError(f"{error}; {hint}") from error
                raise

    def _joins_slices_of_varying_length(self, operator: Operator) -> bool:
        """This is how a loop's body puts a row into the sequence that it returns."""
        graph = self.graph
        if not self.index or operator.opcode != "CONCATENATION":
            return False
        computed = graph.producers.keys() & operator.inputs
        sources = (graph.operators[graph.producers[index]] for index in computed)
        return any(op.opcode == "SLICE" and graph.varying & {*op.inputs[1:]} for op in sources)

    def _subprogram(self, index: int) -> "Program":
        if not 0 <= index < len(self.model.graphs) or index in self._path:
            raise ToolkitError(f"it calls subgraph {index}, which is missing or is its own caller")
        self.model.limits.enforce("subgraph_depth", len(self._path), "nested subgraphs")
        if index not in self._subprograms:
            with concerning(f"subgraph {index}"):
                path = (*self._path, index)
                program = Program(
                    self.model, self.arithmetic, path, self._subprograms, self._handles
                )
            self._subprograms[index] = program
        return self._subprograms[index]

    def _alone(self, graph: Graph) -> "Program":
        """The graph as a model's main one. It may call the same subgraphs, but has no variables."""
        model = replace(self.model, graphs=(graph, *self.model.graphs[1:]))
        return Program(model, self.arithmetic, (0,), {}, [{}] * len(model.graphs))

    def with_subprograms(self) -> list["Program"]:
        """A main graph's own program, and that of every subgraph that it calls, however deeply."""
        return [self, *self._subprograms.values()]

    @property
    def inputs(self) -> list[Tensor]:
        return [self.graph.tensors[index] for index in self.graph.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.graph.tensors[index] for index in self.graph.outputs]

    @cached_property
    def activation_inputs(self) -> list[tuple[int, ...]]:
        """For each kernel, its distinct inputs that are neither constants nor variables."""
        activations = {*self.graph.inputs, *self.graph.producers} - {*self.state_tensors}
        return [
            tuple(dict.fromkeys(index for index in op.inputs if index in activations))
            for op in self.graph.operators
        ]

    @cached_property
    def state_tensors(self) -> list[int]:
        """The variables, which keep their values from one call to the next."""
        return [
            kernel.node.input(slot).index for kernel in self.kernels for slot in kernel.state_slots
        ]

    @cached_property
    def state_clearers(self) -> frozenset[int]:
        """The kernels that only give a variable its first zeros, and so run in no call.

        In a float16 file an LSTM's states each come from a DEQUANTIZE, which LiteRT runs once.
        """
        graph = self.graph
        writers = (graph.producers.get(index) for index in self.state_tensors)
        return frozenset(
            node.operator.index
            for node in (self.kernels[index].node for index in writers if index is not None)
            if node.operator.opcode == "DEQUANTIZE" and node.input().dtype.kind == "f"
            if (zeros := node.input().data) is not None and not zeros.any()
        )

    @cached_property
    def uses_variables(self) -> bool:
        """Whether it has resource variables, so that a call needs the one before it finished."""
        return any(kernel.uses_variables for kernel in self.kernels)

    @property
    def variable_bytes(self) -> int:
        """The RAM of the model's resource variables, which all counts towards the main graph."""
        variables = {variable for handles in self._handles for variable in handles.values()}
        return sum(variable.size_bytes for variable in variables) if len(self._path) == 1 else 0

    @cached_property
    def placeholder_problem(self) -> str | None:
        """What to do if the converter left shapes open, which no microcontroller can run."""
        for kernel in self.kernels:
            if placeholders.is_left_open(kernel) or any(
                part.placeholder_problem for part in parts_of(kernel).values()
            ):
                return placeholders.problem(self.model, kernel.node.operator)
        return None

    def require_fixed_shapes(self) -> None:
        if self.placeholder_problem:
            raise UnsupportedError(self.placeholder_problem)

    @cached_property
    def missing_data(self) -> str | None:
        """What is wrong if the file lacks a constant's values."""
        # What only an unknown operator reads may well be its scratch, as an NPU's is.
        missing = [
            index
            for index in missing_constants(self.graph)
            if index in self.graph.outputs
            or any(self.graph.operators[k].opcode in REGISTRY for k in self.graph.readers[index])
        ]
        advice = "if the weights are in a weight-only file, pass it " + action(
            "give_weights", "as wof= or --wof"
        )
        return f"{self.graph.tensors[missing[0]]} has no data; " + advice if missing else None

    def require_data(self) -> None:
        if self.missing_data:
            raise ToolkitError(self.missing_data)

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
    def plain_layers(self) -> dict[int, Trainable]:
        """`trainable` without lookups, loops and the like: what weight files hold."""
        operators = self.graph.operators
        return {i: x for i, x in self.trainable.items() if operators[i].opcode not in NOT_PLAIN}

    @cached_property
    def scalings(self) -> dict[int, Trainable]:
        """The light kernels with a scale, an offset or slopes. A last-n plan leaves them alone."""
        return scalings.find(self.graph, self.kernels)

    @cached_property
    def learnable(self) -> dict[int, Trainable]:
        """All kernels that a plan can list."""
        return dict(sorted((self.trainable | self.scalings).items()))

    @cached_property
    def differentiable(self) -> frozenset[int]:
        """The kernels whose gradients the toolkit can compute."""
        return frozenset(i for i, kernel in enumerate(self.kernels) if kernel.has_backward)

    def useful_ranks(self, index: int) -> list[Rank]:
        """The ranks at which a kernel learns something that no other rank gives."""
        slots = self.learnable[index]
        ranks = [Rank.ALL, Rank.ONLY_BIAS] if slots.bias and slots.weights else [Rank.ALL]
        node = self.kernels[index].node
        if self._has_halves(index) and row_count(node.input(slots.weights[0])) > 1:
            ranks += [Rank.UP_HALF, Rank.LOWER_HALF]
        return ranks

    def _has_halves(self, index: int) -> bool:
        return index in self.trainable and len(self.trainable[index].weights) == 1

    def parameters(self, index: int, rank: Rank) -> tuple[Parameter, ...]:
        if (index, rank) not in self._parameters:
            self._parameters[index, rank] = tuple(self._list_parameters(index, rank))
        return self._parameters[index, rank]

    def _list_parameters(self, index: int, rank: Rank) -> Iterator[Parameter]:
        slots = self.learnable[index]
        if rank.is_half and not self._has_halves(index):
            raise ToolkitError(f"{self.graph.operators[index]} has no halves; train all of it")
        for slot in sorted((*slots.weights, *slots.bias, *slots.idle)):
            tensor = self.kernels[index].node.input(slot)
            if slot in slots.bias:
                yield Parameter(index, slot, tensor, range(row_count(tensor)))
            elif rank is not Rank.ONLY_BIAS:
                rows = rank.rows(row_count(tensor)) if slot in slots.weights else range(0)
                yield Parameter(index, slot, tensor, rows)


def parts_of(kernel: Kernel) -> Mapping[str, Program]:
    """The programs of the subgraphs that a kernel calls, typed as `Program`."""
    return cast("Mapping[str, Program]", kernel.subprograms)


def construct(node: Node) -> Kernel:
    operator = node.operator
    if operator.opcode not in REGISTRY:
        raise UnsupportedError("the toolkit does not have this operator")
    type_name = registered_type(node)
    if type_name is None:
        types = ", ".join(REGISTRY[operator.opcode])
        raise UnsupportedError(f"the toolkit has this operator only for {types}")
    for tensor in (*node.inputs, *node.outputs):
        if tensor and not tensor.has_numpy_type:
            raise UnsupportedError(f"the toolkit cannot read {tensor}, of type {tensor.type_name}")
    return REGISTRY[operator.opcode][type_name](node)
