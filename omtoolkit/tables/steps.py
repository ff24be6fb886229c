"""What a step of the interpreter read and wrote."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.predict import kernel_at
from omtoolkit.runtime import quant
from omtoolkit.runtime.host import statistics
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.stepping.interpreter import Interpreter
from omtoolkit.tables.models import tensor_roles
from omtoolkit.targets import DEFAULT_TARGET
from omtoolkit.targets.protocol import Job
from omtoolkit.validation.compare.dumps import BoardRun

_TOLERANCE = 1e-4  # For floats, as in `om.compare`.


def step_arrays(interpreter: Interpreter) -> Iterator[tuple[str, Tensor, Array]]:
    """(role, tensor, values) for what the last step read and wrote."""
    model = interpreter.model
    if not interpreter.position:
        yield from (("input", model.tensors[i], interpreter.tensor(i)) for i in model.inputs)
        return
    step = interpreter.steps[interpreter.position - 1]
    model, values_of = interpreter.as_computed(step.kernel_index)
    if step.phase == "loss":
        for index in model.outputs:
            yield "output", model.tensors[index], interpreter.tensor(index)
            yield "output gradient", model.tensors[index], interpreter.gradient(index)
        return
    used = [item for item in tensor_roles(kernel_at(model, step.kernel_index)) if item[2].size]
    if step.phase == "forward":
        yield from ((role, tensor, values_of(tensor.index)) for _, role, tensor in used)
        return
    touched = [(role, tensor) for slot, role, tensor in used if slot is None]
    touched += [(role, tensor) for slot, role, tensor in used if slot in step.wanted]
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


def on_board(interpreter: Interpreter, run: BoardRun, sample: int = 0) -> pd.DataFrame:
    """The last step's outputs against those of one sample of a board's `trace`.

    It has a row for each output that the board held in the same type, with the board's `values`.
    """
    rows = []
    for role, tensor, ours in step_arrays(interpreter):
        theirs = run.get(f"tensor_{tensor.index}", ())
        if role == "output" and sample < len(theirs) and theirs[sample].dtype == ours.dtype:
            values = theirs[sample].reshape(ours.shape)
            margin = _TOLERANCE * (ours.dtype.kind == "f")
            differ = ~np.isclose(ours, values, margin, margin, equal_nan=True)
            largest = np.abs(ours.astype(float) - values).max()
            rows.append((tensor.index, int(differ.sum()), largest, values))
    return pd.DataFrame(rows, columns=["tensor_index", "mismatches", "max_error", "values"])


def gradient_faults(interpreter: Interpreter, *, target: str = DEFAULT_TARGET) -> pd.DataFrame:
    """A row for each gradient that the target may get wrong, with the first fault that reaches it.

    A fault in the forward pass or the loss reaches them all. One in a kernel's backward step is
    taken to reach all that the step writes, and so every gradient that follows from those.
    """
    job = resolve(interpreter.model, interpreter.plan, interpreter.config, target=target)
    return gradient_faults_of(interpreter, job)


def gradient_faults_of(interpreter: Interpreter, job: Job) -> pd.DataFrame:
    model, reached, findings = job.model, dict[int, str](), check_job(job).findings
    forward = {item.cause for item in check_job(job.inference).findings}
    by_kernel = {item.kernel_index: item.cause for item in reversed(findings)}
    general = [f.cause for f in findings if f.kernel_index is None or f.cause in forward]
    for step in interpreter.steps:
        if step.phase == "loss" and general:
            reached |= dict.fromkeys(model.outputs, general[0])
        elif step.phase == "backward":
            operator = interpreter.as_computed(step.kernel_index)[0].operators[step.kernel_index]
            causes = (*map(reached.get, operator.outputs), by_kernel.get(operator.index))
            if cause := next(filter(None, causes), None):
                reached = {operator.inputs[slot]: cause for slot in step.wanted} | reached
    return pd.DataFrame(sorted(reached.items()), columns=["tensor_index", "cause"])


def is_written(role: str) -> bool:
    return role == "output" or role.endswith("gradient")


def first_trouble(interpreter: Interpreter, start: int, stop: int, saturated: float) -> int | None:
    """The first of these steps to write a NaN, or more than this share of saturated values."""
    for step in range(start, stop):
        interpreter.seek(step + 1)
        for role, tensor, array in step_arrays(interpreter):
            if is_written(role) and (
                np.isnan(array).any() or statistics.saturated_share(array, tensor) > saturated
            ):
                return step
    return None


def values(
    array: Array, *, rows: int = 8, columns: int = 12, first_row: int = 0, first_column: int = 0
) -> pd.DataFrame:
    """A window on the values, with the last axis across and the position on the others down."""
    array = np.atleast_2d(array)
    grid = array.reshape(-1, array.shape[-1])
    down, across = (
        range(len(grid))[first_row:][:rows],
        range(grid.shape[1])[first_column:][:columns],
    )
    places = zip(*np.unravel_index(np.array(down, int), array.shape[:-1]), strict=True)
    names = [f"[{', '.join(map(str, place))}, :]" for place in places]
    return pd.DataFrame(grid[np.ix_(down, across)], names, across)
