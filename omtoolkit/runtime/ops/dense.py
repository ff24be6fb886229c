"""FULLY_CONNECTED."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.kernel import (
    Fault,
    Node,
    Rank,
    Role,
    Saved,
    Verdict,
    register,
)
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base import demands, fused
from omtoolkit.runtime.ops.base.linear import INPUT, LinearParams, TrainableLinear
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

_BIAS_SCALE_TOLERANCE = 0.02  # TFLite Micro's, in steps of the output.


@dataclass(frozen=True, kw_only=True)
class FullyConnectedParams(LinearParams):
    """What FULLY_CONNECTED computes from."""


@register(
    "FULLY_CONNECTED",
    np.float32,
    np.int8,
    np.int16,
    host_only=(np.uint8, np.float16),
    tflite_micro_lacks=(np.uint8, np.float16),
)
class FullyConnected(TrainableLinear):
    """y = activation(x @ weights.T + bias)."""

    onert_trains = True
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

    def onert_import_objections(self) -> Iterator[str]:
        if self.input.dtype == np.int16 and self.weights.dtype == np.int8:
            yield "int16 input with int8 weights"
        if self.is_quantized and self.per_channel:
            yield "a weight scale per channel"
        if self.weights.dtype == np.int16 and self.bias and self.bias.dtype == np.int64:
            yield "int16 weights with an int64 bias"

    def onert_faults(self) -> Iterator[Fault]:
        if not self.is_quantized:
            return
        if self.per_channel:
            yield Fault(Verdict.WRONG_RESULT, "uses only the first scale of per-channel weights")
        if self.weights.dtype == np.int16:
            yield Fault(Verdict.WRONG_RESULT, "reads int16 weights as pairs of int8")
        if self.bias and self.bias.dtype == np.int64:
            yield Fault(Verdict.WRONG_RESULT, "reads an int64 bias as pairs of int32")

    def onert_training_faults(self, role: Role) -> Iterator[Fault]:
        if self.is_hybrid:
            yield Fault(Verdict.UNSUPPORTED, "trains only float32 weights")
        yield from fused.onert_training_faults(self.node)
        if role.rank and role.rank.is_half:
            yield Fault(Verdict.UNSAFE, "writes past its gradient buffer for a half rank")
        is_matrix = len(self.node.output.shape) == 2
        takes_matrix = self.input.shape == (self.rows, self.depth)
        trains_weights = role.rank not in (None, Rank.ONLY_BIAS)
        if (role.follows_trained or trains_weights) and not is_matrix:
            yield Fault(Verdict.WRONG_UPDATE, "takes the output for a matrix in its gradients")
        elif trains_weights and not takes_matrix:
            cause = "takes the input for a matrix in its weight gradient; RESHAPE it first"
            yield Fault(Verdict.WRONG_UPDATE, cause)
        if role.rank and self.bias and self.rows > 1:
            yield Fault(Verdict.WRONG_UPDATE, "uses only the first row in its bias gradient")

    def tflite_micro_refusals(self) -> Iterator[str]:
        yield from super().tflite_micro_refusals()
        yield from demands.axes(self.node.output, most=8)
        if self.node.output.shape[-1:] != (self.channels,):
            channels = counted(self.channels, "channel")
            yield f"needs the last axis of {self.node.output} to hold its {channels}"
        if self.is_quantized and self.bias and not self.per_channel:
            product = self.input.scale * self.weights.scale
            bias_scale, _ = demands.scale_and_zero_point(self.bias)
            if abs(bias_scale - product) > _BIAS_SCALE_TOLERANCE * self.node.output.scale:
                yield f"needs {self.bias} to have input scale * weight scale, which is {product:g}"
