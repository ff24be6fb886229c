"""Float networks with seeded weights, for the example, the benchmarks and the cost tasks."""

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

    def kernel(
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
            self.kernel("RESHAPE", [self.integers(1, size)], (size,))
        weights = self._weights((units, self.shape[0]), units)
        return self.kernel(
            "FULLY_CONNECTED", weights, (units,), fused_activation_function=activation
        )

    def integers(self, *values: Any) -> int:
        return self._graph.constant(np.array(values, np.int32))

    def _window(self, window: tuple[int, int], padding: str, stride: int) -> tuple[int, ...]:
        """The output's height and width."""
        reach = [
            n - (k - 1) * (padding == "VALID") for n, k in zip(self.shape, window, strict=False)
        ]
        return tuple(-(-length // stride) for length in reach)

    def conv(
        self,
        channels: int,
        window: tuple[int, int],
        padding: str = "VALID",
        activation: str = "RELU",
        stride: int = 1,
    ) -> "Network":
        weights = self._weights((channels, *window, self.shape[2]), channels)
        shape = (*self._window(window, padding, stride), channels)
        options = {"padding": padding, "fused_activation_function": activation}
        return self.kernel("CONV_2D", weights, shape, stride_h=stride, stride_w=stride, **options)

    def depthwise(
        self, window: tuple[int, int], padding: str = "SAME", stride: int = 1
    ) -> "Network":
        weights = self._weights((1, *window, self.shape[2]), self.shape[2])
        shape = (*self._window(window, padding, stride), self.shape[2])
        options = {"padding": padding, "fused_activation_function": "RELU", "depth_multiplier": 1}
        return self.kernel(
            "DEPTHWISE_CONV_2D", weights, shape, stride_h=stride, stride_w=stride, **options
        )

    def transpose_conv(self, channels: int) -> "Network":
        height, width, depth = self.shape
        shape = (2 * height, 2 * width, channels)
        weights, bias = self._weights((channels, 2, 2, depth), channels)
        inputs = [self.integers(1, *shape), weights, self.tip, bias]
        output, options = self._graph.tensor((1, *shape)), {"stride_h": 2, "stride_w": 2}
        self.tip = self._graph.add("TRANSPOSE_CONV", inputs, output, padding="VALID", **options)
        return self

    def pool(self, rows: int, columns: int, opcode: str = "MAX_POOL_2D") -> "Network":
        shape = (self.shape[0] // rows, self.shape[1] // columns, self.shape[2])
        window = {
            "filter_height": rows,
            "filter_width": columns,
            "stride_h": rows,
            "stride_w": columns,
        }
        return self.kernel(opcode, [], shape, table="Pool2DOptions", padding="VALID", **window)

    def add(self, tensor: int) -> "Network":
        return self.kernel("ADD", [tensor], self.shape, fused_activation_function="RELU")

    def classify(self, classes: int) -> Model:
        return self.dense(classes, "NONE").kernel("SOFTMAX", [], self.shape, beta=1.0).build()

    def build(self) -> Model:
        return self._graph.build(self.tip)
