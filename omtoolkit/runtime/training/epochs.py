"""The epoch loop."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.formats.checkpoint import Checkpoint
from omtoolkit.runtime.host.loop import execute, separate_frame
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.schedule import scheduler
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training import preconditions
from omtoolkit.runtime.training.cached_data import CachedData, Cut, WidenedCut
from omtoolkit.runtime.training.config import TrainConfig, batching
from omtoolkit.runtime.training.folded_scales import folded_ranges
from omtoolkit.runtime.training.losses import objectives, taken_at_logits
from omtoolkit.runtime.training.optimizers import Optimizer
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.scoring import Scorer
from omtoolkit.runtime.training.selection import select

# Weights this many times their first size have diverged, unless the loss fell as they grew.
_SUSPECT_GROWTH = 1e4
_HOPELESS_GROWTH = 1e12  # Whatever the loss did.


class DivergedError(ToolkitError):
    """Training had diverged by `step`, counted from 1."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return (
            f"training diverged: it reached huge weights, NaN or infinity at step {self.step}; "
            "lower the learning rate"
        )


class Progress(NamedTuple):
    step: int  # Weight updates so far, those of a resumed checkpoint included.
    epoch: int  # From 1.
    loss: float  # The mean over this epoch's samples so far.
    ends_epoch: bool


def sample_order(config: TrainConfig, first_step: int, count: int) -> Array | None:
    """The order of the samples in the epoch that starts at this step, or None without shuffling.

    A checkpoint keeps the step, so a resumed run sees the same batches.
    """
    if not config.shuffle:
        return None
    return np.random.default_rng([config.seed, first_step]).permutation(count)


