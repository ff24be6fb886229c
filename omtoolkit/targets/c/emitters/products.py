"""BATCH_MATMUL. It and both of its gradients are one routine for a row, with other strides."""

import copy
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

from omtoolkit.runtime.model import Shape
from omtoolkit.runtime.ops import matmul
from omtoolkit.targets.c.code import Address, Block, Call, Code, Record, Statement
from omtoolkit.targets.c.emitters.base import Emitter, Site, Statements, emits
from omtoolkit.targets.c.emitters.walks import Axis, broadcast_strides, merged_axes
from omtoolkit.targets.c.routines import call

LEFT, RIGHT, RESULT = range(3)  # The tensors, of which the first two are also the slots.
ROWS, COLUMNS, DEPTH = -3, -2, -1  # The last of a product's axes. Those of the batch come before.
# For each tensor, the product's axes that its own last two are.
_MATRIX_AXES = ((ROWS, DEPTH), (DEPTH, COLUMNS), (ROWS, COLUMNS))
_COUNTERS = "ijklmnop"

Row = Address | Code


class Sweep(NamedTuple):
    """One row of `result` gets the product of one row of `vector` with `matrix`."""

    vector: int
    matrix: int
    result: int
    along: int  # The axis of the result's row,
    summed: int  # and of the vector's.


@emits(matmul.BatchMatMul)
class Product(Emitter):
    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel)
        self.shapes: list[Shape] = [kernel.lhs_shape, kernel.rhs_shape, kernel.shape]
        self._adjoints = (kernel.params.adjoint_lhs, kernel.params.adjoint_rhs, False)
        self.lengths: Shape = (*kernel.shape, kernel.lhs_shape[-2 if self._adjoints[LEFT] else -1])
        self.strides = [self._spread(n, broadcast_strides(s)) for n, s in enumerate(self.shapes)]
        merged_axes(self.lengths, *self.strides)  # Refuses too many axes.

    def _own_axes(self, tensor: int) -> list[int]:
        """For each axis of a tensor, which of the product's it is, counted from the end."""
        matrix = _MATRIX_AXES[tensor][:: -1 if self._adjoints[tensor] else 1]
        return [*range(-len(self.lengths), ROWS), *matrix]

    def _spread(self, tensor: int, strides: Sequence[int]) -> list[int]:
        by_axis = dict(zip(self._own_axes(tensor), strides, strict=True))
        return [by_axis.get(axis, 0) for axis in range(-len(self.lengths), 0)]

    def with_strides(self, tensor: int, strides: Sequence[int]) -> "Product":
        """The same product, where one tensor's own axes have these strides in memory."""
        ones = [0] * (len(self.shapes[tensor]) - len(strides))
        return self._changed(tensor, self._spread(tensor, [*ones, *strides]))

    def with_dense_rows(self, tensor: int, along: int) -> "Product":
        """The same product, where only one row of a tensor exists at a time."""
        return self._changed(tensor, [int(n == along) for n in range(-len(self.lengths), 0)])

    def _changed(self, tensor: int, strides: list[int]) -> "Product":
        other = copy.copy(self)
        other.strides = [strides if n == tensor else own for n, own in enumerate(self.strides)]
        return other

    @property
    def data_slots(self) -> Sequence[int]:
        return (LEFT, RIGHT)

    def forward(self, site: Site) -> Statements:
        places = (site.input(LEFT), site.input(RIGHT), site.output())
        return self._whole(site, Sweep(LEFT, RIGHT, RESULT, COLUMNS, DEPTH), places)

    def backward(self, site: Site, wanted: Set[int]) -> Statements:
        dy = site.dy()
        assert dy
        places: Sequence[Address]
        if LEFT in wanted:
            places = (site.dx(LEFT), site.input(RIGHT), dy)
            yield from self._whole(site, Sweep(RESULT, RIGHT, LEFT, DEPTH, COLUMNS), places)
        if RIGHT in wanted:
            places = (site.input(LEFT), site.dx(RIGHT), dy)
            yield from self._whole(site, Sweep(LEFT, RESULT, RIGHT, COLUMNS, ROWS), places)

    def _whole(self, site: Site, sweep: Sweep, places: Sequence[Address]) -> Statements:
        lengths = [*self.lengths]
        lengths[sweep.along] = lengths[sweep.summed] = 1
        axes = merged_axes(lengths, *self.strides)
        return for_each_row(axes, places, lambda rows: [self.row(site, sweep, rows)])

    def row(self, site: Site, sweep: Sweep, places: Sequence[Row]) -> Call:
        """`places` has each tensor's start for this row. A gradient is added to what is there."""
        fields = {
            "depth": self.lengths[sweep.summed],
            "columns": self.lengths[sweep.along],
            "x_stride": self.strides[sweep.vector][sweep.summed],
            "depth_stride": self.strides[sweep.matrix][sweep.summed],
            "column_stride": self.strides[sweep.matrix][sweep.along],
            "y_stride": self.strides[sweep.result][sweep.along],
        }
        record = site.record("product_params", fields)
        x, matrix, y = (places[tensor] for tensor in sweep[:3])
        if self.node.output.type_name == "float32":
            return call("product_f32", record, x, matrix, sweep.result != RESULT, y)
        offsets = (self.kernel.params.lhs_offset, self.kernel.params.rhs_offset)
        zero_points = {
            "x_zero_point": -offsets[sweep.vector],
            "matrix_zero_point": -offsets[sweep.matrix],
        }
        return self.integer_row(site, record, zero_points, (x, matrix, y))

    def integer_row(
        self, site: Site, record: Record, zero_points: dict[str, int], places: Sequence[Row]
    ) -> Call:
        params = self.kernel.params
        scaling = zero_points | {
            "multiplier": params.output_multiplier,
            "shift": params.output_shift,
            "range": (params.output_offset, -128, 127),
        }
        return call("product_i8", record, site.record("product_scaling", scaling), *places)


def for_each_row(
    axes: Sequence[Axis],
    places: Sequence[Address],
    body: Callable[[list[Row]], Iterable[Statement]],
) -> Statements:
    """Loops over the axes. `body` gets where each tensor's row starts."""
    rows = list[Row]()
    for tensor, place in enumerate(places):
        strides = zip(_COUNTERS, (axis.strides[tensor] for axis in axes), strict=False)
        offset = "".join(f" + {c} * {s}" if s > 1 else f" + {c}" for c, s in strides if s)
        rows.append(Code("{}" + offset, place) if offset else place)
    statements = [*body(rows)]
    for counter, axis in reversed([*zip(_COUNTERS, axes, strict=False)]):
        opening = Code(f"for (int {counter} = 0; {counter} < {axis.length}; {counter}++)")
        statements = [Block(opening, statements, axis.length)]
    yield from statements
