"""Running a model, and asking what a kernel computes with."""

import warnings
from typing import Any

from omtoolkit.runtime import samples
from omtoolkit.runtime.errors import DeviceWarning, UnsupportedError, require_int
from omtoolkit.runtime.kernel import Unrunnable
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import Arithmetic


def predict(model: Model, *inputs: Any, runtime: str | Arithmetic = "onert-micro") -> Any:
    """The model's output: an array, or a tuple for several outputs.

    Give one array per input, in the input's shape or with N samples in place of its leading 1.
    A model with state starts from a reset and takes the samples as consecutive calls.
    A `DeviceWarning` says where `runtime` itself would refuse the model or give another result.
    """
    program = compile_model(model, runtime)
    outputs = [samples.unstack(y) for y in program.run(samples.stack(inputs, program.inputs))]
    if program.arithmetic.is_tflite_micro:
        if refusals := program.tflite_micro_refusals:
            others = f" (the first of {len(refusals)} reasons)" if len(refusals) > 1 else ""
            warnings.warn(refusals[0] + others, DeviceWarning, stacklevel=2)
    elif program.findings:
        message = f"{program.findings[0].reason} (om.check lists all such kernels)"
        warnings.warn(message, DeviceWarning, stacklevel=2)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def params(model: Model, kernel_index: int, *, runtime: str | Arithmetic = "onert-micro") -> Any:
    """The frozen record that the kernel computes from, with the device's field names."""
    kernels = compile_model(model, runtime).kernels
    kernel = kernels[require_int("kernel_index", kernel_index, 0, len(kernels) - 1)]
    if isinstance(kernel, Unrunnable):
        raise UnsupportedError(f"{kernel.node.operator}: {kernel.reason}")
    return kernel.params
