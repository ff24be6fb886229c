"""The learner: a model, a method, and what it has learned of one user."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from omtoolkit.learning import labels, stores
from omtoolkit.learning.designing import Observed, designed, model_classes
from omtoolkit.learning.features import inputs_of
from omtoolkit.learning.methods import Method, Prototypes
from omtoolkit.learning.prototypes import Answers, PrototypeHead
from omtoolkit.learning.replay import ReplayNetwork
from omtoolkit.runtime.model import Array, Model
from omtoolkit.runtime.support.errors import ToolkitError, concerning, require_int, warn_caller
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.support.threads import single_blas_thread
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c.learners.saved import (
    NO_NETWORK,
    network_digest,
    read_saved,
    saved_format,
    write_saved,
)
from omtoolkit.targets.c.slots import Saved, reading_saved
from omtoolkit.targets.learner_design import NETWORK_WEIGHT

_FALSE_ALARMS = 0.05  # The share of known samples that lie above a suggested threshold.


class Learner:
    """What runs in the field. It meets one user's samples once each, in any order.

    old: samples of the model's own training data, as `(x, y)`, by which it keeps the old classes.
    method: `om.Prototypes()`, the default, or `om.Replay(plan)`.
    classes: a number or a list of names. Those beyond the model's own start empty.
    keep_classes: if False all classes start empty, and the model only gives features.

    For a model with several inputs, `x` is a tuple. Of several outputs it takes the classifier.
    """

    def __init__(
        self,
        model: Model,
        old: Any = None,
        method: Method | None = None,
        classes: int | Sequence[str] | None = None,
        keep_classes: bool = True,
    ) -> None:
        if not isinstance(method, Method | None):
            raise ToolkitError(f"method must be om.Prototypes() or om.Replay(plan), not {method!r}")
        source = GENERATED_C.program(model)
        self.model, self.method, self.keep_classes = (
            model,
            method or Prototypes(),
            bool(keep_classes),
        )
        own = model_classes(source, self.keep_classes)
        self.classes, self.class_names = labels.classes_of(classes, own, self.keep_classes)
        with concerning("old"):
            known = (
                (own, self.class_names and self.class_names[:own])
                if keep_classes
                else (labels.MOST_CLASSES, None)
            )
            given = None if old is None else labels.labelled(model, old, *known)
        self.design, self._observe, seen = designed(
            source, self.method, self.classes, own * self.keep_classes, given
        )
        self._start()
        # None until there is data to suggest one. `om.export` writes it into the header.
        self.novelty_threshold: float | None = None
        if seen and keep_classes:
            self.novelty_threshold = threshold_for(self.answer(seen).novelty)

    def _start(self) -> None:
        network = self.design.network
        self._head = PrototypeHead(self.design)
        self.network = ReplayNetwork(network, self.classes) if network else None

    def fresh(self) -> "Learner":
        """Another of the same design, which has learned nothing."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._start()
        return other

    def copy(self) -> "Learner":
        """Another that has learned the same, as after `saved` and `load`."""
        other = self.fresh()
        other.load(self.saved())
        return other

    def __deepcopy__(self, _memo: object) -> "Learner":
        return self.copy()

    def __getstate__(self) -> tuple[dict[str, Any], bytes]:
        """Pickling would part the network's weights from their views, so it goes by `saved`."""
        return vars(self) | {"_head": None, "network": None}, self.saved()

    def __setstate__(self, state: tuple[dict[str, Any], bytes]) -> None:
        attributes, saved = state
        vars(self).update(attributes)
        self._start()
        self.load(saved)

    @property
    def counts(self) -> Array:
        """How many samples of each class it has learned."""
        return self._head.counts.astype(int)

    @property
    def prototypes(self) -> Array:
        """A row for each class, like the rows of `observe(x).z`. Only a taught class's is used."""
        return self._head.prototypes

    def observe(self, x: Any) -> Observed:
        """Runs the model on the samples. The result can be the `x` of any `fresh` copy."""
        return x if isinstance(x, Observed) else self._observe(inputs_of(self.model, x))

    def learn(self, x: Any, y: Any) -> None:
        """One sample or many, with their classes. If any is refused, nothing changes."""
        seen = self.observe(x)
        y = labels.main_labels(self.model, y)
        numbers = labels.class_numbers(y, len(seen.z), self.classes, self.class_names).tolist()
        for z, label in zip(seen.z, numbers, strict=True):
            self._head.learn(z, label)
        if self.network and (network := self.design.network):
            answers = (
                seen.probabilities.argmax(axis=1) if self.keep_classes else [-1] * len(numbers)
            )
            for row, label, answer in zip(
                stores.packed(seen.stored, network.stored), numbers, answers, strict=True
            ):
                self.network.learn(row, label, answer == label)

    def practice(self, steps: int | None = None) -> int:
        """At most so many steps of the work that is owed, or all. Returns 0 once none is left."""
        most = math.inf if steps is None else require_int("steps", steps, 0)
        with single_blas_thread():
            return self.network.practice(most) if self.network else 0

    def forget(self, label: int | str | None = None) -> None:
        """What it has learned of one class, or of all. The model's own classes stay."""
        if np.asarray(label).ndim:
            raise ToolkitError("forget takes one class, as a number or a name, or nothing for all")
        if label is not None:
            (label,) = labels.class_numbers(label, 1, self.classes, self.class_names).tolist()
        assert not isinstance(label, str)
        self._head.forget(label)
        if self.network:
            self.network.forget(label)

    def answer(self, x: Any) -> Answers:
        seen, kept = self.observe(x), self.design.kept
        answers = self._head.answer(seen.z, seen.probabilities)
        if not (self.network and self.network.fit):
            return answers
        trained = self.network.scores(seen.stored).astype(float)
        trained[:, kept:] *= self._head.counts[kept:] > 0
        weights = NETWORK_WEIGHT * float(self.network.fit) ** 4 * answers.network_trust
        # The network does not know a new class as well as its prototype does.
        is_new = (answers.scores.argmax(axis=1) >= kept) & bool(kept)
        is_heard = np.isfinite(trained).all(axis=1) & ~is_new
        scores = answers.scores + np.where(is_heard[:, None], weights[:, None] * trained, 0)
        return answers._replace(
            scores=scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-30)
        )

    def scores(self, x: Any) -> Array:
        """(samples, classes). A fresh learner gives the model's own probabilities."""
        return self.answer(x).scores.astype(np.float32)

    def predict(self, x: Any) -> Array:
        """A class number for each sample."""
        return self.scores(x).argmax(axis=1)

    def novelty(self, x: Any) -> Array:
        """For each sample, how far it lies from the nearest class. A usual one has about 1."""
        seen = self.observe(x)
        return self._head.answer(seen.z, seen.probabilities).novelty.astype(np.float32)

    def suggest_threshold(self, x: Any) -> float:
        """The novelty that 5% of these samples pass. Give it unlearned samples of known classes."""
        return threshold_for(self.novelty(x))

    def saved(self) -> bytes:
        """What it has learned, in the bytes that `net_saved` gives and `net_load` takes."""
        fields = self._head.fields() | (self.network.fields() if self.network else {})
        return write_saved(self.design, fields)

    def load(self, saved: Saved) -> None:
        """Go on from saved bytes or a dump of `net_store`'s slots, or from a file of either.

        If they are refused, nothing changes. Of a learner with another network, it takes the
        prototypes alone, and warns.
        """
        with reading_saved(saved, self.model.limits) as content:
            fields = read_saved(self.design, content)
        found, own = fields["network_digest"].tolist(), network_digest(self.design)
        if found not in (own, NO_NETWORK):
            warn_caller(
                "it was saved with another method, plan, model or number of classes, so its "
                "prototypes are kept, and its trained network and stored samples are not"
            )
        self._head.restore(fields)
        if self.network and found == own:
            self.network.restore(fields)
        elif self.network:
            self.network.forget(None)

    def __repr__(self) -> str:
        operator, counts = self.model.operators[self.design.features.kernel_index], self.counts
        how = f"Replay of '{self.method.plan}'" if hasattr(self.method, "plan") else "Prototypes"
        owed = f"; {counted(steps, 'step')} of practice owed" if (steps := self.practice(0)) else ""
        return (
            f"Learner({self.model.name}: {how} with features from {operator}; it has learned "
            f"{counted(int(counts.sum()), 'sample')} of {np.count_nonzero(counts)} of its "
            f"{self.classes} classes{owed})"
        )


def threshold_for(novelties: Array) -> float:
    return float(np.quantile(novelties, 1 - _FALSE_ALARMS))


def merge(learners: Iterable[Learner]) -> Learner:
    """A learner for a new user, who starts from what the others learned. It needs no samples."""
    given = list(learners) if isinstance(learners, Iterable) else []
    if not given or not all(isinstance(learner, Learner) for learner in given):
        raise ToolkitError("merge needs a list of one or more learners")
    kinds = [
        (saved_format(x.design).digest, network_digest(x.design), x.classes, x.class_names)
        for x in given
    ]
    if odd := [position for position, kind in enumerate(kinds) if kind != kinds[0]]:
        raise ToolkitError(
            f"learner {odd[0]} differs from the first in its features, method or classes"
        )
    merged = given[0].fresh()
    merged._head.merge([learner._head for learner in given])
    if merged.network:
        merged.network.merge([learner.network for learner in given if learner.network])
    return merged
