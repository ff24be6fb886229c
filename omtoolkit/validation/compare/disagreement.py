"""The figures for one tensor's disagreement."""

import math
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.host.statistics import saturated_share
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.validation.tolerance import Tolerance

_UNLIKE_SHARE, _UNLIKE_BELOW_DB = 0.3, 40


class Disagreement:
    """How far our values of a tensor are from theirs. `twin` is their tensor, if it is another."""

    def __init__(self, tensor: Tensor, twin: Tensor | None, bound: float) -> None:
        self._tensors = (tensor, twin or tensor)
        steps = [item.scale for item in self._tensors if quant.is_quantized(item)]
        self._twin_step = max(steps) if twin and steps else None
        self._unit = "steps" if steps else "value"
        self._tolerance = Tolerance(bound, bound) if tensor.dtype.kind == "f" else Tolerance(0, 0)

    def _real(self, ours: Array, theirs: Array) -> list[Array]:
        pairs = zip(np.broadcast_arrays(ours, theirs), self._tensors, strict=True)
        return [quant.real_values(*pair).astype(float) for pair in pairs]

    def errors(self, ours: Array, theirs: Array) -> Array:
        with np.errstate(invalid="ignore"):
            if self._twin_step:
                return np.subtract(*self._real(ours, theirs)) / self._twin_step
            return ours.astype(float) - theirs.astype(float)

    def _differs(self, ours: Array, theirs: Array) -> Array:
        if self._twin_step:
            return ~(np.abs(self.errors(ours, theirs)) <= 1.001)
        return self._tolerance.mismatches(ours, theirs)

    def mismatches(self, ours: Array, theirs: Array) -> int:
        return int(np.count_nonzero(self._differs(ours, theirs)))

    def agrees_by_sample(self, ours: Array, theirs: Array) -> Array:
        differs = self._differs(*np.broadcast_arrays(ours, theirs))
        return np.asarray(~differs.reshape(len(differs), -1).any(axis=1))

    def is_unlike(self, ours: Array, theirs: Array) -> bool:
        """Whether much of a sample differs by more than rounding. Shared zeros do not count."""
        real, their_real = self._real(ours, theirs)
        if self._unit == "steps" and np.abs(self.errors(ours, theirs)).max(initial=0) <= 1:
            return False
        telling = int(np.count_nonzero((real != 0) | (their_real != 0)))
        is_far = self._snr_db(ours, theirs) < _UNLIKE_BELOW_DB
        return is_far and self.mismatches(ours, theirs) > _UNLIKE_SHARE * telling

    def only_saturates(self, ours: Array, theirs: Array) -> bool:
        """Whether a quantized side is at an end of its type wherever the two differ."""
        return any(
            np.isin(values[self._differs(ours, theirs)], quant.integer_range(tensor.dtype)).all()
            for values, tensor in zip((ours, theirs), self._tensors, strict=True)
            if quant.is_quantized(tensor)
        )

    def _snr_db(self, ours: Array, theirs: Array) -> float:
        """The signal is theirs, or the float side's between twins."""
        real = self._real(ours, theirs)
        is_ours = bool(self._twin_step) and not quant.is_quantized(self._tensors[0])
        signal, noise = np.sum(real[0 if is_ours else 1] ** 2), np.sum(np.subtract(*real) ** 2)
        return float(10 * np.log10(signal / noise)) if noise else math.inf

    def figures(self, ours: Array, theirs: Array, *on_equal_inputs: Array) -> dict[str, Any]:
        errors, (real, their_real) = self.errors(ours, theirs), self._real(ours, theirs)
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.sum(their_real**2) * np.sum(real**2))
            cosine = np.sum(real * their_real) / norms if (real != their_real).any() else 1
            return {
                "elements": errors.size,
                "mismatches": self.mismatches(ours, theirs),
                "max_error": float(np.abs(errors).max(initial=0)),
                "own_mismatches": self.mismatches(*on_equal_inputs),
                "own_max_error": float(np.abs(self.errors(*on_equal_inputs)).max(initial=0)),
                "rmse": float(np.sqrt(np.mean(errors**2))),
                "unit": self._unit,
                "cosine": float(cosine),
                "snr_db": self._snr_db(ours, theirs),
                "own_snr_db": self._snr_db(*on_equal_inputs),
                "saturated": max(map(saturated_share, (ours, theirs), self._tensors)),
            }
