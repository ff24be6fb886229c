"""A model by the layers that its author wrote."""

from dataclasses import replace

import pandas as pd

from omtoolkit.jobs.predict import kernel_at
from omtoolkit.runtime.kernel_sizes import cost, cost_together
from omtoolkit.runtime.layers import kind_of, layers as layers_of, result_of
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.tables.models import kernels
from omtoolkit.targets import DEFAULT_TARGET, target_named
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.verdicts import Verdict

_COLUMNS = "layer kind kernels output_shape weights macs live_bytes device trainable"


def layers(model: Model, *, target: str = DEFAULT_TARGET) -> pd.DataFrame:
    """A row per layer, with the figures of `kernels` for all of its kernels together.

    A plan can list a `trainable` one by the name in `layer`. Weights that its kernels share count
    once. `live_bytes` is the most during any of them, and `device` the gravest verdict.
    """
    return layers_from(kernels(model, target=target), target_named(target).job(model))


def layers_from(by_kernel: pd.DataFrame, job: Job) -> pd.DataFrame:
    form, rows = job.trained_form, []
    for layer in layers_of(form):
        own, result = by_kernel.iloc[list(layer.kernels)], result_of(form, layer)
        rows.append(
            (
                layer.name,
                kind_of(form, layer),
                layer.kernels,
                shape_text(result.shape) if result else "",
                *cost_together(job.source, layer.kernels),
                own["live_bytes"].max(),
                next(verdict.value for verdict in Verdict if verdict.value in {*own["device"]}),
                own["trainable"].any(),
            )
        )
    table = pd.DataFrame(rows, columns=_COLUMNS.split())
    return table.astype({"weights": "Int64", "macs": "Int64"})


def loop_body(model: Model, kernel_index: int) -> Model:
    """One round of a WHILE, as a model of its own."""
    operator = kernel_at(model, kernel_index).node.operator
    if operator.opcode != "WHILE":
        raise ToolkitError(f"{operator} is no loop")
    body = model.graphs[operator.options.get("body_subgraph_index", 0)]
    return replace(model, graphs=(body, *model.graphs[1:]))


def loop(model: Model, kernel_index: int) -> pd.DataFrame:
    """A row for each kernel inside a WHILE, with its figures for one round."""
    program = compile_model(body := loop_body(model, kernel_index))
    rows = [
        (op.index, op.name, body.describe(op.inputs), body.describe(op.outputs), *cost(program, k))
        for op, k in zip(body.operators, program.kernels, strict=True)
    ]
    columns = ["kernel_index", "operator", "inputs", "outputs", "weights", "macs"]
    return pd.DataFrame(rows, columns=columns).astype({"weights": "Int64", "macs": "Int64"})
