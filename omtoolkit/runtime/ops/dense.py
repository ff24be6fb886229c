"""FULLY_CONNECTED."""

from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.kernel import Node, Saved, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.linear import INPUT, LinearParams, TrainableLinear
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import shape_text


@dataclass(frozen=True, kw_only=True)
class FullyConnectedParams(LinearParams):
    """What FULLY_CONNECTED computes from."""


@implements("FULLY_CONNECTED", np.float32, np.int8, np.int16, np.uint8, np.float16)
class FullyConnected(TrainableLinear):
    """y = activation(x @ weights.T + bias)."""

    runtime_difference = (
        "The multiplier differs as for CONV_2D. For int16 without a bias, TFLite Micro accumulates "
        "in 64 bits and cuts the multiplier to 16 bits; onert-micro accumulates in 32 bits. "
        "onert-micro also reads int16 weights as int8, and its preset does the same, because its "
        "own test suite expects that."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node, axes=2)
        if node.option("weights_format", 0):
            raise UnsupportedError("its weights are stored shuffled")
        self.depth = self.weights.shape[1]
        self.rows, left_over = divmod(self.input.size, self.depth)
        if left_over or node.output.size != self.rows * self.channels:
            raise ToolkitError(
                f"weights of {shape_text(self.weights.shape)} cannot take "
                f"{shape_text(self.input.shape)} to {shape_text(node.output.shape)}"
            )
        self.params = FullyConnectedParams(**self.numeric_fields())
        self.macs = self.rows * self.weights.size

    @property
    def multiplies_in_double(self) -> bool:
        # The device lacks per-channel weights, so there both presets follow TFLite Micro.
        return self.per_channel or super().multiplies_in_double

    def stored_weights(self, weights: Array) -> Array:
        if weights.dtype != np.int16 or self.node.arithmetic.is_tflite_micro:
            return weights
        return weights.ravel().view(np.int8)[: weights.size].reshape(weights.shape)

    def accumulate(self, x: Array, weights: Array) -> tuple[Array, None]:
        return self.input_rows(x).dot(weights.T), None

    @property
    def is_matrix_product(self) -> bool:
        return True

    def input_rows(self, x: Array) -> Array:
        return x.reshape(-1, self.depth)

    def from_input_rows(self, rows: Array) -> Array:
        return rows

    @property
    def has_wide_accumulator(self) -> bool:
        is_int16 = self.input.dtype == np.int16
        may_be_wide = bool(self.bias) or (is_int16 and self.node.arithmetic.is_tflite_micro)
        return may_be_wide and self.has_wide_bias

    def weights_gradient(self, dy: Array, saved: Saved) -> Array:
        return dy.T.dot(saved.inputs[INPUT].reshape(-1, self.depth))

    def input_gradient(self, dy: Array, weights: Array) -> Array:
        return dy.dot(weights)
