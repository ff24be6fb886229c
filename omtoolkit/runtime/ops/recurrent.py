"""GRU, which runs a whole sequence in one call, and SVDF, which remembers between calls."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omtoolkit.runtime import quant
from omtoolkit.runtime.kernel import (
    Gradients,
    Kernel,
    Node,
    Reads,
    Saved,
    Trainable,
    expect_type,
    explained,
    implements,
    same_samples,
)
from omtoolkit.runtime.model import Array, Shape, Tensor
from omtoolkit.runtime.ops.base import fused
from omtoolkit.runtime.ops.base.settings import scale_and_zero_point
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.support.markup import counted, shape_text

# The device's source calls slot 1 "hidden_hidden" and slot 3 "hidden_input", against their use.
INPUT, INPUT_WEIGHTS, INPUT_BIAS, STATE_WEIGHTS, STATE_BIAS, INITIAL_STATE = range(6)

_FLOAT_BYTES = 4


def _expect_shape(tensor: Tensor | None, shape: Shape) -> None:
    if tensor and [n for n in tensor.shape if n != 1] != [n for n in shape if n != 1]:
        raise ToolkitError(f"{tensor} is {shape_text(tensor.shape)}, not {shape_text(shape)}")


def _shared(weights: Array, *shape: int) -> Array:
    if len(weights) > 1:
        raise UnsupportedError("its weights differ between samples; run them one at a time")
    return weights.reshape(shape)


def _affine(x: Array, weights: Array, bias: Array | None) -> Array:
    sums: Array = x @ _shared(weights, -1, x.shape[-1]).T
    return sums if bias is None else sums + _shared(bias, -1)


@dataclass(frozen=True, kw_only=True)
class GRUParams:
    time: int = explained("The steps in a sequence")
    input_size: int = explained("The features of one step")
    output_size: int = explained("The units of the state, whose last value is the output")


class _Step(NamedTuple):
    state: Array  # As the step found it.
    update: Array
    reset: Array
    recalled: Array  # The state's part of the candidate, before the reset gate.
    candidate: Array


@implements("GRU", np.float32)
class GRU(Kernel):
    """The weights' rows are the update gate, the reset gate and the candidate, in thirds.

    The reset gate applies after the state's product and bias. Every call starts from the
    initial state, and the output is the last state.
    """

    trainable = Trainable(
        weights=(INPUT_WEIGHTS, STATE_WEIGHTS), bias=(INPUT_BIAS, STATE_BIAS), idle=(INITIAL_STATE,)
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if len(node.inputs) != INITIAL_STATE + 1:
            raise ToolkitError(f"it cannot take {counted(len(node.inputs), 'input')}")
        for tensor in (*node.inputs, node.output):
            expect_type(tensor, np.float32)
        source, recurrent = node.input(axes=3), node.input(STATE_WEIGHTS, axes=2)
        units, features = recurrent.shape[1], source.shape[2]
        if not source.size or not units:
            raise ToolkitError("its input or its weights are empty")
        _expect_shape(recurrent, (3 * units, units))
        _expect_shape(node.input(INPUT_WEIGHTS, axes=2), (3 * units, features))
        _expect_shape(node.optional_input(INPUT_BIAS), (3 * units,))
        _expect_shape(node.optional_input(STATE_BIAS), (3 * units,))
        if min(source.shape[:2]) > 1 or node.output.size > units:
            raise UnsupportedError("like the device, it gives only the last state of one sequence")
        _expect_shape(node.input(INITIAL_STATE), (units,))
        node.expect_output((units,))
        time = source.size // features
        self.params = GRUParams(time=time, input_size=features, output_size=units)
        self.macs = time * 3 * units * (features + units)

    def forward(self, *inputs: Any) -> Array:
        return self._run(inputs, None)

    def record(self, *inputs: Any) -> tuple[Array, list[_Step]]:
        steps: list[_Step] = []
        return self._run(inputs, steps), steps

    def _run(self, inputs: tuple[Any, ...], steps: list[_Step] | None) -> Array:
        time, units = self.params.time, self.params.output_size
        x, state = same_samples([inputs[INPUT], inputs[INITIAL_STATE]])
        state = state.reshape(len(x), units)
        rows = x.reshape(-1, self.params.input_size)
        driven = _affine(rows, inputs[INPUT_WEIGHTS], inputs[INPUT_BIAS]).reshape(len(x), time, -1)
        for from_input in driven.swapaxes(0, 1):
            from_state = _affine(state, inputs[STATE_WEIGHTS], inputs[STATE_BIAS])
            # The logistic function, in a form that cannot overflow.
            gates = 0.5 + 0.5 * np.tanh(0.5 * (from_input[:, :-units] + from_state[:, :-units]))
            update, reset, recalled = gates[:, :units], gates[:, units:], from_state[:, -units:]
            candidate = np.tanh(from_input[:, -units:] + reset * recalled)
            if steps is not None:
                steps.append(_Step(state, update, reset, recalled, candidate))
            state = update * state + (1 - update) * candidate
        return state

    def backward_reads(self, wanted: Set[int]) -> Reads:
        inputs = (STATE_WEIGHTS, *[INPUT_WEIGHTS] * (INPUT in wanted))
        values = self.params.time * len(_Step._fields) * self.params.output_size
        inputs += (INPUT,) * (INPUT_WEIGHTS in wanted)
        return Reads(inputs, memo_bytes=values * _FLOAT_BYTES)

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        time, units = self.params.time, self.params.output_size
        d_state = dy.reshape(len(dy), units)
        state_weights = _shared(saved.inputs[STATE_WEIGHTS], -1, units)
        # The gradients of the two affine maps' results, at every step.
        by_input, by_state = np.empty((2, len(dy), time, 3 * units), dy.dtype)
        for position in reversed(range(time)):
            state, update, reset, recalled, candidate = saved.memo[position]
            d_candidate = d_state * (1 - update) * (1 - candidate**2)
            d_update = d_state * (state - candidate) * update * (1 - update)
            d_reset = d_candidate * recalled * reset * (1 - reset)
            by_input[:, position] = np.hstack((d_update, d_reset, d_candidate))
            by_state[:, position] = np.hstack((d_update, d_reset, d_candidate * reset))
            d_state = d_state * update + by_state[:, position] @ state_weights
        by_input, by_state = by_input.reshape(-1, 3 * units), by_state.reshape(-1, 3 * units)
        if INPUT in wanted:
            yield INPUT, by_input @ _shared(saved.inputs[INPUT_WEIGHTS], 3 * units, -1)
        if INPUT_WEIGHTS in wanted:
            yield INPUT_WEIGHTS, by_input.T @ saved.inputs[INPUT].reshape(len(by_input), -1)
        if INPUT_BIAS in wanted:
            yield INPUT_BIAS, by_input.sum(axis=0)
        if STATE_WEIGHTS in wanted:
            states = np.stack([step.state for step in saved.memo], axis=1)
            yield STATE_WEIGHTS, by_state.T @ states.reshape(-1, units)
        if STATE_BIAS in wanted:
            yield STATE_BIAS, by_state.sum(axis=0)
        if INITIAL_STATE in wanted:
            yield INITIAL_STATE, d_state


@dataclass(frozen=True, kw_only=True)
class SVDFParams:
    rank: int = explained("The filters that are summed into each unit")
    num_filters: int = explained("The filters in all")
    memory_size: int = explained("The calls that each filter remembers, this one included")
    keeps_state: bool = explained("Whether the memory lasts from one call to the next")
    activation: str | None = explained("Applied to a float output; int8 has none")
    input_zero_point: int | None = explained("The stored input that means 0")
    activation_state_zero_point: int | None = explained("The stored memory that means 0")
    output_zero_point: int | None = explained("The stored output that means 0")
    effective_scale_1_a: int | None = explained("Rescales a feature, as a fraction of 2^31")
    effective_scale_1_b: int | None = explained("That multiplier's shift, as a power of two")
    effective_scale_2_a: int | None = explained("Rescales a unit's sum, as a fraction of 2^31")
    effective_scale_2_b: int | None = explained("That multiplier's shift, as a power of two")


def _multiplier(*tensors: Tensor) -> tuple[int, int]:
    first, second, output = (scale_and_zero_point(tensor)[0] for tensor in tensors)
    return quant.quantize_multiplier(
        quant.product_multiplier(first, second, output, in_double=True)
    )


@implements("SVDF", np.float32, np.int8)
class SVDF(Kernel):
    """Each filter makes a feature of the input, and weighs that feature's recent values."""

    state_slots = (4,)
    runtime_difference = (
        "TFLite Micro keeps the filters' memory from call to call. onert-micro starts every call "
        "with an empty memory, and its preset does the same. It lacks int8, so there both keep it."
    )

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if len(node.inputs) != 5:
            raise ToolkitError(f"it cannot take {counted(len(node.inputs), 'input')}")
        source, by_feature, by_time = (node.input(slot, axes=2) for slot in range(3))
        bias, state = node.optional_input(3), node.input(4)
        (batch, depth), (filters, memory) = source.shape, by_time.shape
        rank = node.positive_option("rank")
        if not source.size or not by_time.size:
            raise ToolkitError("its input or its weights are empty")
        if filters % rank:
            raise ToolkitError(f"its rank {rank} does not divide its {counted(filters, 'filter')}")
        _expect_shape(by_feature, (filters, depth))
        _expect_shape(bias, (filters // rank,))
        _expect_shape(state, (batch, filters * memory))
        node.expect_output((batch, filters // rank), source.dtype)
        if not (state.is_variable or state.is_constant):
            raise UnsupportedError(f"its memory, {state}, is not a variable")
        self.is_quantized = source.dtype == np.int8
        expect_type(by_feature, source.dtype)
        expect_type(by_time, *((np.int8, np.int16) if self.is_quantized else (np.float32,)))
        expect_type(state, by_time.dtype)
        expect_type(bias, np.int32 if self.is_quantized else np.float32)
        self.params = SVDFParams(
            rank=rank,
            num_filters=filters,
            memory_size=memory,
            keeps_state=node.arithmetic.is_tflite_micro or self.is_quantized,
            **(self._quantized_fields() if self.is_quantized else self._float_fields()),
        )
        self.macs = batch * filters * (depth + memory)

    def _float_fields(self) -> dict[str, Any]:
        name = self.node.option("fused_activation_function", "NONE")
        is_clamp = name not in ("TANH", "SIGN_BIT")
        return {"activation": fused.activation_name(self.node) if is_clamp else name}

    def _quantized_fields(self) -> dict[str, Any]:
        source, by_feature, by_time, state = (self.node.input(slot) for slot in (0, 1, 2, 4))
        first = _multiplier(source, by_feature, state)
        second = _multiplier(state, by_time, self.node.output)
        return {
            "input_zero_point": source.zero_point,
            "activation_state_zero_point": state.zero_point,
            "output_zero_point": self.node.output.zero_point,
            "effective_scale_1_a": first[0],
            "effective_scale_1_b": first[1],
            "effective_scale_2_a": second[0],
            "effective_scale_2_b": second[1],
        }

    def forward(
        self, x: Array, by_feature: Array, by_time: Array, bias: Array | None, state: Array
    ) -> tuple[Array, Array]:
        params = self.params
        filters, memory = params.num_filters, params.memory_size
        by_time = _shared(by_time, filters, memory)
        features = self._features(x, _shared(by_feature, filters, -1), state.dtype)
        if params.keeps_state:
            past = _shared(state, -1, filters, memory)[..., 1:]
            history = np.concatenate((past, np.moveaxis(features, 0, -1)), axis=-1)
            state = history[None, ..., -memory:]
            windows = sliding_window_view(self._centred(history), memory, axis=-1)
            weighed = np.einsum("bfsm,fm->sbf", windows, by_time)
        else:
            weighed = self._centred(features) * by_time[:, -1]
        sums = weighed.reshape(*x.shape[:2], -1, params.rank).sum(axis=-1)
        return self._finish(sums if bias is None else sums + _shared(bias, -1)), state

    def _features(self, x: Array, weights: Array, state_type: np.dtype[Any]) -> Array:
        """What each call adds to the memory, as the memory stores it."""
        params = self.params
        if not self.is_quantized:
            return x @ weights.T
        sums = np.subtract(x, params.input_zero_point, dtype=np.float64) @ weights.T
        scaling = (params.effective_scale_1_a, params.effective_scale_1_b)
        bounds = quant.integer_range(state_type)
        # TFLite Micro clamps before it adds the zero point, so the sum can wrap around.
        clamped = self.node.arithmetic.requantize(sums, *scaling, 0, bounds, state_type)
        return np.asarray(clamped + state_type.type(params.activation_state_zero_point))

    def _centred(self, stored: Array) -> Array:
        if not self.is_quantized:
            return stored
        return np.asarray(stored.astype(np.int64) - self.params.activation_state_zero_point)

    def _finish(self, sums: Array) -> Array:
        params, dtype = self.params, self.node.output.dtype
        if self.is_quantized:
            scaling = (params.effective_scale_2_a, params.effective_scale_2_b)
            return self.node.arithmetic.requantize(
                sums, *scaling, params.output_zero_point, quant.integer_range(dtype), dtype
            )
        if params.activation == "TANH":
            return np.asarray(np.tanh(sums))
        if params.activation == "SIGN_BIT":
            return (sums < 0).astype(sums.dtype)
        return fused.clamp(sums, *fused.float_bounds(self.node))
