"""Metadata that lists kernels or tensors, and so does not outlive a change to them."""

from dataclasses import replace

from omtoolkit.runtime.builder import as_saved
from omtoolkit.runtime.formats import train_info
from omtoolkit.runtime.model import Model

# TFLite Micro puts each tensor at the offset that this gives, without checking that it fits.
_MEMORY_PLAN = "OfflineMemoryAllocation"
INDEXED_METADATA = frozenset((train_info.METADATA_NAME, _MEMORY_PLAN))


def as_rewritten(model: Model, original: Model) -> Model:
    """`as_saved`, without the metadata that was true only of the original's graph."""
    stale = set()
    if _memory_needs(model) != _memory_needs(original):
        stale.add(_MEMORY_PLAN)
    if len(model.operators) != len(original.operators):
        stale.add(train_info.METADATA_NAME)
    metadata = {name: content for name, content in model.metadata.items() if name not in stale}
    return as_saved(replace(model, metadata=metadata))


def _memory_needs(model: Model) -> list[object]:
    """Each tensor's size, and the kernels that use it."""
    return [
        ([t.size_bytes for t in graph.tensors], [(op.inputs, op.outputs) for op in graph.operators])
        for graph in model.graphs
    ]
