"""Names for what Samsung's generated bindings keep as numbers."""

import re
from functools import cache
from types import ModuleType
from typing import Any

CIRCLE_ID = b"CIR0"
TFLITE_ID = b"TFL3"

# Options that a model exposes by name rather than by number.
NAMED_OPTIONS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType"}

# By opcode, the options tables that onert-micro reads without asking whether the file has them.
REQUIRED_OPTIONS = {
    "ADD": "AddOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "L2_POOL_2D": "Pool2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MUL": "MulOptions",
    "PACK": "PackOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "SVDF": "SVDFOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "UNPACK": "UnpackOptions",
    "WHILE": "WhileOptions",
}


@cache
def _bindings() -> ModuleType:
    # Two hundred modules: too slow for `import omtoolkit`.
    from circle_schema.v0_10 import circle

    return circle


def generated(name: str, suffix: str = "") -> Any:
    """A table's reader or an enum; with the suffix "T", the table's mutable record."""
    return getattr(getattr(_bindings(), name), name + suffix)


@cache
def numbers(enum: str) -> dict[str, int]:
    return {name: value for name, value in vars(generated(enum)).items() if name[0] != "_"}


@cache
def _names(enum: str) -> dict[int, str]:
    return {value: name for name, value in numbers(enum).items()}


def name_of(enum: str, number: int) -> str:
    return _names(enum).get(number, f"UNKNOWN_{number}")


def number_of(enum: str, name: str) -> int:
    if name.startswith("UNKNOWN_"):
        return int(name.removeprefix("UNKNOWN_"))
    return numbers(enum)[name]


@cache
def snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


@cache
def options_table(opcode: str) -> str | None:
    """The table that is named after the operator, if there is one."""
    namesake = f"{opcode.replace('_', '')}options".lower()
    return next((name for name in numbers("BuiltinOptions") if name.lower() == namesake), None)
