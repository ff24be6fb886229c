"""Every plot draws on `ax`, or on a new figure, and returns the axes."""

from omtoolkit.plots.arrays import feature_map, histogram
from omtoolkit.plots.kernels import errors, memory, multipliers, window
from omtoolkit.plots.training import confusion, gradient_norms, history, sweep

__all__ = [
    "confusion",
    "errors",
    "feature_map",
    "gradient_norms",
    "histogram",
    "history",
    "memory",
    "multipliers",
    "sweep",
    "window",
]
