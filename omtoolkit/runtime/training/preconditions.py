"""Refusals that should come before any training starts."""

import numpy as np

from omtoolkit.runtime.heads import LOGISTIC, SOFTMAX
from omtoolkit.runtime.host import finite
from omtoolkit.runtime.kernel import Rank, Unrunnable
from omtoolkit.runtime.layers import described, in_layer, unrelated_readers
from omtoolkit.runtime.program import Program, Selection
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.messages import DEQUANTIZE, Message, action, argument, setting
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.dataset import Dataset, more_classes, other_numbering
from omtoolkit.runtime.training.losses import LOSSES, output_losses
from omtoolkit.runtime.training.metrics import Classifier
from omtoolkit.runtime.training.selection import COMPUTED_WEIGHTS, has_computed_weights

_DEQUANTIZE = (
    "only float32 can be trained here; "
    + setting("target", "c")
    + " trains an int8 model as it is, and "
    + DEQUANTIZE
    + " gives the float model"
)
_BINARY_LOSS = setting("loss", "binary_cross_entropy")
_STREAMING = (
    "a streaming model cannot be trained, because its variables make each sample depend on the "
    "ones before it; train the model's non-streaming form, and convert that again"
)
_MOST_PROBABILITY = 1.05  # Soft labels that were rounded for a table sum to a little over 1.


def require_trainable(program: Program, config: TrainConfig) -> None:
    if program.uses_variables:
        raise ToolkitError(_STREAMING)
    _require_float_model(program)
    for cause in finite.non_finite_weights(program).values():
        raise ToolkitError(f"{cause}; {finite.REMEDY}")
    if problem := loss_misfit(program, config):
        raise ToolkitError(problem)


def _require_float_model(program: Program) -> None:
    program.require_data()
    program.require_fixed_shapes()
    for index, kernel in enumerate(program.kernels):
        if isinstance(kernel, Unrunnable):
            where = in_layer(program, index)
            remedy = "" if "; " in kernel.reason else "; replace its layer, and convert again"
            cause = kernel.reason + f" ({where})" * bool(where)
            raise ToolkitError(f"{kernel.node.operator}: {cause}{remedy}")
    weights = [
        program.kernels[index].node.input(slots.weights[0])
        for index, slots in program.trainable.items()
    ]
    if weights and all(tensor.dtype != np.float32 for tensor in weights):
        raise ToolkitError(f"the model's weights are {weights[0].type_name}, and " + _DEQUANTIZE)
    for tensor in program.outputs:
        if tensor.dtype.kind != "f" and not is_quantized(tensor):
            raise ToolkitError(
                f"every output needs a loss, and {tensor} is {tensor.type_name}, which has no "
                "gradient; convert the model again without that output"
            )
        if tensor.dtype != np.float32:
            raise ToolkitError(f"the model's output is {tensor.type_name}, and " + _DEQUANTIZE)


def _no_probabilities(is_yes_or_no: bool) -> str:
    return Message(
        "the model does not end in SOFTMAX or LOGISTIC; ",
        action("from_logits", "set from_logits=True"),
        " with " + _BINARY_LOSS if is_yes_or_no else "",
        " if it gives logits, or use ",
        setting("loss", "mse"),
    )


def _under_cross_entropy(program: Program, config: TrainConfig) -> list[int]:
    """The positions of the outputs whose loss is one of the cross-entropies."""
    return [n for n, loss in enumerate(output_losses(program, config.loss)) if LOSSES[loss].link]


def loss_misfit(program: Program, config: TrainConfig) -> str | None:
    """Why this loss cannot fit the model's outputs, and which can."""
    link = LOSSES[config.loss].link
    for head in (signature(program).heads[n] for n in _under_cross_entropy(program, config)):
        if head.ending is None and not config.from_logits:
            return f"{config.loss} needs probabilities, but " + _no_probabilities(head.size <= 1)
        if link == SOFTMAX and head.ending == LOGISTIC:
            return (
                f"{config.loss} only pushes outputs up, so a model that ends in LOGISTIC would "
                "learn to answer 1 for everything; use " + _BINARY_LOSS
            )
        if head.ending and config.from_logits:
            return argument("from_logits") + " is set, but the model already gives probabilities"
        if link == SOFTMAX and config.from_logits and head.classes == 1:
            return f"{config.loss} needs two or more logits; use " + _BINARY_LOSS
    return None


def require_stated_loss(program: Program, data: Dataset) -> None:
    """Ask for an explicit loss if the targets are classes and the output is no probability."""
    heads = signature(program).heads
    if any(head.ending for head in heads):  # Then no other loss suits the rest than the default.
        return
    for head, targets in zip(heads, data.typical_targets, strict=True):
        classifier = Classifier(head, [targets])
        if classifier.applies:
            raise ToolkitError(
                "the targets are classes, but " + _no_probabilities(classifier.is_yes_or_no)
            )


