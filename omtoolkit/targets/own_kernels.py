"""Registers a user's own kernel, together with what the user says of the devices."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime.kernel import KernelClass, implements
from omtoolkit.targets import tflite_micro
from omtoolkit.targets.onert_micro import operators as onert_micro


def register(
    opcode: str,
    *dtypes: DTypeLike,
    host_only: Sequence[DTypeLike] = (),
    tflite_micro_lacks: Sequence[DTypeLike] = (),
) -> Callable[[KernelClass], KernelClass]:
    """As `implements`, and says that onert-micro has `dtypes` but lacks `host_only`.

    TFLite Micro has both kinds, except for those in `tflite_micro_lacks`.
    """

    def decorate(kernel: KernelClass) -> KernelClass:
        names = _names((*dtypes, *host_only))
        for types, lacking in (
            (onert_micro.TYPES[opcode], host_only),
            (tflite_micro.TYPES[opcode], tflite_micro_lacks),
        ):
            types |= names
            types -= names & _names(lacking)
        return implements(opcode, *dtypes, *host_only)(kernel)

    return decorate


def _names(dtypes: Sequence[DTypeLike]) -> set[str]:
    return {np.dtype(dtype).name for dtype in dtypes}
