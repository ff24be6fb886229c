"""L2_NORMALIZATION."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, explained, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.formulas import Pointwise
from omtoolkit.runtime.ops.base.rows import RowParams, Rowwise
from omtoolkit.runtime.ops.base.terms import row_sum
from omtoolkit.runtime.ops.base.unary import expect_one_scale
from omtoolkit.runtime.quant import fixed_point
from omtoolkit.runtime.support.errors import UnsupportedError


@dataclass(frozen=True, kw_only=True)
class L2NormalizationParams(RowParams):
    epsilon: float | None = explained("The least norm that a row is divided by")
    input_zero_point: int | None = explained("The stored input that means 0")


class L2Rows(Rowwise):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if fused.activation_name(node) != "NONE":
            raise UnsupportedError("neither micro runtime fuses an activation into it")


@implements("L2_NORMALIZATION", np.float32)
class L2Normalization(L2Rows, Pointwise):
    runtime_difference = (
        "TFLite Micro divides by a norm of at least 1e-6. onert-micro cuts that limit to the "
        "integer 0, so a row of zeros gives NaN."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        epsilon = 1e-6 if node.arithmetic.is_tflite_micro else 0.0
        self.params = L2NormalizationParams(**self.row_fields(), epsilon=epsilon)

    def formula(self, x: Any) -> Any:
        return x / np.maximum(np.sqrt(row_sum(np.square(x))), self.params.epsilon)

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        """A row that is shorter than epsilon has no direction to turn, and gets no gradient."""
        squares = row_sum(np.square(x))
        inverse = np.where(squares > self.params.epsilon**2, 1 / np.sqrt(squares), 0)
        return (dy - x * (row_sum(x, dy) * inverse * inverse)) * inverse

    def forward(self, x: Array) -> Array:
        y: Array = self.formula(self.rows(x))
        return y


@implements("L2_NORMALIZATION", np.int8)
class QuantizedL2Normalization(L2Rows):
    """Like TFLite Micro, this takes the output to have scale 1/128 and zero point 0."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        expect_one_scale(self.input)
        self.params = L2NormalizationParams(
            **self.row_fields(), input_zero_point=self.input.zero_point
        )

    def forward(self, x: Array) -> Array:
        steps = self.rows(x).astype(np.int64) - self.params.input_zero_point
        squares = np.square(steps).sum(axis=-1, keepdims=True)
        multiplier, shift = fixed_point.inverse_sqrt_multiplier(squares)
        return quant.saturate(self.node.arithmetic.rescale(steps, multiplier, shift + 7), x.dtype)
