"""What an emitter is, and the registry of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from omtoolkit.runtime.kernel import Kernel, Reads
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.ops.base.fused import FLOAT_MAX
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Address, Call, Pointer, Record, Statement, Table

Statements = Iterator[Statement]
# All that the state can hold. An int64 may be misaligned: see `load_integer` and `store_integer`.
EVERY_TYPE = ("float32", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool")


class Rows(NamedTuple):
    """Rows of a layer's weights that lie together, in the state if trained and else in flash."""

    rows: range
    weights: Call  # It gives the C type `weights`.
    gradient: Pointer | None  # Where to add their gradient, if this kernel trains them.


class Site(Protocol):
    """One kernel's place in the generated code."""

    label: str  # Sets the names of its constants apart.
    # The learning rate, if gradients are not summed but change the weights on the spot.
    rate: Any
    is_at_logits: bool  # The loss has taken over part of this kernel's gradient.
    scratch: Pointer | None
    has_optional_scratch: bool
    winners: Pointer | None  # None unless a backward step reads them.
    memo: Pointer | None  # Likewise, for the floats that `Reads.memo_bytes` asks for.

    def input(self, slot: int = 0) -> Address: ...
    def output(self, position: int = 0) -> Address: ...
    def values(self, slot: int) -> Array:
        """Of an input that is known before the model runs."""

    def signs(self, slot: int) -> Pointer | None:
        """A bit for each of an input's values above 0, if that is all that is kept of it."""

    def rows(self, slot: int, part: range, channel_axis: int) -> list[Rows]:
        """A float layer's weights for these output channels."""

    def trained_rows(self, slot: int) -> range:
        """Those of a constant that lie in the state. `input` and `dx` point to the first."""

    def in_file(self, slot: int) -> Tensor:
        """An input as the model's file has it, which may be quantized where this one is not."""

    def dy(self, position: int = 0) -> Pointer | None:
        """An output's gradient, which may be overwritten. None if the loss does not see it."""

    def dx(self, slot: int = 0) -> Pointer:
        """Where to add the gradient of an input, or of a trained bias."""

    def is_in_place(self, slot: int) -> bool:
        """Whether this input's gradient takes the place of `dy`, and so is not added to."""

    def table(self, name: str, values: Array) -> Table: ...
    def record(self, type_name: str, fields: Mapping[str, Any]) -> Record: ...


class Emitter:
    """The constructor raises `UnsupportedError` for a kernel that the C cannot compute."""

    # Its output may overwrite an input of the same size, and that input's gradient the output's.
    in_place: ClassVar[bool] = False
    # Given a `site.rate`, it changes its weights on the spot. If not, their gradients are summed.
    updates_in_place: ClassVar[bool] = False
    types: ClassVar[tuple[str, ...]] = ("float32", "int8")

    scratch_bytes = 0  # For the forward step.
    optional_scratch_bytes = 0  # More would make it faster. It gets them if they cost little RAM.
    winners_bytes = 0  # What the forward step notes for the backward step.
    # For each output that is only another name for an input: that input's slot.
    aliases: Mapping[int, int] = {}

    @classmethod
    def of(cls, kernel: Any) -> "Emitter":
        """An emitter may hand some kernels on to another class."""
        return cls(kernel)

    def __init__(self, kernel: Any) -> None:
        self.kernel, self.node = kernel, kernel.node
        for tensor in (*map(self.node.input, self.data_slots), *self.node.outputs):
            if tensor.type_name not in self.types:
                raise UnsupportedError(f"lacks this operator for {tensor.type_name}")
            if not tensor.size:
                raise UnsupportedError(f"cannot hold the empty {tensor}")
        self.is_int8 = any(tensor.dtype == np.int8 for tensor in self.node.outputs[:1])
        self.suffix = "i8" if self.is_int8 else "f32"

    @property
    def data_slots(self) -> Sequence[int]:
        """The inputs that it reads as the model runs. The others go into its record."""
        return (self.kernel.typed_by,)

    @property
    def constant_slots(self) -> Sequence[int]:
        """The inputs whose values must be known before the model runs: weights and biases."""
        return ()

    @property
    def bounds(self) -> tuple[Any, Any]:
        """Of its fused activation. An infinite one costs no instructions."""
        low, high = self.kernel.bounds
        return -np.inf if low <= -FLOAT_MAX else low, np.inf if high >= FLOAT_MAX else high

    def reads(self, wanted: Set[int]) -> Reads:
        """What `backward` reads. It raises `UnsupportedError` if there is none for these slots."""
        if type(self).backward is Emitter.backward:
            raise UnsupportedError("runs it only forwards; train later kernels")
        return self.kernel.backward_reads(wanted)

    def backward_scratch_bytes(self, wanted: Set[int]) -> int:
        return 0

    @cached_property
    def cached_reads(self) -> Callable[[frozenset[int]], Reads]:
        """A sweep asks the same for each of its plans, and tracing a formula is slow."""
        return cache(self.reads)

    def forward(self, site: Site) -> Statements:
        raise NotImplementedError

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        """Any fused activation's gradient has been applied to `dy` already."""
        raise NotImplementedError


EMITTERS: dict[tuple[type[Kernel], str], type[Emitter]] = {}  # The type "" stands for any.

EmitterClass = TypeVar("EmitterClass", bound=type[Emitter])


def emits(
    *kernels: type[Kernel], only: Sequence[str] = ("",)
) -> Callable[[EmitterClass], EmitterClass]:
    """By class and not by opcode, since a user's own kernel may compute something else.

    An emitter that is `only` for some types of the main input goes before the general one.
    """

    def decorate(emitter: EmitterClass) -> EmitterClass:
        EMITTERS.update({(kernel, name): emitter for kernel in kernels for name in only})
        return emitter

    return decorate


def require_constant_settings(kernel: Any) -> None:
    if not kernel.is_static:
        raise UnsupportedError("needs constants for its axes and bounds")


def is_aligned(*addresses: Address, steps: Sequence[int]) -> bool:
    """Whether these int8 values, and those whole `steps` on, lie at multiples of 4 bytes.

    The user's own arrays may lie anywhere.
    """
    are_ours = all(isinstance(item, Table) or item.member == "arena" for item in addresses)
    return are_ours and not any(n % 4 for n in (*steps, *(item.offset for item in addresses)))


def winners_bytes(count: int, choices: int) -> int:
    return count * (1 if choices <= 256 else 4)
