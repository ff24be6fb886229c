"""Fingerprints, by which a stored file knows its own model. They are part of those formats."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import astuple

from omtoolkit.runtime.model.graph import ABSENT, Graph, Model, Operator, Tensor


def digest(parts: Iterable[object]) -> str:
    """SHA-256 of bytes as they are, and of anything else as JSON."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part if isinstance(part, bytes | memoryview) else json.dumps(part).encode())
    return total.hexdigest()


def model_digest(model: Model) -> str:
    """Of all that the model computes from, so that it is the same once the model is saved again."""
    return digest(part for graph in model.graphs for part in _graph_parts(graph))


def tensor_digest(model: Model, index: int) -> str:
    """Of all that one tensor is computed from. The numbers of kernels and tensors do not count."""
    graph, digests = model.graphs[0], dict[int, str]()

    def of(tensor: int) -> str:
        return (
            "" if tensor == ABSENT else digests.get(tensor) or digest(_parts(graph.tensors[tensor]))
        )

    # Which subgraph a loop calls is among its options, so for a loop all of them count.
    called = digest(part for other in model.graphs[1:] for part in _graph_parts(other))
    for op in graph.operators[: graph.producers.get(index, -1) + 1]:
        made_from = [op.name, _options(op), [*map(of, op.inputs)], called * (op.opcode == "WHILE")]
        for position, output in enumerate(op.outputs):
            digests[output] = digest([made_from, position, *_parts(graph.tensors[output])])
    return of(index)


def _graph_parts(graph: Graph) -> Iterator[object]:
    yield [graph.inputs, graph.outputs]
    for op in graph.operators:
        yield [op.name, op.inputs, op.outputs, _options(op)]
    for tensor in graph.tensors:
        yield from _parts(tensor)


def _options(op: Operator) -> list[tuple[str, object]]:
    """Those at zero are left out, since a later schema may add more of those."""
    given = ((name, value) for name, value in op.options.items() if value)
    return sorted((name, [*value] if isinstance(value, bytes) else value) for name, value in given)


def _parts(tensor: Tensor) -> list[object]:
    quantization = tensor.quantization and astuple(tensor.quantization)
    return [
        [tensor.type_name, tensor.shape, quantization, tensor.is_variable],
        tensor.buffer or b"",
    ]
