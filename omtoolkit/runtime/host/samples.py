"""Between users' arrays and the runtime's, which have an extra leading axis of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.runtime.host.input_doubts import warn_if_taken_as_stored, warn_of_float_input
from omtoolkit.runtime.model import Array, Shape, Tensor
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.quant import integer_range, is_quantized
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.markup import counted, shape_text

QUANTIZE_OR_CAST = (
    "quantize them with om.quantize_input(model, x). If they are stored values, say so with "
    "x.astype('{}')"
)


def as_numbers(values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ToolkitError("the samples are not all of one shape") from error
    if array.dtype.kind not in "biuf":
        raise ToolkitError(f"expected numbers, not values of type {array.dtype}")
    return array


def shaped(array: Array, tensor: Tensor) -> Array:
    """(samples, *tensor.shape), from one sample or many, flat or shaped."""
    shape = tensor.shape
    one_sample = [shape, (tensor.size,), shape[1:] if shape[:1] == (1,) else shape]
    if array.shape in one_sample or (tensor.size == 1 and array.ndim == 0):
        return array.reshape(1, *shape)
    each = array.shape[1:]
    if array.ndim and (each == (tensor.size,) or _squeezed(each) == _squeezed(shape)):
        if not len(array):
            raise ToolkitError("there are no samples")
        return array.reshape(len(array), *shape)
    expected = shape_text(shape[1:] if shape[:1] == (1,) and len(shape) > 1 else shape)
    problem = f"the data is {shape_text(array.shape)}, but each sample should be {expected}"
    if len(shape) == 4 and array.shape[-3:] == (shape[3], shape[1], shape[2]):
        problem += (
            "; it looks like NCHW order, and the model takes NHWC: use np.moveaxis(x, -3, -1)"
        )
    raise ToolkitError(problem)


def typed(array: Array, tensor: Tensor) -> Array:
    """Cast only where that changes no meaning."""
    if not tensor.has_numpy_type:
        raise ToolkitError(f"the toolkit cannot hold values of type {tensor.type_name}")
    if array.dtype == tensor.dtype or tensor.dtype.kind not in "biu":
        with np.errstate(over="ignore"):
            return array.astype(tensor.dtype, copy=False)
    if array.dtype.kind == "f":
        advice = (
            "om.quantize_input(model, x) or --quantize" if is_quantized(tensor) else "x.astype(...)"
        )
        raise ToolkitError(
            f"the model takes {tensor.type_name}, not {array.dtype}; convert with {advice}"
        )
    low, high = (0, 1) if tensor.dtype.kind == "b" else integer_range(tensor.dtype)
    if array.size and (int(array.min()) < low or int(array.max()) > high):
        advice = "; if they are real values, quantize them with om.quantize_input(model, x)"
        raise ToolkitError(
            f"values from {array.min()} to {array.max()} do not fit {tensor.type_name}"
            f"{advice if is_quantized(tensor) else ''}"
        )
    return array.astype(tensor.dtype)


def stack_for(program: Program, arrays: Sequence[Any]) -> list[Array]:
    """`stack` for a model's inputs. It also warns of floats that the model quantizes badly."""
    stacked = stack(arrays, program.inputs)
    for position, array in enumerate(stacked):
        warn_of_float_input(array, program, position, f"input {position}")
    return stacked


def stack(arrays: Sequence[Any], tensors: Sequence[Tensor]) -> list[Array]:
    """The user's inputs in the runtime's form: an array for each tensor, samples first.

    They may come as arguments or as one tuple. An input with one sample serves all samples.
    """
    if len(arrays) == 1 and len(tensors) != 1 and isinstance(arrays[0], tuple | list):
        arrays = arrays[0]
    if len(arrays) != len(tensors):
        raise ToolkitError(
            f"the model has {counted(len(tensors), 'input')}, but it was given {len(arrays)}"
        )
    stacked = []
    for position, (values, tensor) in enumerate(zip(arrays, tensors, strict=True)):
        with concerning(f"input {position}"):
            array = shaped(as_numbers(values), tensor)
            stacked.append(typed(array, tensor))
        remedy = QUANTIZE_OR_CAST.format(tensor.type_name)
        warn_if_taken_as_stored(array, tensor, f"input {position}", remedy)
    if len({len(array) for array in stacked} - {1}) > 1:
        counts = ", ".join(str(len(array)) for array in stacked)
        raise ToolkitError(f"the inputs have unequal numbers of samples: {counts}")
    return stacked


def unstack(array: Array) -> Array:
    """The samples take the place of the tensor's leading 1. Without one, many get a new axis."""
    if len(array) == 1:
        return array[0, ...]
    return array[:, 0] if array.shape[1:2] == (1,) else array


def random_sample(tensor: Tensor, seed: int = 0) -> Array:
    """A stand-in for data: noise over a quantized type's range, and zeros for plain integers."""
    rng, shape = np.random.default_rng(seed), (1, *tensor.shape)
    if is_quantized(tensor):
        return rng.integers(*integer_range(tensor.dtype), shape, tensor.dtype, endpoint=True)
    return (rng.normal(size=shape) * (tensor.dtype.kind == "f")).astype(tensor.dtype)


def random_samples(tensor: Tensor, count: int) -> Array:
    return np.concatenate([random_sample(tensor, seed) for seed in range(count)])


def random_inputs(program: Program, count: int) -> tuple[Array, ...]:
    """Noise for each input. Ids stay in their table, and raw values such as pixels in a byte."""
    found, graph = [], program.graph
    for tensor, ids in zip(program.inputs, signature(program).id_ranges, strict=True):
        readers = [program.kernels[index].node for index in graph.readers.get(tensor.index, ())]
        is_raw = tensor.dtype.kind in "iu" and not is_quantized(tensor)
        is_raw &= all(n.operator.opcode == "CAST" and n.output.dtype.kind == "f" for n in readers)
        if ids or is_raw:
            most = integer_range(tensor.dtype)[1] if tensor.dtype.kind != "f" else 2**24
            stop = min(ids.stop if ids else 256, most + 1)
            values = np.random.default_rng(0).integers(stop, size=(count, *tensor.shape))
            found.append(values.astype(tensor.dtype))
        else:
            found.append(random_samples(tensor, count))
    return tuple(found)


def _squeezed(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]
