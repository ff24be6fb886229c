"""What TFLite Micro demands of many kernels. Each function yields a refusal where it is unmet."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node
from omtoolkit.runtime.model import Shape, Tensor
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.support.markup import shape_text


def scale_and_zero_point(tensor: Tensor) -> tuple[float, int]:
    """As TFLite Micro reads them: both are 0 where the file has none."""
    return (tensor.scale, tensor.zero_point) if tensor.quantization else (0.0, 0)


def constant(*tensors: Tensor) -> Iterator[str]:
    for tensor in tensors:
        if not tensor.is_constant:
            yield f"needs {tensor} to be a constant"


def of_type(tensor: Tensor, *dtypes: DTypeLike) -> Iterator[str]:
    if tensor.dtype not in dtypes:
        names = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        yield f"needs {tensor} to be {names}, not {tensor.type_name}"


def read_as_int32(*tensors: Tensor) -> Iterator[str]:
    """For settings whose type goes unchecked. A lone value survives, as its low half is first."""
    for tensor in tensors:
        if tensor.dtype == np.int64 and tensor.size > 1:
            yield f"takes the int64 values of {tensor} for int32"


def axes(tensor: Tensor, *, least: int = 0, most: int | None = None) -> Iterator[str]:
    count = len(tensor.shape)
    if count < least:
        yield f"needs {tensor} to have {least} or more axes, not {count}"
    elif most is not None and count > most:
        yield f"needs {tensor} to have at most {most} axes, not {count}"


def declared_as(tensor: Tensor, shape: Shape) -> Iterator[str]:
    """The toolkit overlooks axes of length 1, so only they can differ here."""
    if tensor.shape != shape:
        wanted, declared = shape_text(shape), shape_text(tensor.shape)
        yield f"needs {tensor} to be declared as {wanted}, not {declared}"


def leading_axes(tensor: Tensor, shape: Shape) -> Iterator[str]:
    """For loops that index from the first axis, and so never see further axes of length 1."""
    if tensor.shape[: len(shape)] != shape:
        yield from declared_as(tensor, shape)


def symmetric_int16(*tensors: Tensor) -> Iterator[str]:
    for tensor in tensors:
        if tensor.dtype == np.int16 and scale_and_zero_point(tensor)[1]:
            yield f"needs the int16 {tensor} to have the zero point 0"


def quantized_alike(source: Tensor, output: Tensor, tolerance: float = 0.0) -> Iterator[str]:
    scales, zero_points = zip(*map(scale_and_zero_point, (source, output)), strict=True)
    if abs(scales[0] - scales[1]) > tolerance or zero_points[0] != zero_points[1]:
        yield f"needs {source} and {output} to have the same scale and zero point"


def exact_scale(tensor: Tensor, steps_in_one: int) -> Iterator[str]:
    if tensor.scale != 1 / steps_in_one:
        yield f"needs {tensor} to have a scale of exactly 1/{steps_in_one}"


def unquantized_int32(*tensors: Tensor) -> Iterator[str]:
    for tensor in tensors:
        if tensor.dtype == np.int32 and tensor.quantization:
            yield f"needs the int32 {tensor} to have no scale"


def fused_bounds(node: Node) -> Iterator[str]:
    """Refuses a fused activation whose bound overflows int32 at the output's scale."""
    sizes = map(abs, fused.float_bounds(node))
    reach = max((size for size in sizes if size < fused.FLOAT_MAX), default=0)
    if reach > node.output.scale * quant.INT32_MAX:
        name = fused.activation_name(node)
        yield f"overflows int32 with the bounds of a fused {name} at this scale"
