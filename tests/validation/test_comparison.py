"""Each cause is planted with arithmetic of the test's own, in a dump of the example model."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder, quantization
from omtoolkit.runtime.host.loop import new_frame
from omtoolkit.runtime.program import compile_model
from tests.support import corpus, needs

DEPTHWISE = 2


def board(model, x, plant=None, at=DEPTHWISE):
    """What a board would dump if kernel `at` computed `plant(its input, its true output)`."""
    program = compile_model(model)
    values = new_frame(program, {model.inputs[0]: x[:, None]}).values
    for op, kernel in zip(model.operators, program.kernels, strict=True):
        y = kernel.forward(*map(values.get, op.inputs)).reshape(len(x), *kernel.node.output.shape)
        planted = plant and op.index == at
        values[op.outputs[0]] = plant(values[op.inputs[0]], y) if planted else y
    return {f"kernel_{op.index}": values[op.outputs[0]] for op in model.operators}


def plain_depthwise(
    model, x, rounding="double", first_scale=False, pad_with_zero=False, exact=False
):
    op = model.operators[DEPTHWISE]
    source, weights, bias, output = (model.tensors[i] for i in (*op.inputs, *op.outputs))
    fill = 0 if pad_with_zero else source.zero_point
    padded = np.pad(x.astype(int), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
    windows = sliding_window_view(padded - source.zero_point, (3, 3), axis=(2, 3))
    sums = np.einsum("nbyxcij,ijc->nbyxc", windows, weights.data[0].astype(int)) + bias.data
    scales = np.float32(weights.quantization.scales[: 1 if first_scale else None])
    product = scales.astype(float) * source.scale if exact else scales * np.float32(source.scale)
    fraction, shift = np.frexp(product.astype(float) / output.scale)
    multiplier = np.round(fraction * 2**31).astype(int)
    if rounding == "float":
        scaled = np.rint(sums.astype(np.float32) * (product / np.float32(output.scale)))
    elif rounding == "single":
        scaled = (sums * multiplier + 2 ** (30 - shift.astype(int))) >> (31 - shift)
    else:
        high = (sums * multiplier + 2**30) >> 31
        scaled = np.sign(high) * np.floor(np.abs(high) * 2.0**shift + 0.5)
    return np.clip(scaled + output.zero_point, -128, 127).astype(np.int8)


def test_the_plain_kernel_is_right_until_something_is_planted(int8_model, int8_input):
    dump = board(int8_model, int8_input, lambda x, _: plain_depthwise(int8_model, x))
    found = om.compare(int8_model, int8_input, dump)
    assert (found.first_divergence, found.causes, len(found.table)) == (None, (), 10)
    assert found.table["cosine"].eq(1).all() and np.isinf(found.table["snr_db"]).all()


@pytest.mark.parametrize(
    ("cause", "fault"),
    [
        ("single rounding", {"rounding": "single"}),
        ("float requantization", {"rounding": "float"}),
        ("first scale only", {"first_scale": True}),
        ("padding with 0 instead of the zero point", {"pad_with_zero": True}),
    ],
)
def test_a_planted_cause_is_found_and_named(int8_model, int8_input, cause, fault):
    dump = board(int8_model, int8_input, lambda x, _: plain_depthwise(int8_model, x, **fault))
    found = om.compare(int8_model, int8_input, dump)
    assert found.first_divergence == DEPTHWISE
    assert cause in found.causes
    assert set(found.causes) <= {cause, "single rounding", "float requantization"}
    assert found.table.query("own_mismatches > 0")["kernel_index"].tolist() == [DEPTHWISE]
    assert found.table["mismatches"][DEPTHWISE + 1] > 0


def with_depthwise_scales(model, rescale):
    weights = model.tensors[model.operators[DEPTHWISE].inputs[1]]
    scales = tuple(np.float32(rescale(np.array(weights.quantization.scales))).tolist())
    changed = replace(weights, quantization=replace(weights.quantization, scales=scales))
    return model.with_tensors({weights.index: changed})


def test_the_two_roundings_are_told_apart_where_they_differ(int8_model, int8_input):
    """A multiplier of 1/512 makes exact halves, which one rounds up and the other to even."""
    op = int8_model.operators[DEPTHWISE]
    source, output = (int8_model.tensors[index] for index in (op.inputs[0], op.outputs[0]))
    model = with_depthwise_scales(int8_model, lambda scales: scales * 0 + 2**-9).with_tensors(
        {output.index: replace(output, quantization=source.quantization)}
    )
    for rounding, cause in (("single", "single rounding"), ("float", "float requantization")):
        dump = board(model, int8_input, lambda x, _, how=rounding: plain_depthwise(model, x, how))
        assert om.compare(model, int8_input, dump).causes == (cause,)


def test_the_other_runtimes_arithmetic_is_named(int8_model, int8_input):
    """It shows in about two outputs of a million, so look for scales at which it does."""
    x = board(int8_model, int8_input)[f"kernel_{DEPTHWISE - 1}"]
    candidates = (
        with_depthwise_scales(int8_model, lambda s, n=n: s * (1 + n / 99)) for n in range(99)
    )
    model = next(
        m for m in candidates if (plain_depthwise(m, x) != plain_depthwise(m, x, exact=True)).any()
    )
    dump = board(model, int8_input, lambda x, _: plain_depthwise(model, x, exact=True))
    found = om.compare(model, int8_input, dump)
    assert (found.first_divergence, found.causes) == (DEPTHWISE, ("tflite-micro arithmetic",))


def test_nchw_order_is_named(int8_model, int8_input):
    dump = board(int8_model, int8_input, lambda _, y: y.transpose(0, 1, 4, 2, 3).reshape(y.shape))
    found = om.compare(int8_model, int8_input, dump)
    assert (found.first_divergence, found.causes) == (DEPTHWISE, ("NCHW order",))


def test_a_random_change_is_found_and_unexplained(int8_model, int8_input):
    noise = np.random.default_rng(0).random((64, 1, 25, 6, 12)) < 0.01
    found = om.compare(
        int8_model, int8_input, board(int8_model, int8_input, lambda _, y: y ^ noise, 3)
    )
    assert (found.first_divergence, found.causes) == (3, ())
    assert "unexplained" in repr(found)
    row = found.table.iloc[3]
    assert (row["mismatches"], row["max_error"]) == (noise.sum(), 1)
    assert row["rmse"] == pytest.approx(noise.mean() ** 0.5)
    np.testing.assert_array_equal(found.difference(3) != 0, noise)


def test_a_dump_with_gaps_still_locates_the_cause(int8_model, int8_input):
    dump = board(
        int8_model, int8_input, lambda x, _: plain_depthwise(int8_model, x, first_scale=True)
    )
    found = om.compare(int8_model, int8_input, {key: dump[key] for key in ("kernel_0", "kernel_5")})
    assert (found.first_divergence, found.causes) == (DEPTHWISE, ("first scale only",))
    found = om.compare(
        int8_model, int8_input, {"kernel_1": dump["kernel_1"], "k3": dump["kernel_3"] ^ 1}
    )
    assert (found.first_divergence, found.suspects) == (3, (2, 3))


def test_dumps_as_firmware_writes_them(int8_model, int8_input, tmp_path):
    dump, outputs = (
        board(int8_model, int8_input[:2]),
        [op.outputs[0] for op in int8_model.operators],
    )
    int8_input[:2].tofile(tmp_path / "input.bin")
    dump["kernel_0"].tofile(tmp_path / "Kernel-000.raw")
    np.save(tmp_path / f"tensor_{outputs[1]}.npy", dump["kernel_1"].ravel())
    dump["kernel_2"].tofile(tmp_path / f"{int8_model.tensors[outputs[2]].name}.bin")
    (tmp_path / "notes.md").write_text("not a tensor")
    assert om.compare(int8_model, None, tmp_path).table["mismatches"].tolist() == [0, 0, 0]
    np.savez(tmp_path / "all.npz", **{key.split("_")[1]: value for key, value in dump.items()})
    assert (
        len(
            om.compare(int8_model, int8_input[:2], tmp_path / "all.npz", numbered_by="kernel").table
        )
        == 10
    )
    for x, other, message in (
        (int8_input[:2], tmp_path / "all.npz", "ambiguous"),
        (int8_input[:3], tmp_path, "has 2 samples"),
        (int8_input[2:4], tmp_path, "dumped input already differs"),
        (int8_input[:2], {"kernel_0": np.zeros(5, np.int8)}, "it has 5 values"),
        (int8_input[:2], {"kernel_77": dump["kernel_0"]}, "no such kernel"),
        (int8_input[:2], tmp_path / "absent", "absent"),
    ):
        with pytest.raises(om.ToolkitError, match=message):
            om.compare(int8_model, x, other)


def test_tflite_micro_agrees_with_its_preset(int8_model, int8_input):
    needs("tflite_micro")
    found = om.compare(int8_model, int8_input, "tflite-micro", runtime="tflite-micro")
    assert (found.first_divergence, found.table["mismatches"].sum()) == (None, 0)


def test_a_twin_shows_the_layer_that_quantization_hurts(watch, int8_model):
    twin, x = om.dequantize(int8_model), watch.train[0][:8]
    output = int8_model.tensors[int8_model.operators[DEPTHWISE].outputs[0]]
    narrow = replace(output.quantization, scales=(output.scale / 8,))
    clipping = int8_model.with_tensors({output.index: replace(output, quantization=narrow)})
    for pair in ((int8_model, twin), (twin, int8_model)):
        found = om.compare(pair[0], x, pair[1])
        assert (found.first_divergence, found.table["snr_db"].min() > 20) == (None, True)
    found = om.compare(clipping, x, twin)
    assert (found.first_divergence, found.causes) == (DEPTHWISE, ("saturation",))
    assert (
        found.table["own_max_error"].idxmax() == found.table["saturated"][:5].idxmax() == DEPTHWISE
    )


def around_an_unknown_operator():
    graph = GraphBuilder()
    tip = graph.input((1, 4))
    for opcode in ("RELU", "CUSTOM", "NEG", "ABS"):
        tip = graph.add(opcode, [tip], graph.tensor((1, 4)))
    return graph.build(tip)


def test_kernels_behind_an_unknown_operator_are_compared():
    model, x = around_an_unknown_operator(), np.float32([[1, 2, 3, 4]])
    dump = {"kernel_0": x, "kernel_1": 2 * x, "kernel_2": -2 * x, "kernel_3": 2 * x}
    found = om.compare(model, x, dump)
    assert (found.first_divergence, list(found.skipped)) == (None, [1])
    assert "not compared, since the toolkit cannot run it: kernel 1" in repr(found)
    assert om.compare(model, x, dump | {"kernel_2": 100 - x}).first_divergence == 2
    for names, skipped in (("kernel_0 kernel_3", [1, 2, 3]), ("kernel_1 kernel_3", [0, 1])):
        found = om.compare(model, x, {name: dump[name] for name in names.split()})
        assert list(found.skipped) == skipped and "not compared" in repr(found)


def test_an_unknown_operators_scratch_is_no_missing_weight():
    graph = GraphBuilder()
    inputs = [graph.tensor((64,), np.uint8), graph.input((1, 4))]
    with pytest.raises(om.ToolkitError, match=r"^kernel 0 \(CUSTOM\): the toolkit does not have"):
        om.predict(graph.build(graph.add("CUSTOM", inputs, graph.tensor((1, 2)))), np.zeros(4))


def coarsened(model, kernel_index):
    weights = model.tensors[model.operators[kernel_index].inputs[1]]
    coarse = np.clip(np.round(weights.data / 16) * 16, -127, 127).astype(np.int8)
    return model.with_constants({weights.index: coarse})


@pytest.mark.parametrize("hurt", [0, DEPTHWISE, 3])
def test_the_kernel_that_loses_most_is_named(watch, int8_model, hurt):
    sides = (coarsened(int8_model, hurt), om.dequantize(int8_model))
    for model, twin in (sides, sides[::-1]):
        found = om.compare(model, watch.train[0][:8], twin)
        assert found.worst_kernel == found.table["own_snr_db"].idxmin() == hurt
        assert repr(found).startswith(f"kernel {hurt} ")


def test_resnets_coarse_kernel_is_named_against_its_real_twin():
    stored, real = (om.load(corpus(f"models/resnet8_{kind}.tflite")) for kind in ("int8", "fp32"))
    x = np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 3))
    assert om.compare(coarsened(stored, 8), x, real).worst_kernel == 8


def test_the_rounding_of_a_float_input_is_no_kernels_error():
    """Inputs step by 0.1 and the weights are 1 or -1, so each sum is a whole number of steps."""
    graph = GraphBuilder()
    tip = graph.tensor((1, 2), np.int8, quantization(0.1))
    graph.add("QUANTIZE", [graph.input((1, 2))], tip)
    inputs = [tip, graph.constant(np.int8([[100, 100], [100, -100]]), quantization(0.01)), None]
    tip = graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 2), np.int8, quantization(0.02)))
    model = graph.build(graph.add("DEQUANTIZE", [tip], graph.tensor((1, 2))))
    found = om.compare(
        model, np.random.default_rng(0).uniform(-1, 1, (64, 2)), om.dequantize(model)
    )
    assert (found.first_divergence, found.skipped) == (None, {})
    assert found.table["own_max_error"].max() < 1e-3 < found.table["max_error"].max()


def test_optimized_literts_rounding_is_named():
    graph = GraphBuilder()
    inputs = [graph.input((256, 1), np.int8, quantization(1.0))]
    inputs += [graph.constant(np.int8([[1]]), quantization(3 / 16)), None]
    y = graph.add("FULLY_CONNECTED", inputs, graph.tensor((256, 1), np.int8, quantization(1.0)))
    x = np.arange(-128, 128).reshape(256, 1)
    theirs = (((x * 3 + 2) >> 2) + 2) >> 2  # Times 3/4 and then 1/4, each with ties going up.
    (cause,) = om.compare(graph.build(y), x, {"kernel_0": theirs}).causes
    assert cause.startswith("optimized LiteRT's rounding")
