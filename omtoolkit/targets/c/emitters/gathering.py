"""GATHER, GATHER_ND, EMBEDDING_LOOKUP and ONE_HOT."""

import math
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from omtoolkit.runtime.ops import indexing, shape
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.code import Block, Call, Code, Record
from omtoolkit.targets.c.emitters.base import EVERY_TYPE, Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.conversions import integer_type
from omtoolkit.targets.c.emitters.walks import MOST_AXES
from omtoolkit.targets.c.routines import call


@emits(indexing.Gather, indexing.GatherND, indexing.EmbeddingLookup)
class Gather(Emitter):
    """An embedding's trained rows lie in the state, and its others in flash."""

    types = EVERY_TYPE
    updates_in_place = True

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self._table_slot, self._index_slot = kernel.typed_by, kernel.index_slot
        self._slices = range(math.prod(kernel.lookup.lengths))
        if len(kernel.lookup.lengths) > MOST_AXES:
            raise UnsupportedError(f"indexes at most {MOST_AXES} axes")

    @property
    def data_slots(self) -> Sequence[int]:
        return (self.kernel.index_slot,) if self.constant_slots else (0, 1)

    @property
    def constant_slots(self) -> Sequence[int]:
        converts = self.kernel.input.dtype != self.node.output.dtype
        return (self.kernel.typed_by,) if self.kernel.trainable or converts else ()

    def _record(self, site: Site, slices: range) -> Record:
        lookup = self.kernel.lookup
        fields = {
            **{name: getattr(lookup, name) for name in ("batches", "outer", "picks", "inner")},
            "value_bytes": self.node.output.dtype.itemsize,
            "index_type": integer_type(self.kernel.indices),
            "axes": len(lookup.lengths),
            "lengths": lookup.lengths,
            "first": slices.start,
            "slices": len(slices),
        }
        return site.record("gather_params", fields)

    def forward(self, site: Site) -> Statements:
        in_ram = site.trained_rows(self._table_slot) if self.constant_slots else self._slices
        if in_ram:
            x, indices = site.input(self._table_slot), site.input(self._index_slot)
            yield call("gather", self._record(site, in_ram), x, indices, site.output())
        for rows in filter(None, (self._slices[: in_ram.start], self._slices[in_ram.stop :])):
            yield self._from_flash(site, rows)

    def _from_flash(self, site: Site, rows: range) -> Call:
        """A table that the file has as int8 stays so, at a quarter of the flash."""
        stored, record = site.in_file(self._table_slot), self._record(site, rows)
        indices, pairs = site.input(self._index_slot), stored.quantization
        is_int8 = stored.dtype == np.int8 and self.node.output.dtype == np.float32
        if not (is_int8 and pairs and not pairs.axis and len({*pairs.zero_points}) == 1):
            table = site.table("embeddings", site.values(self._table_slot)[rows])
            return call("gather", record, table, indices, site.output())
        values = site.values(self._table_slot) if stored.data is None else stored.data
        scales = np.array(pairs.scales, np.float32)[rows if pairs.per_channel else [0]]
        tables = site.table("embeddings", values[rows]), site.table("scales", scales)
        quantization = pairs.per_channel, stored.zero_point
        return call("gather_dequantized", record, *tables, *quantization, indices, site.output())

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        trained = site.trained_rows(self._table_slot)
        rate = site.rate if trained else None
        arguments = site.input(self._index_slot), Code("-{}", rate) if rate else 1.0
        record, dx = self._record(site, trained or self._slices), site.dx(self._table_slot)
        adding = call("gather_gradient", record, site.dy(), *arguments, dx)
        if not rate:
            yield adding
            return
        is_safe = call("is_safe_step", rate, site.dy(), self.node.output.size, None, 0)
        yield Block(Code("if ({})", is_safe), [adding])


@emits(shape.OneHot)
class OneHot(Emitter):
    types = EVERY_TYPE

    @property
    def data_slots(self) -> Sequence[int]:
        return (0, 2, 3)

    def forward(self, site: Site) -> Statements:
        indices = site.input(0), integer_type(self.node.input(0))
        sizes = self.kernel.outer, self.kernel.depth, self.kernel.inner
        values = site.input(2), site.input(3), self.node.output.dtype.itemsize
        yield call("one_hot", *indices, *sizes, *values, site.output())
