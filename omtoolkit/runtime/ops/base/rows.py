"""What kernels share that normalize each row of the last axis."""

from dataclasses import dataclass
from functools import cached_property

from omtoolkit.runtime.kernel import explained
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.formulas import Shapes
from omtoolkit.runtime.ops.base.unary import Unary


@dataclass(frozen=True, kw_only=True)
class RowParams:
    num_rows: int = explained("How many rows are normalized")
    row_size: int = explained("Values in each row")


class Rowwise(Unary):
    def row_fields(self) -> dict[str, int]:
        row_size = max(self.input.shape[-1] if self.input.shape else 1, 1)
        return {"num_rows": self.input.size // row_size, "row_size": row_size}

    def rows(self, x: Array) -> Array:
        return x.reshape(len(x), self.params.num_rows, self.params.row_size)

    @cached_property
    def formula_shapes(self) -> Shapes:
        shape = self.input.shape or (1,)
        return Shapes(shape, shape, [shape])
