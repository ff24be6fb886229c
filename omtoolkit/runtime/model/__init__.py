"""An immutable model, and the checks that one is whole."""

from omtoolkit.runtime.model.graph import (
    ABSENT,
    Array,
    Graph,
    Model,
    Operator,
    Quantization,
    Shape,
    Tensor,
)

__all__ = ["ABSENT", "Array", "Graph", "Model", "Operator", "Quantization", "Shape", "Tensor"]
