"""`predict` warns exactly where the real TFLite Micro fails to give the toolkit's result."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, as_saved, quantization
from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.program import compile_model
from tests.isolated_tflite_micro import isolated_outputs
from tests.runtime.ops.cases.lstm import lstm
from tests.runtime.ops.test_operators import RECIPES, seeded_cases
from tests.support import assert_agrees, corpus, needs, random_inputs, random_values


def real_runtime_agrees(model, inputs):
    needs("tflite_micro")
    if any(schema.number_of("BuiltinOperator", op.opcode) < 0 for op in model.operators):
        return False  # No TFLite file can hold a Circle operator.
    outputs = isolated_outputs(serialize_model(model, schema.TFLITE_ID), inputs, len(model.outputs))
    if outputs is None:
        return False
    expected = infer(compile_model(model, "tflite-micro"), inputs)
    try:
        for pair in zip(expected, outputs, strict=True):
            assert_agrees(*pair)
    except AssertionError:
        return False
    return True


def warnings_of(model, inputs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        om.predict(model, *(samples[0] for samples in inputs), runtime="tflite-micro")
    return [str(item.message) for item in caught if item.category is om.DeviceWarning]


def assert_warns_exactly_if_refused(model, inputs):
    messages = warnings_of(model, inputs)
    assert bool(messages) != real_runtime_agrees(model, inputs), messages


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_operator_cases_with_their_own_reference(recipe):
    """The other cases have TFLite Micro for their oracle, in `test_operators`."""
    cases = [case for _, case in seeded_cases(recipe) if case.reference]
    for case in cases[:4]:
        assert_warns_exactly_if_refused(case.model, case.inputs)


@pytest.mark.parametrize("folder", ["models", "converted"])
def test_whole_models(folder):
    models = [om.load(path) for path in sorted(corpus(folder).rglob("*.tflite"))]
    compared = 0
    for model in models:
        inputs = random_inputs(np.random.default_rng(0), model, 1)
        try:
            infer(compile_model(model, "tflite-micro"), inputs)
        except om.ToolkitError:
            continue  # An error is no silent answer.
        assert_warns_exactly_if_refused(model, inputs)
        compared += 1
    assert compared > len(models) / 2


def data(*shape, dtype=np.float32, scale=None, zero_point=0):
    """An input or an output. int8 and int16 always have a scale."""
    scale = scale or {np.int8: 0.05, np.int16: 0.001}.get(dtype)
    scales = quantization(scale, zero_point) if scale else None
    return Tensor(0, "", shape, np.dtype(dtype).name, scales)


def int8(*shape, **fields):
    return data(*shape, dtype=np.int8, **fields)


def int16(*shape, **fields):
    return data(*shape, dtype=np.int16, **fields)


def int32(*shape, **fields):
    return data(*shape, dtype=np.int32, **fields)


def stored(tensor):
    values = random_values(np.random.default_rng(1), tensor.shape, tensor.dtype)
    return replace(tensor, buffer=values.tobytes())


class Computed(list):
    """A setting that is an input of the model."""


def single(opcode, inputs, *outputs, **options):
    """A model of one kernel, and its inputs. A list or an array among `inputs` is a setting."""
    graph, rng, indexes, samples = GraphBuilder(), np.random.default_rng(0), [], []
    for item in inputs:
        if item is None:
            indexes.append(None)
        elif isinstance(item, Computed):
            indexes.append(graph.input(np.shape(item), np.int32))
            samples.append(np.int32([item]))
        elif not isinstance(item, Tensor):
            indexes.append(graph.constant(np.int32(item) if isinstance(item, list) else item))
        elif item.is_constant or item.is_variable:
            fields = {"buffer": item.buffer, "is_variable": item.is_variable}
            indexes.append(graph.tensor(item.shape, item.dtype, item.quantization, **fields))
        else:
            indexes.append(graph.input(item.shape, item.dtype, item.quantization))
            samples.append(random_values(rng, (1, *item.shape), item.dtype))
    results = [graph.tensor(item.shape, item.dtype, item.quantization) for item in outputs]
    graph.add(opcode, indexes, *results, **options)
    return graph.build(*results), samples


STRIDES = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
POOL = {"table": "Pool2DOptions", "filter_height": 1, "filter_width": 1, **STRIDES}
IMAGE, FILTER = data(1, 3, 3, 2), stored(data(1, 1, 1, 2))
INT8_FILTER, BIAS = stored(int8(1, 1, 1, 2)), stored(data(2))
SIX_AXES, FIVE_AXES = data(1, 1, 1, 1, 2, 2), data(1, 1, 1, 2, 2)
SHIFTED = int16(8, zero_point=3)
PER_CHANNEL = replace(int8(2, 3), quantization=quantization([0.1, 0.2]))


def depthwise(*operands, multiplier=1):
    return single(
        "DEPTHWISE_CONV_2D", [IMAGE, *operands], IMAGE, depth_multiplier=multiplier, **STRIDES
    )


def dense(source, weights, bias, output, **options):
    return single("FULLY_CONNECTED", [source, stored(weights), bias], output, **options)


def int8_svdf(bias, output_shape=(1, 2)):
    memory = replace(int16(1, 4), is_variable=True)
    inputs = [int8(1, 3), stored(int8(2, 3)), stored(int16(2, 2)), bias, memory]
    return single("SVDF", inputs, int8(*output_shape), rank=1)


def small_lstm(**arguments):
    rng = np.random.default_rng(0)
    model = lstm(rng, (1, 3, 2), 4, **arguments)
    return model, random_inputs(rng, model, 1)


# The reason, and a model that gives it.
REFUSED = [
    ("lacks this operator$", single("RELU_N1_TO_1", [data(4)], data(4))),
    ("lacks this operator for int32", single("TRANSPOSE", [int32(2, 3), [1, 0]], int32(3, 2))),
    # Types.
    ("no hybrid", dense(data(1, 2), int8(3, 2), None, data(1, 3))),
    ("no hybrid", single("CONV_2D", [IMAGE, INT8_FILTER], data(1, 3, 3, 1), **STRIDES)),
    ("no hybrid", depthwise(INT8_FILTER)),
    (
        "no hybrid",
        single("TRANSPOSE_CONV", [[1, 3, 3, 1], INT8_FILTER, IMAGE], data(1, 3, 3, 1), **STRIDES),
    ),
    ("int8, not int16", dense(int16(1, 2), int16(3, 2), None, int16(1, 3))),
    (
        "int64 values",
        dense(
            int8(1, 2),
            int8(3, 2),
            stored(data(3, dtype=np.int64, scale=0.0025)),
            int8(1, 3, scale=1),
        ),
    ),
    ("not uint8", single("CAST", [int32(4)], data(4, dtype=np.uint8))),
    ("not uint8", single("QUANTIZE", [data(4)], data(4, dtype=np.uint8, scale=0.1))),
    ("not uint8", single("QUANTIZE", [int16(4)], data(4, dtype=np.uint8, scale=0.1))),
    ("not int64", single("ARG_MAX", [data(2, 3), [1]], data(2, dtype=np.int64))),
    ("not int64", single("ARG_MIN", [data(2, 3), np.int64([1])], int32(2))),
    ("not int64", single("SHAPE", [data(2, 3)], data(2, dtype=np.int64))),
    ("not int64", single("SUM", [data(2, 3), np.int64([1])], data(2), table="ReducerOptions")),
    ("not int64", single("GATHER", [data(3), np.int64([1])], data(1))),
    ("not int64", single("GATHER_ND", [data(3), np.int64([[1]])], data(1))),
    ("not int64", single("EXPAND_DIMS", [data(3), np.int64([0])], data(1, 3))),
    ("not int64", single("SLICE", [data(3, 3), [0, 0], np.int64([2, 2])], data(2, 2))),
    ("int64 values", single("PAD", [data(2), np.int64([[1, 1]])], data(4))),
    # Quantization.
    ("zero point 0", single("ABS", [SHIFTED], SHIFTED)),
    ("zero point 0", single("RELU", [SHIFTED], SHIFTED)),
    ("zero point 0", single("MUL", [SHIFTED, SHIFTED], SHIFTED)),
    ("zero point 0", single("SQUARED_DIFFERENCE", [SHIFTED, SHIFTED], SHIFTED)),
    ("zero point 0", single("CONCATENATION", [SHIFTED], SHIFTED)),
    ("zero point 0", single("PAD", [SHIFTED, [[1, 1]]], int16(10, zero_point=3))),
    ("zero point 0", single("SOFTMAX", [SHIFTED], int16(8, scale=2**-15), beta=1.0)),
    ("zero point 0", single("BATCH_MATMUL", [int16(2, 2)] * 2, int16(2, 2, zero_point=3))),
    ("same scale", single("CONCATENATION", [int8(2), int8(2, scale=0.1)], int8(4))),
    ("same scale", single("CONCATENATION", [int16(2), int16(2, scale=0.0005)], int16(4))),
    ("same scale", single("MAX_POOL_2D", [int8(1, 2, 2, 1)], int8(1, 2, 2, 1, scale=1), **POOL)),
    (
        "same scale",
        single("REDUCE_MAX", [int8(3), [0]], int8(zero_point=1), table="ReducerOptions"),
    ),
    (
        "exactly 1/256",
        single("SOFTMAX", [int8(4)], int8(4, scale=0.003906, zero_point=-128), beta=1.0),
    ),
    ("exactly 1/16", single("LOG_SOFTMAX", [int8(4)], int8(4, scale=0.06251, zero_point=127))),
    ("no scale", single("ADD", [int32(4, scale=0.1), int32(4)], int32(4))),
    ("no scale", single("SUB", [int32(4), int32(4)], int32(4, scale=0.1))),
    ("far below", single("ADD", [int8(4), int8(4)], int8(4, scale=1e-8))),
    ("1 or more", single("LESS", [int8(4, scale=2), int8(4)], data(4, dtype=bool))),
    ("first scale", single("DEQUANTIZE", [PER_CHANNEL], data(2, 3))),
    ("input scale", dense(int8(1, 2), int8(3, 2), stored(int32(3, scale=0.5)), int8(1, 3))),
    ("memory scale", int8_svdf(stored(int32(2, scale=0.5)))),
    (
        "overflows int32",
        single("MUL", [int8(4)] * 2, int8(4, scale=1e-9), fused_activation_function="RELU6"),
    ),
    (
        "never sets",
        single(
            "SPACE_TO_BATCH_ND",
            [int8(1, 2, 1, zero_point=5), [2], [[1, 1]]],
            int8(2, 2, 1, zero_point=5),
        ),
    ),
    # Computed settings.
    ("a constant", single("PAD", [data(2), Computed([[1, 1]])], data(4))),
    ("a constant", single("TRANSPOSE", [data(2, 3), Computed([1, 0])], data(3, 2))),
    ("a constant", single("STRIDED_SLICE", [data(4), Computed([1]), [3], [1]], data(2))),
    ("a constant", single("SPLIT", [Computed([0]), data(4)], data(2), data(2), num_splits=2)),
    ("a constant", single("EXPAND_DIMS", [data(3), Computed([0])], data(1, 3))),
    ("a constant", single("FILL", [Computed([3]), data()], data(3))),
    # Shapes.
    ("at most 10 inputs", single("CONCATENATION", [data(1)] * 11, data(11))),
    ("at least 2 inputs", single("ADD_N", [data(3)], data(3))),
    ("at most 4 axes", single("L2_NORMALIZATION", [FIVE_AXES], FIVE_AXES, table="L2NormOptions")),
    ("at most 4 axes", single("STRIDED_SLICE", [FIVE_AXES, [0] * 5, [2] * 5, [1] * 5], FIVE_AXES)),
    ("at most 5 axes", single("PAD", [SIX_AXES, [[0, 0]] * 6], SIX_AXES)),
    ("at most 5 axes", single("TRANSPOSE", [SIX_AXES, list(range(6))], SIX_AXES)),
    ("at most 5 axes", single("SLICE", [SIX_AXES, [0] * 6, [-1] * 6], SIX_AXES)),
    ("at most 5 axes", single("BATCH_MATMUL", [SIX_AXES, SIX_AXES], SIX_AXES)),
    ("at most 6 axes", single("CONCATENATION", [data(*[1] * 7)], data(*[1] * 7))),
    ("at most 8 axes", single("SQUEEZE", [data(*[1] * 8, 2)], data(2))),
    ("1 or more axes", single("SOFTMAX", [data()], data(), beta=1.0)),
    ("2 or more axes", single("SQUEEZE", [data(1, 2, 1)], data(2), squeeze_dims=(0,))),
    ("3 or more axes", single("BATCH_TO_SPACE_ND", [data(2, 2), [2], [[0, 0]]], data(1, 4))),
    ("only 5 axes", single("GATHER_ND", [SIX_AXES, [[0] * 6]], data(1))),
    ("declared as", single("ADD", [data(2, 3), data(3)], data(2, 3, 1))),
    ("declared as", single("ADD_N", [data(3), data(1, 3)], data(3))),
    ("declared as", single("EXP", [data(3)], data(1, 3))),
    ("declared as", single("LOG_SOFTMAX", [data(3)], data(1, 3))),
    ("declared as", single("SOFTMAX", [data(2, 3)], data(1, 2, 3), beta=1.0)),
    ("declared as", single("SELECT_V2", [data(1, dtype=bool), data(3), data(3)], data(1, 3))),
    ("declared as", single("CONV_2D", [IMAGE, FILTER], data(1, 1, 3, 3), **STRIDES)),
    ("declared as", single("MAX_POOL_2D", [IMAGE], data(3, 1, 3, 2), **POOL)),
    ("declared as", single("PACK", [data(3)] * 2, data(1, 2, 3), values_count=2)),
    ("declared as", single("SPLIT", [[0], data(4)], data(1, 2), data(1, 2), num_splits=2)),
    ("declared as", single("EXPAND_DIMS", [data(3), [0]], data(3, 1))),
    ("declared as", single("FILL", [[3], data(1)], data(3))),
    ("declared as", int8_svdf(stored(int32(2, scale=1e-6)), output_shape=(2,))),
    ("its 3 channels", dense(data(2, 2), data(3, 2), None, data(2, 3, 1))),
    # Options and optional inputs.
    ("negative axes", single("TRANSPOSE", [data(2, 3), [-1, 0]], data(3, 2))),
    (
        "ignores its new_axis_mask",
        single("STRIDED_SLICE", [data(3), [0, 0], [1, 3], [1, 1]], data(1, 3), new_axis_mask=1),
    ),
    ("depth_multiplier of 0", depthwise(FILTER, BIAS, multiplier=0)),
    ("listed as absent", depthwise(FILTER, None)),
    ("without a bias", int8_svdf(None)),
    ("all 24 inputs", small_lstm(slots=20)),
    ("declared as", small_lstm(changes={12: (1, 4)})),
    ("constant", single("RESIZE_BILINEAR", [IMAGE, Computed([2, 2])], data(1, 2, 2, 2))),
    ("int32", single("RESIZE_NEAREST_NEIGHBOR", [IMAGE, np.int64([2, 2])], data(1, 2, 2, 2))),
    (
        "past the input",
        single("RESIZE_BILINEAR", [int8(1, 4, 2, 3), [4, 1300]], int8(1, 4, 1300, 3)),
    ),
    ("over 512 times", single("HARD_SWISH", [int8(64)], int8(64, scale=60))),
    ("at most 4 axes", single("PRELU", [FIVE_AXES, data(2)], FIVE_AXES)),
    ("declared as", single("PRELU", [data(2, 3), data(2, 3)], data(2, 3, 1))),
    ("same scale", single("PADV2", [int8(2), [[1, 1]], stored(int8(1, scale=0.1))], int8(4))),
]

# Each is close to a rule, but on its right side.
ACCEPTED = [
    single("CONCATENATION", [data(1)] * 10, data(10)),
    single("RELU6", [SHIFTED], SHIFTED),
    single("ADD", [SHIFTED, SHIFTED], SHIFTED),
    single("MUL", [int32(4, scale=0.1), int32(4)], int32(4)),
    single("ADD", [SIX_AXES, data(2)], SIX_AXES),
    single("SQUEEZE", [data(*[1] * 7, 2)], data(2)),
    single("LOG", [data(3)], data(1, 3)),
    single("PAD", [int8(2), [[1, 1]]], int8(4, scale=0.1)),
    single("SLICE", [data(4), Computed([1]), [2]], data(2)),
    single("SLICE", [data(3, 3), np.int64([0, 1]), np.int64([2, 2])], data(2, 2)),
    single("CONV_2D", [IMAGE, FILTER, None], data(1, 3, 3, 1, 1), **STRIDES),
    single("CAST", [int32(4)], data(4, dtype=bool)),
    single("HARD_SWISH", [int8(64)], int8(64, scale=25)),
    single("PRELU", [data(2, 3), data(3)], data(1, 2, 3)),
    single("PRELU", [int8(2, 1, 2, 2, 3), int8(3)], int8(2, 1, 2, 2, 3)),
    single("RESIZE_BILINEAR", [int8(1, 4, 2, 3), [4, 1024]], int8(1, 4, 1024, 3)),
    depthwise(FILTER),
    int8_svdf(stored(int32(2, scale=1e-6))),
]


@pytest.mark.parametrize(
    ("reason", "example"),
    REFUSED,
    ids=[f"{model.operators[0].opcode}-{reason}" for reason, (model, _) in REFUSED],
)
def test_a_refused_model_warns_with_its_kernel_and_reason(reason, example):
    model, inputs = example
    start = rf"^kernel 0 \({model.operators[0].opcode}\): TFLite Micro "
    with pytest.warns(om.DeviceWarning, match=f"{start}.*{reason}"):
        om.predict(model, *(samples[0] for samples in inputs), runtime="tflite-micro")
    assert not real_runtime_agrees(model, inputs)


@pytest.mark.parametrize("example", ACCEPTED, ids=lambda example: example[0].operators[0].opcode)
def test_an_accepted_model_is_silent(example):
    assert not warnings_of(*example)
    assert real_runtime_agrees(*example)


def test_a_refusal_inside_a_loop_names_both_kernels():
    condition, body, main = GraphBuilder(), GraphBuilder(), GraphBuilder()
    goes_on = condition.tensor((1,), bool)
    condition.add("GREATER", [condition.input((1,)), condition.constant(np.float32([1]))], goes_on)
    clamped = body.add("RELU_N1_TO_1", [body.input((1,))], body.tensor((1,)))
    result = main.tensor((1,))
    main.add("WHILE", [main.input((1,))], result, cond_subgraph_index=1, body_subgraph_index=2)
    model = main.build(result, subgraphs=[condition.graph(goes_on), body.graph(clamped)])
    inputs = [np.float32([[5]])]
    assert warnings_of(model, inputs) == [
        "kernel 0 (WHILE): TFLite Micro lacks this operator (kernel 0 (RELU_N1_TO_1) of its body)"
    ]
    assert not real_runtime_agrees(model, inputs)


def test_an_unpack_without_its_options_warns_until_it_is_saved():
    model, inputs = single("UNPACK", [data(2, 3)], data(3), data(3))
    bare = replace(model.operators[0], options={}, options_table=None)
    model = replace(model, graphs=(replace(model.graphs[0], operators=(bare,)),))
    assert "option num" in warnings_of(model, inputs)[0]
    assert_warns_exactly_if_refused(as_saved(model), inputs)
