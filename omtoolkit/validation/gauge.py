"""The figures for one tensor's disagreement."""

import math
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.statistics import saturated_share
from omtoolkit.validation.single import Tolerance


class Gauge:
    """Measures our values of one tensor against theirs."""

    def __init__(self, tensor: Tensor, twin: Tensor | None, theirs: Array, bound: float) -> None:
        self._tensor, self._theirs = tensor, theirs
        self._their_real = quant.real_values(theirs, twin or tensor).astype(float)
        steps = [item.scale for item in (tensor, twin) if item and quant.is_quantized(item)]
        self._twin_step = max(steps) if twin and steps else None
        self._unit = "steps" if steps else "value"
        self._tolerance = Tolerance(bound, bound) if tensor.dtype.kind == "f" else Tolerance(0, 0)

    def errors(self, ours: Array) -> Array:
        if self._twin_step:
            return (quant.real_values(ours, self._tensor) - self._their_real) / self._twin_step
        with np.errstate(invalid="ignore"):
            return ours.astype(float) - self._theirs.astype(float)

    def mismatches(self, ours: Array) -> int:
        if self._twin_step:
            return int(np.count_nonzero(~(np.abs(self.errors(ours)) <= 1.001)))
        return int(np.count_nonzero(self._tolerance.mismatches(ours, self._theirs)))

    def figures(self, ours: Array, own: Array) -> dict[str, Any]:
        errors, theirs = self.errors(ours), self._their_real
        real = np.broadcast_to(quant.real_values(ours, self._tensor), theirs.shape).astype(float)
        with np.errstate(all="ignore"):
            signal, noise = np.sum(theirs**2), np.sum((real - theirs) ** 2)
            cosine = np.sum(real * theirs) / np.sqrt(signal * np.sum(real**2)) if noise else 1.0
            return {
                "elements": errors.size,
                "mismatches": self.mismatches(ours),
                "max_error": float(np.abs(errors).max(initial=0)),
                "own_mismatches": self.mismatches(own),
                "own_max_error": float(np.abs(self.errors(own)).max(initial=0)),
                "rmse": float(np.sqrt(np.mean(errors**2))),
                "unit": self._unit,
                "cosine": float(cosine),
                "snr_db": float(10 * np.log10(signal / noise)) if noise else math.inf,
                "saturated": saturated_share(ours, self._tensor),
            }
