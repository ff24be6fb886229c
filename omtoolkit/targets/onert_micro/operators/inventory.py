"""The operators that onert-micro has, and which of them it trains through or runs in place."""

from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.ops.conv import Conv2D
from omtoolkit.runtime.ops.dense import FullyConnected
from omtoolkit.runtime.ops.indexing import StridedSlice
from omtoolkit.runtime.ops.pool import MaxPool2D
from omtoolkit.runtime.ops.recurrent import GRU
from omtoolkit.runtime.ops.shape import Reshape
from omtoolkit.runtime.ops.softmax import Softmax
from omtoolkit.targets.kernel_rules import types_by_opcode

# By the types of the main input.
_OPERATORS = {
    "float32": (
        "ABS ADD_N ARG_MAX ARG_MIN BATCH_MATMUL BATCH_TO_SPACE_ND CAST CEIL COS ELU EXP FLOOR "
        "FLOOR_DIV FLOOR_MOD GATHER_ND GRU L2_NORMALIZATION L2_POOL_2D LOG LOG_SOFTMAX MAXIMUM "
        "MINIMUM NEG QUANTIZE ROUND SELECT_V2 SIN SPACE_TO_BATCH_ND SPLIT_V SQRT SQUARE SVDF "
        "TRANSPOSE_CONV"
    ),
    "float32 int8": (
        "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PAD RELU "
        "RELU6 RSQRT SOFTMAX SPACE_TO_DEPTH SPLIT SQUARED_DIFFERENCE SUM TANH TRANSPOSE UNPACK "
        "ZEROS_LIKE"
    ),
    "float32 int8 uint8 int16 int32 int64 bool float16": "EXPAND_DIMS RESHAPE SHAPE",
    "float32 int8 uint8 int32 int64": "LESS",
    "float32 int8 int16": "FULLY_CONNECTED",
    "float32 int8 int16 int32 int64 bool": "WHILE",
    "float32 int8 int32": "GATHER STRIDED_SLICE",
    "float32 int8 int32 int64": "ADD CONCATENATION MUL PACK REDUCE_MAX REDUCE_PROD SUB",
    "float32 int32": "FILL",
    "float32 int32 int64": "DIV EQUAL GREATER GREATER_EQUAL LESS_EQUAL NOT_EQUAL SLICE",
    "int8": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
}
TYPES = types_by_opcode(_OPERATORS)

_IN_PLACE = (
    "ABS ADD CEIL ELU EXP EXPAND_DIMS LEAKY_RELU LOG LOGISTIC MUL RELU RELU6 RESHAPE ROUND SUB "
    "TANH ZEROS_LIKE"
)
_WITH_BACKWARD = (Conv2D, FullyConnected, GRU, MaxPool2D, Reshape, Softmax, StridedSlice)


def has_backward(kernel: type[Kernel]) -> bool:
    return getattr(kernel, "onert_trains", issubclass(kernel, _WITH_BACKWARD))


def may_run_in_place(opcode: str, kernel: type[Kernel]) -> bool:
    """Whether, in inference, it may write the output over an input."""
    is_listed = opcode in _IN_PLACE.split() and not issubclass(kernel, Unrunnable)
    return getattr(kernel, "onert_in_place", is_listed)
