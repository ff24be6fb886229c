"""Makes real models from arrays, for single-layer checks, examples and tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.formats.circle_reader import parse_model
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.formats.packed_files import with_archive
from omtoolkit.runtime.model import ABSENT, Graph, Model, Operator, Quantization, Tensor


def quantization(scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 0) -> Quantization:
    scales = np.atleast_1d(np.asarray(scale, np.float32))
    zero_points = np.broadcast_to(zero_point, scales.shape)
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)


class GraphBuilder:
    """Each method that adds a tensor returns its index."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._operators: list[Operator] = []
        self._inputs: list[int] = []

    def tensor(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
        name: str = "",
        **fields: Any,
    ) -> int:
        index = len(self.tensors)
        lengths = tuple(map(int, shape))
        type_name = np.dtype(dtype).name
        self.tensors.append(
            Tensor(index, name or f"t{index}", lengths, type_name, quantization, **fields)
        )
        return index

    def input(self, *args: Any, **kwargs: Any) -> int:
        """Takes what `tensor` takes."""
        self._inputs.append(self.tensor(*args, **kwargs))
        return self._inputs[-1]

    def constant(
        self, values: ArrayLike, quantization: Quantization | None = None, name: str = ""
    ) -> int:
        array = np.asarray(values)
        return self.tensor(array.shape, array.dtype, quantization, name, buffer=array.tobytes())

    def add(
        self,
        opcode: str,
        inputs: Sequence[int | None],
        *outputs: int,
        table: str | None = None,
        **options: Any,
    ) -> int:
        """Add a kernel and return its first output, if any. `table` names its options' table."""
        table = table or schema.options_table(opcode)
        if options and table is None:
            raise ValueError(f"name the table that holds the options of {opcode}")
        indexes = tuple(ABSENT if index is None else index for index in inputs)
        self._operators.append(
            Operator(len(self._operators), opcode, indexes, outputs, options, table)
        )
        return outputs[0] if outputs else ABSENT

    def graph(self, *outputs: int) -> Graph:
        return Graph(tuple(self.tensors), tuple(self._operators), tuple(self._inputs), outputs)

    def build(self, *outputs: int, subgraphs: Sequence[Graph] = (), name: str = "model") -> Model:
        return as_saved(Model((self.graph(*outputs), *subgraphs), name=name))


def as_saved(model: Model) -> Model:
    """The model as it would load from its Circle file: checked, and with its true size."""
    content = with_archive(serialize_model(model), model.packed_files)
    return parse_model(content, model.name, model.limits)
