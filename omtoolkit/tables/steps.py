"""What a step of the interpreter read and wrote."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from omtoolkit.runtime import quant
from omtoolkit.runtime.host import statistics
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.stepping.interpreter import Interpreter
from omtoolkit.tables.models import kernel_at


def step_arrays(interpreter: Interpreter) -> Iterator[tuple[str, Tensor, Array]]:
    """(role, tensor, values) for what the last step read and wrote."""
    model = interpreter.model
    if not interpreter.position:
        yield from (("input", model.tensors[i], interpreter.tensor(i)) for i in model.inputs)
        return
    step = interpreter.steps[interpreter.position - 1]
    if step.phase == "loss":
        for index in model.outputs:
            yield "output", model.tensors[index], interpreter.tensor(index)
            yield "output gradient", model.tensors[index], interpreter.gradient(index)
        return
    kernel = kernel_at(model, step.kernel_index)
    roles = dict.fromkeys(kernel.trainable.weights, "weights") if kernel.trainable else {}
    roles |= dict.fromkeys(kernel.trainable.bias, "bias") if kernel.trainable else {}
    inputs = [
        (slot, roles.get(slot, "constant" if tensor.is_constant else "input"), tensor)
        for slot, tensor in enumerate(kernel.node.inputs)
        if tensor and tensor.size
    ]
    if step.phase == "forward":
        yield from ((role, tensor, interpreter.tensor(tensor.index)) for _, role, tensor in inputs)
        yield from (
            ("output", item, interpreter.tensor(item.index)) for item in kernel.node.outputs
        )
        return
    touched = [("output", tensor) for tensor in kernel.node.outputs]
    touched += [(role, tensor) for slot, role, tensor in inputs if slot in step.wanted]
    for role, tensor in touched:
        if interpreter.has_gradient(tensor.index):
            yield f"{role} gradient", tensor, interpreter.gradient(tensor.index)


def step_tensors(interpreter: Interpreter, *, dequantized: bool = False) -> pd.DataFrame:
    """What the last step read and wrote, with the shares that are saturated, dead (zero) or NaN."""
    rows = []
    for role, tensor, stored in step_arrays(interpreter):
        real = quant.real_values(stored, tensor)
        shown = (real if dequantized else stored).astype(float)
        finite = shown[np.isfinite(shown)]
        spread = (finite.min(), finite.mean(), finite.max()) if finite.size else (math.nan,) * 3
        shares = (
            statistics.saturated_share(stored, tensor),
            np.mean(real == 0),
            np.mean(np.isnan(shown)),
        )
        rows.append(
            (
                role,
                tensor.index,
                tensor.name,
                tensor.type_name,
                shape_text(tensor.shape),
                *spread,
                *shares,
            )
        )
    columns = "role tensor_index name type shape min mean max saturated dead nan"
    return pd.DataFrame(rows, columns=columns.split())


def first_trouble(interpreter: Interpreter, start: int, stop: int, saturated: float) -> int | None:
    """The first of these steps to write a NaN, or more than this share of saturated values."""
    for step in range(start, stop):
        interpreter.seek(step + 1)
        for role, tensor, array in step_arrays(interpreter):
            is_written = role == "output" or role.endswith("gradient")
            if is_written and (
                np.isnan(array).any() or statistics.saturated_share(array, tensor) > saturated
            ):
                return step
    return None


def values(array: Array, *, rows: int = 8, columns: int = 12) -> pd.DataFrame:
    """The first values, with the last axis across and the position on the others down."""
    array = np.atleast_2d(array)
    grid = array.reshape(-1, array.shape[-1])[:rows, :columns]
    places = zip(*np.unravel_index(np.arange(len(grid)), array.shape[:-1]), strict=True)
    return pd.DataFrame(grid, [f"[{', '.join(map(str, place))}, :]" for place in places])
