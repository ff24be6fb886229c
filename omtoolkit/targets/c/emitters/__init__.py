"""For each kernel that generated C has, a small class that prints its record and its calls."""

from omtoolkit.targets.c.emitters import (  # noqa: F401  (importing them fills the registry)
    arithmetic,
    elementwise,
    layers,
    movement,
    pools,
    recurrent,
    reductions,
    resizing,
)
