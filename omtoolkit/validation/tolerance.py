"""When two arrays count as equal."""

from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array


class Tolerance(NamedTuple):
    """An element passes on either bound; a tensor, if at most `fraction` of its elements fail."""

    relative: float
    absolute: float
    fraction: float = 0

    def mismatches(self, actual: Array, expected: Array) -> Array:
        """For integers both bounds count steps. NaN never passes."""
        ours, theirs = actual.astype(float), expected.astype(float)
        unit = np.abs(theirs) if actual.dtype.kind == "f" else 1
        with np.errstate(invalid="ignore"):
            allowed = np.nan_to_num(np.maximum(self.absolute, self.relative * unit), posinf=0)
            return ~((np.abs(ours - theirs) <= allowed) | (ours == theirs))
