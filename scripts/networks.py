"""Float networks with seeded weights, layer by layer, for the example and the benchmarks."""

import math
from typing import Any

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.runtime.model import Model


class Network:
    """Each method appends a kernel to `tip` and returns the network."""

    def __init__(self, *shape: int, seed: int = 0) -> None:
        self._graph, self._rng = GraphBuilder(), np.random.default_rng(seed)
        self.tip = self._graph.input((1, *shape), name="input")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._graph.tensors[self.tip].shape[1:]

    def _add(
        self, opcode: str, more: list[int], shape: tuple[int, ...], **options: Any
    ) -> "Network":
        name = f"{opcode.lower()}_{len(self._graph.tensors)}"
        output = self._graph.tensor((1, *shape), name=name)
        self.tip = self._graph.add(opcode, [self.tip, *more], output, **options)
        return self

    def _weights(self, shape: tuple[int, ...], channels: int) -> list[int]:
        spread = math.sqrt(2 * channels / math.prod(shape))
        weights = self._rng.normal(0, spread, shape).astype(np.float32)
        number = len(self._graph.tensors)
        return [
            self._graph.constant(weights, name=f"weights_{number}"),
            self._graph.constant(np.zeros(channels, np.float32), name=f"bias_{number + 1}"),
        ]

    def dense(self, units: int, activation: str = "RELU") -> "Network":
        if len(self.shape) > 1:
            size = math.prod(self.shape)
            self._add("RESHAPE", [self._graph.constant(np.array([1, size], np.int32))], (size,))
        weights = self._weights((units, self.shape[0]), units)
        return self._add("FULLY_CONNECTED", weights, (units,), fused_activation_function=activation)

    def conv(
        self,
        channels: int,
        window: tuple[int, int],
        padding: str = "VALID",
        activation: str = "RELU",
    ) -> "Network":
        height, width, depth = self.shape
        if padding == "VALID":
            height, width = height - window[0] + 1, width - window[1] + 1
        weights = self._weights((channels, *window, depth), channels)
        options = {"padding": padding, "fused_activation_function": activation}
        return self._add(
            "CONV_2D", weights, (height, width, channels), stride_h=1, stride_w=1, **options
        )

    def depthwise(self, window: tuple[int, int]) -> "Network":
        weights = self._weights((1, *window, self.shape[2]), self.shape[2])
        options = {"padding": "SAME", "fused_activation_function": "RELU", "depth_multiplier": 1}
        return self._add(
            "DEPTHWISE_CONV_2D", weights, self.shape, stride_h=1, stride_w=1, **options
        )

    def pool(self, rows: int, columns: int, opcode: str = "MAX_POOL_2D") -> "Network":
        shape = (self.shape[0] // rows, self.shape[1] // columns, self.shape[2])
        window = {
            "filter_height": rows,
            "filter_width": columns,
            "stride_h": rows,
            "stride_w": columns,
        }
        return self._add(opcode, [], shape, table="Pool2DOptions", padding="VALID", **window)

    def add(self, tensor: int) -> "Network":
        return self._add("ADD", [tensor], self.shape, fused_activation_function="RELU")

    def classify(self, classes: int) -> Model:
        return self.dense(classes, "NONE")._add("SOFTMAX", [], self.shape, beta=1.0).build()

    def build(self) -> Model:
        return self._graph.build(self.tip)
