"""What TFLite Micro refuses in recurrent layers."""

from collections.abc import Iterator

from omtoolkit.runtime.ops.lstm import (
    BIASES,
    HIDDEN_STATE,
    INPUT_WEIGHTS,
    SLOTS,
    STATE_WEIGHTS,
    SequenceLSTM,
)
from omtoolkit.runtime.ops.recurrent import SVDF
from omtoolkit.targets.tflite_micro import demands
from omtoolkit.targets.tflite_micro.rules import refusals_of


@refusals_of.register
def _svdf(kernel: SVDF) -> Iterator[str]:
    source, by_feature, by_time, state = (kernel.node.input(slot) for slot in (0, 1, 2, 4))
    bias, params = kernel.node.optional_input(3), kernel.params
    (batch, depth), filters = source.shape, params.num_filters
    yield from demands.declared_as(by_feature, (filters, depth))
    yield from demands.declared_as(state, (batch, filters * params.memory_size))
    yield from demands.declared_as(kernel.node.output, (batch, filters // params.rank))
    if not state.is_variable:
        yield f"needs its memory, {state}, to be a variable"
    if bias is None:
        yield "crashes without a bias"
        return
    yield from demands.leading_axes(bias, (bias.size,))
    if kernel.is_quantized:
        product = state.scale * by_time.scale
        if abs(demands.scale_and_zero_point(bias)[0] - product) >= 1e-5:
            yield f"needs {bias} to have memory scale * time weight scale, which is {product:g}"


@refusals_of.register
def _lstm(kernel: SequenceLSTM) -> Iterator[str]:
    node = kernel.node
    if kernel.is_hybrid:
        yield "has no hybrid kernel, which float input with int8 weights needs"
    if len(node.inputs) != SLOTS:
        yield f"needs all {SLOTS} inputs to be listed, even the absent ones"
    for slot in (*INPUT_WEIGHTS, *STATE_WEIGHTS, *BIASES):
        yield from demands.declared_as(node.input(slot), kernel.shapes[slot])
    hidden = node.input(HIDDEN_STATE)
    if hidden.shape[1:2] != (kernel.params.units,):  # It counts the units there.
        yield from demands.declared_as(hidden, kernel.shapes[HIDDEN_STATE])
    yield from demands.declared_as(node.output, (*node.input().shape[:2], kernel.params.units))
