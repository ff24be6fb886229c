"""Names that users' own kernels import from the runtime, although they belong to a target.

Each loads on first use, so the runtime itself never imports a target.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_DEMANDS = (
    "axes constant declared_as exact_scale leading_axes of_type quantized_alike read_as_int32 "
    "scale_and_zero_point symmetric_int16 unquantized_int32"
)
# By the module that is asked, then by name: the module that has it.
HOMES = {
    "omtoolkit.runtime.kernel": {
        "register": "omtoolkit.targets.own_kernels",
        "Verdict": "omtoolkit.targets.verdicts",
        "Fault": "omtoolkit.targets.onert_micro.operators",
        "Role": "omtoolkit.targets.onert_micro.operators",
    },
    "omtoolkit.runtime.ops.base.demands": dict.fromkeys(
        _DEMANDS.split(), "omtoolkit.targets.tflite_micro.demands"
    ),
}


def of(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of that module."""

    def find(name: str) -> Any:
        if name not in HOMES[module]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(HOMES[module][name]), name)

    return find
