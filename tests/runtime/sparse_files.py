"""Constants in TFLite's sparse formats, encoded one value at a time."""

from dataclasses import replace

import numpy as np

from omtoolkit.runtime.formats import schema
from omtoolkit.runtime.model.graph import SparseForm


def record(table, **fields):
    made = schema.generated(table, "T")()
    vars(made).update(fields)
    return made


def stored_sparsely(rng, tensor, blocks):
    """With these blocks, in a random order of axes, each of which is dense or compressed."""
    shape, blocked = tensor.shape, [axis for axis, size in enumerate(blocks) if size > 1]
    split = [n for length, size in zip(shape, blocks, strict=True) for n in (length // size, size)]
    order = [*map(int, rng.permutation(len(shape))), *range(len(shape), len(shape) + len(blocked))]
    axes = [2 * n for n in order[: len(shape)]] + [2 * axis + 1 for axis in blocked]
    parts = [np.moveaxis(tensor.data.reshape(split), axes, range(len(axes)))]
    levels = []
    for depth in range(len(axes)):
        if depth >= len(shape) or rng.random() < 0.4:
            levels.append(record("DimensionMetadata", format=0, denseSize=len(parts[0])))
            parts = [inner for part in parts for inner in part]
            continue
        kept = [[n for n, inner in enumerate(part) if inner.any()] for part in parts]
        table = str(rng.choice(["Int32Vector", "Uint16Vector", "Uint8Vector"]))
        kind = schema.number_of("SparseIndexVector", table)
        segments = record(table, values=np.cumsum([0, *map(len, kept)]).tolist())
        indices = record(table, values=[n for each in kept for n in each])
        fields = {"arraySegments": segments, "arrayIndices": indices}
        kinds = {"arraySegmentsType": kind, "arrayIndicesType": kind}
        levels.append(record("DimensionMetadata", format=1, **fields, **kinds))
        parts = [part[n] for part, each in zip(parts, kept, strict=True) for n in each]
    layout = record(
        "SparsityParameters", traversalOrder=order, blockMap=blocked, dimMetadata=levels
    )
    packed = np.array(parts).tobytes()
    return replace(tensor, sparse=SparseForm(layout, packed, shape, tensor.buffer))
