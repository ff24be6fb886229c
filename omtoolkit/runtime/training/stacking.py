"""Training many runs in one pass.

At small batches nearly all of a step's time is Python's. So runs that start at the same kernel and
see the same batches go through the kernels together: the axis of samples holds each run's batch in
turn, and each layer gets weights for each run. Every run gets the bits that it would get alone.
"""

import copy
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np

from omtoolkit.runtime.host.chunks import chunk_samples
from omtoolkit.runtime.host.constants import known_values
from omtoolkit.runtime.host.loop import execute, new_frame
from omtoolkit.runtime.kernel import Gradients, Kernel, Rank, Saved
from omtoolkit.runtime.model import Array
from omtoolkit.runtime.ops.base.linear import BIAS, INPUT, WEIGHTS, TrainableLinear, finish
from omtoolkit.runtime.program import Program, row_count
from omtoolkit.runtime.schedule import Batching, scheduler
from omtoolkit.runtime.support.jit import compiled
from omtoolkit.runtime.training.epochs import DivergedError, EpochLoop
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.runtime.training.selection import select

_MOST_MACS = 1_500_000  # In a batch's forward pass. Beyond that, Python's share is small.
_MOST_RUNS, _MOST_VALUES = 48, 2**20


def most_runs(program: Program, first: int, batch_size: int) -> int:
    """How many runs from this kernel on are worth stacking."""
    tail = program.kernels[first:]
    constants = {t for kernel in tail for t in kernel.node.inputs if t and t.is_constant}
    is_plain = not program.state_tensors and all(
        # A constant that a layer shares with another kind of kernel would reach that one stacked.
        program.graph.readers[tensor.index] == [kernel.node.operator.index]
        for kernel in tail
        if kernel.trainable or kernel.node.operator.index in program.scalings
        for tensor in kernel.node.inputs
        if tensor in constants and tensor and tensor.dtype == np.float32
    )
    # A loop works through its own cell, which is given no weights for each run.
    is_plain = is_plain and not any(kernel.trainable and kernel.subprograms for kernel in tail)
    # What never changes is computed once, and so has no rows for each run.
    fed = (k.node.input(k.typed_by).index for k in tail if isinstance(k, TrainableLinear))
    is_plain = is_plain and known_values(program).keys().isdisjoint(fed)
    is_small = batch_size * sum(kernel.macs for kernel in tail) <= _MOST_MACS
    if not (is_plain and is_small and batch_size <= program.derived(chunk_samples)):
        return 1
    largest = max(
        t.size
        for kernel in tail
        for t in (*kernel.node.inputs, *kernel.node.outputs)
        if t and t not in constants
    )
    values = sum(tensor.size for tensor in constants) + 2 * batch_size * largest
    return max(min(_MOST_RUNS, _MOST_VALUES // values), 1)


class _StackedMatrix(Kernel):
    """A dense layer or a conv, as one matrix product for each run."""

    def __init__(self, layer: TrainableLinear, runs: int) -> None:
        super().__init__(layer.node)
        self._layer, self._runs = layer, runs
        self._no_biases = np.zeros((runs, layer.channels), np.float32)

    def _matrices(self, weights: Array) -> Array:
        return weights.reshape(len(weights), self._layer.channels, -1)

    def record(self, *inputs: Any, **unused: Any) -> tuple[Array, Any]:
        layer, x, matrices = self._layer, inputs[INPUT], self._matrices(inputs[WEIGHTS])
        rows = layer.input_rows(x).reshape(self._runs, -1, matrices.shape[2])
        sums = rows @ matrices.mT
        biases = inputs[BIAS].reshape(self._runs, -1) if layer.bias else self._no_biases
        finish(biases, *layer.bounds, sums.reshape(self._runs, -1))
        return sums.reshape(len(x), -1), rows

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        rows, bias_gradients = self._layer.sums_gradient(dy, saved, self._runs)
        rows = rows.reshape(self._runs, -1, self._layer.channels)
        if BIAS in wanted:
            yield BIAS, bias_gradients
        if WEIGHTS in wanted:
            # BLAS is slow at the outer product that one sample gives.
            yield WEIGHTS, rows.mT * saved.memo if rows.shape[1] == 1 else rows.mT @ saved.memo
        if INPUT in wanted:
            yield INPUT, self._layer.from_input_rows(rows @ self._matrices(saved.inputs[WEIGHTS]))


class _RunByRun(Kernel):
    """Any other layer, called once for each run."""

    def __init__(self, layer: Kernel, runs: int) -> None:
        super().__init__(layer.node)
        self._layer, self._runs = layer, runs

    def _own(self, array: Any, run: int) -> Any:
        if array is None or len(array) == 1:
            return array
        size = len(array) // self._runs
        return array[run * size : (run + 1) * size]

    def record(self, *inputs: Any, **unused: Any) -> tuple[Array, Any]:
        own = ([self._own(array, run) for array in inputs] for run in range(self._runs))
        outputs, memos = zip(*(self._layer.record(*arrays) for arrays in own), strict=True)
        return np.concatenate(outputs), memos

    def backward(self, dy: Array, saved: Saved, wanted: Set[int]) -> Gradients:
        parts: dict[int, list[Array]] = {}
        for run, memo in enumerate(saved.memo):
            inputs = [self._own(array, run) for array in saved.inputs]
            own = Saved(inputs, self._own(saved.output, run), memo)
            for slot, gradient in self._layer.backward(self._own(dy, run), own, wanted):
                parts.setdefault(slot, []).append(gradient.ravel())
        yield from ((slot, np.concatenate(arrays)) for slot, arrays in parts.items())


class Stack:
    """Several runs that train together.

    They share their data, loss, first kernel, batch size, order of samples and epoch.
    """

    def __init__(self, loops: Sequence[EpochLoop]) -> None:
        self.loops, self._leader, runs = loops, loops[0], len(loops)
        self.failures: dict[object, DivergedError] = {}
        self._program = program = copy.copy(self._leader.program)
        trained = {index for loop in loops for index in loop.selection.ranks}
        layers = sorted(trained.union(i for i in program.trainable if i >= self._leader.first))
        program.kernels = tuple(
            _stacked(kernel, runs) if index in layers else kernel
            for index, kernel in enumerate(program.kernels)
        )
        source = self._leader.program
        with_weights = {i for x in loops for i, r in x.selection.ranks.items() if r != "only_bias"}
        union = TrainPlan({i: "all" if i in with_weights else "only_bias" for i in trained})
        self._steps = scheduler(source).training(select(source, union), Batching(False, 0)).steps
        tensors = [p.tensor for i in layers for p in source.parameters(i, Rank.ALL) if p.rows]
        self._values = {t.index: np.repeat(np.asarray(t.data)[None], runs, axis=0) for t in tensors}
        self._gather()

    def _gather(self) -> None:
        """Put all runs' weights side by side, and list each piece's place among the stacked."""
        edges = np.cumsum([0, *(len(loop.gradient) for loop in self.loops)])
        self._weights, self._gradients = np.zeros((2, edges[-1]), np.float32)
        pieces: dict[int, list[tuple[int, int, int]]] = {}
        for run, (loop, start, stop) in enumerate(zip(self.loops, edges, edges[1:], strict=False)):
            loop.move_to(self._weights[start:stop], self._gradients[start:stop])
            for _, _, tensor, rows in loop.selection.all_parameters():
                if rows:
                    row_size = tensor.size // row_count(tensor)
                    own, stacked = start + loop.spans[tensor.index].start, run * tensor.size
                    skipped, size = rows.start * row_size, len(rows) * row_size
                    piece = (own + skipped, stacked + skipped, size)
                    pieces.setdefault(tensor.index, []).append(piece)
        self._pieces = {index: np.array(items) for index, items in pieces.items()}

    def _accumulate(self, rows: Array) -> list[float]:
        """Fills each loop's gradient, and returns their summed losses."""
        leader, runs = self._leader, len(self.loops)
        leader.cached.stop.check()
        for index, pieces in self._pieces.items():
            _copy(pieces, 0, self._weights, self._values[index].reshape(-1))
        losses = np.zeros(runs)

        def loss_gradient(outputs: Sequence[Array]) -> Iterator[Array]:
            triples = zip(leader.objectives, outputs, leader.cached.data.target_rows, strict=True)
            for objective, output, targets in triples:
                each, gradient = objective.by_sample(output, targets[repeated])
                losses[:] += each.reshape(runs, -1).sum(axis=1)
                yield gradient

        repeated = np.tile(rows, runs)
        frame = new_frame(leader.program, self._values | leader.cut.rows(repeated))
        frame.loss_gradient, frame.first_trained = loss_gradient, leader.first
        frame.at_logits = leader.at_logits
        execute(self._program, self._steps[leader.cut.start :], frame)
        for index, pieces in self._pieces.items():
            if index in frame.gradients:
                _copy(pieces, 1, frame.gradients[index].ravel(), self._gradients)
        return losses.tolist()

    def is_exact(self) -> bool:
        """Whether a full batch and the last one give a run the bits that it gets alone.

        They do unless BLAS or NumPy picks another order of summing for the larger arrays.
        """
        order, spans = self._leader.rest_of_epoch()
        batches, loop = list(spans), self.loops[-1]
        for start, stop in {batches[0], batches[-1]}:
            loop.accumulate(start, stop, order)
            alone = loop.gradient.copy()
            self._accumulate(_rows(start, stop, order))
            if not np.array_equal(alone, loop.gradient):
                return False
        return True

    def train(self, until: int, epochs: int) -> None:
        """Until each run has finished so many of its epochs, or is in `failures`."""
        while alive := [x for x in self.loops if x.epoch < until and x not in self.failures]:
            order, spans = alive[0].rest_of_epoch()
            for start, stop in spans:
                losses = self._accumulate(_rows(start, stop, order))
                for loop, loss in zip(self.loops, losses, strict=True):
                    try:
                        if loop not in self.failures:
                            loop.update(loss, start, stop, order, epochs)
                    except DivergedError as error:
                        self.failures[loop] = error


def _rows(start: int, stop: int, order: Array | None) -> Array:
    return np.arange(start, stop) if order is None else order[start:stop]


def _stacked(layer: Kernel, runs: int) -> Kernel:
    is_matrix = isinstance(layer, TrainableLinear) and layer.is_matrix_product
    if is_matrix and all(t is None or t.is_constant for t in layer.node.inputs[1:]):
        assert isinstance(layer, TrainableLinear)
        return _StackedMatrix(layer, runs)
    return _RunByRun(layer, runs)


@compiled(outputs=1)
def _copy(pieces: Array, side: int, source: Array, out: Array) -> None:
    """Each piece is two starts and a size. `side` says which start is the source's."""
    for piece in range(len(pieces)):
        taken = source[pieces[piece, side] :]
        given = out[pieces[piece, 1 - side] :]
        for i in range(pieces[piece, 2]):
            given[i] = taken[i]
