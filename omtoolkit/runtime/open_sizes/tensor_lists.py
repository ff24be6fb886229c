"""A TensorList of known length, as a plain tensor whose first axis counts its items."""

from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.model import Operator, Shape, Tensor
from omtoolkit.runtime.placeholders import list_operation
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text


@dataclass
class TensorList:
    """All the tensors that hold one list share this. Only a write shows its items' real shape."""

    length: int
    item: tuple[str, Shape] | None = None  # Its type and its shape.

    def hold(self, type_name: str, shape: Shape) -> None:
        if self.item not in (None, (type_name, shape)):
            raise ToolkitError(f"its list has items that are not {type_name} {shape_text(shape)}")
        self.item = (type_name, shape)

    @property
    def shape(self) -> Shape:
        if self.item is None:
            raise ToolkitError("nothing is written to a TensorList before it is used")
        return (self.length, *self.item[1])

    def in_place_of(self, tensor: Tensor) -> Tensor:
        return Tensor(tensor.index, tensor.name, self.shape, self.item[0] if self.item else "")


def lowered(op: Operator, builder: GraphBuilder) -> list[Operator]:
    """Builtin operators that do the same, once the builder's tensors stand for the lists."""
    operation = list_operation(op)
    if not operation:
        return [op]
    source, output = builder.tensors[op.inputs[0]], builder.tensors[op.outputs[0]]

    def reshape(index: int, result: Tensor) -> Operator:
        lengths = builder.constant(np.array(result.shape or (1,), np.int32))
        return _operator("RESHAPE", (index, lengths), result.index)

    if operation == "Reserve":
        return [zeros(output, builder)]
    if operation == "GetItem":
        return [_operator("GATHER", op.inputs[:2], output.index, axis=0)]
    if operation == "Length":
        length = builder.constant(np.array(source.shape[:1], np.int32))
        return [_operator("SQUEEZE", (length,), output.index, squeeze_dims=(0,))]
    if operation in ("FromTensor", "Stack"):
        return [reshape(source.index, output)]
    position, item = op.inputs[1:3]
    if output.shape[0] == 1:  # Keras's list has one item where only the last step is returned.
        return [reshape(item, output)]
    axes = len(output.shape)
    row = builder.tensor((1, *output.shape[1:]), output.dtype, name=f"{output.name}/row")
    start = builder.tensor((axes,), np.int32, name=f"{output.name}/start")
    corner = (position, *[builder.constant(np.int32(0))] * (axes - 1))
    return [
        reshape(item, builder.tensors[row]),
        _operator("PACK", corner, start, values_count=axes, axis=0),
        _operator("DYNAMIC_UPDATE_SLICE", (source.index, row, start), output.index),
    ]


def zeros(output: Tensor, builder: GraphBuilder) -> Operator:
    zero = builder.constant(np.zeros((), output.dtype))
    return _operator(
        "FILL", (builder.constant(np.array(output.shape, np.int32)), zero), output.index
    )


def _operator(opcode: str, inputs: tuple[int, ...], output: int, **options: object) -> Operator:
    table = schema.options_table(opcode) if options else None
    return Operator(0, opcode, inputs, (output,), options, table)
