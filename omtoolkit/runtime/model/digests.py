"""Fingerprints, by which a stored file knows its own model. They are part of those formats."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import astuple

from omtoolkit.runtime.model.graph import Model


def digest(parts: Iterable[object]) -> str:
    """SHA-256 of bytes as they are, and of anything else as JSON."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part if isinstance(part, bytes | memoryview) else json.dumps(part).encode())
    return total.hexdigest()


def model_digest(model: Model) -> str:
    """Of all that the model computes from, so that it is the same once the model is saved again."""
    parts: list[object] = []
    for graph in model.graphs:
        parts.append([graph.inputs, graph.outputs])
        for op in graph.operators:
            # Options at zero are left out, since a later schema may add more of those.
            options = sorted((name, value) for name, value in op.options.items() if value)
            parts.append([op.name, op.inputs, op.outputs, options])
        for tensor in graph.tensors:
            quantization = tensor.quantization and astuple(tensor.quantization)
            parts.append([tensor.type_name, tensor.shape, quantization, tensor.is_variable])
            parts.append(tensor.buffer or b"")
    return digest(parts)
