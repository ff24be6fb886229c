"""Warnings for input values that a quantized model takes, but probably not as they were meant."""

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.support.errors import warn_caller

_HEAVY_SHARE = 0.05  # Calibration leaves a few outliers beyond the range, but not so many.
_HEAVY_SHARE_OF_CHANNEL = 0.5
_FEWEST_ROWS = 20  # With fewer, one channel or a quiet signal says nothing about the units.
_FEWEST_STEPS = 1.5


def warn_if_taken_as_stored(values: Array, tensor: Tensor, subject: str, remedy: str) -> None:
    """Integers of another type than the tensor's could as well be real values."""
    if not quant.is_quantized(tensor) or values.dtype == tensor.dtype:
        return
    scales, zero_points = _scales_and_zero_points(tensor)
    if (scales != 1).any() or zero_points.any():  # Otherwise both readings are the same.
        warn_caller(
            f"{subject}: these whole numbers were taken as the {tensor.type_name} values that the "
            f"model stores. If they are real values, such as a sensor's counts, " + remedy
        )


def warn_of_units(real: Array, tensor: Tensor, subject: str) -> None:
    """Warn if quantizing these real values for `tensor` clips many, or rounds nearly all to 0."""
    if not real.size:
        return
    scales, zero_points = _scales_and_zero_points(tensor)
    lows, highs = (scales * (end - zero_points) for end in quant.integer_range(tensor.dtype))
    low, high, step = float(lows.min()), float(highs.max()), float(scales.min())
    least, most = float(real.min()), float(real.max())
    rows = real.reshape(-1, real.shape[-1] if real.ndim else 1)
    problem = ""
    if least < low - step or most > high + step:
        problem = _clipping((rows < np.float32(low - step)) | (rows > np.float32(high + step)))
    elif least < most and max(-least, most) < _FEWEST_STEPS * step and len(rows) >= _FEWEST_ROWS:
        is_rounded = not np.allclose(rows / step, np.round(rows / step), atol=0.01)
        problem = f"the values are lost in rounding to steps of {step:.4g}" if is_rounded else ""
    if problem:
        warn_caller(
            f"{subject}: {problem}. The data goes from {least:.5g} to {most:.5g}, and the model's "
            f"{tensor.type_name} input holds {low:.4g} to {high:.4g}. Give the data the units and "
            "the scaling that the model was converted with"
        )


def warn_of_float_input(real: Array, program: Program, position: int, subject: str) -> None:
    """`warn_of_units` for a float input that the model quantizes itself."""
    if tensor := program.derived(_quantized_copies).get(program.graph.inputs[position]):
        warn_of_units(real, tensor, subject)


def _quantized_copies(program: Program) -> dict[int, Tensor]:
    """For each float input that goes into a QUANTIZE, perhaps in another shape, the result."""
    origins = {tensor.index: tensor.index for tensor in program.inputs if tensor.dtype.kind == "f"}
    copies: dict[int, Tensor] = {}
    for kernel in program.kernels:
        keeps_values = kernel.only_reshapes or kernel.only_permutes or kernel.only_requantizes
        if keeps_values and (origin := origins.get(kernel.node.input().index)) is not None:
            if quant.is_quantized(kernel.node.output):
                copies.setdefault(origin, kernel.node.output)
            else:
                origins[kernel.node.output.index] = origin
    return copies


def _clipping(is_clipped: Array) -> str:
    """Words for heavy clipping in a mask of (rows, channels), or "" if there is little."""
    shares = is_clipped.mean(axis=0)
    if shares.mean() >= _HEAVY_SHARE:
        return f"{shares.mean():.0%} of the values are clipped"
    if len(is_clipped) >= _FEWEST_ROWS and shares.max() >= _HEAVY_SHARE_OF_CHANNEL:
        return f"{shares.max():.0%} of the values in channel {shares.argmax()} are clipped"
    return ""


def _scales_and_zero_points(tensor: Tensor) -> tuple[Array, Array]:
    quantization = tensor.required_quantization()
    return np.array(quantization.scales), np.array(quantization.zero_points)
