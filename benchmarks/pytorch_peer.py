"""The same chains of kernels in eager PyTorch, written as a careful user would."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

import omtoolkit as om
from omtoolkit.runtime.model import Array, Model

torch.set_num_threads(1)


class Chain:
    """Images are channels-last in memory, which is PyTorch's fastest here and the model's own."""

    def __init__(self, model: Model, plan: om.TrainPlan) -> None:
        self.trained: list[torch.Tensor] = []
        ranks = om.as_ranks(model, plan).ranks
        self.first = min(ranks)
        # The last kernel is the softmax, which PyTorch fuses into its loss.
        self.layers = [
            self._layer(model, index, ranks.get(index)) for index in range(len(model.operators) - 1)
        ]

    def _layer(self, model: Model, index: int, rank: str | None) -> Callable:
        operator = model.operators[index]
        if operator.opcode == "RESHAPE":
            return lambda x: x.permute(0, 2, 3, 1).flatten(1)
        if operator.opcode == "MAX_POOL_2D":
            size = (operator.options["filter_height"], operator.options["filter_width"])
            return lambda x: functional.max_pool2d(x, size)
        weights, bias = (as_tensor(model.tensors[i].data) for i in operator.inputs[1:])
        parts = [weights] if rank != "up_half" else [part.clone() for part in weights.chunk(2)]
        learning = [bias] if rank == "only_bias" else [parts[0], bias] if rank else []
        self.trained += [tensor.requires_grad_() for tensor in learning]
        product = functional.conv2d if operator.opcode == "CONV_2D" else functional.linear
        has_relu = operator.options["fused_activation_function"] == "RELU"

        def layer(x: torch.Tensor) -> torch.Tensor:
            y = product(x, parts[0] if len(parts) == 1 else torch.cat(parts), bias)
            return y.relu_() if has_relu else y

        return layer

    def through(self, x: torch.Tensor, start: int, stop: int | None = None) -> torch.Tensor:
        for layer in self.layers[start:stop]:
            x = layer(x)
        return x

    def fit(self, x: torch.Tensor, labels: torch.Tensor, config: om.TrainConfig) -> float:
        """`x` is the input of the first trained kernel. Returns the last epoch's mean loss."""
        # The device adds epsilon under the root. This is the nearest that fused Adam offers.
        rates = {"lr": config.learning_rate, "eps": config.epsilon**0.5}
        optimizer = torch.optim.Adam(self.trained, fused=True, **rates)
        batches = list(
            zip(x.split(config.batch_size), labels.split(config.batch_size), strict=True)
        )
        for _ in range(config.epochs):
            total = 0.0
            for inputs, targets in batches:
                optimizer.zero_grad()
                logits = self.through(inputs, self.first)
                loss = functional.cross_entropy(logits, targets, reduction="sum")
                loss.backward()
                optimizer.step()
                total += loss.item()
        return total / len(x)


def as_tensor(array: Array) -> torch.Tensor:
    tensor = torch.from_numpy(np.array(array))
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def train(model: Model, x: Array, labels: Array, config: om.TrainConfig) -> float:
    return Chain(model, om.TrainPlan.last(0)).fit(as_tensor(x), as_tensor(labels), config)


def sweep(plans: list[om.TrainPlan], config: om.TrainConfig) -> dict[str, float]:
    """Each plan's test cross-entropy on the watch task, with the frozen front cached."""
    model, *splits = om.examples.watch()
    inputs = [as_tensor(x) for x, _ in splits]
    labels = [as_tensor(y.argmax(axis=1)) for _, y in splits]
    fronts, scores = {}, {}
    for plan in plans:
        chain = Chain(model, plan)
        if chain.first not in fronts:
            fronts[chain.first] = [chain.through(x, 0, chain.first) for x in inputs]
        chain.fit(fronts[chain.first][0], labels[0], config)
        with torch.no_grad():
            logits = chain.through(fronts[chain.first][1], chain.first)
            scores[str(plan)] = functional.cross_entropy(logits, labels[1]).item()
    return scores
