"""What onert-micro does with each operator. It lacks any that `inventory.py` does not list."""

from omtoolkit.targets.onert_micro.operators import (  # noqa: F401  (they register their rules)
    elementwise,
    layers,
    movement,
    reductions,
    sequences,
)
from omtoolkit.targets.onert_micro.operators.inventory import TYPES, has_backward, may_run_in_place
from omtoolkit.targets.onert_micro.operators.rules import (
    Fault,
    Role,
    faults,
    import_objections,
    training_faults,
)

__all__ = [
    "TYPES",
    "Fault",
    "Role",
    "faults",
    "has_backward",
    "import_objections",
    "may_run_in_place",
    "training_faults",
]
