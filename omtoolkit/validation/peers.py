"""Every intermediate tensor from another runtime, or from a model's twin."""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from importlib import import_module
from typing import Any

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import compile_model

PEERS = ("tflite-micro", "litert")

TensorReader = Callable[[int], Array]


def peer_tensors(peer: str, model: Model, inputs: Sequence[Array]) -> dict[int, Array]:
    calls = _tflite_micro_calls if peer == "tflite-micro" else _litert_calls
    computed = [model.tensors[index] for index in model.graphs[0].producers]
    rows: dict[int, list[Array]] = {tensor.index: [] for tensor in computed}
    try:
        for read in calls(model, zip(*inputs, strict=True)):
            for tensor in computed:
                rows[tensor.index].append(np.array(read(tensor.index)).reshape(tensor.shape))
    except (RuntimeError, ValueError) as error:
        raise ToolkitError(f"{peer} cannot run this model: {error}") from error
    return {index: np.stack(arrays) for index, arrays in rows.items()}


def _optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ToolkitError(f"this needs omtoolkit's optional extra [{extra}]: {error}") from error


def _tflite_micro_calls(model: Model, samples: Iterator[Any]) -> Iterator[TensorReader]:
    runtime = _optional("tflite_micro", "tflite-micro").runtime
    interpreter = runtime.Interpreter.from_bytes(
        serialize_model(model, schema.TFLITE_ID),
        arena_size=2**22 + 4 * sum(tensor.size_bytes for tensor in model.tensors),
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )
    for sample in samples:
        for position, values in enumerate(sample):
            interpreter.set_input(np.array(values), position)
        interpreter.invoke()
        yield lambda index: interpreter.GetTensor(index, 0)["tensor_data"]


def _litert_calls(model: Model, samples: Iterator[Any]) -> Iterator[TensorReader]:
    litert = _optional("ai_edge_litert.interpreter", "litert")
    interpreter = litert.Interpreter(
        model_content=serialize_model(model, schema.TFLITE_ID),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for sample in samples:
        for index, values in zip(model.inputs, sample, strict=True):
            interpreter.set_tensor(index, np.array(values))
        interpreter.invoke()
        yield interpreter.get_tensor


def matching_tensors(model: Model, twin: Model) -> dict[int, int]:
    """From the model's tensors to the twin's. Converters add and drop kernels, but keep order."""

    def outline(subject: Model) -> list[tuple[tuple[str, int], int]]:
        return [
            ((kernel.node.operator.opcode, tensor.size), tensor.index)
            for kernel in compile_model(subject).kernels
            for tensor in kernel.node.outputs
            if not kernel.only_requantizes
        ]

    ours, theirs = outline(model), outline(twin)
    our_keys, their_keys = ([key for key, _ in side] for side in (ours, theirs))
    blocks = SequenceMatcher(None, our_keys, their_keys, autojunk=False).get_matching_blocks()
    pairs = {ours[a + n][1]: theirs[b + n][1] for a, b, size in blocks for n in range(size)}
    if 2 * len(pairs) < len(ours) or not pairs:
        raise ToolkitError(f"{twin.name} is no twin of {model.name}: their kernels do not line up")
    return pairs
