"""Every plot draws on `ax`, or on a new figure, and returns the axes."""

from omtoolkit.plots.arrays import feature_map, histogram
from omtoolkit.plots.kernels import errors, multipliers, window
from omtoolkit.plots.playbacks import novelty, prototypes
from omtoolkit.plots.resources import arena, by_kernel, footprint, memory, timing
from omtoolkit.plots.studies import by_shots, by_user, learners
from omtoolkit.plots.sweeps import by_layers, few_shot, forgetting, sweep
from omtoolkit.plots.training import confusion, gradient_norms, history

__all__ = [
    "arena",
    "by_kernel",
    "by_layers",
    "by_shots",
    "by_user",
    "confusion",
    "errors",
    "feature_map",
    "few_shot",
    "footprint",
    "forgetting",
    "gradient_norms",
    "histogram",
    "history",
    "learners",
    "memory",
    "multipliers",
    "novelty",
    "prototypes",
    "sweep",
    "timing",
    "window",
]
