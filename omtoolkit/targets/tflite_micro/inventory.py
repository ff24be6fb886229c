"""Those of the toolkit's operators that TFLite Micro has."""

from omtoolkit.targets.kernel_rules import types_by_opcode

# By the types of the main input.
_OPERATORS = {
    "float32": (
        "ADD_N CEIL COS CUMSUM EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT "
        "SQUARE"
    ),
    "float32 int8": (
        "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND ELU GATHER GATHER_ND HARD_SWISH "
        "DEPTH_TO_SPACE EMBEDDING_LOOKUP MIRROR_PAD "
        "L2_NORMALIZATION LOGISTIC LOG_SOFTMAX PADV2 PRELU REDUCE_MAX RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR RSQRT SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF TANH TRANSPOSE_CONV "
        "REDUCE_MIN UNIDIRECTIONAL_SEQUENCE_LSTM"
    ),
    "float32 int8 uint8 int16 int32": "QUANTIZE",
    "float32 int8 uint8 int16 int32 int64 bool": (
        "ASSIGN_VARIABLE BROADCAST_TO READ_VARIABLE REVERSE_V2"
    ),
    "float32 int8 uint8 int16 int32 int64 bool float16": "RESHAPE SHAPE",
    "float32 int8 int16": (
        "AVERAGE_POOL_2D MAX_POOL_2D "
        "ABS BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU MEAN "
        "RELU RELU6 SELECT_V2 SOFTMAX SUM TRANSPOSE"
    ),
    "float32 int8 int16 int32": (
        "ADD DYNAMIC_UPDATE_SLICE MUL PAD SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE SUB UNPACK"
    ),
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 int16 int32 int64": "MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION WHILE",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int32 int64": "GREATER GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "int32 int64": "BROADCAST_ARGS",
    "int8 uint8 int16": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "void": "CALL_ONCE VAR_HANDLE",
}
TYPES = types_by_opcode(_OPERATORS)
