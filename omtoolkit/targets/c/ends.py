"""A model's inputs and outputs as the arguments of generated functions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.quant import integer_range, with_scale
from omtoolkit.runtime.signature import Signature
from omtoolkit.targets.c.code import Block, Code, Function, Pointer, Statement
from omtoolkit.targets.c.emitters.conversions import quantized
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c_text import numbered


class End(NamedTuple):
    """One input, output or target. Its `name` is in those of its parameter, type and macros."""

    name: str  # `input`, or `input_0` and `input_1` where there are several.
    tensor: Tensor

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.name)

    @property
    def suffix(self) -> str:
        """Such as `_1`, or empty for the only one."""
        return "".join(self.name.partition("_")[1:])

    def type_in(self, library: str) -> str:
        return f"{library}_{self.name}_t"

    def size_in(self, library: str) -> str:
        """The macro for its number of values."""
        return f"{library}_{self.name}_size".upper()


def ends(role: str, tensors: Sequence[Tensor]) -> list[End]:
    return [End(*pair) for pair in zip(numbered(role, len(tensors)), tensors, strict=True)]


def input_checks(signature: Signature, refuse: Code) -> Iterator[Statement]:
    """They refuse NaN, infinity, and an id that its table has no row for."""
    for end, ids in zip(ends("input", signature.inputs), signature.id_ranges, strict=True):
        tensor, place = end.tensor, end.pointer
        is_real = tensor.type_name == "float32"
        if is_real:
            yield Code("if (!{}) {}", call("all_finite", place, tensor.size), refuse)
        if ids is None:
            continue
        # Compilers warn of a comparison that the type decides.
        low, high = (ids.start - 1, ids.stop) if is_real else integer_range(tensor.dtype)
        number = float if is_real else int
        faults = [Code("{}[i] < {}", place, number(ids.start))] * (low < ids.start)
        faults += [Code("{}[i] >= {}", place, number(ids.stop))] * (high >= ids.stop)
        if faults:
            is_outside = Code(" || ".join(["{}"] * len(faults)), *faults)
            each_value = Code("for (int i = 0; i < {}; i++)", tensor.size)
            yield Block(each_value, [Code("if ({}) {}", is_outside, refuse)])


def quantizer(library: str, end: End) -> Function:
    """The function that turns real values into one input."""
    real, stored, tensor = Pointer("real"), Pointer("stored"), end.tensor
    convert = call("copy_bytes", stored, real, tensor.size_bytes)
    if tensor.type_name != "float32":
        convert = quantized(with_scale(tensor), real, stored)
    parameters = {"real": "const float *", "stored": f"{end.type_in(library)} *"}
    name = f"{library}_quantize{end.suffix}"
    return Function("void", name, parameters, [convert], runs=0, is_extra=True)
