"""Refusals that should come before any training starts."""

import numpy as np

from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.kernel import Unrunnable
from omtoolkit.runtime.network import Selection
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.training.config import TrainConfig, config_or_default
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.losses import LOSSES

_DEQUANTIZE = "only float32 can be trained; om.dequantize(model) gives the float model"


def require_trainable(program: Program, config: TrainConfig) -> None:
    _require_float_model(program)
    _require_suitable_loss(program, config)


def _require_float_model(program: Program) -> None:
    program.require_data()
    for kernel in program.kernels:
        if isinstance(kernel, Unrunnable):
            raise ToolkitError(f"{kernel.node.operator}: {kernel.reason}")
    weights = [
        program.kernels[index].node.input(slots.weights[0])
        for index, slots in program.trainable.items()
    ]
    if weights and all(tensor.dtype != np.float32 for tensor in weights):
        raise ToolkitError(f"the model's weights are {weights[0].type_name}, and {_DEQUANTIZE}")
    for tensor in program.outputs:
        if tensor.dtype != np.float32:
            raise ToolkitError(f"the model's output is {tensor.type_name}, and {_DEQUANTIZE}")


def config_or_suitable(program: Program, config: TrainConfig | None) -> TrainConfig:
    """Where the user gave none, one whose loss suits the model's output."""
    if config is None and not all(map(program.gives_probabilities, program.graph.outputs)):
        return TrainConfig(loss="mse")
    return config_or_default(config)


def _require_suitable_loss(program: Program, config: TrainConfig) -> None:
    if LOSSES[config.loss].link is None:
        return
    gives_probabilities = all(map(program.gives_probabilities, program.graph.outputs))
    if not gives_probabilities and not config.from_logits:
        raise ToolkitError(
            f"{config.loss} needs probabilities, but the model does not end in SOFTMAX or "
            "LOGISTIC; set from_logits=True if it gives logits, or use loss='mse'"
        )
    if gives_probabilities and config.from_logits:
        raise ToolkitError("from_logits is set, but the model already gives probabilities")


def require_suitable_targets(data: Dataset, config: TrainConfig) -> None:
    for targets in data.targets if LOSSES[config.loss].link else ():
        if targets.min() < 0 or targets.max() > 1:
            raise ToolkitError(
                f"{config.loss} needs targets from 0 to 1, and these go from {targets.min():g} to "
                f"{targets.max():g}"
            )


def obstacle(program: Program, selection: Selection) -> str | None:
    """Why the toolkit cannot compute this plan's gradients, if it cannot."""
    learning: set[int] = set()  # The tensors that depend on trained weights.
    for kernel in program.kernels[selection.first :]:
        operator = kernel.node.operator
        if operator.index in selection.ranks or learning.intersection(operator.inputs):
            if operator.index not in program.differentiable:
                is_float = all(item.dtype.kind == "f" for item in kernel.node.outputs)
                if operator.index in selection.ranks:
                    return f"{operator}: {_DEQUANTIZE}"
                if is_float:
                    return f"{operator}: the toolkit has no gradient for it; train later kernels"
                continue  # No gradient flows through integers, such as a SHAPE.
            learning.update(operator.outputs)
    if learning and not learning.intersection(program.graph.outputs):
        return f"no gradient reaches kernel {selection.first} from the model's output"
    return None
