"""A model's kernels, tensors and parameters."""

import dataclasses
import math
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from omtoolkit.jobs import resolve
from omtoolkit.jobs.check import check_job
from omtoolkit.jobs.memory import memory_of
from omtoolkit.jobs.predict import kernel_at, params as kernel_params
from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import REGISTRY, Kernel
from omtoolkit.runtime.kernel_sizes import cost
from omtoolkit.runtime.layers import layer_of
from omtoolkit.runtime.model import Model, Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.quant import Arithmetic
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.targets import DEFAULT_TARGET, tflite_micro
from omtoolkit.targets.c.emitters import has_emitter
from omtoolkit.targets.onert_micro import operators as onert_micro

_COUNTS = ("weights", "macs")


def kernels(model: Model, *, target: str = DEFAULT_TARGET) -> pd.DataFrame:
    """A row per kernel. `producers` names the kernel behind each input that is not a constant.

    `weights` and `macs` are missing where they are not known. `trainable` says whether a plan for
    this target can list the kernel. `layer` names the row of `layers` that it belongs to.
    """
    program, job = compile_model(model), resolve(model, target=target)
    graph, findings = program.graph, check_job(job).findings
    verdicts = {item.kernel_index: item.verdict.value for item in reversed(findings)}
    live_bytes: dict[int, int] = {}
    with suppress(UnsupportedError):  # Generated C has no figures for a model that it cannot run.
        timeline = memory_of(job).timeline
        live_bytes = dict(zip(timeline["kernel_index"], timeline["total_bytes"], strict=True))
    form = job.trained_form
    trainable = form.learnable if job.target.trains_scalings else form.trainable
    rows = []
    for op, kernel in zip(graph.operators, program.kernels, strict=True):
        sources = [graph.producers.get(i, "input") for i in program.activation_inputs[op.index]]
        rows.append(
            (
                op.index,
                op.name,
                model.describe(op.inputs),
                model.describe(op.outputs),
                ", ".join(map(str, sources)),
                *cost(program, kernel),
                live_bytes.get(op.index, 0),
                verdicts.get(op.index, "ok"),
                op.index in trainable,
                layer_of(form)[op.index].name,
            )
        )
    columns = "kernel_index operator inputs outputs producers weights macs live_bytes device"
    table = pd.DataFrame(rows, columns=[*columns.split(), "trainable", "layer"])
    return table.astype(dict.fromkeys(_COUNTS, "Int64"))


def with_unknowns_named(table: pd.DataFrame) -> pd.DataFrame:
    """`kernels` for display, with the word "unknown" for each count that is missing."""
    counts = {name: table[name].astype(object) for name in _COUNTS}
    return table.assign(**{k: v.where(v.notna(), "unknown") for k, v in counts.items()})


def tensors(model: Model, kernel_index: int | None = None) -> pd.DataFrame:
    """A row per tensor of the main subgraph, or of one kernel with its `role` there."""
    graph = compile_model(model).graph
    indexes: Any = range(len(graph.tensors))
    if kernel_index is not None:
        used = tensor_roles(kernel_at(model, kernel_index))
        indexes = [tensor.index for _, _, tensor in used]
    rows = []
    for tensor in (graph.tensors[index] for index in indexes):
        pairs = tensor.quantization if quant.is_quantized(tensor) else None
        is_single = pairs is not None and not pairs.per_channel
        rows.append(
            (
                tensor.index,
                tensor.name,
                _kind(model, tensor),
                tensor.type_name,
                shape_text(tensor.shape),
                tensor.size_bytes,
                len(pairs.scales) if pairs else 0,
                tensor.scale if is_single else math.nan,
                tensor.zero_point if is_single else None,
                graph.producers.get(tensor.index),
            )
        )
    columns = "tensor_index name kind type shape size_bytes scales scale zero_point producer"
    table = pd.DataFrame(rows, columns=columns.split())
    if kernel_index is not None:
        table["role"] = [role for _, role, _ in used]
    return table.astype({"zero_point": "Int64", "producer": "Int64"})


def tensor_roles(kernel: Kernel) -> list[tuple[int | None, str, Tensor]]:
    """(input slot, role, tensor) for its inputs, and then without a slot for its outputs."""
    roles = dict.fromkeys(kernel.trainable.weights, "weights") if kernel.trainable else {}
    roles |= dict.fromkeys(kernel.trainable.bias, "bias") if kernel.trainable else {}
    inputs = (
        (slot, roles.get(slot, "constant" if tensor.is_constant else "input"), tensor)
        for slot, tensor in enumerate(kernel.node.inputs)
        if tensor
    )
    return [*inputs, *((None, "output", tensor) for tensor in kernel.node.outputs)]


def _kind(model: Model, tensor: Tensor) -> str:
    kinds = {
        "input": tensor.index in model.inputs,
        "output": tensor.index in model.outputs,
        "constant": tensor.is_constant,
        "variable": tensor.is_variable,
    }
    return next((kind for kind, applies in kinds.items() if applies), "activation")


def params(
    model: Model, kernel_index: int, *, runtime: str | Arithmetic = "onert-micro"
) -> pd.DataFrame:
    """The fields of `om.params` that apply, each with its meaning."""
    record = kernel_params(model, kernel_index, runtime=runtime)
    rows = [
        (field.name, getattr(record, field.name), field.metadata.get("meaning", ""))
        for field in dataclasses.fields(record)
        if getattr(record, field.name) is not None
    ]
    return pd.DataFrame(rows, columns=["field", "value", "meaning"], dtype=object)


def channels(
    model: Model, kernel_index: int, *, runtime: str | Arithmetic = "onert-micro"
) -> pd.DataFrame:
    """A row per output channel of a quantized conv or dense kernel; empty for any other."""
    kernel = kernel_at(model, kernel_index, runtime)
    names = ["channel", "scale", "real_multiplier", "multiplier", "shift"]
    if not (isinstance(kernel, Linear) and kernel.is_quantized):
        return pd.DataFrame(columns=names)
    scales = kernel.weights.required_quantization().scales
    columns = np.broadcast_arrays(
        np.arange(kernel.channels), scales, kernel.real_multipliers(), *kernel.multipliers
    )
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def operators() -> pd.DataFrame:
    """Every operator that the toolkit has, from the registry that runs them."""
    rows = []
    for opcode, classes in sorted(REGISTRY.items()):
        as_float, on_device = classes.get("float32", Kernel), onert_micro.TYPES[opcode]
        gradient = "toolkit" if as_float.backward is not Kernel.backward else ""
        differences = dict.fromkeys(kernel.runtime_difference for kernel in classes.values())
        rows.append(
            (
                opcode,
                ", ".join(name for name in classes if name in on_device),
                ", ".join(name for name in classes if name not in on_device),
                "device" if onert_micro.has_backward(as_float) else gradient,
                any(onert_micro.may_run_in_place(opcode, kernel) for kernel in classes.values()),
                " ".join(filter(None, differences)),
                ", ".join(name for name in classes if name not in tflite_micro.TYPES[opcode]),
                ", ".join(name for name, kernel in classes.items() if has_emitter(kernel, name)),
            )
        )
    columns = (
        "operator device_types toolkit_only_types backward in_place runtime_difference "
        "tflite_micro_lacks c_types"
    )
    return pd.DataFrame(rows, columns=columns.split())
