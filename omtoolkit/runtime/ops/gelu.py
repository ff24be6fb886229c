"""GELU. Neither micro runtime has it, so it follows LiteRT's reference kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import Node, explained, implements
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.formulas import Activation
from omtoolkit.runtime.ops.base.terms import primitive
from omtoolkit.runtime.ops.base.unary import Curve
from omtoolkit.runtime.support.jit import compiled

# The approximation is x * (1 + tanh(_LINEAR * x + _CUBIC * x^3)) / 2.
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@compiled(outputs=1)
def _fill_shares(values: Array, shares: Array) -> None:
    for i in range(len(values)):
        shares[i] = 0.5 * math.erfc(values[i] * -math.sqrt(0.5))


@primitive
def normal_share(x: Any) -> Any:
    """The share of a standard normal distribution that lies below x."""
    shares = np.empty(x.shape, x.dtype)
    _fill_shares(np.ravel(x), shares.ravel())
    return shares


def _approximate_share(x: Any) -> Any:
    """(1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which costs a microcontroller less."""
    return 1 / (1 + np.exp(x * (-2 * _LINEAR - 2 * _CUBIC * np.square(x))))


@dataclass(frozen=True, kw_only=True)
class GeluParams:
    approximate: bool = explained("Whether a tanh stands in for the normal distribution")


@implements("GELU", np.float32)
class Gelu(Activation):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.params = GeluParams(approximate=bool(node.option("approximate", False)))

    def formula(self, x: Any) -> Any:
        return x * (_approximate_share(x) if self.params.approximate else normal_share(x))

    def gradient(self, slot: int, dy: Any, y: Any, x: Any) -> Any:
        if not self.params.approximate:
            density = np.exp(-0.5 * np.square(x)) * (1 / math.sqrt(2 * math.pi))
            return dy * (normal_share(x) + x * density)
        share = _approximate_share(x)
        return dy * (share + x * share * (1 - share) * (2 * _LINEAR + 6 * _CUBIC * np.square(x)))


@implements("GELU", np.int8)
class QuantizedGelu(Curve):
    def compute(self, stored: Array) -> Array:
        x = self.real(stored)
        if self.node.option("approximate", False):
            inner = np.float32(_LINEAR) * (x + np.float32(0.044715) * x * x * x)
            return self.rounded(0.5 * x * (1 + quant.in_float32(np.tanh, inner)))
        twice = quant.in_float32(np.vectorize(math.erfc), x * np.float32(-math.sqrt(0.5)))
        return self.rounded(0.5 * x * twice)
