"""From a model, a method and old data to the design of a learner."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from omtoolkit.learning import prototypes, stores
from omtoolkit.learning.features import Tapped, described, feature_map, main_path, probabilities
from omtoolkit.learning.methods import Method, Replay
from omtoolkit.runtime import quant
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.rewrites.new_head import with_classes
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, UnsupportedError
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.learner_design import (
    Design,
    FeatureMap,
    Network,
    Store,
    Stored,
    class_count,
    is_sigmoid,
    row_bytes,
)
from omtoolkit.targets.retraining import Retraining

_OLD_TRAINED, _OLD_HELD = 16, 2  # For each class.
_MOST_STORE_BYTES = 2**28


class Observed(NamedTuple):
    """All that a learner needs of some samples. It does not depend on what has been learned."""

    z: Array  # Their described features.
    probabilities: Array  # The model's own, for the classes that are kept.
    stored: tuple[Array, ...]  # The tensors that `Replay` keeps. `Prototypes` keeps none.

    def take(self, rows: slice | Array) -> "Observed":
        return Observed(self.z[rows], self.probabilities[rows], tuple(x[rows] for x in self.stored))


class Observer:
    def __init__(
        self, source: Program, found: FeatureMap, kept: int, stored: Sequence[Stored]
    ) -> None:
        self._found, self._signature, self._kept = found, signature(source), kept
        self._output = self._signature.main_output if kept else found.tensor
        self._tapped = Tapped(
            source, [found.tensor, self._output, *(part.tensor for part in stored)]
        )

    def __call__(self, inputs: Sequence[Array]) -> Observed:
        values, outputs, *stored = self._tapped(inputs)
        z, nothing = described(self._found, values), np.empty((len(values), 0), np.float32)
        real = quant.real_values(outputs, self._output)
        scores = probabilities(real, self._signature.main_head) if self._kept else nothing
        finite = [
            np.isfinite(array).reshape(len(z), -1).all(axis=1) for array in (z, scores, *stored)
        ]
        if not np.all(finite):
            row = np.argmin(np.all(finite, axis=0))
            raise ToolkitError(
                f"sample {row} is so large that the model overflows; check its units"
            )
        return Observed(z, scores, tuple(stored))


def model_classes(source: Program, keep_classes: bool) -> int:
    if source.uses_variables:
        raise UnsupportedError(
            "a learner takes each sample on its own, and a streaming model needs the calls before "
            "it; convert the model's non-streaming form"
        )
    ends = signature(source)
    if not (ends.inputs and ends.outputs):
        raise ToolkitError("a learner needs a model with an input and an output")
    if keep_classes and not (
        ends.main_output.dtype.kind == "f" or quant.is_quantized(ends.main_output)
    ):
        raise ToolkitError(
            f"a learner needs the model's score for each class, but {ends.main_output} is "
            f"{ends.main_output.type_name}; pass keep_classes=False to use only its features"
        )
    if keep_classes and ends.main_head.cells > 1:
        raise ToolkitError(
            "a learner gives each sample one class, but the model answers for several "
            "places; pass keep_classes=False to use only its features"
        )
    return class_count(ends.main_head)


def designed(
    source: Program,
    method: Method,
    classes: int,
    kept: int,
    old: tuple[Sequence[Array], Array] | None,
) -> tuple[Design, Observer, Observed | None]:
    """With what observes samples for it, and what that sees of `old`."""
    found = feature_map(source, method.at)
    training = (
        _training(source.model, method, classes, kept) if isinstance(method, Replay) else None
    )
    stored = stores.stored_parts(training) if training else ()
    observe = Observer(source, found, kept, stored)
    seen, labels = (observe(old[0]), old[1]) if old else (None, None)
    prior = prototypes.prior(found.size, classes, kept, seen.z if seen else None, labels)
    network = None
    if isinstance(method, Replay) and training and stored:
        if classes * method.per_class * row_bytes(stored) > _MOST_STORE_BYTES:
            raise ToolkitError(
                f"the store would take more than {_MOST_STORE_BYTES:,} bytes; lower per_class"
            )
        first_weights = {} if kept else _cleared_last_layer(training)
        chosen = _old_stores(stored, seen if kept else None, labels)
        network = Network(training, first_weights, stored, method.per_class, *chosen)
    return Design(source, found, classes, kept, prior, network), observe, seen


def _last_layer(program: Program) -> int | None:
    return next((index for index in main_path(program)[::-1] if index in program.trainable), None)


def _with_main_output_alone(model: Model) -> Model:
    """Labels say nothing of the other outputs. Every kernel stays, so that a plan fits as it is."""
    if len(model.outputs) == 1:
        return model
    graph = replace(
        model.graphs[0], outputs=(signature(GENERATED_C.program(model)).main_output.index,)
    )
    return replace(model, graphs=(graph, *model.graphs[1:]), signatures=())


def _training(model: Model, method: Replay, classes: int, kept: int) -> Retraining:
    model = _with_main_output_alone(model)
    head = signature(GENERATED_C.program(model)).main_head
    if head.cells > 1:
        raise ToolkitError("Replay needs a model that gives each sample one class; use Prototypes")
    if classes != class_count(head):
        model = with_classes(model, classes)
    head = signature(GENERATED_C.program(model)).main_head
    loss = "binary_cross_entropy" if is_sigmoid(head) else "cross_entropy"
    config = replace(method.config or TrainConfig(), loss=loss, from_logits=not head.ending)
    job = GENERATED_C.job(model, method.plan, config)
    training = job.require_training()
    preconditions.require_trainable(training.program, config)
    if finding := next(iter(GENERATED_C.findings(job)), None):
        raise ToolkitError("Replay cannot train this plan: " + finding.reason)
    last = _last_layer(training.program)
    if classes > kept and training.selection.ranks.get(last or 0) != "all":
        raise ToolkitError(f"to learn new classes, the plan must train all of kernel {last}")
    return training


def _cleared_last_layer(training: Retraining) -> dict[int, Array]:
    """The model's own classes mean nothing in a new task."""
    parameters = training.selection.parameters[_last_layer(training.program) or 0]
    return {item.tensor.index: np.zeros(item.tensor.shape, np.float32) for item in parameters}


def _old_stores(
    stored: Sequence[Stored], seen: Observed | None, labels: Array | None
) -> tuple[Store, Store, int]:
    """Samples from all over each class: some to train on, and a few to hold back."""
    if seen is None or labels is None:
        empty = Store(np.empty((0, row_bytes(stored)), np.int8), np.empty(0, int))
        return empty, empty, 0
    trained, held = list[int](), list[int]()
    for label in np.unique(labels):
        (rows,) = np.nonzero(labels == label)
        rows = rows[
            np.linspace(0, len(rows) - 1, min(len(rows), _OLD_TRAINED + _OLD_HELD), dtype=int)
        ]
        count = min(_OLD_HELD, len(rows) // 3)
        held += rows[:count].tolist()
        trained += rows[count:].tolist()
    rows = stores.packed([x[trained + held] for x in seen.stored], stored)
    hits = int((seen.probabilities[held].argmax(axis=1) == labels[held]).sum())
    return (
        Store(rows[: len(trained)], labels[trained]),
        Store(rows[len(trained) :], labels[held]),
        hits,
    )
