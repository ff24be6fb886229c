"""Helpers for the cases of kernels that move or reduce values."""

import numpy as np

from omtoolkit.runtime.builder import GraphBuilder
from tests.runtime.ops.harness import random_quantization


def random_shape(rng, least=1, most=4, longest=4):
    axes = rng.integers(least, most, endpoint=True)
    return rng.integers(1, longest, axes, endpoint=True).tolist()


def either_sign(rng, axis, axes):
    return int(axis - axes * (rng.random() < 0.3))


def one_kernel(rng, opcode, dtype, inputs, output_shapes, **options):
    """A list among `inputs` is the shape of a data input, and an array is a constant.

    A tuple is the shape of an int32 input. All data shares one random quantization.
    """
    graph, scale = GraphBuilder(), random_quantization(rng, dtype)

    def tensor(item):
        if isinstance(item, list):
            return graph.input(item, dtype, scale)
        return graph.input(item, np.int32) if isinstance(item, tuple) else graph.constant(item)

    indexes = [tensor(item) for item in inputs]
    outputs = [graph.tensor(shape, dtype, scale) for shape in output_shapes]
    graph.add(opcode, indexes, *outputs, **options)
    return graph.build(*outputs)
