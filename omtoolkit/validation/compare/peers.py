"""Every intermediate tensor from another runtime."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.model.graph import RESOURCE
from omtoolkit.runtime.support.errors import ToolkitError

PEERS = ("tflite-micro", "litert")

TensorReader = Callable[[int], Array]


def peer_tensors(peer: str, model: Model, inputs: Sequence[Array]) -> dict[int, Array]:
    calls = _tflite_micro_calls if peer == "tflite-micro" else _litert_calls
    computed = [model.tensors[index] for index in model.graphs[0].producers]
    computed = [tensor for tensor in computed if tensor.type_name != RESOURCE]  # Not readable.
    if peer == "litert":
        computed = [
            tensor for tensor in computed if not _is_unused_loop_output(model, tensor.index)
        ]
    rows: dict[int, list[Array]] = {tensor.index: [] for tensor in computed}
    try:
        for read in calls(model, zip(*inputs, strict=True)):
            for tensor in computed:
                rows[tensor.index].append(np.array(read(tensor.index)).reshape(tensor.shape))
    except (RuntimeError, ValueError) as error:
        raise ToolkitError(f"{peer} cannot run this model: {error}") from error
    return {index: np.stack(arrays) for index, arrays in rows.items()}


def _is_unused_loop_output(model: Model, index: int) -> bool:
    """LiteRT may give these no memory. The loop of a Keras LSTM has several."""
    graph = model.graphs[0]
    is_used = graph.readers.get(index) or index in graph.outputs
    return not is_used and graph.operators[graph.producers[index]].opcode in ("WHILE", "IF")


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
