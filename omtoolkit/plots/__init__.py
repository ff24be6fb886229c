"""Every plot draws on `ax`, or on a new figure, and returns the axes."""

from omtoolkit.plots.arrays import feature_map, histogram
from omtoolkit.plots.kernels import errors, multipliers, window
from omtoolkit.plots.resources import arena, by_kernel, footprint, memory
from omtoolkit.plots.sweeps import by_layers, few_shot, forgetting, sweep
from omtoolkit.plots.training import confusion, gradient_norms, history

__all__ = [
    "arena",
    "by_kernel",
    "by_layers",
    "confusion",
    "errors",
    "feature_map",
    "few_shot",
    "footprint",
    "forgetting",
    "gradient_norms",
    "histogram",
    "history",
    "memory",
    "multipliers",
    "sweep",
    "window",
]
