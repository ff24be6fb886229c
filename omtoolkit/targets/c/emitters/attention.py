"""Attention, one row of scores at a time: a product, kernels that work on rows, and a product."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from omtoolkit.runtime.kernel import Kernel
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.ops.base.broadcast import Broadcasting
from omtoolkit.runtime.ops.base.rows import Rowwise
from omtoolkit.runtime.ops.base.unary import Unary
from omtoolkit.targets.c.code import Pointer
from omtoolkit.targets.c.emitters.base import EVERY_TYPE, Emitter, Site, Statements
from omtoolkit.targets.c.emitters.products import (
    COLUMNS,
    DEPTH,
    LEFT,
    RESULT,
    RIGHT,
    ROWS,
    Product,
    Row,
    Sweep,
    for_each_row,
)
from omtoolkit.targets.c.emitters.walks import broadcast_strides, merged_axes

_ROW_TYPES = ("float32", "int8")


class Link(NamedTuple):
    """A kernel between the products, and the slot at which it reads the scores."""

    emitter: Emitter
    slot: int

    @property
    def other_slots(self) -> list[int]:
        return [slot for slot in self.emitter.data_slots if slot != self.slot]


class UnfitError(Exception):
    """These kernels do not work row by row."""


def works_on_rows(emitter: Emitter) -> bool:
    is_plain = isinstance(emitter.kernel, Unary | Broadcasting) and not emitter.scratch_bytes
    return is_plain and emitter.node.output.type_name in _ROW_TYPES


class Attention(Emitter):
    """Its inputs are both of the first product's, the links' others, and the values.

    Each kernel computes what it would alone, so integers stay the same to the bit. All strides are
    by the axes of the last product, whose DEPTH runs along a row of scores.
    """

    types = EVERY_TYPE  # A mask may be of any.

    def __init__(self, first: Product, links: Sequence[Link], last: Product) -> None:
        self._last, self._links = last, links
        self._scores, self._length = last.strides[LEFT], last.lengths[DEPTH]
        if last.shapes[LEFT][:-2] != last.shapes[RESULT][:-2] or self._length == 1:
            raise UnfitError
        if first.node.output.type_name not in _ROW_TYPES:
            raise UnfitError
        axes = self._matched(first.lengths, first.strides[RESULT])
        along = axes[DEPTH] - len(first.lengths)
        if along not in (ROWS, COLUMNS):
            raise UnfitError
        sides = (LEFT, RIGHT) if along == COLUMNS else (RIGHT, LEFT)
        self._sweep = Sweep(*sides, RESULT, along, DEPTH)
        self._first = first.with_dense_rows(RESULT, along)
        self._strides = [_picked(first.strides[side], axes) for side in (LEFT, RIGHT)]
        self._row_emitters = [*map(self._for_one_row, links)]
        self._strides += [last.strides[RIGHT], last.strides[RESULT]]
        others = (link.emitter.node.input(slot) for link in links for slot in link.other_slots)
        inputs = (*first.node.inputs, *others, last.node.input(RIGHT))
        super().__init__(Kernel(replace(last.node, inputs=inputs)))
        types = {first.node.output.dtype, *(link.emitter.node.output.dtype for link in links)}
        self.scratch_bytes = sum(dtype.itemsize for dtype in types) * self._length

    @property
    def data_slots(self) -> Sequence[int]:
        return range(len(self.node.inputs))

    def _matched(self, lengths: Sequence[int], strides: Sequence[int]) -> dict[int, int]:
        """For each axis along which the scores run, the same one among another kernel's."""
        theirs = {pair: axis for axis, pair in enumerate(zip(lengths, strides, strict=True))}
        ours = {n: (self._last.lengths[n], self._scores[n]) for n in range(-len(self._scores), 0)}
        if any(pair[1] and pair not in theirs for pair in ours.values()):
            raise UnfitError
        return {n: theirs[pair] if pair[1] else -1 for n, pair in ours.items()}

    def _for_one_row(self, link: Link) -> Emitter:
        """The same kernel, on tensors of one row."""
        kernel, node = link.emitter.kernel, link.emitter.node
        shapes = kernel.aligned_shapes if isinstance(kernel, Broadcasting) else [node.input().shape]
        whole = shapes[link.slot]
        axes = self._matched(whole, broadcast_strides(whole))
        strides = [_picked(broadcast_strides(shape), axes) for shape in shapes]
        must_be_dense = range(len(shapes)) if isinstance(kernel, Rowwise) else link.other_slots
        if (
            any(strides[slot][DEPTH] > 1 for slot in must_be_dense)
            or (isinstance(kernel, Rowwise) and whole[-1] != self._length)
            or (node.output.dtype == node.input(link.slot).dtype and not link.emitter.in_place)
        ):
            raise UnfitError
        self._strides += [strides[slot] for slot in link.other_slots]
        inputs = tuple(
            replace(node.input(slot), shape=(self._length if own[DEPTH] else 1,))
            for slot, own in enumerate(strides)
        )
        outputs = (replace(node.output, shape=(self._length,)),)
        return type(link.emitter)(type(kernel)(replace(node, inputs=inputs, outputs=outputs)))

    def _scratch_row(self, site: Site, tensor: Tensor) -> Pointer:
        """Floats lie at the start of the scratch, and int8 values at its end."""
        assert site.scratch
        if tensor.type_name == "int8":
            return site.scratch + (self.scratch_bytes - self._length)
        return replace(site.scratch, offset=site.scratch.offset // 4, cast="")

    def forward(self, site: Site) -> Statements:
        lengths = (*self._last.lengths[:COLUMNS], 1, 1)
        places = [*map(site.input, self.data_slots), site.output()]
        axes = merged_axes(lengths, *self._strides)
        return for_each_row(axes, places, lambda rows: self._one_row(site, rows))

    def _one_row(self, site: Site, rows: Sequence[Row]) -> Statements:
        left, right, *others, values, result = rows
        scores = self._scratch_row(site, self._first.node.output)
        yield self._first.row(site, self._sweep, (left, right, scores))
        for link, emitter in zip(self._links, self._row_emitters, strict=True):
            inputs = {link.slot: scores} | {slot: others.pop(0) for slot in link.other_slots}
            scores = self._scratch_row(site, emitter.node.output)
            row_site: Any = _RowSite(site, emitter.node.operator.index, inputs, scores)
            yield from emitter.forward(row_site)
        last = self._last.with_dense_rows(LEFT, DEPTH)
        yield last.row(site, Sweep(LEFT, RIGHT, RESULT, COLUMNS, DEPTH), (scores, values, result))


def _picked(strides: Sequence[int], axes: dict[int, int]) -> list[int]:
    return [strides[axis] if axis >= 0 else 0 for axis in axes.values()]


class _RowSite:
    """What a link's forward step sees of the attention's site."""

    def __init__(self, site: Site, index: int, inputs: dict[int, Any], output: Pointer) -> None:
        self.label = f"{site.label}_{index}"
        self._site, self._inputs, self._output = site, inputs, output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._site, name)

    def input(self, slot: int = 0) -> Any:
        return self._inputs[slot]

    def output(self) -> Pointer:
        return self._output
