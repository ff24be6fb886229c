"""int16 convolutions against TFLite Micro, and uint8 SOFTMAX against LiteRT."""

import numpy as np

from omtoolkit.runtime.builder import quantization
from omtoolkit.validation.compare.peers import peer_tensors
from tests.runtime.ops.cases.elementwise import unary
from tests.runtime.ops.cases.linear import geometry, layer
from tests.runtime.ops.cases.softmax import logit_quantization, random_beta, rows_shape
from tests.runtime.ops.harness import Case, case
from tests.support import needs


@case("CONV_2D DEPTHWISE_CONV_2D", np.int16)
def int64_bias(rng, opcode, dtype):
    return Case(layer(rng, opcode, dtype, bias=np.int64))


@case("CONV_2D", np.int16)
def int32_bias(rng, opcode, dtype):
    return Case(layer(rng, opcode, dtype, bias=np.int32))


@case("CONV_2D DEPTHWISE_CONV_2D", np.int16)
def no_bias(rng, opcode, dtype):
    *shapes, options = geometry(rng, opcode)
    if opcode == "CONV_2D":
        options["quantized_bias_type"] = int(rng.choice([0, 2, 4]))  # Unset, int32 or int64.
    return Case(layer(rng, opcode, dtype, (*shapes, options), bias=None))


@case("CONV_2D", np.int16)
def sums_beyond_32_bits(rng, opcode, dtype):
    options = {
        "padding": "VALID",
        "stride_h": 1,
        "stride_w": 1,
        "fused_activation_function": "NONE",
    }
    shapes = (1, 3, 3, 128), (4, 3, 3, 128), (1, 1, 1, 4), options
    weights, x = (
        rng.integers(100, 128, shapes[1], np.int8),
        rng.integers(25000, 2**15, (2, *shapes[0]), dtype),
    )
    scales = [1e-4, 2e-4, 3e-4, 0.01]  # The last sets the output's, so the others do not saturate.
    return Case(layer(rng, opcode, dtype, shapes, weights, scales=scales, bias=np.int64), [x])


@case("SOFTMAX", np.uint8)
def unsigned_rows(rng, opcode, dtype):
    source, result = logit_quantization(rng, dtype), quantization(1 / 256)
    model = unary(opcode, rows_shape(rng), dtype, source, result, beta=random_beta(rng))

    def litert(x):
        needs("ai_edge_litert")
        return peer_tensors("litert", model, [x[None]])[model.outputs[0]][0]

    return Case(model, reference=litert)
