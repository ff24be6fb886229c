"""SOFTMAX and LOG_SOFTMAX, over the last axis."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from omtoolkit.runtime.kernel import (
    Fault,
    Gradients,
    Kernel,
    Node,
    Role,
    Saved,
    Verdict,
    explained,
    register,
)
from omtoolkit.runtime.model import Array


@dataclass(frozen=True, kw_only=True)
class SoftmaxParams:
    beta: float = explained("Multiplies the inputs before the exponential")
    num_rows: int = explained("How many rows are normalized")
    row_size: int = explained("Values in each row")


def softmax(x: Array, beta: float = 1.0) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    if beta != 1:
        shifted *= beta
    np.exp(shifted, out=shifted)
    shifted /= shifted.sum(axis=-1, keepdims=True)
    return shifted


@register("SOFTMAX", np.float32)
class Softmax(Kernel):
    gives_probabilities = True
    device_trains = True
    keeps_output = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        source = node.input()
        node.expect_output(source.shape, source.dtype)
        row_size = max(source.shape[-1], 1) if source.shape else 1
        self.params = SoftmaxParams(
            beta=node.option("beta"), num_rows=source.size // row_size, row_size=row_size
        )
        self.backward_scratch_bytes = (node.output.size_bytes,)

    def forward(self, x: Array) -> Array:
        return softmax(x.reshape(len(x), -1, self.params.row_size), self.params.beta)

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        y = saved.output.reshape(-1, self.params.row_size)
        dx = y * dy.reshape(y.shape)
        dx -= y * dx.sum(axis=-1, keepdims=True)
        yield 0, dx if self.params.beta == 1 else dx * self.params.beta

    def training_faults(self, role: Role) -> Iterator[Fault]:
        if role.is_first:
            return
        if self.node.output.shape != (1, self.params.row_size):
            yield Fault(Verdict.UNSUPPORTED, "has its gradient only for an output of 1xN")
        if not role.is_output_held:
            yield Fault(
                Verdict.UNSUPPORTED, "frees its output too early under this plan, and crashes"
            )
        if self.params.beta != 1 and role.follows_trained:
            yield Fault(Verdict.WRONG_UPDATE, "leaves beta out of its gradient")
