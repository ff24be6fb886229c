"""What many tests share: the outside corpus, and TFLite Micro as an oracle."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.targets.hardware.toolchains import toolchain_for

ROOT = Path(__file__).parent.parent
RECORDINGS = ROOT / "tests" / "recordings"
CORPUS = Path(os.environ.get("OMTOOLKIT_CORPUS", ROOT.parent / "shared"))


def corpus(name):
    path = CORPUS / name
    if not path.exists():
        pytest.skip(f"{name} is not in the corpus; set OMTOOLKIT_CORPUS")
    return path


def needs(module):
    """Import an optional module. CI installs them all, so there a missing one fails."""
    if os.environ.get("CI"):
        return __import__(module, fromlist=["_"])
    return pytest.importorskip(module)


def tflite_micro_calls(model, inputs, keep_tensors=False):
    """Invoke TFLite Micro on each sample in turn, and yield its interpreter after each."""
    runtime = needs("tflite_micro").runtime
    config = runtime.InterpreterConfig
    interpreter = runtime.Interpreter.from_bytes(
        serialize_model(model, schema.TFLITE_ID),
        arena_size=2**24,
        intrepreter_config=config.kPreserveAllTensors
        if keep_tensors
        else config.kAllocationRecording,
    )
    for sample in zip(*inputs, strict=True):
        for position, values in enumerate(sample):
            interpreter.set_input(np.array(values), position)
        interpreter.invoke()
        yield interpreter


def tflite_micro_outputs(model, inputs):
    calls = [
        [np.array(interpreter.get_output(position)) for position in range(len(model.outputs))]
        for interpreter in tflite_micro_calls(model, inputs)
    ]
    return [np.stack(outputs) for outputs in zip(*calls, strict=True)]


def litert_reference(model):
    """A function from one sample's inputs to the outputs of LiteRT's reference kernels."""

    def outputs(*sample):
        litert = needs("ai_edge_litert.interpreter")
        interpreter = litert.Interpreter(
            model_content=serialize_model(model, schema.TFLITE_ID),
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        )
        interpreter.allocate_tensors()
        for index, values in zip(model.inputs, sample, strict=True):
            interpreter.set_tensor(index, np.array(values))
        interpreter.invoke()
        return [*map(interpreter.get_tensor, model.outputs)]

    return outputs


def assert_agrees(actual, expected, tolerance=1e-4):
    """Integers are equal; floats agree within the tolerance, relative or absolute."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert np.squeeze(actual).shape == np.squeeze(expected).shape
    expected = expected.reshape(actual.shape)
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    allowed = tolerance * np.maximum(1, np.abs(np.nan_to_num(expected.astype(float))))
    close = np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    assert close.all(), f"{actual[~close][:5]} is not {expected[~close][:5]}"


def one_or_several(arrays):
    return arrays[0] if len(arrays) == 1 else arrays


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.normal(size=shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    low, high = max(np.iinfo(dtype).min, -(2**15)), min(np.iinfo(dtype).max, 2**15 - 1)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def random_inputs(rng, model, count=3):
    tensors = [model.tensors[index] for index in model.inputs]
    return [random_values(rng, (count, *tensor.shape), tensor.dtype) for tensor in tensors]


def needs_emulator(core="cortex-m4f"):
    cross_tool(core), needs("unicorn"), needs("elftools")
    if not CORES[core].unicorn_model:
        program_named("qemu-system-arm"), program_named("cc")


def cross_tool(core, name="gcc"):
    return program_named(toolchain_for(CORES[core]).prefix + name)


def cross_compiler(core):
    """With the flags for the core and its C library."""
    return [cross_tool(core), *CORES[core].flags, *toolchain_for(CORES[core]).library_flags]


def program_named(name):
    """The path of a compiler. CI installs them all, so there a missing one fails."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {name} on PATH")
    return path
