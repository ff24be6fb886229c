"""Running a model, and asking what a kernel computes with."""

from typing import Any

from omtoolkit.runtime import quant
from omtoolkit.runtime.host import input_doubts, samples
from omtoolkit.runtime.host.loop import infer
from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.support.errors import DeviceWarning, UnsupportedError, require_int, warn
from omtoolkit.targets import preset_warning


def predict(model: Model, *inputs: Any, runtime: str | Arithmetic = "onert-micro") -> Any:
    """The model's output: an array, or a tuple for several outputs.

    Give one array per input, in the input's shape or with N samples in place of its leading 1.
    A model with state starts from a reset and takes the samples as consecutive calls.
    A `DeviceWarning` says where `runtime` itself would refuse the model or give another result.
    """
    program = compile_model(model, runtime)
    program.require_fixed_shapes()
    arrays = samples.stack_for(program, inputs)
    outputs = [samples.unstack(y) for y in infer(program, arrays)]
    if message := program.derived(preset_warning):
        warn(message, DeviceWarning, stacklevel=2)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def kernel_at(model: Model, kernel_index: int, runtime: str | Arithmetic = "onert-micro") -> Kernel:
    found = compile_model(model, runtime).kernels
    return found[require_int("kernel_index", kernel_index, 0, len(found) - 1)]


def params(model: Model, kernel_index: int, *, runtime: str | Arithmetic = "onert-micro") -> Any:
    """The frozen record that the kernel computes from, with the device's field names."""
    kernel = kernel_at(model, kernel_index, runtime)
    if isinstance(kernel, Unrunnable):
        raise UnsupportedError(f"{kernel.node.operator}: {kernel.reason}")
    return kernel.params


def quantize_input(model: Model, values: Any, position: int = 0) -> Array:
    """Real values as the integers that the model's input takes. Heavy clipping gives a warning."""
    inputs = compile_model(model).inputs
    tensor = quant.with_scale(inputs[require_int("position", position, 0, len(inputs) - 1)])
    real = samples.as_numbers(values)
    stored = quant.quantize(real, tensor)
    input_doubts.warn_of_units(real, tensor, f"input {position}")
    return stored


def dequantize_output(model: Model, values: Any, position: int = 0) -> Array:
    """The real values that the model's integer output stands for."""
    outputs = compile_model(model).outputs
    tensor = outputs[require_int("position", position, 0, len(outputs) - 1)]
    return quant.dequantize(samples.typed(samples.as_numbers(values), tensor), tensor)
