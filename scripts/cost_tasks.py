"""Seeded networks of everyday shapes, with plans, on which instructions and code are counted.

Recordings refer to these by their seeds, so a change here needs new recordings.
"""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import omtoolkit as om
from omtoolkit.runtime.host.samples import random_samples
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.program import compile_model
from omtoolkit.targets import target_named
from scripts.networks import Network
from scripts.quantizing import quantized

_MOST_MACS = {"c": 400_000, "onert-micro": 80_000}  # So that emulating one takes a second or two.
_CURVES = ("RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH")
_CHANNELS = (2, 3, 4, 6, 8, 8, 10, 12, 16, 16, 24, 32, 64)


class Task(NamedTuple):
    model: Model
    plan: om.TrainPlan | None
    config: om.TrainConfig


class _Dice(random.Random):
    def pick(self, choices: Sequence[Any]) -> Any:
        """`random()` is the one method whose sequence Python keeps the same across versions."""
        return choices[int(self.random() * len(choices))]


def _usual_layer(net: Network, dice: _Dice) -> None:
    height, width, _ = net.shape
    size = dice.pick([1, 2, 3, 3, 3, 5])
    window = (min(size, height), min(dice.pick([size, size, 1]), width))
    padding, stride = dice.pick(["SAME", "VALID"]), dice.pick([1, 1, 1, 2])
    kind = dice.pick(["conv", "conv", "conv", "depthwise", "MAX_POOL_2D", "AVERAGE_POOL_2D"])
    if kind == "conv":
        activation = dice.pick(["RELU", "RELU", "RELU", "NONE", "RELU6"])
        net.conv(dice.pick(_CHANNELS), window, padding, activation, stride)
    elif kind == "depthwise":
        net.depthwise(window, padding, stride)
    else:
        net.pool(*(min(dice.pick([2, 2, 3]), length) for length in (height, width)), kind)


def _rarer_layer(net: Network, dice: _Dice) -> None:
    tip, shape = net.tip, net.shape
    height, width, depth = shape
    kind = dice.pick([*_CURVES, "ADD", "MUL", "CONCATENATION", "PAD", "SLICE", "TRANSPOSE", "up"])
    if kind in _CURVES:
        net.kernel(kind, [], shape, **{"alpha": 0.2} if kind == "LEAKY_RELU" else {})
    elif kind == "ADD":
        net.conv(depth, (1, 1), activation="NONE").add(tip)
    elif kind == "MUL":
        _summary(net, dice, keeps_axes=True).kernel("LOGISTIC", [], (1, 1, depth))
        net.kernel("MUL", [tip], shape)
    elif kind == "CONCATENATION":
        net.conv(4, (1, 1)).kernel(kind, [tip], (height, width, depth + 4), axis=3)
    elif kind == "PAD":
        net.kernel(
            kind, [net.integers([0, 0], [1, 1], [1, 0], [0, 0])], (height + 2, width + 1, depth)
        )
    elif kind == "SLICE":
        half = (-(-height // 2), width, depth)
        net.kernel(kind, [net.integers(0, 0, 0, 0), net.integers(1, *half)], half)
    elif kind == "TRANSPOSE":
        net.kernel(kind, [net.integers(0, 2, 1, 3)], (width, height, depth))
    elif opcode := dice.pick(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", None]):
        net.kernel(opcode, [net.integers(2 * height, width)], (2 * height, width, depth))
    else:
        net.transpose_conv(dice.pick(_CHANNELS))


def _summary(net: Network, dice: _Dice, *, keeps_axes: bool) -> Network:
    opcode, shape = dice.pick(["MEAN", "MEAN", "REDUCE_MAX"]), (1, 1) * keeps_axes + net.shape[2:]
    return net.kernel(
        opcode, [net.integers(1, 2)], shape, table="ReducerOptions", keep_dims=keeps_axes
    )


def _network(dice: _Dice) -> Model:
    if dice.random() < 0.25:
        net = Network(dice.pick([3, 8, 13, 30, 64, 100, 128, 276]))
    else:
        net = Network(
            dice.pick([6, 10, 16, 25, 32]), dice.pick([1, 4, 6, 12, 16]), dice.pick([1, 1, 3, 6, 8])
        )
        for _ in range(dice.pick([1, 2, 3, 4, 5, 6])):
            (_usual_layer if dice.random() < 0.7 else _rarer_layer)(net, dice)
        if math.prod(net.shape) > 1000 or dice.random() < 0.2:
            _summary(net, dice, keeps_axes=False)
    for _ in range(dice.pick([0, 1, 1, 2, 3])):
        net.dense(dice.pick(_CHANNELS))
    classes, ending = dice.pick([2, 3, 5, 7, 10, 12]), dice.pick(["softmax"] * 4 + ["sigmoid", ""])
    if ending == "softmax":
        return net.classify(classes)
    net.dense(classes, "NONE")
    return (net.kernel("LOGISTIC", [], net.shape) if ending else net).build()


def _candidate(dice: _Dice, target: str) -> Task:
    model, trains = _network(dice), dice.random() < 0.7
    loss = {"SOFTMAX": "cross_entropy", "LOGISTIC": "binary_cross_entropy"}
    config = om.TrainConfig(
        optimizer=dice.pick(["sgd", "adam"]),
        loss=loss.get(model.operators[-1].opcode, "mse"),
        batch_size=dice.pick([1, 1, 2, 4, 8]),
    )
    if dice.random() < (0.4 if target == "c" else 0.15 if trains else 0.6):
        noise = random_samples(model.tensors[model.inputs[0]], 4)
        model = quantized(model, noise, dense_per_channel=dice.random() < 0.7)
    ready = om.prepare(model, target, for_training=trains)
    if not (trains and ready.trainable_kernels):
        return Task(ready.model, None, config)
    device = target_named(target)
    program, ranks = device.training_program(device.program(ready.model)), {}
    for index in ready.trainable_kernels:
        if dice.random() < 0.6 or index == ready.trainable_kernels[-1]:
            ranks[index] = dice.pick(["all", "all", *program.useful_ranks(index)])
    plan = om.TrainPlan(ranks)
    if target != "c" and dice.random() < 0.2:
        plan = om.TrainPlan.last(len(program.kernels) - min(ranks))
    return Task(ready.model, plan, config)


def task(seed: int, target: str) -> Task:
    """One that the target gets right."""
    dice = _Dice(seed)
    while True:
        found = _candidate(dice, target)
        macs = np.sum([kernel.macs for kernel in compile_model(found.model).kernels])
        if macs <= _MOST_MACS[target] and om.check(*found, target=target).verdict == "ok":
            return found
