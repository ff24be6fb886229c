"""An immutable model: graphs of tensors and operators."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.limits import Limits
from omtoolkit.runtime.support.markup import counted, html_table, shape_text

Array = NDArray[Any]
Shape = tuple[int, ...]

ABSENT = -1  # The tensor index of an optional input that is left out.

_NUMPY_TYPES = {
    name: np.dtype(name)
    for name in (
        *("float16", "float32", "float64", "complex64", "complex128", "bool"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    )
}
RESOURCE = "resource"  # The type of a variable's handle, which holds the variable's number.
_NUMPY_TYPES[RESOURCE] = np.dtype(np.int32)


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair per channel on `axis` or one in all."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1


class SparseForm(NamedTuple):
    """How a file stores a pruned constant, and the shape and the values that this stands for."""

    layout: Any  # The file's own record.
    packed: bytes
    shape: Shape
    values: bytes


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    shape: Shape
    type_name: str
    quantization: Quantization | None = None
    buffer: bytes | None = field(default=None, repr=False)
    is_variable: bool = False
    # Two ways of storing it that the schema allows and onert-micro misreads.
    has_data_behind_flatbuffer: bool = False
    has_empty_data_vector: bool = False
    # The file's own record, which carries the fields that only saving needs.
    stored: Any = field(default=None, repr=False)
    # Axes whose length the converter did not know, so that the 1 in `shape` is a placeholder.
    open_axes: tuple[int, ...] = ()
    sparse: SparseForm | None = field(default=None, repr=False)

    @property
    def is_sparse(self) -> bool:
        """Whether it is saved without its zeros. That ends once its values change."""
        return self.sparse is not None and self.sparse[2:] == (self.shape, self.buffer)

    @property
    def has_numpy_type(self) -> bool:
        return self.type_name in _NUMPY_TYPES

    @property
    def dtype(self) -> np.dtype[Any]:
        """Opaque bytes for a type that NumPy lacks, such as int4 or string."""
        return _NUMPY_TYPES.get(self.type_name, np.dtype("V1"))

    @property
    def is_constant(self) -> bool:
        return self.buffer is not None

    @property
    def data(self) -> Array | None:
        """A constant's read-only values."""
        if self.buffer is None or not self.has_numpy_type:
            return None
        return np.frombuffer(self.buffer, self.dtype).reshape(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def size_bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> float:
        """The first scale, which is the only one unless the tensor is per-channel."""
        return self.required_quantization().scales[0]

    @property
    def zero_point(self) -> int:
        return self.required_quantization().zero_points[0]

    def required_quantization(self) -> Quantization:
        if self.quantization is None:
            raise ToolkitError(f"{self} has no scale and zero point")
        return self.quantization

    def __str__(self) -> str:
        return f"tensor {self.index} ({self.name})" if self.name else f"tensor {self.index}"


class Options(Mapping[str, Any]):
    """An operator's options. They are read-only, because compiled kernels are cached by model."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        raise TypeError(
            "a model cannot be changed; make a new one from "
            "dataclasses.replace(operator, options=operator.options | {...})"
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._values, **changes}

    def __repr__(self) -> str:
        return repr(self._values)


@dataclass(frozen=True, eq=False)
class Operator:
    index: int
    opcode: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    options_table: str | None = None
    custom_code: str | None = None
    version: int = 1
    # Old converters fill only `deprecated_builtin_code`, and the other field then reads as ADD.
    has_only_deprecated_code: bool = False
    stored: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", Options(self.options))

    @property
    def name(self) -> str:
        return self.custom_code or self.opcode

    def __str__(self) -> str:
        return f"kernel {self.index} ({self.name})"


@dataclass(frozen=True, eq=False)
class Graph:
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""

    @cached_property
    def producers(self) -> dict[int, int]:
        """The kernel index that writes each computed tensor."""
        return {tensor: op.index for op in self.operators for tensor in op.outputs}

    @cached_property
    def readers(self) -> dict[int, list[int]]:
        """The kernel indexes that read each tensor, once per use."""
        readers: dict[int, list[int]] = {}
        for op in self.operators:
            for tensor in op.inputs:
                if tensor != ABSENT:
                    readers.setdefault(tensor, []).append(op.index)
        return readers

    @cached_property
    def varying(self) -> frozenset[int]:
        """The tensors that depend on the graph's inputs, in this call or an earlier one."""
        found = set(self.inputs)
        for op in self.operators:
            if found.intersection(op.inputs) or op.opcode == "READ_VARIABLE":
                found.update(op.outputs)
        return frozenset(found)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`tensors`, `operators`, `inputs` and `outputs` are the main subgraph's, in file order."""

    graphs: tuple[Graph, ...]
    name: str = "model"
    size_bytes: int = 0
    description: str = ""
    metadata: Mapping[str, bytes] = field(default_factory=dict)
    signatures: tuple[Any, ...] = ()
    limits: Limits = field(default_factory=Limits)
    # What a weight-only file supplied, and those of them that the model's own file lacks.
    weight_file_constants: tuple[int, ...] = ()
    external_constants: frozenset[int] = frozenset()
    packed_files: bytes = b""  # A ZIP archive behind the model, as of its labels.
    # For a file with open shapes: the first that loading fixed, or else why it could fix none.
    fixed_on_load: str = ""
    why_not_fixed: str = ""

    @cached_property
    def total_elements(self) -> int:
        """In all tensors of all subgraphs."""
        return sum(tensor.size for graph in self.graphs for tensor in graph.tensors)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.graphs[0].tensors

    @property
    def operators(self) -> tuple[Operator, ...]:
        return self.graphs[0].operators

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.graphs[0].inputs

    @property
    def outputs(self) -> tuple[int, ...]:
        return self.graphs[0].outputs

    def with_tensors(self, changed: Mapping[int, Tensor]) -> "Model":
        tensors = tuple(changed.get(tensor.index, tensor) for tensor in self.tensors)
        return replace(self, graphs=(replace(self.graphs[0], tensors=tensors), *self.graphs[1:]))

    def with_constants(self, values: Mapping[int, Array]) -> "Model":
        """A copy with other values in the given tensors."""
        changed = {}
        for index, value in values.items():
            tensor = self.tensors[index]
            if value.size != tensor.size or value.dtype != tensor.dtype:
                raise ToolkitError(
                    f"{tensor} holds {tensor.type_name} {shape_text(tensor.shape)}, "
                    f"not {value.dtype} {shape_text(value.shape)}"
                )
            changed[index] = replace(tensor, buffer=value.tobytes())
        return self.with_tensors(changed)

    def describe(self, indexes: tuple[int, ...]) -> str:
        """The types and shapes of the tensors that are not constants."""
        tensors = [self.tensors[index] for index in indexes if index != ABSENT]
        return ", ".join(
            f"{tensor.type_name} {shape_text(tensor.shape)}"
            for tensor in tensors
            if not tensor.is_constant
        )

    def constant_bytes(self, operator: Operator) -> int:
        return sum(len(self.tensors[i].buffer or b"") for i in operator.inputs if i != ABSENT)

    def __repr__(self) -> str:
        return (
            f"{self.name}: {counted(len(self.operators), 'kernel')}, {self.size_bytes:,} bytes, "
            f"{self.describe(self.inputs)} -> {self.describe(self.outputs)}"
        )

    def _repr_html_(self) -> str:
        rows = (
            (
                op.index,
                op.name,
                self.describe(op.inputs),
                self.describe(op.outputs),
                f"{self.constant_bytes(op):,}",
            )
            for op in self.operators
        )
        header = ("kernel", "operator", "inputs", "outputs", "constant bytes")
        return html_table(header, rows, repr(self))
