"""Kernels that generated C computes as one."""

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import lowered
from tests.support import assert_agrees
from tests.targets.c.firmware import Firmware, assert_trains_as_the_toolkit
from tests.targets.c.random_sequences import Sequences, sequence_task
from tests.targets.c.test_attention import recorded

SEEDS = range(6)


def fusions(model, plan=None):
    """Each merged step's phase and opcodes."""
    return [
        (s.phase, [model.operators[k].opcode for k in sorted((*s.absorbed, s.kernel_index))])
        for s in lowered(GENERATED_C.job(model, plan)).steps
        if s.absorbed
    ]


def inference_case(folder, seed):
    model, (x, _), *_ = sequence_task(seed)
    return Firmware(folder, model), model, x


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_run_as_in_the_toolkit(built_together, seed):
    firmware, model, x = built_together(inference_case)
    assert fusions(model)
    assert_agrees(firmware.outputs(x)[0], infer(compile_model(model), [x[:, None]])[0])


def training_case(folder, seed):
    model, data, plan, config = sequence_task(seed)
    return Firmware(folder, model, plan, config), data


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_train_as_in_the_toolkit(built_together, seed):
    assert_trains_as_the_toolkit(*built_together(training_case))


def test_keras_layer_normalization_is_one_step_each_way():
    found = fusions(recorded("causal_tokens")[0], om.TrainPlan({"stem": "all"}))
    whole = [phase for phase, opcodes in found if "RSQRT" in opcodes and opcodes.count("MEAN") == 3]
    assert whole == ["forward", "backward"]


@pytest.mark.parametrize("form", ["f32", "int8"])
def test_keras_attention_is_one_step_with_its_mask(form):
    (opcodes,) = (own for _, own in fusions(recorded("padding_mask", form)[0]) if "SOFTMAX" in own)
    assert [*map(opcodes.count, ("BATCH_MATMUL", "TRANSPOSE", "SELECT_V2"))] == [2, 4, 1]


def test_attention_keeps_one_row_of_its_scores():
    net = Sequences(0, length=200, width=4)
    x = net.reshaped(net.input, 1, 1, 200, 3)
    scores = net.add("BATCH_MATMUL", [x, x], (1, 1, 200, 200), adjoint_rhs=True)
    model = net.graph.build(net.product(net.each("SOFTMAX", scores, beta=1.0), x))
    assert om.memory(model, target="c").peak_bytes <= 4 * (200 + 200 * 3)


def test_nothing_is_fused_that_raises_the_peak():
    """Fused, the sum would no longer overwrite one half before the mean needs room."""
    net = Sequences(0, length=50, width=2)
    total = net.each("ADD", net.dense(net.input), net.dense(net.input))
    model = net.graph.build(net.dense(net.reduced(total, [2])))
    assert om.memory(model, target="c").peak_bytes == 2 * 4 * 50 * 2


@pytest.mark.parametrize("is_quantized", [False, True])
def test_floats_that_become_int8_are_rounded_after_each_kernel(is_quantized):
    net = Sequences(0, length=4, width=3)
    tip = net.each("ADD", net.each("MUL", net.input, net.noise(3)), net.noise(3))
    if is_quantized:
        stored = net.graph.tensor(net.shape(tip), np.int8, quantization(0.1))
        tip = net.graph.add("QUANTIZE", [tip], stored)
    assert fusions(net.graph.build(tip)) == [("forward", ["MUL", "ADD"])] * (not is_quantized)
