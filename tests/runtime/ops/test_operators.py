"""Every operator and type against an outside oracle, and every gradient against differences."""

import numpy as np
import pytest

from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.kernel import REGISTRY, Saved, Unrunnable
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets.tflite_micro import refusals
from tests.runtime.ops.harness import recipes
from tests.support import assert_agrees, random_inputs, tflite_micro_outputs

RECIPES = recipes()
SEEDS = 12


def seeded_cases(recipe):
    for seed in range(SEEDS):
        rng = recipe.rng(seed)
        case = recipe.case(rng)
        if case.inputs is None:
            case.inputs = random_inputs(rng, case.model)
        yield rng, case


def expected_outputs(case):
    if case.reference is None:
        return tflite_micro_outputs(case.model, case.inputs)
    results = [case.reference(*sample) for sample in zip(*case.inputs, strict=True)]
    rows = [result if isinstance(result, list) else [result] for result in results]
    return [np.stack(outputs) for outputs in zip(*rows, strict=True)]


def subject(recipe, model):
    kernels = compile_model(model).kernels
    return next(kernel for kernel in kernels if kernel.node.operator.opcode == recipe.opcode)


def test_every_registered_operator_and_type_has_a_case():
    registered = {(opcode, name) for opcode, types in REGISTRY.items() for name in types}
    assert registered == {(recipe.opcode, recipe.dtype.name) for recipe in RECIPES}


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_outputs_equal_the_oracles(recipe):
    distinct = set()
    for _, case in seeded_cases(recipe):
        kernel = subject(recipe, case.model)
        assert not isinstance(kernel, Unrunnable), kernel.reason
        assert type(kernel) is REGISTRY[recipe.opcode][recipe.dtype.name]
        program = compile_model(case.model, "tflite-micro")
        assert case.reference or not refusals(program), "it runs as the oracle below"
        for actual, expected in zip(
            infer(program, case.inputs), expected_outputs(case), strict=True
        ):
            assert_agrees(actual, expected, case.tolerance)
            distinct.add(actual.tobytes())
    assert len(distinct) > 1, "outputs that never vary prove nothing"


def has_backward(recipe):
    if recipe.dtype != np.float32:
        return False
    case = recipe.case(recipe.rng(0))
    return case.is_smooth and subject(recipe, case.model).has_backward


@pytest.mark.parametrize("recipe", [item for item in RECIPES if has_backward(item)], ids=str)
def test_gradients_from_declared_reads_alone_equal_finite_differences(recipe):
    for rng, case in seeded_cases(recipe):
        kernel = subject(recipe, case.model)
        inputs, slots = differentiable_inputs(kernel, case)
        results, memo = kernel.record(*inputs)
        outputs = shaped(kernel, results)
        dy = [rng.normal(size=output.shape) for output in outputs]
        for slot in slots:
            saved = declared_part(rng, kernel, slot, Saved(inputs, outputs[0], memo))
            found = dict(kernel.backward(dy if len(dy) > 1 else dy[0], saved, {slot}))
            gradient = found[slot].reshape(inputs[slot].shape)
            nudge = 1e-7 * rng.normal(size=inputs[slot].shape)
            above, below = (
                shaped(
                    kernel, kernel.forward(*inputs[:slot], inputs[slot] + step, *inputs[slot + 1 :])
                )
                for step in (nudge, -nudge)
            )
            measured = (
                sum(np.sum((a - b) * d) for a, b, d in zip(above, below, dy, strict=True)) / 2e-7
            )
            assert np.sum(gradient * nudge) / 1e-7 == pytest.approx(measured, rel=1e-5, abs=1e-6)


def shaped(kernel, results):
    arrays = [results] if isinstance(results, np.ndarray) else results[: len(kernel.node.outputs)]
    pairs = zip(arrays, kernel.node.outputs, strict=True)
    return [array.reshape(-1, *tensor.shape) for array, tensor in pairs]


def declared_part(rng, kernel, slot, whole):
    """Only what the kernel declares. Of a sign or a clamp, other values that agree in just that."""
    reads = kernel.backward_reads({slot})
    inputs = [
        array if tensor and (tensor.is_constant or position in reads.inputs) else None
        for position, (array, tensor) in enumerate(
            zip(whole.inputs, kernel.node.inputs, strict=True)
        )
    ]
    for position in set(reads.input_signs) - set(reads.inputs):
        inputs[position] = np.where(whole.inputs[position] > 0, 7.0, -7.0)
    output = whole.output if reads.output else None
    if reads.output_clamp and not reads.output:
        low, high = kernel.bounds
        is_open = (whole.output > low) & (whole.output < high)
        output = np.where(is_open, low + rng.uniform(0.1, 0.9, is_open.shape), low)
    return Saved(inputs, output, whole.memo if reads.memo_bytes else None)


def differentiable_inputs(kernel, case):
    """The kernel's inputs in float64, and the slots that training can ask a gradient of."""
    given = dict(zip(case.model.inputs, case.inputs, strict=True))
    trained = (*kernel.trainable.weights, *kernel.trainable.bias) if kernel.trainable else ()
    inputs, slots = [], []
    for slot, tensor in enumerate(kernel.node.inputs):
        if slot in kernel.state_slots:  # In training each sample starts from a reset.
            inputs.append(np.zeros((len(case.inputs[0]), *tensor.shape)))
            continue
        array = tensor and (tensor.data[None] if tensor.is_constant else given[tensor.index])
        if tensor and tensor.dtype == np.float32:
            array = array.astype(np.float64)
            if not tensor.is_constant or slot in trained:
                slots.append(slot)
        inputs.append(array)
    assert slots
    return inputs, slots
