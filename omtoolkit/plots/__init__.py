"""Every plot draws on `ax`, or on a new figure, and returns the axes."""

from omtoolkit.plots.arrays import feature_map, histogram
from omtoolkit.plots.kernels import by_kernel, errors, memory, multipliers, window
from omtoolkit.plots.sweeps import by_layers, few_shot, forgetting, sweep
from omtoolkit.plots.training import confusion, gradient_norms, history

__all__ = [
    "by_kernel",
    "by_layers",
    "confusion",
    "errors",
    "feature_map",
    "few_shot",
    "forgetting",
    "gradient_norms",
    "histogram",
    "history",
    "memory",
    "multipliers",
    "sweep",
    "window",
]
