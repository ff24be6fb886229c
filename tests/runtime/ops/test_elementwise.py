"""What the random cases leave out: where the presets part, and bad kernels."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.support.errors import UnsupportedError
from tests.runtime.ops.cases.arithmetic import binary
from tests.runtime.ops.cases.elementwise import unary
from tests.support import random_inputs, tflite_micro_outputs

UNIT, HALF = quantization(1), quantization(0.5)
PROBABILITY = quantization(1 / 256, -128)
FLOAT_MAX = float(np.finfo(np.float32).max)


def run(model, *inputs, runtime="onert-micro"):
    program = compile_model(model, runtime)
    pairs = zip(inputs, program.inputs, strict=True)
    arrays = [np.array(values, item.dtype).reshape(1, *item.shape) for values, item in pairs]
    return infer(program, arrays)[0].ravel().tolist()


def int8(opcode, source, result, size=4, **options):
    return unary(opcode, (size,), np.int8, source, result, **options)


def kernel(opcode, inputs, output, **options):
    """Each tensor is given as the arguments of `GraphBuilder.tensor`."""
    graph = GraphBuilder()
    indexes = [graph.input(*arguments) for arguments in inputs]
    return graph.build(graph.add(opcode, indexes, graph.tensor(*output), **options))


# A model, its inputs, and the outputs of onert-micro and of TFLite Micro.
DIFFERENCES = {
    # 128 * tanh(x) is 59.15 at 0.5 and 115.86 at 1.5.
    "tanh": (
        int8("TANH", HALF, quantization(1 / 128)),
        [[-3, -1, 1, 3]],
        [-115, -59, 59, 115],
        [-116, -59, 59, 116],
    ),
    # 100 / sqrt(x) is 70.7 at 2 and 57.7 at 3.
    "rsqrt": (
        int8("RSQRT", UNIT, quantization(0.01), 3),
        [[0, 2, 3]],
        [127, 70, 57],
        [127, 71, 58],
    ),
    "leaky_relu": (
        int8("LEAKY_RELU", HALF, HALF, alpha=0.3),
        [[-9, -3, 0, 7]],
        [-2, 0, 0, 7],
        [-3, -1, 0, 7],
    ),
    "relu6": (int8("RELU6", UNIT, HALF), [[-1, 2, 6, 9]], [0, 4, 12, 12], [0, 2, 6, 6]),
    "squared_difference": (
        binary("SQUARED_DIFFERENCE", [(2,), (2,)], np.int8, [UNIT, UNIT, quantization(5)]),
        [[4, 0], [1, 7]],
        [1, 9],
        [2, 10],
    ),
    "int32_add": (
        binary("ADD", [(2,), (2,)], np.int32, fused_activation_function="RELU6"),
        [[-4, 4], [1, 5]],
        [0, 6],
        [-3, 9],
    ),
    "l2_of_zeros": (unary("L2_NORMALIZATION", (2,), np.float32), [[0, 0]], [np.nan] * 2, [0, 0]),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_where_the_presets_differ(name):
    model, inputs, on_device, in_tflite_micro = DIFFERENCES[name]
    assert compile_model(model).kernels[0].runtime_difference
    np.testing.assert_array_equal(run(model, *inputs), on_device)
    assert run(model, *inputs, runtime="tflite-micro") == in_tflite_micro


@pytest.mark.parametrize("opcode", ["LOGISTIC", "SOFTMAX"])
def test_float_and_fixed_point_probabilities_are_within_a_step(opcode):
    options = {"beta": 1.0} if opcode == "SOFTMAX" else {}
    model = int8(opcode, quantization(0.07, 9), PROBABILITY, 8, **options)
    inputs = random_inputs(np.random.default_rng(0), model, 500)
    (ours,), (theirs,) = infer(compile_model(model), inputs), tflite_micro_outputs(model, inputs)
    assert np.abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("opcode", ["ABS", "RELU", "LEAKY_RELU", "QUANTIZE"])
def test_every_int16_input_shows_that_scales_are_divided_in_double(opcode):
    options = {"alpha": 0.7} if opcode == "LEAKY_RELU" else {}
    model = unary(opcode, (2**16,), np.int16, quantization(0.031), quantization(0.047), **options)
    inputs = [np.arange(2**16).astype(np.int16)[None]]
    np.testing.assert_array_equal(
        infer(compile_model(model), inputs), tflite_micro_outputs(model, inputs)
    )


def test_the_choice_of_rounding_reaches_the_tables():
    model = binary("MUL", [(1,), (1,)], np.int8, [UNIT, UNIT, quantization(4)])
    results = [run(model, -5, 2, runtime=Arithmetic(rounding=way)) for way in ("double", "single")]
    assert results == [[-3], [-2]]


def matrices(opcode, first, second, dtype=np.float32, **options):
    return binary(opcode, [first, second], dtype, **options)


def int8_pair(opcode, *scales, **options):
    return binary(opcode, [(4,), (4,)], np.int8, scales, **options)


PER_CHANNEL = unary("DEQUANTIZE", (2, 2), np.int8, quantization([1, 3], [0, 1]), None, np.float32)


def test_a_faulty_kernel_still_gives_the_correct_result():
    with_zero_point = int8_pair("MUL", quantization(1, 3), UNIT, UNIT)
    assert run(with_zero_point, [3, 4, 5, 0], [7, 7, 7, 7]) == [0, 7, 14, -21]
    assert run(PER_CHANNEL, [1, 2, 3, 4]) == [1, 2, 6, 9]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (kernel("ADD", [[(2,)], [(3,)]], [(3,)]), "cannot broadcast"),
        (kernel("ADD", [[(2, 1)], [(3,)]], [(3, 2)]), "declared as"),
        (kernel("ADD", [[(2,)]], [(2,)]), "cannot take 1 input$"),
        (kernel("ADD_N", [[(2,)], [(3,)]], [(2,)]), "declared as"),
        (int8("TANH", quantization(1, 300), UNIT), "zero point"),
        (int8("ABS", UNIT, quantization(1e-20)), "multiplier"),
    ],
)
def test_a_malformed_kernel_is_refused(model, message):
    with pytest.raises(om.ToolkitError, match=message):
        compile_model(model)


@pytest.mark.parametrize(
    ("model", "runtime", "message"),
    [
        (kernel("LESS", [[(2,)], [(2,), np.int32]], [(2,), bool]), "onert-micro", "is int32"),
        (int8("RELU", None, None), "onert-micro", "quantized"),
        (int8("RELU", quantization([1, 2, 3, 4]), UNIT), "onert-micro", "single scale"),
        (int8("SOFTMAX", UNIT, UNIT, beta=1.0), "tflite-micro", "scale 1/256"),
        (int8("SOFTMAX", UNIT, PROBABILITY, beta=0.0), "tflite-micro", "too small"),
        (int8("LOGISTIC", UNIT, UNIT), "tflite-micro", "-128"),
    ],
)
def test_an_unsupported_kernel_opens_but_does_not_run(model, runtime, message):
    program = compile_model(model, runtime)
    with pytest.raises(UnsupportedError, match=message):
        infer(program, random_inputs(np.random.default_rng(0), model))


@pytest.mark.parametrize(("opcode", "dtype"), [("DIV", np.int32), ("FLOOR_DIV", np.float32)])
def test_division_by_zero_is_an_error_where_the_device_stops(opcode, dtype):
    with pytest.raises(om.ToolkitError, match="by zero"):
        run(matrices(opcode, (2,), (2,), dtype), [1, 2], [1, 0])


def test_only_tflite_micro_refuses_the_root_of_a_negative_number():
    model = int8("RSQRT", UNIT, UNIT, 1)
    assert run(model, -1) == [-128]
    with pytest.raises(om.ToolkitError, match="negative"):
        run(model, -1, runtime="tflite-micro")


def test_floats_saturate_where_integers_wrap():
    assert run(matrices("MUL", (2,), ()), [1e30, -1e30], 1e30) == [FLOAT_MAX, -FLOAT_MAX]
    assert run(matrices("ADD", (), (), np.int32), 2**31 - 1, 1) == [-(2**31)]


def test_a_cast_out_of_range_is_the_same_on_every_host():
    to_int8, to_int32 = (kernel("CAST", [[(3,)]], [(3,), dtype]) for dtype in (np.int8, np.int32))
    assert run(to_int8, [200.7, np.nan, 1e20]) == [-56, 0, 0]
    assert run(to_int32, [200.7, np.nan, 1e20]) == [200, -(2**31), -(2**31)]