class EpochLoop:
    """Trains one plan on `cached`'s data. It can stop after any batch and go on later."""

    def __init__(self, cached: CachedData, plan: TrainPlan, config: TrainConfig) -> None:
        self.cached, self.config = cached, config
        self.program = program = cached.program
        self.selection = selection = select(program, plan)
        if problem := preconditions.obstacle(program, selection):
            raise ToolkitError(problem)
        # Weightless kernels at the start of a last-n plan need no backward step.
        if selection.ranks:
            selection = select(program, TrainPlan(selection.ranks))
        self.first = selection.first
        self.steps = scheduler(program).training(selection, batching(config)).steps
        self.at_logits = taken_at_logits(program, config.loss)
        self.objectives = objectives(program, config.loss, config.from_logits, self.at_logits)
        self._lay_out()
        self._first_size = max(self._largest_weight(), 1.0)
        self._first_loss = math.inf  # The mean over the first batch.
        self._first_rows: slice | Array = slice(0)
        self._grown_at_step = 0
        self.epoch = 0  # Finished epochs.
        self._next_sample = 0
        self._epoch_loss = 0.0

    def _lay_out(self) -> None:
        """Put the trained tensors side by side, so that one call updates them all."""
        parameters = self.selection.all_parameters()
        tensors = {item.tensor.index: item.tensor for item in parameters if item.rows}
        self.spans, size = {}, 0
        for index, tensor in tensors.items():
            self.spans[index] = slice(size, size + tensor.size)
            size += tensor.size
        first_values = [np.asarray(tensor.data).ravel() for tensor in tensors.values()]
        ranges = folded_ranges(self.program)
        folded = [(span, ranges[index]) for index, span in self.spans.items() if index in ranges]
        weights = np.concatenate([np.empty(0, "f"), *first_values])
        self.optimizer = Optimizer(self.config, weights, folded)
        self.move_to(*np.zeros((2, size), np.float32))

    def move_to(self, weights: Array, gradient: Array) -> None:
        """Keep the weights and their gradient in these flat arrays from now on."""
        weights[:], self.gradient = self.optimizer.weights, gradient
        self.optimizer.weights, self.weights = weights, self.by_tensor(weights)
        self._values = {index: array[None] for index, array in self.weights.items()}
        # The other half of a half rank keeps a zero gradient, which neither optimizer acts on.
        sums = self.by_tensor(self.gradient)
        self._sums = {}
        for _, _, tensor, rows in self.selection.all_parameters():
            if rows:
                where = (slice(rows.start, rows.stop),) if tensor.shape else (...,)
                self._sums[tensor.index] = sums[tensor.index][where], (0, *where)

    @cached_property
    def cut(self) -> Cut | WidenedCut:
        return self.cached.before(self.first)

    def by_tensor(self, flat: Array) -> dict[int, Array]:
        """Views of an array that is laid out like the weights."""
        tensors = self.program.graph.tensors
        return {i: flat[span].reshape(tensors[i].shape) for i, span in self.spans.items()}

    def batches(self, epochs: int) -> Iterator[Progress]:
        """Train until `epochs` are finished, and yield after each weight update."""
        while self.epoch < epochs:
            order, spans = self.rest_of_epoch()
            for start, stop in spans:
                yield self.update(self.accumulate(start, stop, order), start, stop, order, epochs)

    def rest_of_epoch(self) -> tuple[Array | None, Iterator[tuple[int, int]]]:
        """The order of this epoch's samples, and where each batch that is left starts and stops."""
        count, size = len(self.cached.data), self.config.batch_size
        starts = range(self._next_sample, count, size)
        return self._order(count), ((start, min(start + size, count)) for start in starts)

    def update(
        self, loss: float, start: int, stop: int, order: Array | None, epochs: int
    ) -> Progress:
        """Apply `gradient`, which is that of one batch with this summed loss."""
        if not math.isfinite(loss):
            self._watch_weights()
            raise DivergedError(self.optimizer.step + 1)
        if not self.epoch and not start:
            self._first_loss = loss / stop
            self._first_rows = slice(stop) if order is None else order[:stop]
        self.optimizer.update(self.gradient, stop - start)
        self._epoch_loss += loss
        self._next_sample, ends_epoch = stop, stop == len(self.cached.data)
        progress = Progress(
            self.optimizer.step, self.epoch + 1, self._epoch_loss / stop, ends_epoch
        )
        if ends_epoch:
            self._watch_weights()
            if self.epoch + 1 == epochs and self.has_diverged():
                raise DivergedError(self._grown_at_step)
            self.epoch, self._next_sample, self._epoch_loss = self.epoch + 1, 0, 0.0
        return progress

    def _order(self, count: int) -> Array | None:
        first_step = self.optimizer.step - self._next_sample // self.config.batch_size
        return sample_order(self.config, first_step, count)

    def _largest_weight(self) -> float:
        return float(np.abs(self.optimizer.weights).max(initial=0))

    def _watch_weights(self) -> None:
        largest = self._largest_weight()
        # Generated C drops an update that overflows a moment, so it would part from this run.
        moment = float(self.optimizer.second_moments.max(initial=0))
        if self.optimizer.step and not math.isfinite(largest + moment):
            raise DivergedError(self.optimizer.step)
        if largest > _SUSPECT_GROWTH * self._first_size:
            self._grown_at_step = self._grown_at_step or self.optimizer.step

    def has_diverged(self) -> bool:
        """Whether the weights have grown huge for no gain.

        Too high a rate need not reach NaN: the ReLUs may die first.
        """
        growth = self._largest_weight() / self._first_size
        if growth <= _SUSPECT_GROWTH:
            return False
        if not growth <= _HOPELESS_GROWTH:
            return True
        first_batch = CachedData(
            self.program, self.cached.data.take(self._first_rows), source=self.cached.source
        )
        return not self.scorer(first_batch).loss(self.weights, self.first) < self._first_loss

    def accumulate(self, start: int, stop: int, order: Array | None = None) -> float:
        """Sum the samples' gradients into `gradient`, and return their summed loss."""
        total_loss = 0.0
        for chunk in self.cached.chunks(stop - start):
            span = slice(start + chunk.start, start + chunk.stop)
            rows = span if order is None else order[span]
            targets = [each[rows] for each in self.cached.data.target_rows]
            values, adds = self.cut.rows(rows), bool(chunk.start)
            total_loss += self.backpropagate(values, self.cut.start, targets, adds=adds)[0]
        return total_loss

    def backpropagate(
        self, values: Mapping[int, Array], start: int, targets: Sequence[Array], *, adds: bool
    ) -> tuple[float, Sequence[Array]]:
        """From the tensors that kernel `start` and later ones read, set or add to `gradient`.

        Returns the samples' summed loss, and the model's outputs.
        """
        total_loss, seen = 0.0, list[Array]()

        def loss_gradient(outputs: Sequence[Array]) -> Iterator[Array]:
            nonlocal total_loss
            seen.extend(outputs)
            for objective, output, wanted in zip(self.objectives, outputs, targets, strict=True):
                loss, gradient = objective.evaluate(output, wanted)
                total_loss += loss
                yield gradient

        frame = separate_frame(self.program, {**self._values, **values})
        frame.loss_gradient, frame.first_trained = loss_gradient, self.first
        frame.at_logits = self.at_logits
        execute(self.program, self.steps[start:], frame)
        for index, (total, where) in self._sums.items():
            if index not in frame.gradients:  # Nothing that the loss sees depends on it.
                continue
            if adds:
                total += frame.gradients[index][where]
            else:
                total[...] = frame.gradients[index][where]
        return total_loss, seen

    def scorer(self, cached: CachedData) -> Scorer:
        return Scorer(cached, self.config, like=self.cached.data)

    def score(self, cached: CachedData, metrics: Sequence[str]) -> dict[str, float]:
        """The scores of the current weights on one data set."""
        return self.scorer(cached).scores(metrics, self.weights, self.first)

    def score_each(
        self, by_prefix: Mapping[str, CachedData], metrics: Sequence[str]
    ) -> dict[str, float]:
        """The scores on several data sets. Each score's name starts with its data set's prefix."""
        return {
            prefix + name: value
            for prefix, cached in by_prefix.items()
            for name, value in self.score(cached, metrics).items()
        }

    def gradient_norms(self) -> dict[int, float]:
        """For each trained kernel, the L2 norm of the last batch's summed gradient."""
        sums = self.by_tensor(self.gradient)
        return {
            index: math.hypot(*(np.linalg.norm(sums[p.tensor.index]) for p in items if p.rows))
            for index, items in self.selection.parameters.items()
        }

    def restore_optimizer(self, checkpoint: Checkpoint) -> None:
        """The checkpoint's weights belong in the model, since frozen kernels need them too."""
        optimizer = self.optimizer
        # An older checkpoint of a last-n plan lacks loops and embeddings, which then start afresh.
        needed = {
            item.tensor.index
            for item in self.selection.all_parameters()
            if not self.selection.is_last_n or item.kernel_index in self.program.plain_layers
        }
        if missing := sorted(needed.intersection(self.weights) - checkpoint.weights.keys()):
            raise ToolkitError(f"it lacks tensors {missing}, which this plan trains")
        if checkpoint.first_moments and self.config.optimizer == "sgd":
            raise ToolkitError("it was saved under Adam, and the config says SGD")
        optimizer.step = checkpoint.step
        for flat, saved in (
            (optimizer.first_moments, checkpoint.first_moments),
            (optimizer.second_moments, checkpoint.second_moments),
        ):
            if saved:
                moments = self.by_tensor(flat)
                for index, (_, where) in self._sums.items():
                    if index in saved:
                        moments[index][where[1:]] = saved[index][where[1:]]
