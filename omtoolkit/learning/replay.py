"""Gradient steps on stored samples. Generated C takes the same steps, one sample at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omtoolkit.learning import stores
from omtoolkit.learning.features import probabilities
from omtoolkit.runtime.host.chunks import chunks
from omtoolkit.runtime.host.loop import execute, separate_frame
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.schedule import scheduler
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.targets import selftests
from omtoolkit.targets.c.learners.saved import COUNTERS
from omtoolkit.targets.c.saved_state import SavedState
from omtoolkit.targets.learner_design import (
    CHECK_STEPS,
    FIT_STEPS,
    HELD_SLOT,
    MOST_FAILURES,
    OLD_PERIOD,
    RETRY_RATE,
    SMOOTHING,
    STEPS_PER_CLASS,
    STEPS_PER_SAMPLE,
    TOLERATED_LOSS,
    Network,
)

_MERGED_FIT = 0.8


class ReplayNetwork:
    """A step trains on one sample or, during a check, classifies one that was held back."""

    def __init__(self, network: Network, classes: int) -> None:
        self._network, self._classes, training = network, classes, network.training
        nothing = Dataset(tuple(np.empty(0) for _ in training.source.inputs))
        self.loop = selftests.training_loop(
            training, nothing, training.config, network.first_weights
        )
        self._shipped = self.loop.optimizer.weights.copy()
        self._head = training.signature.main_head
        # The user's slots, class by class, then the samples of `old`, and last those held back.
        self._slots = classes * network.per_class
        empty = np.zeros((self._slots, network.row_bytes), np.int8)
        self._rows = np.vstack([empty, network.old.rows, network.held.rows])
        self._old_starts = self._slots + np.searchsorted(network.old.labels, range(classes + 1))
        self._inputs: dict[int, Array] | None = None  # What the trained kernels read of each row.
        self.seen = np.zeros(classes, np.uint32)
        self._model_hits = np.zeros(classes, np.uint32)  # On each class's held-back sample.
        self.failures = 0
        self._restart()

    def _restart(self) -> None:
        optimizer = self.loop.optimizer
        optimizer.weights[:], optimizer.step = self._shipped, 0
        optimizer.first_moments[:] = optimizer.second_moments[:] = 0
        self.draws = self.unchecked = self._in_batch = 0
        self.fit = np.float32(0)  # About what share of the user's samples it gets right.
        self._owe(2**31)

    def _owe(self, steps: int) -> None:
        """At most what the whole store would owe."""
        stored = np.minimum(self.seen, self._network.per_class)
        most = int(stored.sum()) * STEPS_PER_SAMPLE + np.count_nonzero(stored) * STEPS_PER_CLASS
        self.owed = self.round_steps = min(steps, int(most)) * (self.failures < MOST_FAILURES)
        self.to_check = self.hits = 0

    def learn(self, row: Array, label: int, model_is_right: bool) -> None:
        count, per_class = int(self.seen[label]), self._network.per_class
        slot = count % per_class
        self._rows[label * per_class + slot], self._inputs = row, None
        # Beyond two rounds of the slots only the place in the round matters.
        self.seen[label] = count + 1 if count + 1 < 2 * per_class else per_class
        if slot == HELD_SLOT:
            self._model_hits[label] = model_is_right
        if self.failures >= MOST_FAILURES:  # It had given up. A new sample earns one more try.
            self.failures = MOST_FAILURES - 1
            self._restart()
        self.fit *= np.float32(count) / np.float32(count + 1)  # It has not met this sample yet.
        self._owe(self.owed + STEPS_PER_SAMPLE + (0 if count else STEPS_PER_CLASS))

    def forget(self, label: int | None) -> None:
        """It starts again from the model, so that nothing of the class stays in the weights."""
        chosen = slice(None) if label is None else label
        self._rows[: self._slots].reshape(self._classes, -1)[chosen] = 0
        self.seen[chosen] = self._model_hits[chosen] = self.failures = 0
        self._inputs = None
        self._restart()

    def practice(self, steps: float) -> int:
        """Returns the steps that are known to be left."""
        batch_size = self._network.training.config.batch_size
        while steps and (self.to_check or self.owed):
            if self.to_check:
                self._check(count := int(min(steps, self.to_check)))
            else:
                self._train(count := int(min(steps, self.owed, batch_size - self._in_batch)))
            steps -= count
        return self.owed + self.to_check

    def _tail_inputs(self, rows: Sequence[int]) -> dict[int, Array]:
        if self._inputs is None:
            stored = self._network.stored
            values = stores.unpacked(self._rows, stored)
            self._inputs = stores.tail_inputs(self._network.training, stored, values)
        total = len(self._rows)
        return {i: x[rows] if len(x) == total else x for i, x in self._inputs.items()}

    def _draw(self, count: int) -> tuple[list[int], Array]:
        """Classes take turns, and so do each class's samples, so no random numbers are needed."""
        per_class, starts = self._network.per_class, self._old_starts.tolist()
        stored = np.minimum(self.seen, per_class).tolist()
        live = [c for c in range(self._classes) if stored[c] or starts[c + 1] > starts[c]]
        rows, labels = [], []
        for draw in range(self.draws, self.draws + count):
            visit, label = draw // len(live), live[draw % len(live)]
            own, old = (
                stored[label] - (stored[label] > HELD_SLOT),
                starts[label + 1] - starts[label],
            )
            turn, phase = divmod(visit + label, OLD_PERIOD)
            if own and (phase or not old):
                slot = (turn * (OLD_PERIOD - 1) + phase - 1 if old else visit) % own
                rows.append(label * per_class + slot + (slot >= HELD_SLOT))
            else:
                rows.append(starts[label] + (turn if own else visit) % old)
            labels.append(label)
        self.draws = (self.draws + count) % 2**30
        return rows, np.array(labels)

    def _train(self, count: int) -> None:
        loop, (rows, labels) = self.loop, self._draw(count)
        smoothed = np.float32(SMOOTHING / self._classes) + np.float32(1 - SMOOTHING) * (
            labels[:, None] == np.arange(self._classes)
        )
        targets = smoothed[:, self._classes - self._head.size :]  # One output stands for class 1.
        inputs, adds = self._tail_inputs(rows), bool(self._in_batch)
        _, (outputs,) = loop.backpropagate(inputs, loop.first, [targets], adds=adds)
        are_right = self._are_right(outputs, labels)[np.array(rows) < self._slots]
        for is_right in are_right.tolist():
            self.fit += (is_right - self.fit) / FIT_STEPS
        self._in_batch, self.unchecked = self._in_batch + count, self.unchecked + count
        self.owed -= count
        if self.owed and self._in_batch < loop.config.batch_size:
            return
        share = RETRY_RATE**self.failures * (self.owed + 1) / self.round_steps
        loop.optimizer.update_if_safe(
            loop.gradient, self._in_batch, loop.config.learning_rate * share
        )
        self._in_batch = 0
        if not self.owed or self.unchecked >= CHECK_STEPS:
            self._start_check()

    def _start_check(self) -> None:
        self.to_check = self._classes + len(self._network.held.labels)
        self.unchecked = self.hits = 0

    def _are_right(self, outputs: Array, labels: Array) -> Array:
        scores = probabilities(outputs, self._head)
        return np.isfinite(scores).all(axis=1) & (scores.argmax(axis=1) == labels)

    def _check(self, count: int) -> None:
        """There is a step for each class of the user's, and for each held-back sample of `old`."""
        network, has_held = (
            self._network,
            np.minimum(self.seen, self._network.per_class) > HELD_SLOT,
        )
        held = [
            (n * network.per_class + HELD_SLOT, n)
            if n < self._classes
            else (self._old_starts[-1] + n - self._classes, network.held.labels[n - self._classes])
            for n in range(self.to_check - count, self.to_check)
            if n >= self._classes or has_held[n]
        ]
        if held:
            rows, labels = zip(*held, strict=True)
            outputs = self._outputs(self._tail_inputs([*rows]))
            self.hits += int(self._are_right(outputs, np.array(labels)).sum())
        self.to_check -= count
        if self.to_check:
            return
        tolerated = (int(has_held.sum()) + len(network.held.labels)) // TOLERATED_LOSS
        if self.hits + tolerated < int(self._model_hits.sum()) + network.held_model_hits:
            self.failures += 1
            self._restart()

    def _outputs(self, inputs: dict[int, Array]) -> Array:
        program, weights = self.loop.program, self.loop.weights
        frame = separate_frame(program, {i: array[None] for i, array in weights.items()} | inputs)
        execute(program, scheduler(program).inference.steps[self.loop.first :], frame)
        return frame.values[program.graph.outputs[0]]

    def scores(self, stored: Sequence[Array]) -> Array:
        """For samples as their stored tensors, before those are packed."""
        network = self._network
        parts = (
            [x[chunk] for x in stored] for chunk in chunks(network.training.program, len(stored[0]))
        )
        outputs = [
            self._outputs(stores.tail_inputs(network.training, network.stored, x)) for x in parts
        ]
        return probabilities(np.concatenate(outputs), self._head)

    def merge(self, others: Sequence["ReplayNetwork"]) -> None:
        """The mean of the weights of those that have trained. Their samples stay with them."""
        if trained := [other for other in others if other.fit]:
            self.loop.optimizer.weights[:] = np.mean([x.loop.optimizer.weights for x in trained], 0)
            # It has met none of the new user's samples, so it counts for less than the prototypes.
            self.fit = np.float32(_MERGED_FIT * np.mean([other.fit for other in trained]))

    def _trained_arrays(self) -> dict[str, Array]:
        optimizer = self.loop.optimizer
        names = ("weights", "first_moments", "second_moments")
        return {name: array for name in names if (array := getattr(optimizer, name)).size}

    def fields(self) -> dict[str, Any]:
        """Its part of the saved state."""
        saved, by_tensor = SavedState(self._network.training), self.loop.by_tensor
        store = self._rows[: self._slots].ravel()
        return {
            **{name: getattr(self, name) for name in COUNTERS},
            **{
                name: saved.flat(by_tensor(array)) for name, array in self._trained_arrays().items()
            },
            "step": self.loop.optimizer.step,
            "fit": self.fit,
            "seen": self.seen,
            "model_hits": self._model_hits,
            "store": np.pad(store, (0, -len(store) % 4)),
        }

    def restore(self, fields: Any) -> None:
        """A batch in progress is not among the saved bytes, so it is dropped."""
        self.forget(None)
        saved = SavedState(self._network.training)
        for name, array in self._trained_arrays().items():
            saved.fill(self.loop.by_tensor(array), fields[name])
        for name in COUNTERS:
            setattr(self, name, int(fields[name]))
        if self.to_check:  # The learner that saved it may have had other old samples.
            self._start_check()
        self.loop.optimizer.step, self.fit = int(fields["step"]), fields["fit"]
        self.seen[:], self._model_hits[:] = fields["seen"], fields["model_hits"]
        user_rows = self._rows[: self._slots]
        user_rows[:] = fields["store"][: user_rows.size].reshape(user_rows.shape)