def require_suitable_targets(program: Program, data: Dataset, config: TrainConfig) -> None:
    link = LOSSES[config.loss].link
    for position in _under_cross_entropy(program, config):
        head, targets = signature(program).heads[position], data.typical_targets[position]
        if targets.min() < 0 or targets.max() > 1:
            are_labels = head.size == 1 and targets.min() >= 0 and not (targets % 1).any()
            advice = other_numbering(targets, 2) if head.size == 1 else ""
            advice += more_classes(int(targets.max()) + 1) if are_labels else ""
            raise ToolkitError(
                f"{config.loss} needs targets from 0 to 1, and these go from {targets.min():g} to "
                f"{targets.max():g}" + advice
            )
        most = head.by_cell(targets).sum(axis=2).max()
        if link == SOFTMAX and most > _MOST_PROBABILITY:
            raise ToolkitError(
                f"{config.loss} is for one class at a time, but some targets sum to {most:g}; for "
                "several at once use " + _BINARY_LOSS + ", on logits or after a LOGISTIC"
            )


def idle_warnings(program: Program, selection: Selection) -> list[str]:
    """The parts of a plan that look as if they would learn and cannot, each with its reason."""
    found = []
    for index, rank in selection.ranks.items():
        operator, parameters = program.graph.operators[index], selection.parameters[index]
        learning = [item.slot for item in parameters if item.rows]
        if rank is Rank.ONLY_BIAS and not learning:
            found.append(f"{operator} learns nothing under only_bias, because it has no bias")
        elif rank.is_half and program.learnable[index].weights[0] not in learning:
            found.append(
                f"{operator} learns {'only its bias' if learning else 'nothing'} under {rank}, "
                "because its weights have one row on their first axis, and half of that is none"
            )
    if has_computed_weights(program, selection.first):
        if selection.is_last_n:
            found.append(
                f"the plan{'' if selection.ranks else ' learns nothing: it'} spans layers "
                "that stay as they are, because " + COMPUTED_WEIGHTS
            )
    elif not selection.ranks:
        names = ", ".join(
            kernel.node.operator.name for kernel in program.kernels[selection.first :]
        )
        least = len(program.kernels) - max(program.trainable, default=0)
        advice = f"; last({least}) is the shortest with weights" if program.trainable else ""
        found.append(
            f"the plan learns nothing, because its kernels ({names}) have no weights{advice}"
        )
    if all(head.ending == SOFTMAX and head.classes == 1 for head in signature(program).heads):
        found.append("the model learns nothing, because a SOFTMAX over one value is always 1")
    return found


def integer_obstacle(program: Program, selection: Selection) -> str | None:
    """Why a plan's RAM cannot be worked out: it needs gradients of integer weights or outputs."""
    for index, parameters in selection.parameters.items():
        if any(item.tensor.dtype != np.float32 for item in parameters):
            return f"{described(program, index)}: " + _DEQUANTIZE
    for tensor in program.outputs:
        if is_quantized(tensor):
            return f"the model's output is {tensor.type_name}, and " + _DEQUANTIZE
    return None


def obstacle(program: Program, selection: Selection) -> str | None:
    """Why the toolkit cannot compute this plan's gradients, if it cannot."""
    if program.uses_variables:
        return _STREAMING
    if problem := _shared_scaling(program, selection):
        return problem
    learning: set[int] = set()  # The tensors that depend on trained weights.
    for kernel in program.kernels[selection.first :]:
        operator = kernel.node.operator
        if operator.index in selection.ranks or learning.intersection(operator.inputs):
            if operator.index not in program.differentiable:
                is_float = all(item.dtype.kind == "f" for item in kernel.node.outputs)
                if operator.index in selection.ranks:
                    return f"{described(program, operator.index)}: " + _DEQUANTIZE
                if is_float:
                    return (
                        f"{described(program, operator.index)}: the toolkit has no gradient for "
                        "it; train later kernels"
                    )
                continue  # No gradient flows through integers, such as a SHAPE.
            learning.update(operator.outputs)
    if learning and not learning.intersection(program.graph.outputs):
        return f"no gradient reaches kernel {selection.first} from the model's output"
    return None


def _shared_scaling(program: Program, selection: Selection) -> str | None:
    for index in sorted(selection.ranks.keys() & program.scalings.keys()):
        for _, _, tensor, _ in selection.parameters[index]:
            for other in unrelated_readers(program, index, tensor.index):
                return (
                    f"{described(program, index)} shares {tensor} with "
                    f"{described(program, other)}, which would change too; "
                    + setting("target", "c")
                    + " gives each its own"
                )
    return None
