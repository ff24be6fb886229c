"""Inputs whose values are ids: they pick rows of a table, as an embedding's do."""

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import is_quantized

_WIDE_TYPES = ("int32", "int64", "float32")  # A CAST to one of them keeps every id.


def id_range(program: Program, source: Tensor) -> range | None:
    """The ids that this input may hold, or None unless all of it reaches a table unchanged."""
    if is_quantized(source) or source.dtype.kind not in "iuf":
        return None
    # For each tensor that holds the ids, whether negative ones now count from the table's end.
    holders, found = {source.index: False}, list[range]()
    for kernel in program.kernels:
        operator = kernel.node.operator
        if holders.keys().isdisjoint(operator.inputs) or not operator.outputs:
            continue
        if (lookup := _lookup(kernel)) and lookup[0] in holders:
            found.append(range(-lookup[1] * holders[lookup[0]], lookup[1]))
        elif _keeps_ids(kernel) and operator.inputs[0] in holders:
            holders[operator.outputs[0]] = holders[operator.inputs[0]]
        elif _wraps_negatives(program, kernel) and operator.inputs[2] in holders:
            holders[operator.outputs[0]] = True
    if not found:
        return None
    return range(max(ids.start for ids in found), min(ids.stop for ids in found)) or None


def _lookup(kernel: Kernel) -> tuple[int, int] | None:
    """The index of the tensor with a lookup's ids, and the rows of its table."""
    node, operator = kernel.node, kernel.node.operator
    if operator.opcode not in ("GATHER", "EMBEDDING_LOOKUP") or len(operator.inputs) != 2:
        return None
    table_slot, axis = int(operator.opcode != "GATHER"), operator.options.get("axis", 0)
    table = node.optional_input(table_slot)
    if not (table and -len(table.shape) <= axis < len(table.shape)):
        return None
    return operator.inputs[1 - table_slot], table.shape[axis]


def _keeps_ids(kernel: Kernel) -> bool:
    is_cast = kernel.node.operator.opcode == "CAST" and kernel.node.output.type_name in _WIDE_TYPES
    return is_cast or kernel.only_reshapes or kernel.only_permutes


def _wraps_negatives(program: Program, kernel: Kernel) -> bool:
    """Keras 3 looks up `where(ids < 0, ids + rows, ids)`."""
    operator, producers = kernel.node.operator, program.graph.producers
    if operator.opcode not in ("SELECT", "SELECT_V2") or len(operator.inputs) != 3:
        return False
    if not all(index in producers for index in operator.inputs[:2]):
        return False
    test, shift = (program.kernels[producers[index]].node for index in operator.inputs[:2])
    if (test.operator.opcode, shift.operator.opcode) != ("LESS", "ADD"):
        return False
    bound = test.optional_input(1)
    is_sign_test = bound is not None and bound.data is not None and not bound.data.any()
    return is_sign_test and test.operator.inputs[0] == operator.inputs[2]
