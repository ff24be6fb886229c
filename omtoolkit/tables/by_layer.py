"""A model by the layers that its author wrote."""

import pandas as pd

from omtoolkit.runtime.kernel_sizes import cost_together
from omtoolkit.runtime.layers import kind_of, layers as layers_of, result_of
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.tables.models import kernels
from omtoolkit.targets import DEFAULT_TARGET, target_named
from omtoolkit.targets.verdicts import Verdict

_COLUMNS = "layer kind kernels output_shape weights macs live_bytes device trainable"


def layers(model: Model, *, target: str = DEFAULT_TARGET) -> pd.DataFrame:
    """A row per layer, with the figures of `kernels` for all of its kernels together.

    A plan can list a `trainable` one by the name in `layer`. Weights that its kernels share count
    once. `live_bytes` is the most during any of them, and `device` the gravest verdict.
    """
    job, by_kernel, rows = target_named(target).job(model), kernels(model, target=target), []
    form = job.trained_form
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
