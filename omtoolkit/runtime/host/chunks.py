"""How many samples the host works on at once."""

import numpy as np

from omtoolkit.runtime.program import Program

_CHUNK_ELEMENTS = 2**18  # In a chunk's largest tensor, so that it stays in the cache.
_MOST_SAMPLES = 1024
_RECYCLED_BYTES = 30 * 2**20

# Once glibc has seen a block this large freed, it recycles smaller ones instead of mapping and
# faulting in fresh pages for every activation.
np.empty(_RECYCLED_BYTES, np.uint8)


def chunk_samples(program: Program) -> int:
    if program.uses_variables:
        return 1  # Each call reads what the one before it assigned.
    graph = program.graph
    largest = max((graph.tensors[i].size for i in (*graph.inputs, *graph.producers)), default=1)
    return min(max(_CHUNK_ELEMENTS // max(largest, 1), 1), _MOST_SAMPLES)


def chunks(program: Program, count: int) -> list[slice]:
    """Slices of nearly equal length that cover `count` samples."""
    pieces = -(-count // program.derived(chunk_samples))
    return [slice(count * n // pieces, count * (n + 1) // pieces) for n in range(pieces)]
