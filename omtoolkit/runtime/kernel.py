"""What a kernel is, and the registry of them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime.model import Array, Graph, Operator, Tensor
from omtoolkit.runtime.model.variables import Variable
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.support import former_names
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

__getattr__ = former_names.of(__name__)

Gradients = Iterator[tuple[int, Array]]

NO_TYPE = np.dtype(np.void)  # What an operator that handles no values is registered for.


class Rank(StrEnum):
    """How much of a layer is trained.

    `up_half` and `lower_half` train half of the weights' rows, and all of the bias. Files store a
    rank by its place in this order.
    """

    ALL = "all"
    ONLY_BIAS = "only_bias"
    UP_HALF = "up_half"
    LOWER_HALF = "lower_half"

    @property
    def is_half(self) -> bool:
        return self is Rank.UP_HALF or self is Rank.LOWER_HALF

    def rows(self, count: int) -> range:
        """The rows that are trained, of `count` on the weights' first axis."""
        if self.is_half:
            start = 0 if self is Rank.UP_HALF else count // 2
            return range(start, start + count // 2)
        return range(count if self is Rank.ALL else 0)

    def __repr__(self) -> str:
        return repr(self.value)


class Reads(NamedTuple):
    """What a backward step needs from the forward pass, besides constants."""

    inputs: tuple[int, ...] = ()  # The values in these slots.
    input_signs: tuple[int, ...] = ()  # Only whether each value in these slots is above 0.
    output: bool = False
    output_clamp: bool = (
        False  # Only whether each output is strictly between the kernel's `bounds`.
    )
    memo_bytes: int = 0  # The size of a memo from `record` that it cannot do without.


class Trainable(NamedTuple):
    """Which input slots hold a layer's weights and its bias.

    An `idle` constant is listed among the parameters, but never learns.
    """

    weights: tuple[int, ...]
    bias: tuple[int, ...]
    idle: tuple[int, ...] = ()


class Saved(NamedTuple):
    """What the forward pass left. An input or output that the schedule freed is None."""

    inputs: Sequence[Any]
    output: Any
    memo: Any


class Subprogram(Protocol):
    """What a kernel may know of a subgraph that it calls. `Program` is the class that has it."""

    @property
    def graph(self) -> Graph: ...

    @property
    def kernels(self) -> Sequence["Kernel"]: ...

    @property
    def inputs(self) -> Sequence[Tensor]: ...

    @property
    def outputs(self) -> Sequence[Tensor]: ...

    @property
    def uses_variables(self) -> bool: ...


@dataclass(frozen=True)
class Node:
    """An operator with its tensors: all that a kernel's constructor may look at."""

    operator: Operator
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    arithmetic: Arithmetic
    subprogram: Callable[[int], Subprogram]
    compile: Callable[[Graph], Subprogram]  # For a graph that a kernel cuts out of a subgraph.
    enforce_limit: Callable[[str, int, str], None]
    variables: Mapping[int, Variable] = field(default_factory=dict)  # By their handles' tensors.

    @cached_property
    def sample_shapes(self) -> list[tuple[int, ...]]:
        """Each input's shape behind an axis of samples."""
        return [(-1, *tensor.shape) if tensor else () for tensor in self.inputs]

    def optional_input(self, slot: int) -> Tensor | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def input(self, slot: int = 0, *, axes: int | None = None) -> Tensor:
        tensor = self.optional_input(slot)
        if tensor is None:
            raise ToolkitError(f"its input {slot} is missing")
        if axes is not None and len(tensor.shape) != axes:
            raise ToolkitError(
                f"{tensor} is {shape_text(tensor.shape)}, but needs {counted(axes, 'axis', 'axes')}"
            )
        return tensor

    @property
    def output(self) -> Tensor:
        if len(self.outputs) != 1:
            raise ToolkitError(f"it has {len(self.outputs)} outputs, not 1")
        return self.outputs[0]

    def constant(self, slot: int) -> Array:
        data = self.input(slot).data
        if data is None:
            raise UnsupportedError(f"its input {slot} is not a constant")
        return data

    def option(self, name: str, default: Any = None) -> Any:
        """Without a default, the file must have the option."""
        value = self.operator.options.get(name, default)
        if value is None:
            raise ToolkitError(f"its option {name} is missing")
        return value

    def positive_option(self, name: str) -> int:
        value: int = self.option(name)
        if value < 1:
            raise ToolkitError(f"its {name} is {value}, but must be at least 1")
        return value

    def expect_inputs(self, least: int, most: int | None = None) -> None:
        if not least <= len(self.inputs) <= (most or least):
            raise ToolkitError(f"it cannot take {counted(len(self.inputs), 'input')}")
        for slot in range(least):
            self.input(slot)

    def expect_output(
        self, shape: Sequence[int], dtype: DTypeLike | None = None, slot: int | None = None
    ) -> None:
        """Axes of length 1 are ignored: converters disagree about them, and the bytes do not."""
        tensor = self.output if slot is None else self.outputs[slot]
        if [n for n in shape if n != 1] != [n for n in tensor.shape if n != 1]:
            raise ToolkitError(
                f"it computes {shape_text(shape)}, but {tensor} is declared as "
                f"{shape_text(tensor.shape)}"
            )
        if dtype is not None:
            expect_type(tensor, dtype)


def expect_type(tensor: Tensor | None, *dtypes: DTypeLike) -> None:
    if tensor is not None and tensor.dtype not in dtypes:
        names = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise UnsupportedError(f"{tensor} is {tensor.type_name}, where {names} is needed")


def explained(meaning: str) -> Any:
    """A field of a parameter record, with the line that the inspector shows beside it."""
    return field(default=None, metadata={"meaning": meaning})


@dataclass(frozen=True)
class NoParams:
    """The kernel has nothing to derive."""


class Kernel:
    """One operator at one place in a graph.

    The constructor validates and fills `params`. Every array that `forward` and `backward` see
    has an extra leading axis of samples, of length 1 for a constant, and must not be written to.
    """

    typed_by: ClassVar[int] = 0  # The input slot whose type selects the class.
    only_reshapes: ClassVar[bool] = False
    only_permutes: ClassVar[bool] = False
    only_requantizes: ClassVar[bool] = False  # Its input and output mean the same real values.
    fills_with_zero_point: ClassVar[bool] = False  # Its output has padding in it.
    gives_probabilities: ClassVar[bool] = False
    probabilities_compete: ClassVar[bool] = True  # Along the last axis they sum to 1.
    # Variable inputs. `forward` returns their next values after its outputs.
    state_slots: ClassVar[tuple[int, ...]] = ()
    # Samples count as consecutive calls. With this, they are separate if each has its own state.
    takes_state_per_sample: ClassVar[bool] = False
    runtime_difference: ClassVar[str] = ""  # How the two presets differ here, for the docs.

    trainable: Trainable | None = None  # Set on the class, or in `__init__` if the node decides.
    params: Any = NoParams()
    macs = 0
    bounds: tuple[Any, Any] = (-math.inf, math.inf)  # What it clamps its output to.
    # The subgraphs that it calls, by their part, such as "body". `forward` then gets the keywords
    # `infer`, a function that runs one on a list of inputs, and `cells`, a `CellRunner`.
    subprograms: Mapping[str, Subprogram] = MappingProxyType({})
    # Whether it, or a subgraph of it, uses resource variables. `forward` then gets one sample at a
    # time, with the keywords `variables`, which is that call's `VariableStore`, and `infer`.
    uses_variables = False

    def __init__(self, node: Node) -> None:
        self.node = node

    @classmethod
    def type_name(cls, node: Node) -> str:
        """The name of the tensor type under which this node's class is looked up."""
        return node.input(cls.typed_by).type_name

    def forward(self, *inputs: Any, **unused: Any) -> Array | Sequence[Array]:
        """An optional input that is left out is None. Outputs are reshaped as declared."""
        raise NotImplementedError

    def record(self, *inputs: Any, **unused: Any) -> tuple[Array | Sequence[Array], Any]:
        """`forward`, and a memo for `backward`.

        Unless `backward_reads` declares the memo, it only saves the host from repeating work, and
        `backward` must give the same result without it.
        """
        return self.forward(*inputs), None

    def backward_reads(self, wanted: Set[int]) -> Reads:
        """What `backward` reads to give the gradients of these slots."""
        return Reads()

    def backward(self, dy: Any, saved: Saved, wanted: Set[int]) -> Gradients:
        """(slot, gradient) for each wanted slot. A constant's is summed over the samples.

        With several outputs `dy` is a list, in which None stands for a gradient of zeros.
        """
        raise NotImplementedError

    def backward_at_logits(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        """`backward` for a kernel that `gives_probabilities`, where `dy` is a `Loss.logit_seed`."""
        raise NotImplementedError

    @property
    def has_backward(self) -> bool:
        is_float = all(tensor.dtype == np.float32 for tensor in self.node.outputs)
        return type(self).backward is not Kernel.backward and is_float


class Unrunnable(Kernel):
    """Holds the place of a kernel that the toolkit lacks, so that its model can be inspected."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(node)
        self.reason = reason

    def forward(self, *inputs: Array) -> Array:
        raise UnsupportedError(self.reason)


REGISTRY: dict[str, dict[str, type[Kernel]]] = {}  # By opcode, then by type name.
_registered: list[type[Kernel]] = []

KernelClass = TypeVar("KernelClass", bound=type[Kernel])


def implements(opcode: str, *dtypes: DTypeLike) -> Callable[[KernelClass], KernelClass]:
    """The class computes this operator for these types, in place of any class before it."""

    def decorate(kernel: KernelClass) -> KernelClass:
        REGISTRY.setdefault(opcode, {}).update({np.dtype(dtype).name: kernel for dtype in dtypes})
        _registered.append(kernel)
        return kernel

    return decorate


def registry_version() -> int:
    """It changes with every registration, so that no program outlives its kernels' classes."""
    return len(_registered)


def registered_type(node: Node) -> str | None:
    """The type name under which the registry has a class for this node, if it has one."""
    classes = REGISTRY.get(node.operator.opcode, {})
    return next((name for name, kernel in classes.items() if kernel.type_name(node) == name), None)


def same_samples(arrays: Sequence[Array]) -> list[Array]:
    """Stretch constants along the sample axis, for functions that do not broadcast."""
    count = max(len(array) for array in arrays)
    return [np.broadcast_to(array, (count, *array.shape[1:])) for array in arrays]
