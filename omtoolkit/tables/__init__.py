"""DataFrames about a model, a step or a result. All that the widgets list comes from here."""

from omtoolkit.jobs.predict import kernel_at as kernel_at
from omtoolkit.tables.by_layer import layers, loop
from omtoolkit.tables.footprints import by_kernel, targets
from omtoolkit.tables.generated import c_steps, cores
from omtoolkit.tables.models import (
    channels,
    kernels,
    operators,
    params,
    tensors,
)
from omtoolkit.tables.saving import csv_text as csv_text, save_csv
from omtoolkit.tables.steps import (
    first_trouble as first_trouble,
    gradient_faults,
    on_board,
    step_arrays as step_arrays,
    step_tensors,
    values,
)
from omtoolkit.tables.studies import by_shots, enrolments
from omtoolkit.tables.sweeps import by_layers, runs, trials

__all__ = [
    "by_kernel",
    "by_layers",
    "by_shots",
    "c_steps",
    "channels",
    "cores",
    "enrolments",
    "gradient_faults",
    "kernels",
    "layers",
    "loop",
    "on_board",
    "operators",
    "params",
    "runs",
    "save_csv",
    "step_tensors",
    "targets",
    "tensors",
    "trials",
    "values",
]
